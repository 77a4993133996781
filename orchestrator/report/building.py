"""From run folders and logs to a report."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.measurements import Grade, Measurement, Origin, of_results, with_figures_alone
from orchestrator.config.inventory import Inventory
from orchestrator.diagnosis import Diagnosis, Observation, conclude, observe
from orchestrator.diagnosis.attendance import what_is_missing
from orchestrator.model import Finding, Verdict, combined
from orchestrator.nodes.evidence import with_evidence, with_reported_rates
from orchestrator.report.data import Report
from orchestrator.report.inputs import read_inputs
from orchestrator.report.places import identity, place
from orchestrator.report.witness import Witness
from orchestrator.results import Result, read_results
from orchestrator.store import Run, State
from orchestrator.topology import Topology


def of_run(run: Run, results: Sequence[Result] | None = None) -> Report:
    """`results` saves reading the logs again."""
    state = run.state  # first, since a run that is still going may finish while its logs are read
    return _merge([(run, state, read_results(run) if results is None else results)], [], None)


def of_paths(
    paths: Sequence[Path],
    inventory: Inventory | None = None,
    collective: str | None = None,
    counters: Sequence[Path] = (),
    counters_before: Sequence[Path] = (),
) -> Report:
    """Run folders, logs, and folders that hold either. `inventory` and `collective` describe the logs."""
    from orchestrator.analysis.loose import of_logs

    runs, logs, remarks = read_inputs(paths)
    loose = list(of_logs(logs, inventory, collective))
    inventories = [*(run.setup.inventory for run in runs), inventory]
    witness = Witness(map(Topology, inventories), counters, counters_before) if counters else None
    report = _merge([(run, run.state, read_results(run)) for run in runs], loose, inventory, witness)
    verdict = witness.joined(report.verdict, report.topology_of) if witness else report.verdict
    return replace(report, verdict=combined([verdict, remarks]))


def origin_of(run: Run) -> Origin:
    return Origin.of(with_reported_rates(run), run.setup.engine, run, hunt=run.setup.kind == "hunt")


def _merge(
    parts: list[tuple[Run, State, Sequence[Result]]],
    loose: list[Measurement],
    inventory: Inventory | None,
    witness: Witness | None = None,
) -> Report:
    runs = [run for run, _, _ in parts]
    prefixes = {run: _prefix(run, runs) if len(runs) > 1 or loose else "" for run in runs}
    observed: dict[Origin, list[Observation]] = (
        {loose[0].origin: observe(with_figures_alone(loose))} if loose else {}
    )
    verdicts = []
    for run, state, results in parts:
        origin = origin_of(run)
        measurements = list(of_results(origin, results, prefixes[run]))
        observed[origin] = observe(with_figures_alone(measurements))
        verdicts.append(what_is_missing(run, state, measurements, prefixes[run].rstrip("/")))
    swept = [seen for origin, own in observed.items() if not origin.hunt for seen in own]
    hunted = [seen for origin, own in observed.items() if origin.hunt for seen in own]
    grades: dict[Measurement, Grade] = {}
    for origin, own in observed.items():
        mine = set(own)
        diagnosis = Diagnosis(
            origin, own, () if origin.hunt else [seen for seen in swept if seen not in mine]
        )
        if witness:
            witness.settle(diagnosis)
        if own:
            verdicts.append(conclude(diagnosis, quick=bool(origin.run and origin.run.setup.quick)))
        if not origin.hunt:
            grades |= {
                seen.measurement: diagnosis.baselines.grade(seen) for seen in own if seen.measurement.curve
            }
    verdict = combined(verdicts)
    for run, prefix in prefixes.items():
        verdict = _with_evidence(verdict, run, prefix)
    if len(runs) + bool(loose) > 1:
        verdict = replace(verdict, findings=_each_once(verdict.findings))
    inventories = [run.setup.inventory for run in runs] + ([inventory] if inventory else [])
    finished = all(state.finished for _, state, _ in parts)
    title = ", ".join(dict.fromkeys(each.name for each in inventories)) or "logs"
    return Report(
        title, verdict, [seen.measurement for seen in swept + hunted], grades, runs, inventories, finished
    )


def _with_evidence(verdict: Verdict, run: Run, prefix: str) -> Verdict:
    """A run's counters bear only on the findings that its own trials prove."""
    own: list[Finding] = []
    others: list[Finding] = []
    for each in verdict.findings:
        (own if not each.trials or each.trials[0].startswith(prefix) else others).append(each)
    joined = with_evidence(replace(verdict, findings=tuple(own)), run)
    return replace(joined, findings=(*others, *joined.findings))


def _each_once(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Of runs that find the same fault, the latest speaks."""
    return tuple(
        {identity(each) if place(each) else (each.cause, each.summary): each for each in findings}.values()
    )


def _prefix(run: Run, runs: list[Run]) -> str:
    """Trials of different runs have the same ids."""
    unique = sum(other.path.name == run.path.name for other in runs) == 1
    return f"{run.path.name if unique else run.path}/"
