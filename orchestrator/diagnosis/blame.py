"""The rule for blame. The inference only suspects, so that a wrong model cannot drain a good node."""

import math
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from orchestrator.analysis.measurements import Origin
from orchestrator.diagnosis.contrasts import SAME
from orchestrator.diagnosis.evidence import Evidence
from orchestrator.diagnosis.inference import LINKS, Inference, Suspect, cables_to_explain
from orchestrator.diagnosis.observations import grouped, hosts_of
from orchestrator.topology import Component, Port
from orchestrator.topology.components import OF_TABLES

# A hidden route cannot be tested apart from its trial.
VOUCHED = ("port", "gpu", "switch", "uplinks", "link", "domain")
SWITCH_PORTS = 3  # fewer slow ports may each have a fault of their own
FAST_PORTS = 1 / 8  # of a slow switch's trials, since a port or two may be on the wrong leaf of the map
SIGNIFICANT = 0.001
COMMON = 0.25  # if more of the other trials are as bad, a fault that comes and goes is lost among them
PATIENCE = 5  # rounds that are all slow, before the hardware is


class Standard(NamedTuple):
    """How much it takes to blame."""

    odds: float  # as a logarithm
    proofs: int  # trials, each in a round of its own
    fresh: bool  # trials were added as needed, and so can narrow a slow set down
    vouched: bool = False  # a partner must be shown good again, and a control must run beside


HUNT = Standard(7.5, 2, True, True)  # under one false blame in 1,000 hunts, were the model exact
EARLIER_HUNT = Standard(5.0, 2, True)  # its rounds were planned without those controls
SWEEP = Standard(2.0, 2, False)
LOGS = Standard(0.0, 1, False)  # nobody can extend them, so they are judged on what they hold


def standard_for(origin: Origin) -> Standard:
    if not origin.hunt:
        return SWEEP if origin.run else LOGS
    run = origin.run
    return EARLIER_HUNT if run and not run.setup.controls and run.state.finished else HUNT


def owner(component: Component) -> Hashable:
    """What someone would have to take out of service."""
    if component.kind in ("route", "uplinks"):
        return "uplinks", component.switch
    if component.kind == "domain":
        return "domain", component.domain
    if component.kind == "link":
        return component.cable
    if component.kind in ("scale", "spreading"):
        return "routing"
    if component.kind in ("launch", "cluster"):
        return component.kind
    return component.host or component


def outsiders(suspect: Suspect) -> list[Component]:
    return [rival for rival in suspect.rivals if owner(rival) != owner(suspect.component)]


