"""results.csv and verdict.json: the two files that scripts read."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import cache
from math import isfinite
from pathlib import Path
from typing import Any

from orchestrator.analysis.measurements import SWITCHES, UNKNOWN, Measurement
from orchestrator.config.hostlist import fold
from orchestrator.logs.spreadsheet import safe_cell
from orchestrator.model import Finding
from orchestrator.report.data import Report
from orchestrator.store import write_atomically

_OF_THE_ROW = ("size_bytes", "busbw", "algbw", "time_us", "in_place_busbw")
_OF_THE_TRIAL = (
    "ranks", *SWITCHES[1:], "repeat", "status", "note", "engine", "simulated", "hardware", "hosts", "gpu_ids", "trial",
)  # fmt: skip
COLUMNS = ("collective", "nodes", "gpus", "gdr", *_OF_THE_ROW, *_OF_THE_TRIAL)


def write_results(report: Report, path: Path) -> None:
    write_atomically(path, results_csv(report))


def results_csv(report: Report) -> str:
    """A trial that failed has no rows: verdict.json tells of it."""
    hostlist = cache(lambda hosts: hosts[0] if len(hosts) == 1 else fold(hosts))
    lines = [",".join(COLUMNS) + "\n"]
    for each in report.measurements:
        if rows := each.result.rows:
            before, after = map(_csv_line, _trial_cells(each, hostlist(each.hosts)))
            lines += [
                f"{before},{row.size_bytes},{row.busbw},{row.algbw},{row.time_us},"
                f"{'' if row.in_place_busbw is None else row.in_place_busbw},{after}\n"
                for row in rows
            ]
    return "".join(lines)


def _trial_cells(each: Measurement, hosts: str) -> Iterator[Iterable[object]]:
    cell, result, origin = each.cell, each.result, each.origin
    trial = result.trial
    gpus = 0 if origin.host_memory else cell.gpus or ""
    yield "" if cell.collective == UNKNOWN else cell.collective, cell.nodes or "", gpus, cell.gdr
    nics = " ".join(trial.settings.nics)
    yield (
        trial.ranks or "",
        *(nics if name == "nics" else getattr(cell, name) for name in SWITCHES[1:]),
        trial.repeat,
        result.status,
        "all ranks on one machine" if origin.one_machine else result.unverified,
        origin.engine,
        str(origin.simulated).lower(),
        cell.hardware,
        hosts,
        "" if origin.host_memory else " ".join(map(str, trial.gpus)),
        each.id,
    )


def _csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(safe_cell, cells))
    return line.getvalue().removesuffix("\r\n")


def write_verdict(report: Report, path: Path) -> None:
    write_atomically(path, json.dumps(verdict_json(report), indent=1) + "\n")


def verdict_json(report: Report) -> dict[str, Any]:
    verdict = report.verdict
    return {
        "status": verdict.status,
        "findings": [_finding(each, report) for each in verdict.findings],
        "doubts": verdict.doubts,
        "advice": verdict.advice,
        "next": report.next_command,
        "simulated": "simulated" in report.sources,
        "sources": report.sources,
        "finished": report.finished,
        "nodes": {name: fold(hosts) for name, hosts in vars(report.nodes).items()},
        "coverage": {name: asdict(parts) for name, parts in report.coverage.items()},
        "failed_trials": {each.id: each.result.flaw.text for each in report.measurements if each.result.flaw},
    }


def _finding(finding: Finding, report: Report) -> dict[str, Any]:
    place = {key: getattr(finding, key) for key in ("host", "nic", "gpu", "leaf")}
    return {
        "cause": finding.cause,
        **{key: value for key, value in place.items() if value is not None},
        "summary": finding.summary,
        "action": finding.action,
        "figures": {
            name: float(f"{value:.6g}") for name, value in finding.figures.items() if isfinite(value)
        },
        "evidence": finding.evidence,
        "trials": finding.trials,
        "rerun": report.rerun(finding),
    }
