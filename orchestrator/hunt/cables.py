"""Pairs that load chosen cables, where the forwarding tables tell every static route. No two share a link."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from itertools import islice

from orchestrator.diagnosis import Case
from orchestrator.diagnosis.blame import outsiders, owner
from orchestrator.diagnosis.collisions import HALF
from orchestrator.diagnosis.observations import grouped
from orchestrator.diagnosis.stale_tables import times_together
from orchestrator.hunt.agenda import Agenda
from orchestrator.hunt.booking import Booking
from orchestrator.topology import Component, Port
from orchestrator.topology.components import OF_TABLES

# Paths through a link that are weighed, and sources on each leaf.
SURVEY_PATHS, PROBE_PATHS, SOURCES = 6, 32, 3
SPINE_PAIRS = 4  # more than a few bad cables could slow. At a half, they could be each other's cause
MOST_TRIALS = 10  # of a link that is neither cleared nor a suspect
CHECKS = 8  # rings that collide by the tables, where a cable's name will rest on them

Pair = tuple[Port, Port]


class Cables:
    def __init__(self, booking: Booking, agenda: Agenda) -> None:
        assert agenda.links
        self._booking, self._agenda, self._links, self._topology = (
            booking,
            agenda,
            agenda.links,
            agenda.topology,
        )
        self._static = [item for item in agenda.diagnosis.speed if item.observation.links]
        self._tried = Counter(link for seen in agenda.pairs for link in seen.links)
        unsure = self._links.targets_of.keys() - agenda.coverage.cleared_at_once
        self._wanted = set(filter(self._wants, unsure | agenda.unrefuted))
        self._in_question = agenda.suspect_links | {part for part in agenda.unrefuted if part.kind == "link"}
        self._ready = {
            (leaf, rail): [port for port in ports if agenda.is_unsuspected(port)]
            for leaf, switch in self._topology.switches.items()
            for rail, ports in grouped(switch.ports, self._topology.rail_of).items()
        }
        self._is_ready = {port for ports in self._ready.values() for port in ports}

    def _wants(self, link: Component) -> bool:
        agenda = self._agenda
        if link.kind != "link" or link in agenda.suspect_links or self._tried[link] >= MOST_TRIALS:
            return False
        if agenda.diagnosis.other_jobs_stay and self._topology.is_shared(link):
            return False
        return link in agenda.unrefuted or not agenda.coverage.is_cleared(link)

    # Suspects

    def book_replays(self) -> None:
        """Pairs that were slow together run together again, once no part is found at fault. It shows stale tables."""
        agenda = self._agenda
        needed = times_together(agenda.diagnosis.speed)
        waiting = {item for item, _ in agenda.loose_ends if agenda.chance_is_rare}
        waiting.update(
            item
            for item, suspect in agenda.diagnosis.inference["slow"].explained.items()
            if suspect.component.kind != "path" and not suspect.intermittent
        )
        for runs in grouped(self._static, lambda item: item.observation.place).values():
            latest, together = runs[-1], sum(item.bad and item.contested for item in runs)
            ports = latest.observation.ports
            due = latest.bad and latest.contested and together < needed and latest not in waiting
            if due and len(ports) == 2 and all(map(agenda.is_usable, ports)):
                self._add((ports[0], ports[1]), "repeats")

    def book_suspects(self) -> None:
        for cases in grouped(self._agenda.open_cases, lambda case: owner(case.component)).values():
            case, latest = cases[0], cases[0].suspect.bad[-1]
            links = sorted(self._agenda.links_of(case), key=self._tried.__getitem__)
            self._vouch(case)
            # Two slow probes on one leaf could each be the other's cause.
            contested = {item.round for item in case.suspect.bad if item.contested}
            again = len(contested) > 2 or (latest.contested and len(case.suspect.rounds) > 2)
            takes_turns = again or case.standing == "contested"
            if not links or not self._booking.gives_a_turn(latest, takes_turns):
                continue
            if case.component.kind == "spine" and not case.suspect.rivals:
                self._probe_spine(case, links)
            elif outsiders(case.suspect):
                self._probe_some(links, 1 if len(contested) > 2 else len(links))
            else:
                self._probe_some([link for link in links if link in latest.components], 1)

    def _probe_spine(self, case: Case, links: Sequence[Component]) -> None:
        """Over cables that none of its proofs has taken."""
        proofs = (item for item in case.suspect.bad if not item.contested)
        taken = {way for item in proofs for link in item.observation.links for way in (link, link.reverse)}
        halved = case.suspect.depth < math.log(HALF)
        self._probe_some(links, 1 if halved else SPINE_PAIRS, taken if halved else set())

    def _probe_some(
        self, links: Sequence[Component], most: int, shunned: Set[Component] = frozenset()
    ) -> None:
        enough, rivals = len(self._booking.pairs) + most, {*links, *(link.reverse for link in links)}
        for link in sorted(links, key=shunned.__contains__):
            if len(self._booking.pairs) < enough:
                self._probe(link, rivals, shunned)

    def _probe(self, link: Component, rivals: Set[Component], shunned: Set[Component] = frozenset()) -> None:
        """Between known-good ports, by the path that has the fewest other links in question."""
        agenda = self._agenda

        def badness(pair: Pair) -> tuple[int, ...]:
            others = set(self._links.of_ring(pair)) - {link, link.reverse}
            return (
                len(others & shunned),
                len(others & self._in_question),
                sum(port not in agenda.known_good for port in pair),
                sum(not agenda.coverage.is_cleared(other) for other in others),
                agenda.meetings[pair],
                len(others),
                sum(self._booking.flows[leaf] for leaf in self._booking.leaves(*pair)),
            )

        # Another fault on the path would take the blame, or lend it.
        avoided = agenda.suspect_links - rivals
        pairs = (pair for pair in self._pairs_through(link) if avoided.isdisjoint(self._links.of_ring(pair)))
        if pair := min(islice(pairs, PROBE_PATHS), key=badness, default=None):
            self._add(pair, "suspect cables")

    def _vouch(self, case: Case) -> None:
        """The other links of a suspect's slow trials must be shown good."""
        blame = self._agenda.diagnosis.blame[case.symptom]
        others = (part for item in case.suspect.bad[-3:] for part in blame.unvouched(case.suspect, item))
        for link in dict.fromkeys(part for part in others if part.kind == "link" and case.is_sure):
            self._probe(link, set())

    # The survey

    def book_survey(self) -> None:
        """The highest links go first, since a path through one takes a link of every tier."""
        targets_of = self._links.targets_of
        wanted = (link for link in targets_of if link in self._wanted)
        for link in sorted(wanted, key=lambda link: (link not in self._in_question, -self._height(link))):
            if link in self._in_question:
                self._probe(link, set())
            elif pair := self._best_for_survey(link):
                self._add(pair, "each cable")

    def _height(self, link: Component) -> int:
        return sum(self._topology.tier[end.switch] for end in link.ends)

    def _best_for_survey(self, link: Component) -> Pair | None:
        best, most = None, 0
        for pair in islice(self._pairs_through(link), SURVEY_PATHS):
            links = self._links.of_ring(pair)
            new = sum(map(self._wanted.__contains__, links)) if self._in_question.isdisjoint(links) else 0
            if new == len(links):
                return pair
            if new > most:
                best, most = pair, new
        return best

    def _pairs_through(self, link: Component) -> Iterator[Pair]:
        """Those that fit in this round. Ports in the same place on their leaves come first, and mostly pack best."""
        booking, topology = self._booking, self._topology
        if link in booking.links:
            return
        targets = self._links.targets_of.get(link, ())
        for target in (port for port in targets if port in self._is_ready and booking.is_free(port)):
            for leaf in self._links.routes_through(link, target):
                if not booking.links.isdisjoint(self._links.to(leaf, target)):
                    continue
                ports = self._ready.get((leaf, topology.rail_of(target)), ())
                slot = topology.slot
                sources = sorted(filter(booking.is_free, ports), key=lambda port: slot[port] != slot[target])
                fitting = (source for source in sources if booking.fits(source, target, probing=True))
                yield from ((source, target) for source in islice(fitting, SOURCES))

    def _add(self, pair: Pair, purpose: str) -> None:
        if self._booking.fits(*pair, probing=True):
            self._booking.add_pair(*pair, self._booking.make.pair(pair, purpose, static=True))

    # The tables themselves

    def book_checks(self) -> None:
        """Flows that the tables put on one link must slow each other, if traffic follows the tables."""
        agenda = self._agenda
        named = any(part.kind in OF_TABLES for part in agenda.suspects)
        done = [seen.round for seen in agenda.diagnosis.observations if seen.checks_tables]
        wanted = (CHECKS if named else 1) - len(done)
        if wanted <= 0 or len(set(done)) > 1:
            return
        near_suspects = {end.switch for link in agenda.suspect_links for end in link.ends}
        checked: set[str] = set()
        for link in sorted(self._links.targets_of, key=lambda link: link.ends[0].switch not in near_suspects):
            leaf = link.ends[0].switch
            if len(checked) < wanted and leaf not in checked and (ring := self._colliding_ring(link)):
                self._booking.add_colliding_ring(ring)
                checked.add(leaf)

    def _colliding_ring(self, uplink: Component) -> list[Port] | None:
        """Two ports of a leaf send to two destinations over one uplink. One launch makes sure that they overlap."""
        booking, topology, good = self._booking, self._topology, self._agenda.known_good
        targets = (port for port in self._links.targets_of[uplink] if port in good and booking.is_free(port))
        for rail, far in grouped(targets, topology.rail_of).items():
            own = self._ready.get((uplink.ends[0].switch, rail), ())
            near = [port for port in own if port in good and booking.is_free(port)]
            if len(near) > 1 and len(far) > 1:
                ring = [near[0], far[0], near[1], far[1]]
                links = self._links.of_ring(ring)
                if booking.links.isdisjoint(links) and self._in_question.isdisjoint(links):
                    return ring
        return None
