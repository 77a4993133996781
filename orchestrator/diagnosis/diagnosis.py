"""All that some trials show: the facts in their logs, the suspects for each symptom, and what is proved."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from statistics import median
from typing import Literal

from orchestrator.analysis.measurements import Origin
from orchestrator.diagnosis.baseline import Baselines
from orchestrator.diagnosis.blame import HUNT, Blame, hosts_in, outsiders, owner, standard_for
from orchestrator.diagnosis.collisions import HALF
from orchestrator.diagnosis.contrasts import Contrast, Contrasts, routing_cause
from orchestrator.diagnosis.coverage import Coverage
from orchestrator.diagnosis.evidence import Evidence
from orchestrator.diagnosis.facts import Facts
from orchestrator.diagnosis.hidden_switch import behind_a_spine, behind_a_switch
from orchestrator.diagnosis.inference import LINKS, Inference, Suspect, could_cause
from orchestrator.diagnosis.observations import Observation
from orchestrator.diagnosis.speed import shortfall_evidence, speed_evidence
from orchestrator.diagnosis.stale_tables import contradictions
from orchestrator.diagnosis.steadiness import steadiness_evidence
from orchestrator.topology import Component, Port, Topology
from orchestrator.topology.components import OF_TABLES

SymptomName = Literal["failing", "slow", "unsteady", "short", "below"]
# How often healthy parts show each symptom, until the trials tell. These are a busy cluster's figures.
CHANCE: dict[SymptomName, float] = {
    "failing": 0.01,
    "slow": 0.04,
    "unsteady": 0.02,
    "short": 0.02,
    "below": 0.04,
}
SLOW_CURVE = 0.02  # a curve takes longer than a hunt's trial, so that a disturbance spoils fewer
ALONE_ODDS = 5.5  # as a logarithm: one trial on a quiet cluster. Twice that where chance is common
BUSY_ROUNDS = 3  # a shared link is given up after this many slow rounds, since more could prove nothing

Standing = Literal[
    "proved",
    "unproved",
    "contested",  # each proof ran beside another slow pair, with which it may have shared a link
    "busy",  # other jobs may share the link
    "hidden switch",
]


@dataclass(eq=False)
class Case:
    """A suspect, and how far it is proved."""

    symptom: SymptomName
    suspect: Suspect
    standing: Standing
    gdr: Contrast | None = None
    routing: Contrast | None = None
    routing_cause: str | None = None

    @property
    def component(self) -> Component:
        return self.suspect.component

    @property
    def contenders(self) -> list[Component]:
        return [self.component, *self.suspect.rivals]

    @property
    def port(self) -> Port | None:
        return self.component.port if self.component.kind == "port" else None

    @property
    def is_sure(self) -> bool:
        """By the odds alone, whatever its proof still lacks."""
        return self.suspect.odds >= HUNT.odds and not outsiders(self.suspect)

    @property
    def is_busy_cable(self) -> bool:
        """One cable is surely slow, but other jobs may have shared it."""
        return self.standing == "busy" and self.component.is_cable and self.is_sure

    @property
    def is_settled(self) -> bool:
        """It accounts for every slow trial through its part."""
        if self.component.kind in ("scale", "spreading"):
            return self.standing == "proved" and self.routing_cause is not None
        return self.standing == "proved" and self.component.kind in (
            "port",
            "uplinks",
            "spine",
            "domain",
            *LINKS,
        )

    @property
    def is_acs(self) -> bool:
        return bool(self.gdr and self.gdr.off_is_faster)


class Diagnosis:
    """Of one run, or of loose logs. `peers` are trials of other runs, which only add to the baselines."""

    def __init__(
        self, origin: Origin, observations: Sequence[Observation], peers: Sequence[Observation] = ()
    ) -> None:
        self.origin, self.observations = origin, observations
        self.topology = self.origin.topology
        self.standard = standard_for(self.origin)
        self.facts = Facts(observations)
        self.baselines = Baselines([*observations, *peers])
        self.contrasts = Contrasts(observations, self.baselines)
        self.speed, self.exchanges = speed_evidence(observations, self.baselines, self.topology)
        self.against_tables = contradictions(self.speed)
        for item in self.speed if self.against_tables else ():
            if item.bad and item.observation.links:  # on unknown routes, any of them may have collided
                item.collided, item.excuse = True, -item.level
        evidence: dict[SymptomName, Sequence[Evidence]] = {
            "failing": self.facts.failure_evidence(),
            "slow": self._unspoiled(self.speed),
            "unsteady": self._unspoiled(steadiness_evidence(observations, self.baselines)),
            "below": list(shortfall_evidence(self.speed, self.baselines)),
        }
        chance = CHANCE if origin.hunt else CHANCE | {"slow": SLOW_CURVE}
        self.inference = {symptom: Inference(items, chance[symptom]) for symptom, items in evidence.items()}
        self.inference["short"] = Inference(
            list(self.exchanges.evidence(self._has_good_ends)), CHANCE["short"]
        )
        self.blame = {
            symptom: Blame(inference, self.standard) for symptom, inference in self.inference.items()
        }
        cases = [
            self._case(symptom, suspect)
            for symptom, found in self.inference.items()
            for suspect in found.suspects
        ]
        _share_standings(cases, self.topology)
        self.other_jobs_stay = any(case.standing == "busy" for case in cases)
        self.cases = self._without_echoes(cases)
        self.hidden_switches = self._mark_hidden_switches()

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.speed)

    @cached_property
    def good_between_trays(self) -> set[str]:
        went_well = (item.observation for item in self.speed if not item.bad)
        return {host for seen in went_well if seen.is_between_trays for host in seen.hosts}

    @cached_property
    def spreads(self) -> bool:
        """A ring that crowds its leaves beat any collision. Until then, adaptive routing may be absent."""
        fast = (item for item in self.speed if item.observation.is_large and not _is_halved(item))
        return any(part.kind == "spreading" for item in fast for part in item.components)

    def may_have_met_other_jobs(self, case: Case) -> bool:
        """Without adaptive routing, a large ring on a busy fabric often runs at a half, and now and then in full."""
        halved = all(map(_is_halved, case.suspect.bad))
        busy = self.origin.hunt and self.topology.adaptive and self.inference["slow"].is_busy
        return (
            case.component.kind == "scale"
            and halved
            and busy
            and bool(self.topology.switches)
            and not self.spreads
        )

    def _unspoiled(self, evidence: Sequence[Evidence]) -> list[Evidence]:
        return [
            item
            for item in evidence
            if not (self.facts.all and item.bad and self.facts.spoils(item.observation))
        ]

    def _has_good_ends(self, pair: Evidence) -> bool:
        ports = (part for part in pair.components if part.kind == "port")
        slow = self.inference["slow"]
        suspected = {suspect.component for suspect in slow.suspects}
        return (
            pair not in slow.explained
            and suspected.isdisjoint(pair.components)
            and all(map(self.coverage.is_measured, ports))
        )

    def _case(self, symptom: SymptomName, suspect: Suspect) -> Case:
        blame, kind = self.blame[symptom], suspect.component.kind
        case = Case(symptom, suspect, "proved" if blame.is_proved(suspect) else "unproved")
        if symptom in ("slow", "below"):
            case.gdr, case.routing = self.contrasts.gdr(suspect), self.contrasts.routing(suspect)
            if case.routing and not self.may_have_met_other_jobs(case):
                case.routing_cause = routing_cause(suspect, case.routing, self._carries_several(suspect))
        if kind in ("cluster", "node") and case.is_acs and not suspect.rivals:
            case.standing = "proved"  # no slow round makes GDR off the faster
        elif (
            kind in (*LINKS, "uplinks", "path") and symptom != "failing" and _may_be_busy(case, self.topology)
        ):
            case.standing = "busy"
        elif case.standing != "proved":
            pass
        elif kind in OF_TABLES and self.against_tables:
            case.standing = "unproved"
        elif kind in ("port", "spine", *LINKS) and not case.is_acs and self._is_contested(case):
            case.standing = "contested"
        elif symptom == "slow" and self.has_recovered(case) and case.port not in self.topology.leaf_of:
            case.standing = "unproved"  # other jobs on a link that nobody knows of would do the same
        elif kind == "uplinks" and not self._tells_capacity(suspect):
            case.standing = "unproved"
        return case

    def _is_contested(self, case: Case) -> bool:
        """The trials that had no rival must prove it by themselves."""
        bad = case.suspect.bad
        alone = sum(item.odds(case.suspect.depths[item.test]) for item in bad if not item.contested)
        mimicked = self.inference[case.symptom].is_busy or case.suspect.intermittent
        return any(item.contested for item in bad) and alone < ALONE_ODDS * (2 if mimicked else 1)

    def _tells_capacity(self, suspect: Suspect) -> bool:
        """Where flows collide anyway, a leaf may be short by the luck of its routing table."""
        leaf = suspect.component.switch or ""
        if self.topology.ecmp or self.exchanges.are_balanced(leaf, adaptive=False):
            return True
        adaptive = sum(item.observation.is_adaptive for item in suspect.bad) >= self.standard.proofs
        return adaptive and (self.spreads or self.exchanges.are_balanced(leaf, adaptive=True))

    def _carries_several(self, suspect: Suspect) -> bool:
        bests = [self.exchanges.best(leaf) for leaf in suspect.first.flows if leaf in self.topology.switches]
        return bool(bests) and median(bests) > 1.2

    def _without_echoes(self, cases: Sequence[Case]) -> list[Case]:
        """One fault can raise several suspects. The first that is settled speaks for them all."""
        speaker: dict[Hashable, Case] = {}
        for case in sorted(cases, key=lambda case: not case.is_acs):
            if case.is_settled and _fault_of(case.component, True) not in speaker:
                speaker.setdefault(_fault_of(case.component, case.is_acs), case)
        self._faults = set(speaker)

        slow_alone = {case.component.host for case in cases if case.component.kind in ("gpu", "board")}

        def is_echo(case: Case) -> bool:
            if case.symptom == "below" and not case.suspect.first.nics and case.component.host in slow_alone:
                return True
            if case.symptom == "short" and case.standing == "unproved" and "routing" in speaker:
                return True  # its flows collided
            faults = (_fault_of(part, wide) for part in case.contenders for wide in (True, False))
            others = (speaker.get(fault, case) for fault in faults)
            return case not in speaker.values() and any(other is not case for other in others)

        return [case for case in cases if not (case.symptom != "failing" and is_echo(case))]

    def _mark_hidden_switches(self) -> list[list[Case]]:
        slow = [case for case in self.cases if case.symptom == "slow" and not case.is_acs]
        sampled = [case.suspect for case in slow if case.suspect.first.samples]
        case_of = {case.suspect: case for case in slow}
        on_unknown_routes = not self.origin.traffic.links and any(each.first.crosses for each in sampled)
        ends = self.loose_ends("slow") if on_unknown_routes else ()
        on_routes = [item for item, parts in ends if any(part.kind == "route" for part in parts)]
        hidden = [*behind_a_switch(sampled, self.topology), behind_a_spine(sampled, on_routes, self.topology)]
        groups = [[case_of[each] for each in group] for group in hidden]
        for case in (case for group in groups for case in group):
            case.standing = "hidden switch"
        return list(filter(None, groups))

    # Bad trials that no suspect explains

    def loose_ends(self, symptom: SymptomName) -> Iterator[tuple[Evidence, list[Component]]]:
        """Each with those of its components that no other trial has shown to be good."""
        inference = self.inference[symptom]
        for item in inference.unexplained:
            if not self._is_behind_a_fault(item):
                candidates = (part for part in item.components + item.touched if could_cause(part, item))
                yield item, [part for part in candidates if not self._is_refuted(part, item, inference)]

    def _is_refuted(self, part: Component, item: Evidence, inference: Inference) -> bool:
        if part in item.touched and part.kind != "path":
            return True  # it would have been the suspect, had it been slow by itself
        since = item.round if self.standard.fresh else 0
        others = inference.bearing_on(part, item.test)
        for other in (other for other in others if other.round >= since and other is not item):
            # Behind a slow switch, a port can do no better than the switch allows.
            cause = inference.explained.get(other) if part.kind == "port" else None
            if other.beats(item) or (cause and cause.component.kind == "switch"):
                return True
        return False

    def has_recovered(self, case: Case) -> bool:
        """It went well after it had gone badly, so its fault comes and goes."""
        suspect = case.suspect
        others = self.inference[case.symptom].bearing_on(case.component, suspect.bad[0].test)
        later = (other for other in others if other.round > suspect.rounds[0] and not other.bad)
        return suspect.intermittent and any(other.level > suspect.depth / 2 for other in later)

    def _is_behind_a_fault(self, item: Evidence) -> bool:
        """A bad uplink slows routes that were never traced, and a flapping NIC slows a trial now and then."""
        faults: Iterator[Hashable] = (
            _fault_of(part, wide) for part in item.components for wide in (True, False)
        )
        shared = self.other_jobs_stay and any(map(self.topology.is_shared, item.components))
        if self.topology.ecmp and item.crosses:  # a sprayed flow takes every uplink
            faults = chain(
                faults, (owner(Component("uplinks", switch=leaf)) for leaf in item.observation.flows)
            )
        return bool(item.observation.rate) and (shared or not self._faults.isdisjoint(faults))

    def hosts_of(self, case: Case) -> tuple[str, ...]:
        """The nodes that may be at fault."""
        if case.component.kind == "domain":
            return tuple(
                host for host, name in self.topology.domain_of.items() if name == case.component.domain
            )
        if case.component.kind in ("path", "cluster", "launch", "switch"):
            trials = [item.observation for item in case.suspect.bad]
            on_switch = self.topology.switches.get(case.component.switch or "")
            if on_switch:
                return tuple(dict.fromkeys(port.host for port in on_switch.ports))
            return tuple(dict.fromkeys(host for seen in trials for host in seen.hosts))
        return hosts_in(case.contenders)


def _is_halved(item: Evidence) -> bool:
    return item.level + item.baseline.slow_round < math.log(HALF)


def _on_shared_links(case: Case, topology: Topology) -> bool:
    links = [part for part in case.contenders if part.kind != "path"]
    return bool(links) and all(map(topology.is_shared, links))


def _may_be_busy(case: Case, topology: Topology) -> bool:
    lasts = case.standing == "proved" or len(case.suspect.rounds) >= BUSY_ROUNDS
    return lasts and _on_shared_links(case, topology)


def _share_standings(cases: Sequence[Case], topology: Topology) -> None:
    """One NIC's contrast speaks for its node, and one link that stays busy shows that other jobs are about."""
    slow_hosts = {case.component.host for case in cases if case.standing in ("proved", "contested")}
    sure = Counter(case.port.host for case in cases if case.port and case.is_sure)
    slow_hosts.update(host for host, nics in sure.items() if nics > 1)
    busy = any(case.standing == "busy" for case in cases)
    # With less capacity, a ring is slow on adaptive and static routes alike.
    weakened = any(
        case.standing == "proved" if case.component.kind == "uplinks" else case.is_sure
        for case in cases
        if case.component.kind in (*LINKS, "uplinks", "spine")
    )
    for case in cases:
        if weakened and case.routing_cause == "adaptive-routing-off":
            case.routing_cause = None
        if case.is_acs and case.component.kind == "port" and case.component.host in slow_hosts:
            case.standing = "proved"
        elif busy and case.symptom != "failing" and _on_shared_links(case, topology):
            case.standing = "busy"


def _fault_of(component: Component, whole_node: bool) -> Hashable:
    """The same for all that one fault slows: a leaf's routes, both ways of a port, or all of a node behind ACS."""
    if component.kind == "port":
        return Component("port", component.host) if whole_node else component.port
    return (
        owner(component)
        if component.kind in (*LINKS, "uplinks", "scale", "spreading", "domain")
        else component
    )
