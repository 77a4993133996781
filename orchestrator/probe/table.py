"""A trial's log, in the format of nccl-tests."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator.model import Trial, bus_factor
from orchestrator.probe.layout import WORD, Layout

_HALF = ("time", "algbw", "busbw", "#wrong", "i_min", "i_max", "i_p99", "i_cv%")
_UNITS = ("(us)", "(GB/s)", "(GB/s)", "", "(us)", "(us)", "(us)", "(%)")
_SOURCES = {
    "probe-host": "Host memory through MPI. These are not GPU figures",
    "probe-gpu": "GPU memory through NCCL",
}


class Evidence(NamedTuple):
    """What one rank can show of where and how it ran."""

    place: str  # as its rank line has it
    lines: Sequence[str] = ()
    doubt: str | None = None


class Half(NamedTuple):
    seconds: Sequence[float]  # of each iteration, until the last rank had finished it
    wrong: int | None

    @property
    def mean_s(self) -> float:
        return sum(self.seconds) / len(self.seconds)

    def split(self, rows: int) -> list["Half"]:
        """The check saw the last one's data."""
        each = len(self.seconds) // rows
        parts = [Half(self.seconds[row * each : (row + 1) * each], None) for row in range(rows)]
        return [*parts[:-1], parts[-1]._replace(wrong=self.wrong)]


class Row(NamedTuple):
    layout: Layout
    halves: tuple[Half, Half]


def label(**labels: str) -> str:
    return f"# busbw {json.dumps(labels)}\n"


def log_text(
    engine: str, trial: Trial, ranks: Sequence[Evidence], rows: Sequence[Row], notes: Sequence[str]
) -> str:
    doubt = next((rank.doubt for rank in ranks if rank.doubt), None)
    labels = label(engine=engine, unverified=doubt) if doubt else label(engine=engine)
    return labels + "\n".join([*_heading(engine, trial, ranks), *_table(trial, rows), *notes, ""])


def _heading(engine: str, trial: Trial, ranks: Sequence[Evidence]) -> Iterator[str]:
    copies = trial.collective == "host_to_gpu"
    yield f"# {'Pinned host memory to each GPU at once, then back' if copies else _SOURCES[engine]}"
    yield f"# Collective test starting: {trial.collective}_perf"
    yield (
        f"# nThread 1 nGpus 1 minBytes {trial.sizes.min} maxBytes {trial.sizes.max} "
        f"warmup iters: {trial.warmup} iters: {trial.iters} agg iters: 1 validation: 1 graph: 0"
    )
    yield "# Using devices"
    yield from (f"#  Rank {number:2} Group  0 {rank.place}" for number, rank in enumerate(ranks))
    yield from (line for rank in ranks for line in rank.lines)


def _table(trial: Trial, rows: Sequence[Row]) -> Iterator[str]:
    yield "#" + " " * 94 + f"{'out-of-place':96}in-place"
    yield "#       size         count      type   redop    root" + _cells(_HALF * 2)
    yield "#        (B)    (elements)                          " + _cells(_UNITS * 2)
    factor = bus_factor(trial.collective, trial.ranks)
    redop = "sum" if "reduce" in trial.collective else "none"
    root = 0 if trial.collective in ("broadcast", "reduce", "scatter", "gather") else -1
    for layout, halves in rows:
        size = layout.words * WORD
        figures = "".join(_cells(_figures(half, size, factor)) for half in halves)
        datatype = "float" if layout.floats else "uint32"
        yield f"{size:12} {layout.block:13} {datatype:>9} {redop:>7} {root:7}{figures}"
    measured = [(layout.words * WORD, half) for layout, halves in rows for half in halves]
    failed = sum(bool(half.wrong) for _, half in measured)
    yield f"# Out of bounds values : {failed} {'FAILED' if failed else 'OK'}"
    average = sum(size / half.mean_s for size, half in measured) * factor / len(measured) / 1e9
    yield f"# Avg bus bandwidth    : {_rate(average)}"
    yield f"# Collective test concluded: {trial.collective}_perf"


def _figures(half: Half, size: int, factor: float) -> list[str]:
    mean, ordered = half.mean_s, sorted(half.seconds)
    deviation = math.sqrt(sum((each - mean) ** 2 for each in ordered) / len(ordered))
    p99 = ordered[math.ceil(0.99 * len(ordered)) - 1]
    times = [f"{seconds * 1e6:.2f}" for seconds in (mean, ordered[0], ordered[-1], p99)]
    algbw = size / mean / 1e9
    wrong = "N/A" if half.wrong is None else str(half.wrong)
    return [times[0], _rate(algbw), _rate(algbw * factor), wrong, *times[1:], f"{100 * deviation / mean:.2f}"]


def _rate(gbs: float) -> str:
    return f"{gbs:.{2 if gbs >= 100 else 4 if gbs >= 1 else 7}f}"


def _cells(cells: Sequence[str]) -> str:
    return "".join(f" {cell:>11}" for cell in cells)
