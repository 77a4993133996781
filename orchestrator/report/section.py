"""A part of a report as text, tables and charts. The HTML and the Markdown both draw these."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.analysis.measurements import Cell
from orchestrator.report.data import Report
from orchestrator.report.drawing import Chart
from orchestrator.report.summary import Table, describe

MOST_ROWS = 300


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    details: Sequence[Table] = ()  # folded away, where the format can


def capped(caption: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Table]:
    """No table at all, if it has no rows."""
    note = f"The first {MOST_ROWS} of {len(rows):,} rows." if len(rows) > MOST_ROWS else ""
    return [Table(caption, header, rows[:MOST_ROWS], note)] if rows else []


def title_of(report: Report, cell: Cell) -> str:
    return f"{cell}; {describe(cell)}" if report.mixed else str(cell)
