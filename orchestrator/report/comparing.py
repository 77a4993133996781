"""Two reports side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isnan
from typing import Any

import pandas as pd
from rich.console import RenderableType

from orchestrator.analysis.comparison import Changes, changes
from orchestrator.model import Finding, Status
from orchestrator.report import provenance
from orchestrator.report.data import Report
from orchestrator.report.places import may_be_one, place
from orchestrator.report.summary import Table
from orchestrator.report.terminal import STYLES, line, print_all, table_parts
from orchestrator.wording import counted, figure

MOST_ROWS = 25
PAST_CHANCE = 0.5  # a lone fall of more than this is too large to pass as a dip
_WORDS = {"fail": "REGRESSED", "pass": "NO REGRESSION", "inconclusive": "INCONCLUSIVE"}


@dataclass(frozen=True)
class Comparison:
    old: Report
    new: Report
    changes: Changes
    new_findings: tuple[Finding, ...]
    differences: pd.DataFrame  # versions and settings: what, old, new

    @property
    def doubts(self) -> list[str]:
        sides = {"old": self.old, "new": self.new}
        doubts = [f"The {name} run did not finish." for name, side in sides.items() if not side.finished]
        # A log that failed may end before it says which test it is, and then matches none.
        was, now = _troubles(self.old), _troubles(self.new)
        if not (self.new.runs or self.new_findings) and len(now) > len(was):
            doubts.append(f"The new logs have trouble of their own: {now[0]}")
        if self.new.runs and (self.old.verdict.status, self.new.verdict.status) == ("pass", "inconclusive"):
            doubts.append(f"The old run passed, and the new one does not: {self.new.verdict.doubts[0]}")
        lone = self.changes.cells.query("verdict == 'unconfirmed' and metric == 'busbw'")
        for row in lone[lone["change"] < -PAST_CHANCE].to_dict("records"):
            doubts.append(f"{row['test']} fell by {-row['change']:.0%} in its only trial. Run it again.")
        if self.changes.cells.empty:
            doubts.append("No test gave figures in both: they differ in hardware, engine, settings or sizes.")
        return doubts

    @property
    def status(self) -> Status:
        """fail means a regression."""
        if self.changes.regressed or (self.new_findings and not self.changes.cells.empty):
            return "fail"
        return "inconclusive" if self.doubts else "pass"

    def to_json(self) -> dict[str, Any]:
        tables = {"cells": self.changes.cells, "nodes": self.changes.nodes, "differences": self.differences}
        return {
            "status": self.status,
            "doubts": self.doubts,
            "sources": sorted({*self.old.sources, *self.new.sources}),
            "new_findings": [f"{each.cause} {place(each)}".strip() for each in self.new_findings],
            **{
                name: table.astype(object).where(table.notna(), None).to_dict("records")
                for name, table in tables.items()
            },
            "only_old": self.changes.only_old,
            "only_new": self.changes.only_new,
        }


def compare(old: Report, new: Report) -> Comparison:
    seen = old.nodes.good | old.nodes.undecided | {None}
    found = (
        each
        for each in new.verdict.findings
        if each.host in seen and not any(may_be_one(each, known) for known in old.verdict.findings)
    )
    moved = changes(old.measurements, new.measurements)
    # A fault that only a test added since could show is no regression.
    fresh = (each for each in found if any(new.by_id[trial].cell in moved.in_both for trial in each.trials))
    return Comparison(old, new, moved, tuple(fresh), _differences(old, new))


def _troubles(report: Report) -> list[str]:
    """A slow trial that nothing confirms is not among them: the comparison weighs it itself."""
    broken = [f"{each.id}: {each.result.flaw.text}" for each in report.measurements if each.result.flaw]
    slow = "slow" in report.grades.values()
    return broken if slow else [*broken, *report.verdict.doubts]


def _differences(old: Report, new: Report) -> pd.DataFrame:
    before, after = provenance.environment(old), provenance.environment(new)

    def text(values: dict[str, str]) -> str:
        return "; ".join(f"{value} on {hosts}" if hosts else value for value, hosts in sorted(values.items()))

    rows = [(fact, text(before.get(fact, {})), text(after.get(fact, {}))) for fact in before | after]
    return pd.DataFrame([row for row in rows if row[1] != row[2]], columns=["what", "old", "new"])


def print_comparison(comparison: Comparison) -> None:
    print_all(_parts(comparison))


def _parts(comparison: Comparison) -> Iterator[RenderableType]:
    moved, status = comparison.changes, comparison.status
    counts = ", ".join(f"{count} {word}" for word, count in moved.cells["verdict"].value_counts().items())
    yield line(
        _WORDS[status],
        f" {counted(len(moved.cells), 'figure')} compared" + f": {counts}" * bool(counts),
        STYLES[status],
    )
    yield from (
        line(text, "", "bold magenta")
        for text in dict.fromkeys(comparison.old.caveats + comparison.new.caveats)
    )
    yield from (line("  open: ", doubt, "yellow") for doubt in comparison.doubts)
    for finding in comparison.new_findings[:MOST_ROWS]:
        yield line(f"  new: {finding.cause} {place(finding)}".rstrip(), f": {finding.summary}", "red")
    for name, tests in (("old", moved.only_old), ("new", moved.only_new)):
        if tests:
            yield line(
                "  note: ",
                f"{counted(len(tests), 'test')} only in the {name} run, such as {tests[0]}",
                "yellow",
            )
    for table in _tables(comparison):
        if table.rows:
            more = f"and {len(table.rows) - MOST_ROWS:,} more: see --json" * (len(table.rows) > MOST_ROWS)
            yield from table_parts(table._replace(rows=table.rows[:MOST_ROWS], note=more))


def _tables(comparison: Comparison) -> Iterator[Table]:
    cells, nodes = comparison.changes.cells, comparison.changes.nodes
    units = {"busbw": "GB/s", "latency": "us"}
    tests = [
        (
            row["test"],
            figure(row["old"]),
            figure(row["new"]),
            units[row["metric"]],
            _percent(row["change"]),
            row["verdict"],
        )
        for row in cells[cells["verdict"] != "same"].sort_values("change").to_dict("records")
    ]
    yield Table("Tests that changed beyond noise", ("test", "old", "new", "", "speed", ""), tests)
    sets = [
        (row["hosts"], row["gpus"], _percent(row["change"]), str(row["tests"]), row["verdict"])
        for row in nodes.to_dict("records")
    ]
    yield Table("Nodes that changed against the others", ("nodes", "GPUs", "speed", "tests", ""), sets)
    yield Table(
        "Versions and settings that differ",
        ("what", "old", "new"),
        comparison.differences.to_numpy().tolist(),
    )


def _percent(change: float) -> str:
    return "" if isnan(change) else f"{change:+.0%}"
