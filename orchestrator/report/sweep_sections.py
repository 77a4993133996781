"""The sections that only a sweep has: its scales, its sizes and its switches."""

from collections.abc import Callable, Iterator
from math import isnan
from typing import Any

import pandas as pd

from orchestrator.analysis.measurements import Cell
from orchestrator.config.fields import format_bytes
from orchestrator.report import charts
from orchestrator.report.data import Report
from orchestrator.report.section import Section, capped, title_of
from orchestrator.report.summary import by_scale
from orchestrator.wording import figure

_NO_WINNER = (
    "No algorithm, protocol, channel count or variable is shown to beat the baseline by more than the noise. "
    "It takes repeats, or several node sets, to know the noise."
)


def sweep_sections(report: Report) -> list[Section]:
    return [_bandwidth(report), _sizes(report), _contrasts(report)]


def _records(report: Report, table: pd.DataFrame) -> Iterator[tuple[str, dict[Any, Any]]]:
    """Each row with the name of its test."""
    for row in table.reset_index().to_dict("records"):
        yield title_of(report, Cell(*(row[name] for name in Cell._fields))), row


def _shown(value: float, form: Callable[[float], str] = figure) -> str:
    return "" if isnan(value) else form(value)


def _bandwidth(report: Report) -> Section:
    rows = [
        (test, _shown(row["busbw"]), _shown(row["efficiency"], "{:.0%}".format), _break(row))
        for test, row in _records(report, report.tables.scaling)
    ]
    return Section(
        "Bandwidth by scale",
        charts=list(charts.against_scale(report)),
        tables=list(by_scale(report))[: 2 * charts.MOST_CHARTS],
        details=capped("Efficiency against the smallest scale", ("test", "GB/s", "efficiency", ""), rows),
    )


def _break(row: dict[Any, Any]) -> str:
    notes = {"the curve breaks": row["breaks"], "traffic first leaves its leaf": row["leaf_boundary"]}
    return "; ".join(note for note, applies in notes.items() if applies)


def _sizes(report: Report) -> Section:
    header = (
        "test",
        "trials",
        "plateau GB/s",
        "spread",
        "latency µs",
        "half at",
        "latency rules to",
        "dips at",
        "bottleneck",
    )
    rows = [
        (
            test,
            str(row["trials"]),
            figure(row["busbw"]) + ("" if row["reached"] else " or more"),
            _shown(row["spread"], "{:.1%}".format),
            _shown(row["latency_us"]),
            _shown(row["half_size_bytes"], format_bytes),
            _shown(row["latency_bound_bytes"], format_bytes),
            " ".join(map(format_bytes, row["dips"])),
            row["bottleneck"] or "unknown",
        )
        for test, row in _records(report, report.tables.cells.dropna(subset="busbw"))
    ]
    return Section(
        "Bandwidth by message size",
        charts=list(charts.against_size(report)),
        details=capped("Every curve", header, rows),
    )


def _contrasts(report: Report) -> Section:
    tables, cells = report.tables, list(report.cells)
    pairs = [
        (
            test,
            f"{row['switch']} {row['other']}",
            figure(row["busbw"]),
            figure(row["other_busbw"]),
            row["reading"],
        )
        for test, row in _records(report, tables.contrasts)
    ]
    best = [
        (
            title_of(report, cells[row["cell"]]),
            f"{format_bytes(row['from_bytes'])} to {format_bytes(row['to_bytes'])}",
            row["best"],
            f"{row['gain']:.0%} over {row['baseline']}",
        )
        for row in tables.tuning.to_dict("records")
    ]
    switched = capped("One switch changed", ("test", "changed to", "GB/s", "GB/s changed", "reading"), pairs)
    tuned = capped("Settings that win by more than the noise", ("test", "sizes", "best", "gain"), best)
    few = len(pairs) <= 12
    return Section(
        "GDR and other switches",
        _NO_WINNER if not best and len(tables.rivals) else "",
        charts=list(charts.gdr_contrast(report)),
        tables=switched + tuned if few else tuned,
        details=[] if few else switched,
    )
