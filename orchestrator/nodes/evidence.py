"""Joins what the nodes said of themselves to a run's verdict."""

from dataclasses import replace

from orchestrator.config.hostlist import fold
from orchestrator.model import Finding, Verdict
from orchestrator.nodes.answers import Answers
from orchestrator.nodes.counters import rises
from orchestrator.nodes.facts import like_nodes
from orchestrator.store import Run


def with_evidence(verdict: Verdict, run: Run) -> Verdict:
    before, after = (Answers.load(run.nodes_file(moment)).sections for moment in ("before", "after"))

    def joined(finding: Finding) -> Finding:
        host = finding.host or ""
        found = rises(host, before.get(host, {}), after.get(host, {}))
        lines = [str(rise) for rise in found if finding.nic in (None, rise.nic)]
        return replace(finding, evidence=(*finding.evidence, *lines))

    return replace(verdict, findings=tuple(map(joined, verdict.findings)))


def environment(run: Run) -> dict[str, dict[str, str]]:
    """Hardware and versions at the start of the run: fact -> value -> hostlist."""
    hosts: dict[str, dict[str, list[str]]] = {}
    for node, names in like_nodes(Answers.load(run.nodes_file("before")).sections).items():
        for fact, value in node.description(()).items():
            hosts.setdefault(fact, {}).setdefault(value, []).extend(names)
    return {fact: {value: fold(names) for value, names in values.items()} for fact, values in hosts.items()}
