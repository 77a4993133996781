"""What a log says, as plain data. What it does not say is None or empty."""

from dataclasses import dataclass, field
from math import ceil, floor
from typing import Any, NamedTuple


class Row(NamedTuple):
    """One line of the results table. Figures are out-of-place unless named otherwise; GB/s and microseconds.

    A named tuple, because there are millions and a dataclass takes several times as long to make.
    """

    size_bytes: int
    count: int | None = None  # type: ignore[assignment]  # the log's name for it; hides tuple.count
    type: str | None = None
    redop: str | None = None
    root: int | None = None
    time_us: float = float("nan")
    algbw: float = float("nan")
    busbw: float = float("nan")
    wrong: int | None = None
    error: float | None = None  # the largest deviation, which nccl-tests printed before it counted `wrong`
    i_min: float | None = None
    i_max: float | None = None
    i_p99: float | None = None
    i_cv: float | None = None
    in_place_time_us: float | None = None
    in_place_algbw: float | None = None
    in_place_busbw: float | None = None
    in_place_wrong: int | None = None
    in_place_error: float | None = None
    in_place_i_min: float | None = None
    in_place_i_max: float | None = None
    in_place_i_p99: float | None = None
    in_place_i_cv: float | None = None
    timestamp: str | None = None


class Rank(NamedTuple):
    rank: int
    group: int | None = None
    host: str | None = None
    device: int | None = None
    bus: str | None = None
    gpu_name: str | None = None
    pid: int | None = None


@dataclass(slots=True)
class LogRun:
    """One start of a test program."""

    collective: str | None = None
    ranks: list[Rank] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    complete: bool = False  # it reached its footer; the data check may still have failed
    avg_busbw: float | None = None
    wrong_data: bool = False
    checked: bool | None = None  # whether the data was checked
    iters: int | None = None
    warmup_iters: int | None = None
    tests_version: str | None = None
    nccl_version: str | None = None
    cpu_time: bool = False  # -C 1: the time columns hold CPU time
    in_place_only: bool = False  # rccl-tests -O 0: the figures that are usually out-of-place are in-place
    interleaved: bool = False  # other processes printed at once, unlabelled: a row may be another's
    line_number: int = 0

    @property
    def hosts(self) -> list[str]:
        """Distinct, in rank order."""
        return list({rank.host: None for rank in self.ranks if rank.host})

    @property
    def group_size(self) -> int | None:
        """The ranks that the table speaks of: those of the first rank's group."""
        listed = sum(rank.group == self.ranks[0].group for rank in self.ranks)
        return self.size if listed == len(self.ranks) else listed

    @property
    def size(self) -> int | None:
        """How many ranks there were, though lines of the list may be missing."""
        sizes = self.possible_sizes
        return sizes[0] if len(sizes) == 1 else None

    @property
    def trimmed(self) -> bool:
        """There were more ranks than the log lists."""
        return bool(self.ranks) and self.possible_sizes[0] > len(self.ranks)

    @property
    def possible_sizes(self) -> range:
        """The highest rank proves the size, unless busbw / algbw shows that the list has lost its end."""
        if not self.ranks:
            return range(0)
        listed = max(self.ranks[-1].rank + 1, len(self.ranks))
        shown = _sizes_by_figures(self.rows[-1]) if self.rows else range(0)
        return shown if shown and shown[0] > listed else range(listed, listed + 1)


def _sizes_by_figures(row: Row) -> range:
    """busbw / algbw is (n - 1) / n, and twice that for all_reduce; or else 1, which tells nothing."""
    if not (1 <= row.algbw < 1e6 and 0 < row.busbw < 1e6):
        return range(0)
    rounding = 0.011 if max(row.algbw, row.busbw) < 1000 else 0.11  # of both cells
    if abs(row.busbw - row.algbw) <= rounding:
        return range(0)
    limit = row.algbw * (2 if row.busbw > row.algbw else 1)
    gap, rounding = limit - row.busbw, 1.5 * rounding
    if gap <= rounding:
        return range(0)
    return range(ceil(limit / (gap + rounding)), floor(limit / (gap - rounding)) + 1)


@dataclass(slots=True)
class Transport:
    """What one host's channels really used, from NCCL's INFO lines."""

    p2p: bool = False
    shm: bool = False
    mnnvl: bool = False
    collnet: bool = False
    networks: set[str] = field(default_factory=set)
    gdr: bool | None = None  # True if any network channel used it; None without a network channel
    gdr_mixed: bool = False  # some channels with and some without, as when only receiving uses it
    nics: list[str] = field(default_factory=list)  # those NCCL found usable
    nics_used: list[str] = field(default_factory=list)  # those that carry a channel
    nics_with_gdr: list[str] = field(default_factory=list)  # those of them on which some channel has it
    settings: dict[str, str] = field(default_factory=dict)
    gdr_too_far: bool = False  # GDR works, but NCCL found some NIC too far from some GPU for it
    clique_ranks: int = 0  # the ranks that its GPUs reach over NVLink, where that spans nodes
    fabric_unready: bool = False  # a GPU has not joined its NVLink domain

    @property
    def has_channels(self) -> bool:
        return bool(self.networks or self.p2p or self.shm)

    @property
    def libfabric(self) -> bool:
        """That plugin reads no NCCL_IB_HCA, and names no devices."""
        return any(name.endswith(("Libfabric", "OFI")) for name in self.networks)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """One cause. `host`, `nic` and `peer` are those of the telling line."""

    cause: str
    host: str | None
    line: str
    line_number: int
    fix: str
    nic: str | None = None
    peer: str | None = None
    hosts: tuple[str, ...] = ()  # every host that shows the cause, `host` first
    fatal: bool = True  # False: a run goes on in spite of it, so it does not explain a crash or a hang


class Unread(NamedTuple):
    line_number: int
    text: str


@dataclass(slots=True)
class Log:
    file: str
    runs: list[LogRun] = field(default_factory=list)
    transports: dict[str, Transport] = field(default_factory=dict)
    causes: list[Diagnosis] = field(default_factory=list)  # root cause first
    first_error: str | None = None  # of a failure that no cause explains, or that no run shows
    first_error_host: str | None = None
    unread: list[Unread] = field(default_factory=list)
    labels: dict[str, Any] = field(default_factory=dict)  # from lines `# busbw {...}`

    @property
    def has_output(self) -> bool:
        """Of nccl-tests, or of a launch that failed."""
        return bool(self.runs or self.causes or self.first_error or self.labels)

    @property
    def shows_channels(self) -> bool:
        return any(each.has_channels for each in self.transports.values())

    @property
    def source(self) -> str:
        """Where the figures come from: "simulated", "host-memory" or "gpu"."""
        if self.labels.get("simulated"):
            return "simulated"
        return "host-memory" if self.labels.get("engine") == "probe-host" else "gpu"
