"""The words that every part of busbw shares."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

Collective = Literal[
    "all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce",
    "alltoall", "sendrecv", "scatter", "gather",
    "host_to_gpu",  # no collective: every rank copies to its own GPU at once. Only probe-gpu has it
]  # fmt: skip
COLLECTIVES: tuple[str, ...] = get_args(Collective)
RINGS = frozenset({"all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce"})
SHARP_ALGORITHMS = ("CollNetDirect", "CollNetChain", "NVLS")  # across nodes, they need it
EngineName = Literal["nccl-tests", "probe-gpu", "probe-host"]
Status = Literal["pass", "fail", "inconclusive"]
EXIT_CODES: Mapping[Status, int] = {"pass": 0, "fail": 1, "inconclusive": 3}
TIMED_OUT = 124


def bus_factor(collective: str, ranks: int) -> float:
    """busbw / algbw: what makes figures comparable between collectives and rank counts."""
    if collective in ("broadcast", "reduce", "sendrecv", "hypercube", "host_to_gpu"):
        return 1.0
    return (2 if collective == "all_reduce" else 1) * (ranks - 1) / ranks


@dataclass(frozen=True, slots=True)
class Sizes:
    """Message sizes in bytes: a sweep from `min` to `max`, or `samples` rows at `min`."""

    min: int
    max: int
    factor: int = 2
    samples: int = 1

    def steps(self) -> list[int]:
        sizes = [self.min] * self.samples
        while self.samples == 1 and sizes[-1] * self.factor <= self.max:
            sizes.append(sizes[-1] * self.factor)
        return sizes


@dataclass(frozen=True, slots=True)
class Settings:
    """The switches of a trial. None leaves a switch to NCCL and the site, or means that it does not apply."""

    gdr: bool | None = None
    nvlink: bool | None = None
    algo: str | None = None
    proto: str | None = None
    channels: int | None = None
    adaptive_routing: bool | None = None
    nics: tuple[str, ...] = ()  # the only NICs that may be used; empty for all of the node's
    loopback: bool = False  # GPUs of one node talk through its NICs
    env: tuple[tuple[str, str], ...] = ()
    mnnvl: bool | None = None  # NVLink between nodes. Only True allows it

    def labels(self) -> dict[str, str]:
        """The switches that are set, as users write them."""
        switches = {
            "gdr": self.gdr, "nvlink": self.nvlink, "algo": self.algo, "proto": self.proto,
            "channels": self.channels, "adaptive_routing": self.adaptive_routing,
            "nics": ",".join(self.nics) or None, "loopback": self.loopback or None, "mnnvl": self.mnnvl or None,
        }  # fmt: skip
        words = {
            name: ("on" if value else "off") if isinstance(value, bool) else str(value)
            for name, value in switches.items()
            if value is not None
        }
        return words | dict(self.env)


@dataclass(frozen=True, slots=True)
class Trial:
    """One measurement: a rank for each listed GPU on each host, hosts in ring order.

    On nodes without GPUs, `gpus` only numbers the ranks of a host.
    """

    id: str
    collective: str
    hosts: tuple[str, ...]
    gpus: tuple[int, ...]
    sizes: Sizes
    settings: Settings = Settings()
    iters: int = 20
    warmup: int = 5
    purpose: str = ""  # why it ran: a sweep's cell, or a hunt's question
    repeat: int = 0
    # For links of unknown speed. A probe fits each size's iterations into this time, and ends
    # the sweep at the first size whose single operation outlasts it. nccl-tests cannot.
    budget_s: float | None = None

    @property
    def ranks(self) -> int:
        return len(self.hosts) * len(self.gpus)

    def to_json(self) -> dict[str, Any]:
        return _as_json(self) | {"sizes": _as_json(self.sizes), "settings": _as_json(self.settings)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Trial":
        settings = data["settings"]
        tuples = {"nics": tuple(settings["nics"]), "env": tuple(map(tuple, settings["env"]))}
        parts = {
            "hosts": tuple(data["hosts"]),
            "gpus": tuple(data["gpus"]),
            "sizes": Sizes(**data["sizes"]),
            "settings": Settings(**settings | tuples),
        }
        return cls(**{**data, **parts})


def _as_json(record: Any) -> dict[str, Any]:
    # dataclasses.asdict copies deeply, which takes ten times as long.
    return {name: getattr(record, name) for name in record.__slots__}


def trial_id(round_number: int, index: int) -> str:
    """The run folder finds a trial's round from its id."""
    return f"r{round_number}t{index}"