class Blame:
    def __init__(self, inference: Inference, standard: Standard) -> None:
        self._inference, self._standard = inference, standard

    def is_proved(self, suspect: Suspect) -> bool:
        standard, kind = self._standard, suspect.component.kind
        if suspect.odds < standard.odds or outsiders(suspect):
            return False
        if kind in ("scale", "spreading", "path", "launch"):
            return len(suspect.rounds) >= standard.proofs
        if kind == "cluster":
            needed = PATIENCE if suspect.first.nics else standard.proofs
            return not standard.fresh or len(suspect.rounds) >= needed
        return self._is_proved_of_a_part(suspect)

    def _is_proved_of_a_part(self, suspect: Suspect) -> bool:
        standard, kind, proofs = self._standard, suspect.component.kind, self.proofs(suspect)
        if not standard.fresh and (suspect.intermittent or suspect.is_at_scale):
            return False
        if len({item.round for item in proofs}) < self._proofs_needed(suspect):
            return False
        if kind == "switch":
            return self._slows_every_port(suspect, proofs)
        if kind == "domain":
            pairings = SWITCH_PORTS if standard.fresh and suspect.first.is_between_trays else 1
            return (
                len(hosts_of(item.observation for item in proofs)) >= SWITCH_PORTS
                and len(suspect.rounds) >= pairings
            )
        if kind == "spine":
            return cables_to_explain([item for item in proofs if not item.contested]) >= SWITCH_PORTS
        if standard.vouched and kind != "uplinks" and not self._stands_out(suspect):
            return False
        if standard.vouched and (self.far_side(suspect) or self._may_be_the_uplinks(suspect, proofs)):
            return False
        alone = any(len(item.observation.hosts) == 1 and not item.observation.nics for item in proofs)
        return alone or len({(item.observation.place, item.components) for item in proofs}) > 1

    def _may_be_the_uplinks(self, suspect: Suspect, proofs: Sequence[Evidence]) -> bool:
        """A port that was slow only across leaves needs another trial that left each of them at speed."""
        if suspect.component.kind != "port" or not all(item.crosses for item in proofs):
            return False
        latest = proofs[-1]
        switches = (part for part in latest.components if part.kind == "switch")
        through = (self._inference.bearing_on(switch, latest.test) for switch in switches)
        return not all(any(other.crosses and other.beats(latest) for other in own) for own in through)

    def _stands_out(self, suspect: Suspect) -> bool:
        """A check that needs no model: were trials without it this bad about as often?"""
        inference = self._inference
        typical = sorted(suspect.bad, key=lambda item: item.level)[len(suspect.bad) // 2]
        own = {*inference.bearing_on(suspect.component, typical.test), *suspect.bad}
        steady = (
            other
            for other in inference.suspects
            if (other.odds >= HUNT.odds if other.component.kind in OF_TABLES else other.component.host)
            and not other.intermittent
        )
        left_out = own.union(*(other.bad for other in steady))
        others = [item for item in inference.evidence if item not in left_out and not item.collided]
        if suspect.component.kind in LINKS:
            own = {item for item in own if not (item.contested or item.collided)}
            others = [item for item in others if item.crosses and not item.contested]
        as_bad = sum(item.bad and not item.beats(typical) for item in others)
        if not (as_bad or suspect.first.rate):  # each further proof of a failure would cost a time-out
            return True
        share = (as_bad + 0.5) / (len(others) + 1)
        if suspect.intermittent and share > COMMON:
            return False
        return _binomial_tail(len(own.intersection(suspect.bad)), len(own), share) < SIGNIFICANT

    def _proofs_needed(self, suspect: Suspect) -> int:
        """More where healthy trials are slow too. Chance best mimics a bad route, or a fault that comes and goes."""
        kind, proofs = suspect.component.kind, self._standard.proofs
        if not self._inference.is_busy or not suspect.first.rate:
            return proofs
        if not self._standard.fresh:
            return proofs + 1
        return 2 * proofs if kind in LINKS or (suspect.intermittent and kind != "switch") else proofs

    def proofs(self, suspect: Suspect) -> list[Evidence]:
        """Its bad trials in which everything else was known to be good, and that had a control."""
        # What a leaf carries is already held against the other pairs of its round.
        needs_control = self._standard.vouched and suspect.component.kind != "uplinks"
        if suspect.component.kind == "domain":  # it may be the only one, and then the hardware is its control
            among_peers = needs_control and suspect.first.rate and suspect.bad[0].baseline.source == "peers"
            return [item for item in suspect.bad if not among_peers or self._has_control(item)]
        vouched = [item for item in suspect.bad if not self.unvouched(suspect, item)]
        if suspect.component.kind == "port" and self._standard.fresh:  # uplinks could do as much
            unsure = (item for item in vouched if suspect.intermittent or item.is_mild)
            across = {item for item in unsure if item.crosses}
            vouched = [item for item in vouched if item not in across]
        return [item for item in vouched if not needs_control or self._has_control(item)]

    def unvouched(self, suspect: Suspect, item: Evidence) -> list[Component]:
        """The other parts of a bad trial that have not done better since. Any of them may have just gone bad."""
        component = suspect.component
        if component.kind in ("gpu", "board") and item.observation.nics:
            return [] if _is_paced_by(suspect, item) else list(item.components)
        since = item.round if self._standard.vouched else 0
        if component.kind in (*LINKS, "uplinks", "spine") or item.observation.is_between_trays:
            since = min(since, suspect.rounds[0])  # the other parts are busy in each of its trials
        topology = item.observation.topology
        others = (
            part
            for part in item.components
            if part.kind in VOUCHED and part != component and not _is_part_of(part, suspect)
            if not (component.kind == "switch" and topology.leaf_of.get(part.port) == component.switch)
        )
        if component.kind not in OF_TABLES:
            return [part for part in others if not self._did_better(part, item, since)]
        # Probes of cables share their leaves. Of a path, only what every probe took could have just gone bad.
        in_all = set.intersection(*(set(other.components) for other in suspect.bad))
        return [
            part
            for part in others
            if not self._did_better(
                part, item, since if part in in_all or part.kind == "switch" else 0, self._of_cables
            )
        ]

    def far_side(self, suspect: Suspect) -> list[Component]:
        """Routes that must do well before a route is blamed: one bad uplink of the other leaf may carry them all."""
        leaf = suspect.component.switch
        far = {
            tuple(part for part in item.components if part.kind == "route" and part.switch != leaf): item
            for item in suspect.bad
        }
        if (
            suspect.component.kind != "route"
            or len({frozenset(route.switch for route in own) for own in far}) > 1
        ):
            return []
        untried = (
            [route for route in own if not self._did_better(route, item, 0)] for own, item in far.items()
        )
        # Where healthy trials dip too, one trial with a healthy far side may have been such a dip.
        needed = 2 if self._inference.is_busy else 1
        return [route for own in sorted(untried, key=len)[:needed] for route in own]

    def _did_better(self, part: Component, item: Evidence, since: int, but: Container[Evidence] = ()) -> bool:
        """A switch's other trials of the same round have the last word, since its fault may come and go."""
        through = self._inference.bearing_on(part, item.test)
        others = [other for other in through if other is not item and other not in but]
        beside = [other for other in others if other.round == item.round and not other.collided]
        if part.kind == "switch" and self._standard.fresh and beside:
            others = beside
        return any(other.round >= since and other.beats(item) for other in others)

    def _has_control(self, item: Evidence) -> bool:
        """A trial beside it did better. One that ran alone is held against the rounds before and after."""
        beside = [other for other in self._by_round[item.round] if _alike(other, item)]
        if len(beside) == 1:
            beside = [*self._by_round.get(item.round - 1, ()), *self._by_round.get(item.round + 1, ())]
        return any(_alike(other, item) and other.beats(item) for other in beside)

    @cached_property
    def _of_cables(self) -> set[Evidence]:
        """The trials that a suspect cable or spine explains."""
        return {
            item for item, cause in self._inference.explained.items() if cause.component.kind in OF_TABLES
        }

    @cached_property
    def _by_round(self) -> dict[int, list[Evidence]]:
        return grouped(self._inference.evidence, lambda item: item.round)

    def _slows_every_port(self, suspect: Suspect, proofs: Sequence[Evidence]) -> bool:
        """A slow pair shows only that one of its two ports is slow, and a path across leaves may have a bad uplink."""
        inside = [item for item in proofs if not item.crosses]
        if not inside:
            return False
        latest, topology = inside[-1], inside[-1].observation.topology
        through = list(self._inference.bearing_on(suspect.component, latest.test))
        slow_rounds = [
            beside
            for beside in grouped(through, lambda item: item.round).values()
            if sum(item.beats(latest) for item in beside) <= FAST_PORTS * len(beside)
        ]
        if not any(latest in beside for beside in slow_rounds):
            return False
        slow = (item for beside in slow_rounds for item in beside if not item.beats(latest))
        partners: dict[Port, set[str]] = defaultdict(set)
        shown, vouched = set(), {item.observation for item in proofs}
        for seen in (item.observation for item in slow if not item.observation.is_large):
            own = [port for port in seen.ports if topology.leaf_of.get(port) == suspect.component.switch]
            for port in own:
                partners[port].update(seen.hosts)
                if (len({other.host for other in own}) == 1 and seen in vouched) or len(
                    partners[port]
                ) > SWITCH_PORTS:
                    shown.add(port)
        hosts = {port.host for port in topology.switches[suspect.component.switch or ""].ports}
        return len(shown) >= SWITCH_PORTS and len({port.host for port in shown}) >= max(
            min(len(hosts), SWITCH_PORTS), 2
        )


def _binomial_tail(least: int, tries: int, chance: float) -> float:
    counts = range(least, tries + 1)
    return sum(math.comb(tries, count) * chance**count * (1 - chance) ** (tries - count) for count in counts)


def _is_paced_by(suspect: Suspect, ring: Evidence) -> bool:
    """A ring at the very rate of a node that is slow alone."""
    alone = [item.observation.rate for item in suspect.bad if not item.observation.nics]
    return any(math.isclose(ring.observation.rate, rate, rel_tol=SAME) for rate in alone)


def _is_part_of(part: Component, suspect: Suspect) -> bool:
    """Parts that the trials cannot tell from the suspect are blamed with it, as are a node's own."""
    if part.kind == "link" and suspect.component.kind == "spine":
        return any(end.switch == suspect.component.detail for end in part.ends)
    if part.kind == "link" and owner(part) == owner(suspect.component):
        return True
    return part in suspect.rivals or (
        suspect.component.kind in ("node", "board") and part.host == suspect.component.host
    )


def _alike(other: Evidence, item: Evidence) -> bool:
    """Any trial that ran shows that launches worked. Speeds compare only among peers."""
    seen = item.observation
    if seen.is_narrowed and seen.samples:  # its controls are inside a leaf, and have a baseline of their own
        return bool(other.observation.nics)
    return not seen.rate or other.observation.peer_group == seen.peer_group


def hosts_in(components: Iterable[Component]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(part.host for part in components if part.host))
