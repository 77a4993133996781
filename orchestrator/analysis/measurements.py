"""A result with all that it takes to judge it, whether it came from a run folder or a loose log."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple
from zlib import crc32

from orchestrator.analysis.curves import Curve, curve_of, with_exact_busbw, with_transfer_times
from orchestrator.analysis.expected import Case, Expected, expect
from orchestrator.config.inventory import Inventory, Kind
from orchestrator.logs.secrets import is_setting
from orchestrator.model import RINGS, Settings, bus_factor, round_of
from orchestrator.results import Result
from orchestrator.store import Run
from orchestrator.topology import Load, Topology, Traffic
from orchestrator.wording import counted

Source = Literal["gpu", "host-memory", "simulated"]
Variables = tuple[tuple[str, str], ...]
Grade = Literal["ok", "slow", "too small", "not judged"]
UNKNOWN = "unknown"  # a collective that a log does not name
CUT_OFF = "it ends before its footer"
_SET_FOR_EACH_TRIAL = ("NCCL_DEBUG", "NCCL_MNNVL_ENABLE")
COARSE_GBS = 1  # below this, the two decimals that nccl-tests prints are too few


@dataclass(frozen=True, eq=False)
class Origin:
    """Where some results came from."""

    engine: str = "nccl-tests"
    simulated: bool = False
    inventory: Inventory | None = None
    run: Run | None = None
    variables: Variables = ()  # the site's own NCCL, MPI, UCX and CUDA settings
    planned: bool = True  # False for a log whose trial was worked out from the log itself
    hunt: bool = False  # its trials were chosen from the results so far, and more could be asked for

    @cached_property
    def source(self) -> Source:
        return "simulated" if self.simulated else "host-memory" if self.host_memory else "gpu"

    @cached_property
    def host_memory(self) -> bool:
        return self.engine == "probe-host"

    @cached_property
    def one_machine(self) -> bool:
        return self.inventory is not None and self.inventory.one_machine

    @cached_property
    def traffic(self) -> Traffic:
        return Traffic(Topology(self.inventory, self.host_memory), by_tables=self.hunt)

    @property
    def topology(self) -> Topology:
        return self.traffic.topology

    @classmethod
    def of(cls, inventory: Inventory, engine: str, run: Run | None = None, hunt: bool = False) -> "Origin":
        return cls(engine, inventory.simulated, inventory, run, site_variables(inventory.env), hunt=hunt)


class Cell(NamedTuple):
    """Trials that may be compared: they differ only in which nodes, GPUs and NICs they ran on."""

    source: Source
    engine: str
    hardware: str
    site: str
    collective: str
    nodes: int  # 0 where a log does not say
    gpus: int  # ranks on each node
    gdr: str
    nvlink: str
    algo: str
    proto: str
    channels: str
    adaptive_routing: str
    nics: str  # how many were allowed
    loopback: str
    mnnvl: str
    env: str

    @property
    def platform(self) -> tuple[str, ...]:
        """What it was measured on and with. A report keeps platforms apart."""
        return tuple(getattr(self, name) for name in PLATFORM)

    @property
    def on_any_route(self) -> "Cell":
        """A ring keeps a pair's rate at any size and on any route."""
        return self._replace(nodes=min(self.nodes, 2), adaptive_routing="")

    @property
    def switches(self) -> str:
        named = (f"{name} {value}" for name in SWITCHES[:-1] if (value := getattr(self, name)))
        return ", ".join(filter(None, (*named, self.env)))

    def __str__(self) -> str:
        each = "rank" if self.source == "host-memory" else "GPU"
        scale = f" on {counted(self.nodes, 'node')} x {counted(self.gpus, each)}" if self.nodes else ""
        return f"{self.collective}{scale}" + (f" ({self.switches})" if self.switches else "")


PLATFORM = Cell._fields[: Cell._fields.index("collective")]
SWITCHES = Cell._fields[Cell._fields.index("gdr") :]


