"""verdict.json: what scripts read."""

import json
from dataclasses import asdict
from math import isfinite
from pathlib import Path
from typing import Any

from orchestrator.config.hostlist import fold
from orchestrator.model import Finding
from orchestrator.report.data import Report
from orchestrator.report.places import PLACE_KEYS
from orchestrator.store import write_atomically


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
        "smallest_loss": verdict.smallest_loss,
        "failed_trials": {each.id: each.result.flaw.text for each in report.measurements if each.result.flaw},
    }


def _finding(finding: Finding, report: Report) -> dict[str, Any]:
    place = {key: getattr(finding, key) for key in PLACE_KEYS}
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
