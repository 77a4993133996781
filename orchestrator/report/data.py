"""A report: the verdict, and all that it rests on. What only the drawing needs is worked out late."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from orchestrator.analysis.coverage import Nodes, Parts, cables_covered, coverage, sort_nodes
from orchestrator.analysis.measurements import Cell, Grade, Measurement
from orchestrator.config.inventory import Inventory
from orchestrator.diagnosis.observations import grouped
from orchestrator.model import Finding, Verdict, round_of
from orchestrator.report.rerun import rerun_command
from orchestrator.report.results import results_table
from orchestrator.store import Run
from orchestrator.topology import Topology
from orchestrator.wording import counted

if TYPE_CHECKING:
    import pandas as pd

    from orchestrator.analysis.tables import Tables

_SOURCES = {
    "simulated": "SIMULATED: these figures come from a model, and no hardware was measured.",
    "host-memory": "HOST MEMORY: these figures are MPI transfers between CPUs. They are not GPU figures.",
}


def _round(measurement: Measurement) -> object:
    origin = measurement.origin
    return origin, round_of(measurement.result.trial.id) if origin.run else None


@dataclass(frozen=True)
class Report:
    title: str
    verdict: Verdict
    measurements: Sequence[Measurement]
    grades: Mapping[Measurement, Grade]  # of a sweep or of logs
    runs: Sequence[Run]
    inventories: Sequence[Inventory]
    finished: bool

    @cached_property
    def sources(self) -> list[str]:
        stated = ["simulated" for run in self.runs if run.setup.inventory.simulated]
        return sorted({each.origin.source for each in self.measurements}.union(stated))

    @property
    def caveats(self) -> list[str]:
        """What must stand beside the figures, wherever they are shown."""
        texts = [_SOURCES[source] for source in self.sources if source in _SOURCES]
        if len(self.sources) > 1:
            texts = [text.replace("these figures", "the figures so marked") for text in texts]
        if any(each.origin.one_machine for each in self.measurements):
            texts.append("ONE MACHINE: all ranks ran on this machine, so no network was measured.")
        return texts

    @cached_property
    def nodes(self) -> Nodes:
        return sort_nodes(self.measurements, self.inventories, self.verdict, self.finished)

    @cached_property
    def coverage(self) -> dict[str, Parts]:
        return coverage(self.measurements, self.inventories) | cables_covered(self.verdict)

    @cached_property
    def cells(self) -> dict[Cell, list[Measurement]]:
        cells: dict[Cell, list[Measurement]] = {}
        for each in self.measurements:
            cells.setdefault(each.cell, []).append(each)
        return cells

    @cached_property
    def sweeps(self) -> "Report":
        """Without the hunts, whose trials chase suspects and so make no fair curve."""
        swept = [each for each in self.measurements if not each.origin.hunt]
        return self if len(swept) == len(self.measurements) else replace(self, measurements=swept)

    @cached_property
    def tables(self) -> "Tables":
        from orchestrator.analysis.tables import Tables

        return Tables(self.cells, self.grades)

    @cached_property
    def by_id(self) -> dict[str, Measurement]:
        return {each.id: each for each in self.measurements}

    @cached_property
    def mixed(self) -> bool:
        """It holds unlike hardware, engines or site settings."""
        return len({cell.platform for cell in self.cells}) > 1

    @property
    def loose_files(self) -> set[str]:
        return {each.result.log.file for each in self.measurements if not each.origin.run}

    @cached_property
    def results(self) -> "pd.DataFrame":
        """results.csv: a row for each trial and size."""
        return results_table(self.measurements)

    @property
    def headline(self) -> str:
        verdict, nodes = self.verdict, self.nodes
        tested = len(nodes.good | nodes.bad | nodes.undecided)
        scope = counted(len(self.measurements), "trial") + (
            f" on {counted(tested, 'node')}" if tested else ""
        )
        if verdict.findings:
            return f"{counted(len(verdict.findings), 'fault')} found in {scope}."
        if verdict.doubts:
            return f"No fault proved in {scope}, but {counted(len(verdict.doubts), 'open question')}."
        if self.grades and not any(each.expected.low for each in self.grades):
            return f"No fault found in {scope}. There is no expected figure to hold their speed against."
        return f"No fault found in {scope}.{self._holds_for}"

    @property
    def _holds_for(self) -> str:
        names = {"gpus": "a GPU", "nics": "a NIC", "uplinks": "an uplink"}
        losses = [f"{loss:.0%} in {names[part]}" for part, loss in self.verdict.smallest_loss.items()]
        return (
            f" It would have shown a loss of {', '.join(losses)}; no other kind of part was judged."
            if losses
            else ""
        )

    @cached_property
    def topologies(self) -> list[Topology]:
        """Of the runs and logs, the latest last."""
        origins = dict.fromkeys(each.origin for each in self.measurements)
        dated = sorted(origins, key=lambda origin: origin.run.setup.created if origin.run else "")
        return [origin.topology for origin in dated]

    def first_trial(self, finding: Finding) -> Measurement | None:
        return self.by_id.get(finding.trials[0]) if finding.trials else None

    def topology_of(self, finding: Finding) -> Topology:
        first = self.first_trial(finding)
        return first.origin.topology if first else Topology()

    def rerun(self, finding: Finding) -> str | None:
        """The command that shows a fault again."""
        first = self.first_trial(finding)
        return rerun_command(finding, first, self._rounds[_round(first)]) if first else None

    @cached_property
    def _rounds(self) -> dict[object, list[Measurement]]:
        return grouped(self.measurements, _round)

    @property
    def next_command(self) -> str | None:
        """A sweep finds trouble, and a hunt names the part."""
        if self.verdict.status == "pass":
            return None
        run = self.runs[0] if len(self.runs) == 1 else None
        if run and not run.path.is_dir():  # in an archive
            return None
        if run and not self.finished:
            return shlex.join(["busbw", "resume", str(run.path)])
        if run and run.setup.kind == "hunt":
            return shlex.join(["busbw", "drain", str(run.path)]) if self.nodes.bad else None
        return shlex.join(
            ["busbw", "hunt", *(run.setup.source if run and run.setup.source else ["INVENTORY"])]
        )
