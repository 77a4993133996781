"""Rings of all the nodes: does adaptive routing work, and does it still work at full size?"""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from orchestrator.diagnosis import Case, Observation
from orchestrator.diagnosis.observations import grouped
from orchestrator.diagnosis.speed import FULL_SIZE
from orchestrator.diagnosis.speed_findings import onset
from orchestrator.hunt.agenda import PAIRINGS, Agenda
from orchestrator.hunt.booking import Booking
from orchestrator.topology import Port, Rail
from orchestrator.topology.routing import likely_uplink

LEAST_NODES = 3
NEARLY_ALL = 0.97  # of the usable nodes, in at least one ring
LOAD = 0.75  # of a leaf's uplinks, which leaves room for other jobs
MOST_ATTEMPTS = 6  # rounds of rings that settle nothing
MOST_TWINS = 6  # rounds of the slow ring on static routes
SMALL_ROW = 8  # nodes of each of three leaves, among which static routes are all but sure to collide
MOST_DRAWS = 20
NARROW = 1 / 16  # of the size at which a fault starts


def book(booking: Booking, agenda: Agenda) -> None:
    if not agenda.topology.host_memory and not booking.ring_planes:
        _Rings(booking, agenda).book()


class _Rings:
    def __init__(self, booking: Booking, agenda: Agenda) -> None:
        self._booking, self._agenda, self._topology = booking, agenda, agenda.topology
        topology = agenda.topology
        self._past = [
            seen for seen in agenda.diagnosis.observations if seen.is_large and not seen.checks_tables
        ]
        # A static ring would take the bad link of a leaf whose uplinks are in question.
        in_question = {part.switch for part in agenda.suspects} | {
            link.ends[0].switch for link in agenda.suspect_links
        }
        avoided = set() if topology.adaptive else in_question
        self._members = {
            rail: [
                port
                for port in ports
                if agenda.is_unsuspected(port) and topology.leaf_of.get(port, "") not in avoided
            ]
            for rail, ports in topology.rails.items()
        }
        crossed = (pair[0] for pair in booking.pairs if booking.may_cross(*pair))
        self._busy_planes = {topology.plane_of[topology.rail_of(port)] for port in crossed}

    def book(self) -> None:
        cases = [
            case for case in self._agenda.diagnosis.cases if case.component.kind in ("scale", "spreading")
        ]
        named = [case for case in cases if case.standing == "proved" and case.routing_cause]
        if named:
            self._find_onset(named)
        elif cases:
            self._explain(cases)
        elif len({seen.round for seen in self._past}) < MOST_ATTEMPTS:
            self._open()

    # The first ring

    def _open(self) -> None:
        """One ring on each rail is the traffic of a job on all nodes."""
        agenda, topology = self._agenda, self._topology
        slow = [item.observation for item, _ in agenda.loose_ends if item.observation.is_large]
        good = [
            item.observation for item in agenda.diagnosis.speed if item.observation.is_large and not item.bad
        ]
        # After a failure, or a second slow ring where other rails do well, the ports are tested in pairs first.
        one_rail = any(not seen.checks_tables for seen in good) and len({seen.round for seen in slow}) > 1
        if (one_rail or not all(seen.rate for seen in slow)) and any(
            part.kind == "port" for part in agenda.unrefuted
        ):
            return
        again = {seen.rail for seen in slow}
        for kind, rails in grouped(self._members, lambda rail: rail.kind).items():
            most = max(len(self._members[rail]) for rail in rails)
            done = any(seen.kind is kind and len(seen.hosts) >= NEARLY_ALL * most for seen in good)
            if done:
                rails = [rail for rail in rails if rail in again]
            free = {rail: ports for rail in rails if (ports := self._free(rail))}
            if done or any(len(ports) >= NEARLY_ALL * most for ports in free.values()):
                if topology.adaptive:
                    self._book_interleaved(free)
                else:
                    self._book_grouped(free)

    def _free(self, rail: Rail) -> list[Port]:
        """Its members, if nearly all are free and have had a trial in pairs, and no pair is on its uplinks."""
        members, agenda = self._members[rail], self._agenda
        ports = [port for port in members if self._booking.is_free(port) and port in agenda.timed]
        enough = len(ports) >= max(FULL_SIZE * len(members), LEAST_NODES)
        return ports if enough and self._topology.plane_of[rail] not in self._busy_planes else []

    def _add(self, ports: Sequence[Port], purpose: str, static: bool = False) -> None:
        if not all(map(self._booking.is_free, ports)):  # another rail of the same GPUs has a ring
            return
        self._booking.add(self._booking.make.ring(ports, purpose, static))
        self._booking.ring_planes.add(self._topology.plane_of[self._topology.rail_of(ports[0])])

    def _by_leaf(self, ports: Iterable[Port]) -> dict[str, list[Port]]:
        """Pod by pod."""
        by_leaf = grouped(ports, lambda port: self._topology.leaf_of.get(port, ""))
        return dict(sorted(by_leaf.items(), key=lambda item: self._groups_of(item[0])))

    def _groups_of(self, leaf: str) -> list[str]:
        return self._topology.bundles_over(leaf)[:0:-1] if leaf else []

    def _book_grouped(self, free: dict[Rail, list[Port]]) -> None:
        """Leaf by leaf, and on one rail of a plane, flows cannot collide on any routing table."""
        for rails in grouped(free, self._topology.plane_of.__getitem__).values():
            ports = max(map(free.__getitem__, rails), key=len)
            self._add(list(chain.from_iterable(self._by_leaf(ports).values())), "all nodes, leaf by leaf")

    def _book_interleaved(self, free: dict[Rail, list[Port]], which: str = "all nodes") -> None:
        """Only a ring that keeps changing leaves needs adaptive routing to keep its pace."""
        topology = self._topology
        self._book_grouped({rail: ports for rail, ports in free.items() if len(topology.leaves_on[rail]) < 2})
        rings_on: Counter[str] = Counter()
        chosen = []
        for rail in sorted(
            (rail for rail in free if len(topology.leaves_on[rail]) > 1), key=lambda rail: -len(free[rail])
        ):
            # A ring that enters each leaf only once may never collide.
            if all(
                not rings_on[leaf] or 2 * (rings_on[leaf] + 1) <= self._room(leaf)
                for leaf in topology.leaves_on[rail]
            ):
                rings_on.update(topology.leaves_on[rail])
                chosen.append(rail)
        for rail in chosen:
            # Links above the spines may be few, so the ring keeps to each pod for as long as it can.
            pods = grouped(free[rail], lambda port: tuple(self._groups_of(topology.leaf_of.get(port, ""))))
            roomy = all(len(self._by_leaf(ports)) > 1 for ports in pods.values())
            parts = [self._colliding(ports, rings_on) for ports in (pods.values() if roomy else [free[rail]])]
            self._add(list(chain.from_iterable(parts)), f"{which}, leaves interleaved")

    def _colliding(self, ports: Sequence[Port], rings_on: Counter[str]) -> list[Port]:
        """With tables, an order is drawn until its static flows are known to collide."""
        links, rng = self._agenda.links, random.Random(str(ports[0].nic))
        for _ in range(MOST_DRAWS):
            order = self._interleaved(ports, rings_on, rng)
            taken = links.of_ring(order) if links else []
            if not taken or len(set(taken)) < len(taken):
                break
        return order

    def _room(self, leaf: str) -> int:
        capacity = min(self._agenda.diagnosis.exchanges.capacity(leaf), self._topology.switches[leaf].size)
        return max(int(LOAD * capacity), min(round(capacity), 2), 1)

    def _interleaved(self, ports: Sequence[Port], rings_on: Counter[str], rng: random.Random) -> list[Port]:
        """Visits each leaf as often as its uplinks allow, in an order that static routes collide on."""
        visits = []
        for leaf, row in self._by_leaf(ports).items():
            count = max(min(len(row), self._room(leaf) // rings_on[leaf]), 1) if leaf else 1
            rng.shuffle(row)
            if leaf:  # two visits begin with ports that are likely to be reached over one uplink
                uplinks = {port: likely_uplink(self._topology, leaf, port) for port in row}
                busiest = Counter(uplinks.values()).most_common(1)[0][0]
                first = [port for port in row if uplinks[port] == busiest][:2]
                row.sort(key=first.__contains__, reverse=True)
            visits.append([row[start::count] for start in range(count)])
        order: list[Port] = []
        for lap in (list(filter(None, lap)) for lap in zip_longest(*visits)):
            rng.shuffle(lap)
            if order and self._topology.leaf_of.get(order[-1]) == self._topology.leaf_of.get(lap[0][0]):
                lap.reverse()  # two visits in a row would be one
            order += chain.from_iterable(lap)
        return order

    # Why a ring is slow

    def _explain(self, cases: Sequence[Case]) -> None:
        """Leaf by leaf tells size from collisions. Then the slow rings run until it is sure, and on static routes."""
        topology, agenda = self._topology, self._agenda
        rings = [item.observation for case in cases for item in case.suspect.bad]
        largest = max(len(seen.hosts) for seen in rings)
        rings = [seen for seen in rings if len(seen.hosts) > largest / 2]
        last = max(seen.round for seen in rings)
        slow = [seen for seen in rings if seen.round == last]
        if any(
            case.standing == "proved" and agenda.diagnosis.may_have_met_other_jobs(case) for case in cases
        ):
            self._tell_from_other_jobs(slow[0].rail)
        elif any(case.standing == "proved" for case in cases):
            twins = [seen for seen in self._past if seen.trial.settings.adaptive_routing is False]
            if topology.adaptive and len({seen.round for seen in twins}) < MOST_TWINS:
                self._repeat(slow, static=True)
        elif any(case in agenda.open_cases for case in cases):
            if any({part.kind for part in case.contenders} >= {"scale", "spreading"} for case in cases):
                self._book_grouped({seen.rail: ports for seen in slow if (ports := self._free(seen.rail))})
            else:
                self._repeat(slow)

    def _tell_from_other_jobs(self, rail: Rail) -> None:
        """Small rings show whether adaptive routing is in effect. If not, a large one runs until it is spared."""
        ports, plane_of = self._free(rail), self._topology.plane_of
        rows = list(self._by_leaf(ports).values())[:LEAST_NODES]
        few = {port.host for row in rows for port in row[: max(2, min(SMALL_ROW, len(ports) // 8))]}
        tries = {seen.round for seen in self._past if len(seen.hosts) < len(ports) / 2}
        if len(tries) < 2 and LEAST_NODES < len(few) < len(ports) / 2:
            rails = (other for other in self._members if plane_of[other] == plane_of[rail])
            small = {other: [port for port in self._free(other) if port.host in few] for other in rails}
            self._book_interleaved(
                {other: own for other, own in small.items() if len(own) > LEAST_NODES}, "a few nodes"
            )
        elif ports and len({seen.round for seen in self._past}) < 2 * MOST_ATTEMPTS:
            self._book_grouped({rail: ports})

    def _repeat(self, rings: Sequence[Observation], static: bool = False) -> None:
        """Together again, since they may have been each other's load."""
        if all(self._free(seen.rail) and all(map(self._booking.is_free, seen.ports)) for seen in rings):
            for seen in rings:
                ports = list(filter(self._agenda.is_usable, seen.ports))
                self._add(
                    ports, "the slow ring on static routes" if static else "the slow ring again", static
                )

    def _find_onset(self, cases: Sequence[Case]) -> None:
        """Each rail tries a size of its own, between the largest that is healthy and the smallest that is slow."""
        cases = [case for case in cases if case.routing_cause == "adaptive-routing-fault"]
        if not cases:
            return
        good, slow = onset(self._agenda.diagnosis)
        largest = max(len(seen.hosts) for seen in self._past)
        searches = {seen.round for seen in self._past if len(seen.hosts) < FULL_SIZE * largest}
        if len(searches) >= PAIRINGS or slow - good <= max(1, NARROW * slow):
            return
        free = {rail: ports for rail in self._members if (ports := self._free(rail))}
        rails = [rails[0] for rails in grouped(free, self._topology.plane_of.__getitem__).values()]
        sizes = {good + round((slow - good) * (step + 1) / (len(rails) + 1)) for step in range(len(rails))}
        for size, rail in zip(sorted(sizes - {good, slow}), rails, strict=False):
            # Taken evenly, so that even a small ring changes leaves.
            ports = list(chain.from_iterable(self._by_leaf(free[rail]).values()))
            if LEAST_NODES <= size <= len(ports):
                self._add([ports[index * len(ports) // size] for index in range(size)], "fewer nodes")
