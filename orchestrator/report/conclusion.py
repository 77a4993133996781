"""The figures in a few plain sentences."""

from collections.abc import Iterator
from itertools import islice
from statistics import median

from orchestrator.analysis.measurements import Cell, Measurement
from orchestrator.report.data import Report
from orchestrator.report.summary import describe
from orchestrator.wording import counted, figure

MOST_KINDS = 3


def conclusion(report: Report) -> list[str]:
    """For each kind of hardware, its first collective at the smallest and the largest scale."""
    kinds: dict[tuple[str, ...], dict[Cell, list[Measurement]]] = {}
    for cell, like in report.sweeps.cells.items():
        if measured := [each for each in like if each.curve]:
            kinds.setdefault(cell.platform, {})[cell] = measured
    return [" ".join(_sentences(cells)) for cells in islice(kinds.values(), MOST_KINDS)]


def _sentences(cells: dict[Cell, list[Measurement]]) -> Iterator[str]:
    first = next(iter(cells))
    plain = [cell for cell in cells if cell.collective == first.collective and cell.gdr != "off"] or [first]
    smallest = min(plain, key=lambda cell: (cell.nodes, -cell.gpus))
    largest = max(plain, key=lambda cell: (cell.nodes, cell.gpus))
    yield f"{first.collective} ({describe(first)}) gives {_figures(cells[smallest])}."
    if largest != smallest:
        yield f"It gives {_figures(cells[largest])}."
    if largest.gdr == "on" and (off := cells.get(largest._replace(gdr="off"))):
        yield f"With GDR off that is {figure(_plateau(off))}."


def _plateau(like: list[Measurement]) -> float:
    return median(each.plateau for each in like)


def _figures(like: list[Measurement]) -> str:
    cell, expected = like[0].cell, like[0].expected
    text = f"{figure(_plateau(like))} GB/s" + (f" on {counted(cell.nodes, 'node')}" if cell.nodes else "")
    if not any(each.curve and each.curve.reached for each in like):
        return f"{text}, at sizes that may be too small to reach the plateau"
    if expected.high:
        text += f", where the hardware should give {expected}"
    return text + (f" (limited by {expected.bottleneck})" if expected.bottleneck else "")
