"""Bandwidth against size, against scale, and with GDR on against off."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from math import ceil, floor, log2, log10
from textwrap import fill
from typing import TypeVar

import pandas as pd
from matplotlib.axes import Axes

from orchestrator.analysis.measurements import PLATFORM, Cell
from orchestrator.config.fields import format_bytes
from orchestrator.report.data import Report
from orchestrator.report.drawing import (
    COLOURS,
    GREY,
    MARKERS,
    Chart,
    clipped,
    finish,
    label,
    legend,
    new_axes,
)
from orchestrator.report.summary import describe, unusual
from orchestrator.wording import counted, figure

MOST_CHARTS = 6  # of each sort; the tables have every figure
DASHES = {"NVLink": (6, 2), "xGMI": (6, 2), "NICs": (6, 2, 1, 2), "PCIe x16": (1, 2)}
UNIT = "bus bandwidth (GB/s)"

T = TypeVar("T")


def against_size(report: Report) -> Iterator[Chart]:
    tables = report.tables
    points = tables.sizes[tables.sizes["busbw"] > 0]
    curves = {cell: curve for cell, curve in points.groupby("cell") if len(curve) > 2}
    groups: dict[tuple[object, ...], dict[Cell, pd.DataFrame]] = {}
    for number, cell in enumerate(report.cells):
        if number in curves:
            groups.setdefault((cell.platform, cell.collective), {})[cell] = curves[number]
    for group in islice(groups.values(), MOST_CHARTS):
        yield _size_chart(report, group)


def _size_chart(report: Report, curves: dict[Cell, pd.DataFrame]) -> Chart:
    shown = _telling(list(curves))
    title = f"{shown[0].collective} by message size ({describe(shown[0])})"
    axes = new_axes(title)
    axes.set(xscale="log", yscale="log")
    for cell, colour, marker in zip(shown, COLOURS, MARKERS, strict=False):
        curve = curves[cell]
        axes.plot(curve["size_bytes"], curve["busbw"], color=colour, marker=marker, label=_name(cell, shown))
    ceilings = dict(each for cell in shown for each in report.cells[cell][0].expected.ceilings)
    for name, rate in ceilings.items():
        axes.axhline(rate, color=GREY, lw=1, dashes=DASHES[name], label=f"{name} ceiling: {figure(rate)}")
    points = pd.concat(curves[cell] for cell in shown)
    _log_axes(axes, points, max([points["busbw"].max(), *ceilings.values()]))
    label(axes, "message size (bytes)", UNIT)
    legend(axes)
    return finish(axes, title)


def _telling(cells: list[Cell]) -> list[Cell]:
    """The ladder of whole nodes under the first settings, then as many others as there is room for."""
    cells = sorted(cells, key=lambda cell: (cell.gdr == "off", -cell.gpus))
    ladder = [cell for cell in cells if (cell.gpus, _variant(cell)) == (cells[0].gpus, _variant(cells[0]))]
    steps = _evenly(sorted(ladder, key=lambda cell: cell.nodes), len(COLOURS))
    return [*steps, *(cell for cell in cells if cell not in ladder)][: len(COLOURS)]


def _variant(cell: Cell) -> str:
    return ", ".join(filter(None, ("GDR off" * (cell.gdr == "off"), unusual(cell))))


def _name(cell: Cell, among: Sequence[Cell]) -> str:
    gpus = f" x {cell.gpus}" if len({each.gpus for each in among}) > 1 else ""
    settings = _variant(cell) if len(set(map(_variant, among))) > 1 else ""
    scale = counted(cell.nodes, "node") + gpus if cell.nodes else "unknown scale"
    return _entry(scale, settings)


def _entry(*words: str) -> str:
    """For the legend, in two lines at most."""
    return fill(clipped(", ".join(filter(None, words)), 200), 32, max_lines=2, placeholder=" …")


def _log_axes(axes: Axes, points: pd.DataFrame, highest: float) -> None:
    top = ceil(log10(highest * 1.1))
    bottom = min(max(floor(log10(points["busbw"].min())), top - 4), top - 1)
    decades = [10.0**power for power in range(bottom, top + 1)]
    sizes = sorted(set(points.loc[points["busbw"] >= decades[0], "size_bytes"])) or [
        points["size_bytes"].max()
    ]
    powers = range(round(log2(sizes[-1])), round(log2(sizes[0])) - 1, -1)
    ticks = [2**power for power in powers[:: ceil(len(powers) / 8)]]
    axes.minorticks_off()
    axes.set_yticks(decades, [f"{decade:g}" for decade in decades])
    axes.set_xticks(ticks, [format_bytes(size) for size in ticks])
    axes.set(xlim=(sizes[0] / 1.5, sizes[-1] * 1.5), ylim=(decades[0], decades[-1]))
    axes.grid()


def against_scale(report: Report) -> Iterator[Chart]:
    scaling = report.tables.scaling
    series = scaling[(scaling["gdr"] != "off") & scaling.duplicated("series", keep=False)]
    for _, like in islice(series.groupby(list(PLATFORM), sort=False), MOST_CHARTS):
        yield _scale_chart(like)


def _scale_chart(scaling: pd.DataFrame) -> Chart:
    title = f"From one node to many ({describe(_cell(scaling))})"
    axes = new_axes(title)
    counts = sorted(set(scaling["nodes"]))
    every = [line for _, line in scaling.groupby("series")]
    # A setting that ran at one scale would draw a line through scales that it never saw.
    lines = ([line for line in every if len(line) > 2] or every)[: len(COLOURS)]
    scaling = pd.concat(lines)
    for line, colour, marker in zip(lines, COLOURS, MARKERS, strict=False):
        cell, places = _cell(line), line["nodes"].map(counts.index)
        name = _entry(cell.collective, unusual(cell))
        axes.plot(places, line["busbw"], color=colour, marker=marker, label=name)
        axes.fill_between(places, line["expected_low"], line["expected_high"], color=colour, alpha=0.15, lw=0)
    if scaling["expected_low"].notna().any():
        axes.fill_between([], [], [], color=GREY, alpha=0.25, lw=0, label="expected range")
    if not (breaks := scaling[scaling["breaks"]]).empty:
        places = breaks["nodes"].map(counts.index)
        axes.plot(places, breaks["busbw"], "o", ms=11, mfc="none", mec="black", label="the curve breaks")
    if not (crossing := scaling.loc[scaling["leaf_boundary"], "nodes"]).empty:
        axes.axvline(
            counts.index(crossing.min()) - 0.5, color=GREY, lw=1, ls=":", label="traffic leaves its leaf"
        )
    _count_ticks(axes, counts)
    axes.set_ylim(0, 1.08 * scaling[["busbw", "expected_high"]].max().max() or 1)
    legend(axes)
    return finish(axes, title)


def gdr_contrast(report: Report) -> Iterator[Chart]:
    contrasts = report.tables.contrasts
    of_gdr = contrasts[contrasts["switch"] == "gdr"]
    for _, like in islice(of_gdr.groupby(list(PLATFORM), sort=False), MOST_CHARTS):
        first = like[like["collective"] == like["collective"].iloc[0]]
        first = first[first["mnnvl"] == first["mnnvl"].min()]  # the NICs alone, where they were measured
        yield _gdr_chart(first.drop_duplicates("nodes").sort_values("nodes"))


def _gdr_chart(pairs: pd.DataFrame) -> Chart:
    cell = _cell(pairs)
    title = f"{cell.collective} with GDR on and off ({describe(cell)})"
    axes = new_axes(title, height=2.7)
    sides = {"busbw": ("GDR on", -0.2, ""), "other_busbw": ("GDR off", 0.2, "///")}
    for (column, (name, shift, hatch)), colour in zip(sides.items(), cycle(COLOURS)):
        places = [place + shift for place in range(len(pairs))]
        bars = axes.bar(places, pairs[column], 0.4, color=colour, hatch=hatch, edgecolor="white", label=name)
        if len(pairs) <= 10:
            axes.bar_label(bars, [figure(value) for value in pairs[column]], size=7)
    _count_ticks(axes, list(pairs["nodes"]))
    axes.margins(y=0.12)
    axes.set_xlim(-0.6, max(len(pairs), 4) - 0.4)
    legend(axes)
    return finish(axes, title)


def _count_ticks(axes: Axes, counts: list[int]) -> None:
    places = _evenly(range(len(counts)), 12)
    axes.set_xticks(places, [str(counts[place]) for place in places])
    axes.locator_params("y", nbins=5)
    axes.grid(axis="y")
    label(axes, "nodes", UNIT)


def _cell(rows: pd.DataFrame) -> Cell:
    last = rows.iloc[-1]
    return Cell(*(last[name] for name in Cell._fields))


def _evenly(items: Sequence[T], most: int) -> list[T]:
    """With the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(index * (len(items) - 1) / (most - 1))] for index in range(most)]
