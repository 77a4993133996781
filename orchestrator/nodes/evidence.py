"""Joins what the nodes said of themselves, before and after a run, to its verdict."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from statistics import median_low
from typing import Literal

from orchestrator.config.hostlist import fold
from orchestrator.config.inventory import Inventory, Kind
from orchestrator.model import Finding, Verdict
from orchestrator.nodes.answers import Answers, Sections, hosts_by
from orchestrator.nodes.checks import gpus, network, notes_on, subjects
from orchestrator.nodes.checks.domains import judge_domains
from orchestrator.nodes.checks.notes import Note, Subject
from orchestrator.nodes.counters import CONGESTION, LINK_LOST, WAITING, Rise, rises
from orchestrator.nodes.facts import Node, like_nodes
from orchestrator.store import Run
from orchestrator.topology import Port, Topology
from orchestrator.topology.graph import stripe_of

MAX_LINES = 8  # for one finding, and for the faults that no finding explains
STANDS_OUT = 2  # times the median NIC's rise
_LINK_CAUSES = ("slow-link", "link-flap", "link-down")
_OF_ALL_NICS = ("adaptive-routing", "slow-network", "slow-at-scale")
# Faults that may lie behind a finding of another name.
_BEHIND = {
    "data-corruption": ("gpu-ecc", "acs-iommu"),
    "gdr-unavailable": ("nic-distance",),
    "imex-unavailable": ("fabric-manager", "nvlink-unused"),
    "nvlink-unused": ("fabric-manager", "imex-unavailable"),
    "slow-nvswitch": ("fabric-manager", "slow-nvlink"),
    "socket-fallback": ("link-down",),
    "unresponsive": ("gpu-missing", "gpu-ecc", "gpu-busy", "fabric-manager", "link-down", "node-mismatch"),
}


def with_evidence(verdict: Verdict, run: Run) -> Verdict:
    """The findings stay the same findings. A link that was lost unnoticed stands in the way of a pass."""
    try:
        record = _Record(run)
    except ValueError:
        return replace(verdict, advice=(*verdict.advice, "the nodes' record is damaged, and was not used"))
    findings = tuple(
        replace(finding, evidence=(*finding.evidence, *some(record.evidence(finding))))
        for finding in verdict.findings
    )
    blamed = {finding.host for finding in findings}
    flaps = [rise for rise in record.lost_links(findings) if rise.host not in blamed]
    doubts = (f"{flap.host} {flap}, though no trial showed it" for flap in flaps)
    said = {finding.cause for finding in findings if not finding.host}
    others = record.lines(host for host in record.notes if host not in blamed)
    return replace(
        verdict,
        findings=findings,
        doubts=(*verdict.doubts, *some(doubts)),
        advice=(*verdict.advice, *some(line for note, line in others if _stands_alone(note, said))),
        undecided=tuple(dict.fromkeys([*verdict.undecided, *(flap.host for flap in flaps)])),
    )


def with_reported_rates(run: Run) -> Inventory:
    """The nodes that took part. Where the inventory states no `nic_gbps`, most of their RDMA ports tell it."""
    inventory = run.inventory
    if all(nodes.nic_gbps for nodes in inventory.nodes):
        return inventory
    try:
        sections = _load(run, "before")
    except ValueError:
        return inventory  # the verdict says so
    rates: dict[Kind, Counter[float]] = {}
    for subject, hosts in subjects(inventory, sections):
        for port in subject.ports.values():
            if port.gbps:
                rates.setdefault(subject.kind, Counter())[port.gbps] += len(hosts)
    usual = {kind: counts.most_common(1)[0][0] for kind, counts in rates.items() if not kind.nic_gbps}
    nodes = (
        entry.model_copy(update={"nic_gbps": usual[kind]})
        if (kind := inventory.kinds_by_host[entry.hosts[0]]) in usual
        else entry
        for entry in inventory.nodes
    )
    return inventory.changed(nodes=tuple(nodes))


def environment(run: Run) -> dict[str, dict[str, str]]:
    """Hardware and versions at the start of the run: fact -> value -> hostlist."""
    try:
        sections = _load(run, "before")
    except ValueError:
        return {}  # the verdict says so
    hosts: dict[str, dict[str, list[str]]] = {}
    for subject, names in subjects(run.setup.inventory, sections):
        for fact, value in subject.node.description(subject.nics).items():
            hosts.setdefault(fact, {}).setdefault(value, []).extend(names)
    return {fact: {value: fold(names) for value, names in values.items()} for fact, values in hosts.items()}


class _Record:
    def __init__(self, run: Run) -> None:
        self._inventory = run.setup.inventory
        self._before, self._after = _load(run, "before"), _load(run, "after")
        self._subjects: dict[str, Subject] = {}
        self.notes: dict[str, list[Note]] = {}  # what is amiss on each host
        for subject, hosts in subjects(self._inventory, self._before):
            self._subjects |= dict.fromkeys(hosts, subject)
            at_first = _amiss(notes_on(subject))
            self.notes |= dict.fromkeys(hosts, at_first)
            later = {host: self._after[host] for host in hosts if host in self._after}
            for node, same in like_nodes(later).items():
                self.notes |= dict.fromkeys(same, at_first + _newly_amiss(subject, node, at_first))
        for note in judge_domains(self._inventory, self._before):
            if note.host in self.notes:
                self.notes[note.host] = [*self.notes[note.host], note]

    def evidence(self, finding: Finding) -> Iterator[str]:
        if finding.host:
            notes = self.notes.get(finding.host, ())
            yield from (note.text for note in notes if self._bears_on(finding, note))
            own = (rise for rise in self._rises.get(finding.host, ()) if rise.counter != WAITING)
            yield from self._telling([rise for rise in own if self._same_part(finding, rise.nic, rise.gpu)])
        elif finding.domain:
            yield from self._in_domain(finding)
        elif finding.cable or finding.switch:
            return  # no NIC is plugged into it
        elif finding.leaf:
            yield from self._totals(finding.leaf)
        else:
            yield from (line for note, line in self._all_lines if _explains(note, finding))
            yield from self._totals(None) if finding.cause.startswith(_OF_ALL_NICS) else ()

    def lines(self, hosts: Iterable[str]) -> list[tuple[Note, str]]:
        shared = hosts_by((host, note) for host in hosts for note in self.notes[host])
        return [(note, f"{fold(same)}: {note.text}") for note, same in shared.items()]

    def lost_links(self, findings: Iterable[Finding]) -> Iterator[Rise]:
        """Of the compute NICs, apart from those on a leaf that is blamed."""
        leaves = {finding.leaf for finding in findings if not finding.cable}
        for host, own in self._rises.items():
            lost = {rise.nic: rise for rise in own if rise.counter in LINK_LOST and rise.nic}
            for nic, rise in lost.items():
                leaf = self._leaf_of(host, nic)
                if not (leaf and leaf in leaves):
                    yield rise

    def _telling(self, own: list[Rise]) -> Iterator[str]:
        """Errors first, then the congestion that stands out."""
        yield from (str(rise) for rise in own if not CONGESTION.fullmatch(rise.counter))
        for rise in (rise for rise in own if CONGESTION.fullmatch(rise.counter)):
            if rise.amount > STANDS_OUT * (usual := self._medians[rise.counter]):
                yield f"{rise}, and by {usual:,} on the median NIC"

    def _in_domain(self, finding: Finding) -> Iterator[str]:
        domains = self._inventory.fabric.nvlink_domains
        hosts = [host for each in domains if each.name == finding.domain for host in each.hosts]
        notes = self.lines(host for host in hosts if host in self.notes)
        yield from (line for note, line in notes if _explains(note, finding))
        sums: Counter[str] = Counter()
        for rise in (rise for host in hosts for rise in self._rises.get(host, ()) if not rise.nic):
            sums[rise.counter] += rise.amount
        yield from _risen(f"the GPUs of {finding.domain}", sums)

    def _leaf_of(self, host: str, nic: str) -> str | None:
        kind, topology = self._subjects[host].kind, self._topology
        if topology.is_striped(kind):
            nic = stripe_of(kind, self._subjects[host].build.lanes.get(nic, 0))
        elif not kind.nics:
            return topology.leaf_of.get(Port(host, None))
        return topology.leaf_of.get(Port(host, nic))

    @cached_property
    def _topology(self) -> Topology:
        return Topology(self._inventory)

    @cached_property
    def _medians(self) -> dict[str, int]:
        """Of each counter's rise, over all NICs that were read twice."""
        nics = sum(len(self._subjects[host].ports) for host in self._rises)
        amounts: dict[str, list[int]] = {}
        for rise in (rise for own in self._rises.values() for rise in own if rise.nic):
            amounts.setdefault(rise.counter, []).append(rise.amount)
        return {name: median_low(risen + [0] * (nics - len(risen))) for name, risen in amounts.items()}

    @cached_property
    def _all_lines(self) -> list[tuple[Note, str]]:
        return self.lines(self.notes)

    @cached_property
    def _rises(self) -> dict[str, list[Rise]]:
        return {
            host: list(rises(host, self._before[host], self._after[host], subject.ports))
            for host, subject in self._subjects.items()
            if host in self._after
        }

    @cached_property
    def _sums(self) -> dict[str | None, Counter[str]]:
        """The NICs' counters added up, for each leaf and, under None, for the whole fabric."""
        sums: dict[str | None, Counter[str]] = {}
        for host, own in self._rises.items():
            for rise in (rise for rise in own if rise.nic):
                for place in {None, self._leaf_of(host, rise.nic or "")}:
                    sums.setdefault(place, Counter())[rise.counter] += rise.amount
        return sums

    def _totals(self, leaf: str | None) -> Iterator[str]:
        return _risen(f"the NICs on {leaf}" if leaf else "all NICs", self._sums.get(leaf, Counter()))

    def _bears_on(self, finding: Finding, note: Note) -> bool:
        if finding.nic is None and finding.gpu is None:
            return _explains(note, finding) or (note.level == "fault" and finding.cause.startswith("slow"))
        if note.nic is None and note.gpu is None:
            return _explains(note, finding)
        return self._same_part(finding, note.nic, note.gpu)

    def _same_part(self, finding: Finding, nic: str | None, gpu: int | None) -> bool:
        """A NIC is measured through its GPU, so that GPU's troubles bear on it too."""
        kind = self._subjects[finding.host or ""].build

        def beside(gpu: int | None) -> tuple[str, ...]:
            return kind.nics_of(gpu) if gpu is not None and gpu < kind.gpus else ()

        if finding.nic:
            return finding.nic == nic if nic else finding.nic in beside(gpu)
        if finding.gpu is None:
            return True
        # Where a GPU's NICs cannot be told apart, a finding on a link names the GPU.
        return finding.cause in _LINK_CAUSES and nic in beside(finding.gpu) if nic else gpu == finding.gpu


