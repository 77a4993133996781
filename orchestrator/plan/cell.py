"""A cell: one combination of a suite's axes."""

from dataclasses import dataclass

from orchestrator.config.fields import format_bytes
from orchestrator.config.inventory import Kind
from orchestrator.model import EngineName, Settings, Sizes, Trial

GpuSets = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Cell:
    """One question, to be asked of node sets of one kind."""

    kind: Kind
    collective: str
    nodes: int
    gpu_sets: GpuSets  # more than one: pairs that run side by side
    settings: Settings
    sizes: Sizes
    iters: int
    warmup: int
    repeat: int = 0
    budget_s: float | None = None

    def trial(self, name: str, hosts: tuple[str, ...], gpus: tuple[int, ...], purpose: str = "") -> Trial:
        return Trial(
            name, self.collective, hosts, gpus, self.sizes, self.settings,
            self.iters, self.warmup, purpose, self.repeat, self.budget_s,
        )  # fmt: skip

    def sample(self) -> Trial:
        return self.trial("", self.kind.hosts[: self.nodes], self.gpu_sets[0])

    @property
    def ranks_text(self) -> str:
        if self.gpu_sets == (tuple(range(len(self.gpu_sets[0]))),):
            return str(len(self.gpu_sets[0]))
        if len(self.gpu_sets[0]) == 1:
            return f"only {self.gpu_sets[0][0]}"
        return " ".join("+".join(map(str, gpus)) for gpus in self.gpu_sets)

    def shape_text(self, engine: EngineName) -> str:
        unit = "ranks" if engine == "probe-host" else "gpus"
        return f"{self.collective} nodes={self.nodes} {unit}={self.ranks_text}"

    @property
    def settings_text(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.settings.labels().items())

    @property
    def sizes_text(self) -> str:
        return "-".join(dict.fromkeys(map(format_bytes, (self.sizes.min, self.sizes.max))))
