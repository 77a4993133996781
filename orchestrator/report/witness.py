"""The switches' counters as a second witness. They back what the trials found, and blame nothing by themselves."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.diagnosis import Diagnosis
from orchestrator.errors import InputError
from orchestrator.model import Finding, Verdict
from orchestrator.nodes.evidence import some
from orchestrator.nodes.switches import Sign, read_signs
from orchestrator.report.places import cable_of
from orchestrator.topology import Port, Topology
from orchestrator.topology.ibnetdiscover import Cable

_REST = "the counters' files"


class Witness:
    """Parts are matched by GUID, since the runs of one report may be of fabrics that have the same names."""

    def __init__(self, topologies: Iterable[Topology], after: Sequence[Path], before: Sequence[Path]) -> None:
        wired = [topology.wiring for topology in topologies if topology.wiring.cables]
        if not wired:
            raise InputError(
                "counters are matched to cables by `fabric.ibnetdiscover`, which this run lacks. "
                "Add it to the inventory, and measure again"
            )
        self._signs, self._remarks = read_signs(wired[-1], after, before)
        self._compared = bool(before)
        self._damaged = {_key(sign.cable) for sign in self._signs if sign.damning}

    def settle(self, diagnosis: Diagnosis) -> None:
        """A cable that was slow or busy is slow if it is damaged: other jobs cause no errors."""
        for case in diagnosis.cases:
            if (
                case.is_busy_cable
                and _key(diagnosis.topology.wiring.cables[case.component.ends[0]]) in self._damaged
            ):
                case.standing = "proved"

    def joined(self, verdict: Verdict, topology_of: Callable[[Finding], Topology]) -> Verdict:
        findings, told = [], set()
        for finding in verdict.findings:
            own = self._signs_on(finding, topology_of(finding))
            told.update(own)
            lines = tuple(some((sign.text for sign in own), _REST))
            findings.append(replace(finding, evidence=(*finding.evidence, *lines), counters=lines))
        rest = [sign for sign in self._signs if sign.notable and sign not in told]
        advice = [
            *self._remarks,
            *some((f"{sign.text}. No finding names its cable." for sign in rest), _REST),
        ]
        if verdict.busy_cables and not self._compared:
            advice.insert(0, "Only new errors tell a slow cable from a busy one: add --counters-before.")
        return replace(verdict, findings=tuple(findings), advice=(*verdict.advice, *advice))

    def _signs_on(self, finding: Finding, topology: Topology) -> list[Sign]:
        own = set(map(_key, _cables_behind(finding, topology)))
        return [sign for sign in self._signs if _key(sign.cable) in own] if own else []


def _key(cable: Cable) -> frozenset[tuple[int, int]]:
    return frozenset({(cable.guid, cable.port), (cable.far_guid, cable.far_port)})


def _cables_behind(finding: Finding, topology: Topology) -> list[Cable]:
    """Those whose trouble could show as this finding."""
    wiring = topology.wiring
    if cable := cable_of(finding, topology):
        return [cable]
    if finding.host:
        of_the_network = finding.cause in ("slow-link", "link-flap", "link-down", "unresponsive")
        ports = topology.ports_of(finding.host) if of_the_network and finding.host in topology.kinds else []
        named = [Port(finding.host, finding.nic)] if finding.nic else ports
        return [wiring.adapters[port] for port in named if port in wiring.adapters]
    own = (cable for cable in wiring.cables.values() if cable.switch == (finding.switch or finding.leaf))
    return [cable for cable in own if cable.to_switch or finding.cause == "slow-switch"]
