"""Pairs across leaves that take every static route once, as many at a time as will not collide."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import islice, permutations

from orchestrator.diagnosis.observations import grouped
from orchestrator.hunt.agenda import PAIRINGS, Agenda
from orchestrator.hunt.booking import Booking
from orchestrator.hunt.routes import MATES, bad_leaves, book_load, mates_of, ready_ports
from orchestrator.topology import Component, Port
from orchestrator.topology.routing import likely_uplink, unknown_static

UNBALANCED = 0.3  # where more of the flows collide, the routes do not follow the order of the ports
# Healthy routes for each uplink. To clear random ones takes twice as many tries, which miss one uplink in 20.
RANDOM_ROUTES, MOST_ROUTES = 1.5, 6
ROOMY = 0.7  # a leaf that carries less of its load needs a second partner, which may do better


def book(booking: Booking, agenda: Agenda) -> None:
    _Survey(booking, agenda).book()


class _Survey:
    """Leaves go in couples, so that balanced routes never collide."""

    def __init__(self, booking: Booking, agenda: Agenda) -> None:
        self._booking, self._agenda, self._topology = booking, agenda, agenda.topology
        speed = agenda.diagnosis.speed
        self._collisions = Counter(part for item in speed if item.collided for part in item.components)
        self._random = random.Random(booking.number)
        self._booked: set[Port] = set()
        # A suspect's trials are left to its probes, and a loose end to its repeat.
        self._seen = {part for item in speed if item.bad for part in item.components} & (
            agenda.suspects | agenda.unrefuted
        )
        routes = dict.fromkeys(part for item in speed for part in item.components if part.kind == "route")
        self._cleared = grouped(filter(agenda.coverage.is_cleared, routes), lambda route: route.switch)
        # Where no flow of a leaf has gone well, its ports are tried inside it first.
        went_well = {
            part.switch for item in speed if not (item.bad or item.collided) for part in item.components
        }
        inside = (item for item in speed if not item.crosses)
        tried_inside = {part.switch for item in inside for part in item.components}
        bad = bad_leaves(agenda) | (agenda.diagnosis.exchanges.of.keys() - went_well - tried_inside)
        untold = {port for port, pairs in agenda.pairs_of.items() if len(pairs) > 1} - agenda.known_good
        self._ports = {
            leaf: [port for port in ready_ports(leaf, booking, agenda) if port not in untold]
            for leaf in self._topology.switches
            if leaf not in bad
        }
        self._covered = {
            leaf: {likely_uplink(self._topology, leaf, route.port) for route in self._cleared.get(leaf, ())}
            for leaf in self._ports
        }

    @cached_property
    def _unbalanced(self) -> bool:
        crossing = [item for item in self._agenda.diagnosis.speed if item.crosses]
        bad = bad_leaves(self._agenda)
        telling = [item for item in crossing if bad.isdisjoint(part.switch for part in item.components)]
        first = [item.collided for item in telling if item.round == telling[0].round]
        return sum(first) > UNBALANCED * len(first)

    def _uplinks(self, leaf: str) -> int:
        switch = self._topology.switches[leaf]
        if switch.uplinks or not self._unbalanced:
            return switch.most_uplinks
        return min(switch.size, round(2 * self._agenda.diagnosis.exchanges.best(leaf)) or switch.size)

    def _wants(self, route: Component) -> bool:
        """A leaf's own ports use most of its uplinks. Destinations on other leaves reach the rest."""
        leaf = route.switch or ""
        if (
            leaf not in self._topology.switches
            or route in self._seen
            or self._agenda.coverage.is_cleared(route)
        ):
            return False
        per_uplink = len(self._cleared.get(leaf, ())) / self._uplinks(leaf)
        if self._unbalanced:  # one that keeps colliding may be a link at half its rate
            return per_uplink < RANDOM_ROUTES or self._collisions[route] > 1
        if per_uplink >= MOST_ROUTES:
            return False
        is_own = self._topology.leaf_of[route.port] == leaf
        return is_own or likely_uplink(self._topology, leaf, route.port) not in self._covered[leaf]

    def _targets(self, source: str, leaf: str) -> list[Port]:
        """The ports of `leaf` to which a flow from `source` would take a route that is wanted."""
        rails = set(map(self._topology.rail_of, self._ports[source]))
        return [
            port
            for port in self._ports[leaf]
            if self._topology.rail_of(port) in rails
            and any(map(self._wants, unknown_static(self._topology, source, port)))
        ]

    def book(self) -> None:
        booking = self._booking
        coupled: set[str] = set()
        for leaf in sorted(self._ports, key=lambda leaf: -len(self._ports[leaf])):
            if leaf in coupled:
                continue
            mates = [mate for mate in dict.fromkeys(mates_of(leaf, self._agenda)) if mate in self._ports]
            work = {
                mate: (self._targets(mate, leaf), self._targets(leaf, mate))
                for mate in self._likely(leaf, mates, coupled)
            }
            if work and any(work[mate := max(work, key=lambda mate: sum(map(len, work[mate])))]):
                coupled.update((leaf, mate))
                self._exchange(leaf, mate, *work[mate])
        for leaf in self._ports:
            if not booking.flows[leaf] and self._wants_load(leaf):
                book_load(leaf, booking, self._agenda)

    def _likely(self, leaf: str, mates: Sequence[str], coupled: set[str]) -> Sequence[str]:
        """Of an odd number of leaves, one makes do with the ports that a couple leaves free."""
        single = [mate for mate in mates if mate not in coupled]
        untried = not self._cleared.get(leaf)
        return single[:1] if single and untried else single or mates

    def _exchange(self, leaf: str, mate: str, own: Sequence[Port], others: Sequence[Port]) -> None:
        booking, topology = self._booking, self._topology
        for targets, wanted, source in ((own, others, mate), (others, own, leaf)):
            partners = grouped(dict.fromkeys([*wanted, *self._ports[source]]), topology.rail_of)
            # Flows that went together once would only collide again.
            shuffled = self._random.sample(targets, len(targets)) if self._unbalanced else targets
            for target in sorted(shuffled, key=lambda port: self._turn_of(source, port)):
                free = partners.get(topology.rail_of(target), [])
                for partner in (
                    islice(filter(booking.is_free, free), 4 * MATES) if booking.is_free(target) else ()
                ):
                    crowd = self._crowd(partner, target)
                    if booking.fits(partner, target, crowd) and self._parts_rivals(partner, target):
                        trial = booking.make.pair((partner, target), "across leaves", static=True)
                        booking.add_pair(partner, target, trial, crowd)
                        self._booked.update((partner, target))
                        break

    @cached_property
    def _rivals(self) -> dict[Port, set[Port]]:
        """Ports whose flows were slow alike in a group so small that they likely shared one link."""
        collided = (item for item in self._agenda.diagnosis.speed if item.collided)
        groups = grouped(
            collided,
            lambda item: (item.round, frozenset(item.observation.flows), round(math.exp(-item.level))),
        )
        rivals: dict[Port, set[Port]] = defaultdict(set)
        for (*_, sharing), group in groups.items():
            for one, other in permutations(group, 2) if len(group) <= max(sharing, 3) else ():
                for port in one.observation.ports:
                    rivals[port].update(other.observation.ports)
        return rivals

    def _parts_rivals(self, *pair: Port) -> bool:
        return not self._unbalanced or all(
            self._booked.isdisjoint(self._rivals.get(port, ())) for port in pair
        )

    def _times_collided(self, source: str, target: Port) -> int:
        routes = filter(self._wants, unknown_static(self._topology, source, target))
        return max((self._collisions[route] for route in routes), default=0)

    def _turn_of(self, source: str, target: Port) -> int:
        """A route that must run nearly alone waits for the others. Among random routes, the rest go first."""
        times = self._times_collided(source, target)
        return -times if self._unbalanced and times < 5 else times

    def _crowd(self, source: Port, target: Port) -> float:
        leaf_of = self._topology.leaf_of
        times = max(
            self._times_collided(leaf_of[source], target), self._times_collided(leaf_of[target], source)
        )
        uplinks = min(self._uplinks(leaf_of[port]) for port in (source, target))
        if not self._unbalanced:  # other jobs come and go, and what is slow twice runs beside ever fewer
            return math.inf if times < 2 else max(uplinks >> times, 1)
        return max(uplinks >> max(times - 3, 1), 1)  # random routes carry the most new flows at half load

    def _wants_load(self, leaf: str) -> bool:
        agenda, switch = self._agenda, self._topology.switches[leaf]
        full = agenda.diagnosis.exchanges.full.get(leaf, [])
        own = agenda.diagnosis.exchanges.of.get(leaf, [])
        in_waves = {each.pairs[0].round for each in own if not each.pairs[0].observation.result.overlapped}
        if switch.uplinks == 1 or max(len(full), len(in_waves)) >= PAIRINGS or not own:
            return False
        checked_by_a_ring = switch.uplinks and self._topology.adaptive
        if Component("uplinks", switch=leaf) in agenda.unrefuted:
            return True
        if not full:
            return not checked_by_a_ring or any(part.kind == "spreading" for part in agenda.suspects)
        roomy = any(exchange.carried >= ROOMY * len(exchange.pairs) for exchange in full)
        return not (checked_by_a_ring or roomy) and len(full) < min(2, len(set(mates_of(leaf, agenda))))