def _risen(where: str, sums: Counter[str]) -> Iterator[str]:
    return (f"{where}: {counter} rose by {amount:,} during the run" for counter, amount in sums.items())


def _load(run: Run, moment: Literal["before", "after"]) -> dict[str, Sections]:
    return Answers.load(run.nodes_file(moment)).sections


def _amiss(notes: Iterable[Note]) -> list[Note]:
    return [note for note in notes if note.level in ("fault", "advice")]


def _newly_amiss(subject: Subject, later: Node, known: list[Note]) -> list[Note]:
    checks = (network.nics, gpus.throttling, gpus.memory_errors)
    notes = _amiss(note for check in checks for note in check(replace(subject, node=later)))
    texts = {note.text for note in known}
    return [replace(note, text=f"after the run, {note.text}") for note in notes if note.text not in texts]


def _explains(note: Note, finding: Finding) -> bool:
    return note.cause == finding.cause or note.cause in _BEHIND.get(finding.cause, ())


def _stands_alone(note: Note, causes_found: set[str]) -> bool:
    return note.level == "fault" and note.cause not in causes_found


def some(lines: Iterable[str], rest_in: str = "nodes-*.json or run `busbw check`") -> list[str]:
    found = list(lines)
    more = len(found) - MAX_LINES
    return found if more <= 0 else [*found[:MAX_LINES], f"and {more:,} more such; see {rest_in}"]