@dataclass(eq=False)
class Measurement:
    id: str  # unique in its report
    result: Result
    kind: Kind
    origin: Origin
    load: Load = field(default_factory=Load)
    obscure: str | None = None  # why its figure cannot be held against any other
    collective_inferred: bool = False  # neither its log nor the user named it
    alone_gbs: float | None = None  # what the slowest of its nodes gave by itself

    @property
    def hosts(self) -> tuple[str, ...]:
        return self.result.trial.hosts

    @property
    def gpus(self) -> tuple[int, ...]:
        return self.result.trial.gpus

    @property
    def over_network(self) -> bool:
        trial = self.result.trial
        if self.origin.topology.stays_on_nvlink(trial):
            return False
        return (len(self.hosts) > 1 and not self.origin.one_machine) or trial.settings.loopback

    @property
    def is_ring(self) -> bool:
        cell = self.cell
        may_differ = cell.collective == "all_reduce" and not self.origin.host_memory  # a tree, or NVLS
        return cell.collective in RINGS and (cell.algo == "Ring" or not (cell.algo or may_differ))

    @property
    def script(self) -> Path | None:
        return self.origin.run.script_file(self.result.trial.id) if self.origin.run else None

    @cached_property
    def curve(self) -> Curve | None:
        trial = self.result.trial
        if trial.ranks == 1 and trial.collective != "host_to_gpu":
            return None
        rows = self.result.rows
        if rows and self.result.log.runs[0].cpu_time:
            rows = with_transfer_times(rows)
        if trial.collective != UNKNOWN and rows and rows[-1].busbw < COARSE_GBS:
            rows = with_exact_busbw(rows, bus_factor(trial.collective, trial.ranks))
        return curve_of(rows, trial.ranks, self.origin.host_memory)

    @property
    def plateau(self) -> float:
        return self.curve.plateau if self.curve else 0

    @cached_property
    def cell(self) -> Cell:
        trial = self.result.trial
        return _cell(
            self.origin, self.kind, trial.collective, len(trial.hosts), len(trial.gpus), trial.settings
        )

    @cached_property
    def expected(self) -> Expected:
        if self.origin.one_machine and len(self.hosts) > 1:
            return Expected(None, None, "", "all ranks ran on one machine, so no network was measured")
        if self.obscure:
            return Expected(None, None, "", self.obscure)
        return expect(self.case)

    @property
    def case(self) -> Case:
        trial, origin, transports = self.result.trial, self.origin, self.result.log.transports.values()
        return Case(
            kind=self.kind,
            collective=None if trial.collective == UNKNOWN else trial.collective,
            nodes=len(trial.hosts),
            gpus=trial.gpus,
            settings=_in_effect(trial.settings, origin.variables, self.kind),
            host_memory=origin.host_memory,
            uplink_share=self.load.share,
            contended=self.load.contended,
            alone_gbs=self.alone_gbs,
            tcp=self.kind.sockets or any("Socket" in transport.networks for transport in transports),
            domains=self._domains,
        )

    @property
    def _domains(self) -> tuple[int, ...]:
        trial = self.result.trial
        if not trial.settings.mnnvl:
            return ()
        domain_of, nodes = self.origin.topology.domain_of, len(self.hosts)
        if self.origin.topology.stays_on_nvlink(trial):
            return (nodes,)
        if not domain_of.keys().isdisjoint(self.hosts):
            return tuple(sorted(Counter(domain_of.get(host, (host,)) for host in self.hosts).values()))
        # Only the log tells of them. A host that names no clique may be alone in its own.
        ranks = [each.clique_ranks for each in self.result.log.transports.values()] or [0]
        smallest = max(min(ranks) // len(self.gpus), 1)
        return smallest, max(max(ranks) // len(self.gpus), smallest, 2)


def of_results(origin: Origin, results: Iterable[Result], prefix: str = "") -> Iterator[Measurement]:
    """Of a run's whole rounds."""
    for _, group in groupby(results, key=lambda result: round_of(result.trial.id)):
        together = list(group)
        loads = origin.traffic.loads([result.trial for result in together])
        for result, load in zip(together, loads, strict=True):
            kind = origin.topology.kinds[result.trial.hosts[0]]
            yield Measurement(prefix + result.trial.id, result, kind, origin, load)


def with_figures_alone(measurements: Sequence[Measurement]) -> list[Measurement]:
    """Tells each trial across nodes what those nodes gave alone. Without GDR, that says nothing of it."""
    best: dict[tuple[Origin, str, tuple[int, ...]], float] = {}
    for each in measurements:
        if len(each.hosts) == 1 and each.cell.collective in RINGS and not (each.over_network or each.obscure):
            key = each.origin, each.hosts[0], each.gpus
            best[key] = max(best.get(key, 0), each.plateau)

    def informed(each: Measurement) -> Measurement:
        if len(each.hosts) < 2 or each.cell.gdr != "on":
            return each
        return replace(
            each, alone_gbs=min(best.get((each.origin, host, each.gpus), 0) for host in each.hosts)
        )

    return list(map(informed, measurements))


def site_variables(env: Mapping[str, str]) -> Variables:
    shown = (name for name in env if is_setting(name) and not name.startswith(_SET_FOR_EACH_TRIAL))
    return tuple((name, env[name]) for name in sorted(shown))


def switches_in(env: Mapping[str, str]) -> Settings:
    """The switches that some variables amount to."""
    limits = [env.get(name, "") for name in ("NCCL_MAX_CTAS", "NCCL_MAX_NCHANNELS")]
    no_rdma = env.get("NCCL_IB_DISABLE") == "1" or env.get("NCCL_NET", "").lower() == "socket"
    no_p2p = env.get("NCCL_P2P_DISABLE") == "1" or env.get("NCCL_P2P_LEVEL") in ("LOC", "0")
    return Settings(
        gdr=False if no_rdma or env.get("NCCL_NET_GDR_LEVEL") in ("LOC", "0") else None,
        nvlink=False if no_p2p else None,
        algo=env.get("NCCL_ALGO"),
        proto=env.get("NCCL_PROTO"),
        channels=min((int(limit) for limit in limits if limit.isdecimal() and len(limit) < 9), default=None),
        adaptive_routing={"0": False, "1": True}.get(env.get("NCCL_IB_ADAPTIVE_ROUTING", "")),
    )


@lru_cache(maxsize=4096)
def _in_effect(settings: Settings, site: Variables, kind: Kind) -> Settings:
    """A variable of the site's, or one on a suite's axis, can hold NCCL back just as a switch does."""
    variables = dict(site + settings.env)
    implied = switches_in(variables)
    return replace(
        settings,
        gdr=settings.gdr if implied.gdr is None else implied.gdr,
        nvlink=settings.nvlink if implied.nvlink is None else implied.nvlink,
        algo=dict(settings.env).get("NCCL_ALGO") or settings.algo or implied.algo,
        proto=settings.proto or implied.proto,
        channels=settings.channels or implied.channels,
        nics=()
        if kind.striped
        else settings.nics or _chosen_nics(variables.get("NCCL_IB_HCA", ""), kind.nics),
    )


def _chosen_nics(ib_hca: str, nics: tuple[str, ...]) -> tuple[str, ...]:
    """As NCCL reads NCCL_IB_HCA: names are prefixes unless `=` leads, and `^` turns the choice round."""
    excluding, exact = ib_hca.startswith("^"), ib_hca.removeprefix("^").startswith("=")
    names = tuple(entry.partition(":")[0] for entry in ib_hca.lstrip("^=").split(",") if entry)

    def listed(nic: str) -> bool:
        return nic.partition(":")[0] in names if exact else nic.startswith(names)

    return tuple(nic for nic in nics if listed(nic) != excluding)


@lru_cache(maxsize=4096)
def _cell(origin: Origin, kind: Kind, collective: str, nodes: int, gpus: int, settings: Settings) -> Cell:
    labels = replace(settings, env=()).labels() | {"nics": str(len(settings.nics) or "")}
    labels["env"] = _assignments(settings.env)
    hardware = str(kind) if kind.gpus or origin.planned else "unknown hardware"
    switches = (labels.get(name, "") for name in SWITCHES)
    site = _assignments(origin.variables)
    return Cell(origin.source, origin.engine, hardware, site, collective, nodes, gpus, *switches)


def _assignments(variables: Variables) -> str:
    return " ".join(f"{name}={_fit_to_show(name, value)}" for name, value in variables)


def _fit_to_show(name: str, value: str) -> str:
    """A suite may vary any variable. A short checksum keeps its values apart without giving them away."""
    if is_setting(name) or (value.isdecimal() and len(value) < 4):
        return value
    return f"<hidden {crc32(value.encode(errors='replace')) % 0x10000:04x}>"
