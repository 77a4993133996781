"""The small table that every form of a report starts with: bandwidth by scale and by GDR."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from orchestrator.analysis.measurements import Cell, Measurement
from orchestrator.report.data import Report
from orchestrator.wording import figure

MOST_COLLECTIVES = 3
PART_NAMES = {
    "nodes": "nodes",
    "gpus": "GPUs",
    "nics": "NICs",
    "leaves": "leaves",
    "uplinks": "leaves' uplinks",
    "cables": "cables",
}
MARKS = {"!": "some trials slow", "x": "some trials failed", "?": "unverified", "+": "plateau not reached"}


class Table(NamedTuple):
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def printable(text: str) -> str:
    """Control characters from a log or an inventory could drive a terminal, and are not valid in XML."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else "?" for char in text)


def describe(cell: Cell) -> str:
    """What a cell's figures were measured on."""
    source = {"simulated": "simulated", "host-memory": "host memory"}.get(cell.source)
    probe = cell.engine if cell.engine == "probe-gpu" else None
    return ", ".join(filter(None, (source, probe, cell.hardware, cell.site)))


def by_scale(report: Report) -> Iterator[Table]:
    """A table for each kind of hardware."""
    groups: dict[tuple[str, ...], dict[Cell, list[Measurement]]] = defaultdict(dict)
    for cell, like in report.cells.items():
        groups[cell.platform][cell] = like
    for cells in groups.values():
        collectives = list(dict.fromkeys(cell.collective for cell in cells))
        for start in range(0, len(collectives), MOST_COLLECTIVES):
            shown = collectives[start : start + MOST_COLLECTIVES]
            yield _table(report, {cell: like for cell, like in cells.items() if cell.collective in shown})


def _table(report: Report, cells: dict[Cell, list[Measurement]]) -> Table:
    first = next(iter(cells))
    collectives = list(dict.fromkeys(cell.collective for cell in cells))
    columns = [
        (collective, off)
        for collective in collectives
        for off in sorted({cell.gdr == "off" for cell in cells if cell.collective == collective})
    ]
    rows: dict[tuple[int, int, str], dict[tuple[str, bool], list[Measurement]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for cell, like in cells.items():
        rows[cell.nodes, cell.gpus, unusual(cell)][cell.collective, cell.gdr == "off"] += like
    with_settings = any(settings for _, _, settings in rows)
    body = [
        [
            str(nodes or "?"),
            str(gpus or "?"),
            *[settings] * with_settings,
            str(row[columns[0]][0].expected) if columns[0] in row else "",
            *(_entry(report, row.get(column, [])) for column in columns),
        ]
        for (nodes, gpus, settings), row in sorted(rows.items(), key=lambda item: (item[0][2], item[0][:2]))
    ]
    contrasted = {collective for collective, off in columns if off}
    header = [
        "nodes",
        "ranks\neach" if first.source == "host-memory" else "GPUs\neach",
        *["settings"] * with_settings,
        f"expected\n{columns[0][0]}",
        *(name + ("\nGDR off" if off else "\nGDR on" * (name in contrasted)) for name, off in columns),
    ]
    used = {mark for row in body for entry in row[-len(columns) :] for mark in entry.partition(" ")[2]}
    note = "; ".join(f"{mark} {meaning}" for mark, meaning in MARKS.items() if mark in used)
    return Table(f"Bus bandwidth in GB/s, median at the plateau ({describe(first)})", header, body, note)


def unusual(cell: Cell) -> str:
    """Sweeps force a ring and keep NVLink on unless told otherwise."""
    own_choice = cell.collective == "all_reduce" and cell.source != "host-memory" and not cell.algo
    algo = "auto" if own_choice else "" if cell.algo == "Ring" else cell.algo
    return cell._replace(gdr="", algo=algo, nvlink="off" if cell.nvlink == "off" else "").switches


def _entry(report: Report, like: list[Measurement]) -> str:
    curves = [each.curve for each in like if each.curve]
    if not curves:
        return "failed" if any(each.result.flaw for each in like) else ""
    marks = {
        "!": any(report.grades.get(each) == "slow" for each in like),
        "x": any(each.result.flaw for each in like),
        "?": any(each.result.unverified for each in like),
        "+": not any(curve.reached for curve in curves),
    }
    flags = "".join(mark for mark, applies in marks.items() if applies)
    return f"{figure(median(curve.plateau for curve in curves))} {flags}".strip()
