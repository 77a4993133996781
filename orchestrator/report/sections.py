"""The body of a report as text, tables and charts. The HTML and the Markdown both draw this."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import isnan
from typing import Any

import pandas as pd

from orchestrator.analysis import parts
from orchestrator.analysis.measurements import Cell
from orchestrator.analysis.wording import counted, figure, hostlist
from orchestrator.config.fields import format_bytes
from orchestrator.config.hostlist import fold
from orchestrator.report import charts, maps, provenance
from orchestrator.report.data import Report
from orchestrator.report.drawing import Chart
from orchestrator.report.summary import PART_NAMES, Table, by_scale, describe

MOST_ROWS = 300
STANDS_OUT = 0.93
_WORST_SHOWN = 20
_MAP_TEXT = (
    "Each square is the best ring through that part, against like nodes and the hardware. A sweep uses all "
    "NICs at once, so it shades whole nodes, and the partners of a slow one; a hunt tells them apart."
)


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    details: Sequence[Table] = ()  # folded away, where the format can


def sections(report: Report) -> list[Section]:
    measured = any(each.curve for each in report.measurements)
    figures = (_bandwidth, _sizes, _contrasts, _parts, _expectations) if measured else ()
    every = (build(report) for build in (*figures, _failures, _coverage, _environment, _commands))
    return [section for section in every if section.charts or section.tables or section.details]


def _table(caption: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Table]:
    note = f"The first {MOST_ROWS} of {len(rows):,} rows." if len(rows) > MOST_ROWS else ""
    return [Table(caption, header, rows[:MOST_ROWS], note)] if rows else []


def _records(report: Report, table: pd.DataFrame) -> Iterator[tuple[str, dict[Any, Any]]]:
    """Each row with the name of its test."""
    for row in table.reset_index().to_dict("records"):
        yield _test(report, Cell(*(row[name] for name in Cell._fields))), row


def _test(report: Report, cell: Cell) -> str:
    return f"{cell}; {describe(cell)}" if report.mixed else str(cell)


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
        details=_table("Efficiency against the smallest scale", ("test", "GB/s", "efficiency", ""), rows),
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
        "",
        list(charts.against_size(report)),
        (),
        _table("Every curve", header, rows),
    )


def _contrasts(report: Report) -> Section:
    tables, cells = report.tables, list(report.tables.members)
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
            _test(report, cells[row["cell"]]),
            f"{format_bytes(row['from_bytes'])} to {format_bytes(row['to_bytes'])}",
            row["best"],
            f"{row['gain']:.0%} over {row['baseline']}",
        )
        for row in tables.tuning.to_dict("records")
    ]
    switched = _table("One switch changed", ("test", "changed to", "GB/s", "GB/s changed", "reading"), pairs)
    tuned = _table("Settings that win by more than the noise", ("test", "sizes", "best", "gain"), best)
    few = len(pairs) <= 12
    return Section(
        "GDR and other switches",
        "",
        list(charts.gdr_contrast(report)),
        switched * few + tuned,
        switched * (not few),
    )


def _parts(report: Report) -> Section:
    shares, pairs = parts.shares(report.measurements), parts.gpu_pairs(report.measurements)
    drawn = list(maps.node_maps(report, shares))
    mapped = bool(drawn)
    if pairs:
        host = min(pairs, key=lambda host: min(pairs[host].values()))
        among = f", which has the slowest pair of {len(pairs):,} nodes" * (len(pairs) > 1)
        drawn.append(
            maps.pair_matrix(host, pairs[host], among + " (simulated)" * ("simulated" in report.sources))
        )
    low: dict[tuple[float, str], list[str]] = {}
    for part, by_host in shares.items():
        for host, share in by_host.items():
            if share < STANDS_OUT:
                low.setdefault((round(share, 2), host), []).append(part)
    rows = [
        (host, ", ".join(names), f"{share:.0%}")
        for (share, host), names in sorted(low.items())[:_WORST_SHOWN]
    ]
    return Section(
        "Nodes, NICs and GPU pairs",
        _MAP_TEXT if mapped else "",
        drawn,
        _table("The lowest", ("node", "parts", "of normal"), rows),
    )


def _expectations(report: Report) -> Section:
    tests: dict[tuple[str, str], list[Cell]] = {}
    for cell, like in report.tables.members.items():
        expected = like[len(like) // 2].expected
        tests.setdefault((str(expected), expected.arithmetic), []).append(cell)
    rows = [
        (_test(report, cells[0]) + (f" and {len(cells) - 1} more" if cells[1:] else ""), *expected)
        for expected, cells in tests.items()
    ]
    return Section(
        "What to expect",
        "Rates are GB/s in one direction. A plateau more than 10% below its range is slow.",
        details=_table("The arithmetic", ("test", "expected", "from"), rows),
    )


def _failures(report: Report) -> Section:
    failed = [(each, each.result.flaw) for each in report.measurements if each.result.flaw]
    rows = [(each.id, str(each.cell), hostlist(each.hosts), flaw.text) for each, flaw in failed[:MOST_ROWS]]
    caption = f"{counted(len(failed), 'trial')} did not run as planned, and gave no figure"
    return Section(
        "Failed trials", details=_table(caption, ("trial", "test", "nodes", "what went wrong"), rows)
    )


def _coverage(report: Report) -> Section:
    covered = [
        (PART_NAMES[name], f"{each.exercised:,} of {each.total:,}", _first_few(each.missing))
        for name, each in report.coverage.items()
    ]
    lists = [(name, f"{len(hosts):,}", fold(hosts)) for name, hosts in vars(report.nodes).items() if hosts]
    tables = _table("Parts", ("part", "exercised", "not exercised"), covered)
    return Section("Coverage", tables=tables + _table("Nodes", ("nodes", "count", "hostlist"), lists))


def _first_few(names: Sequence[str]) -> str:
    return "; ".join(names[:_WORST_SHOWN]) + ("; and more in verdict.json" if names[_WORST_SHOWN:] else "")


def _environment(report: Report) -> Section:
    rows = [("run", f"{run.path.name}, a {run.setup.kind} of {run.setup.created}", "") for run in report.runs]
    for fact, values in provenance.environment(report).items():
        rows += [(fact, value, hosts) for value, hosts in values.items()]
    return Section("Environment", tables=_table("", ("what", "value", "on"), rows))


def _commands(report: Report) -> Section:
    rows = [
        (_test(report, cell), command, str(first.script.relative_to(first.origin.run.path.parent)))
        for cell, (first, *_) in report.tables.members.items()
        if first.script and first.origin.run and (command := provenance.command(first))
    ]
    return Section(
        "Commands", details=_table("The first trial of each test", ("test", "each rank ran", "script"), rows)
    )