def round_of(trial: str) -> int:
    return int(trial[1 : trial.index("t")])


@dataclass(frozen=True, slots=True)
class Round:
    """Trials that run at once, on separate GPUs. Rounds are numbered from 1."""

    number: int
    purpose: str
    trials: tuple[Trial, ...]
    timeout_s: float


@dataclass(frozen=True, slots=True)
class Step:
    """How the launch of one trial ended."""

    exit_code: int
    seconds: float
    unreachable: tuple[str, ...] = ()  # hosts seen to be dead or hung, as opposed to their victims
    # When its ranks began and ended, in Unix time on the loop's clock. None where the launcher cannot tell.
    started: float | None = None
    ended: float | None = None
    not_started: str | None = None  # why its ranks never ran. Such a step is evidence of nothing

    @property
    def timed_out(self) -> bool:
        return self.exit_code == TIMED_OUT


@dataclass(frozen=True, slots=True)
class Finding:
    """A fault: the part, the cause, the proof and the next action."""

    cause: str
    summary: str  # one sentence, with the figures
    action: str
    host: str | None = None
    nic: str | None = None
    gpu: int | None = None
    leaf: str | None = None
    switch: str | None = None  # a spine or a core
    cable: tuple[str, str] | None = None  # its ends, each as switch:port
    domain: str | None = None  # an NVLink domain
    switch_port: str | None = None  # where the NIC is plugged in
    figures: Mapping[str, float] = field(default_factory=dict)
    trials: tuple[str, ...] = ()  # the proof; the first shows the fault, beside those that were its load
    evidence: tuple[str, ...] = ()
    counters: tuple[str, ...] = ()  # the part of the evidence that the switches gave


@dataclass(frozen=True, slots=True)
class Verdict:
    findings: tuple[Finding, ...] = ()
    doubts: tuple[str, ...] = ()  # open questions, which stand in the way of a pass
    advice: tuple[str, ...] = ()  # worth knowing, and no obstacle
    undecided: tuple[str, ...] = ()  # hosts that a doubt concerns: neither good nor bad
    untested: tuple[str, ...] = ()  # hosts that ran, but not the test that matters
    busy_cables: tuple[tuple[str, str], ...] = ()  # slow, but other jobs may have shared them
    # For a hunt with forwarding tables: in how many directions each cable between switches was measured.
    cables: Mapping[tuple[str, str], int] = field(default_factory=dict)
    # For each kind of part that a pass holds for, the smallest loss that would have shown.
    smallest_loss: Mapping[str, float] = field(default_factory=dict)

    @property
    def status(self) -> Status:
        return "fail" if self.findings else "inconclusive" if self.doubts else "pass"


def combined(verdicts: Iterable[Verdict]) -> Verdict:
    parts = list(verdicts)
    losses = sorted((loss, name) for part in parts for name, loss in part.smallest_loss.items())
    return Verdict(
        tuple(finding for part in parts for finding in part.findings),
        tuple(dict.fromkeys(doubt for part in parts for doubt in part.doubts)),
        tuple(dict.fromkeys(advice for part in parts for advice in part.advice)),
        tuple(dict.fromkeys(host for part in parts for host in part.undecided)),
        tuple(dict.fromkeys(host for part in parts for host in part.untested)),
        tuple(dict.fromkeys(cable for part in parts for cable in part.busy_cables)),
        dict(sorted((item for part in parts for item in part.cables.items()), key=lambda item: item[1])),
        dict(sorted({name: loss for loss, name in losses}.items())),  # the least sensitive run speaks
    )
