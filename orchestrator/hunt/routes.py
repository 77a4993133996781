"""Static routes across leaves: a bad cable is slow alone, and a collision only beside others."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import chain, islice

from orchestrator.hunt import load, questions
from orchestrator.hunt.crossing import Crossing, Route
from orchestrator.hunt.links import Links
from orchestrator.hunt.readings import PLAINLY_SLOW, Reading, ids, usual_rate
from orchestrator.hunt.site import Port
from orchestrator.hunt.trials import Booking
from orchestrator.model import Finding, Verdict
from orchestrator.wording import counted, figure

FEW_SLOW = 3  # a leaf with more slow routes than this has collisions, or too little capacity
MANY_UPLINKS = 16  # with fewer, two routes often share one by chance
MOST_RETRACES = 3  # rounds that a leaf with collisions spends on routes that were never slow alone
FEW_MISSED = 0.25  # of a leaf's uplinks
ALIKE, ALIKE_SIGMAS = 0.08, 5


class Routes:
    def __init__(self, links: Links) -> None:
        self._links, self._site, self._leaf = links, links.site, links.site.leaf_of
        self.surveys = load.Exchanges(links, questions.SURVEY)
        self._readings: dict[Route, list[Reading]] = defaultdict(list)
        self._live = set(links.live)
        retraced = set()
        for each in links.readings:
            purpose = each.trial.purpose
            if purpose in (questions.SURVEY, questions.RETRACE) and links.faulty.isdisjoint(each.ports):
                self._readings[each.ports].append(each)
                if purpose == questions.RETRACE:
                    retraced |= {(each.round, self._leaf[port]) for port in each.ports}
        self._retraces = Counter(leaf for _, leaf in retraced)
        self._slow = [route for route, own in self._readings.items() if all(map(links.is_slow_route, own))]
        self._sound: dict[Port, set[Port]] = defaultdict(set)  # port -> those that it reached at full rate
        for one, other in self._readings.keys() - set(self._slow):
            self._sound[one].add(other)
            self._sound[other].add(one)
        self._slow_alone = [route for route in self._slow if self._was_alone(route)]
        self._proved = [route for route in self._slow_alone if len(self._readings[route]) > 1]
        self.guilty: dict[str, list[Route]] = {}
        self._unheard: dict[Route, None] = {}  # slow alone once, which was not enough to count
        for route in self._proved:
            self._convict(route)
        slow_first = (r for r in self._readings.values() if links.is_slow_route(r[0]) and r[0].crowd > 1)
        counts = Counter(self._leaf[port] for own in slow_first for port in own[0].ports)
        self._crowded = {leaf for leaf, count in counts.items() if count > FEW_SLOW}

    @cached_property
    def collides(self) -> bool:
        """One bad cable slows two routes of an exchange, and one thin leaf only its own exchanges."""
        troubled = [set(each.leaves) for each in self.surveys.all if not each.full and each.slow > 2]
        if len(troubled) < 2 or 2 * len(troubled) <= len(self.surveys.all):
            return False
        return self._site.adaptive or not set.intersection(*troubled)  # adaptive trials find a thin leaf

    def _was_alone(self, route: Route) -> bool:
        return any(each.crowd == 1 for each in self._readings.get(route, ()))

    def _leaves(self, route: Route) -> list[str]:
        return [self._leaf[port] for port in route]

    def _reaches_beyond(self, ports: Collection[Port], leaf: str) -> bool:
        return any(self._leaf[other] != leaf for port in ports for other in self._sound.get(port, ()))

    def _convict(self, route: Route) -> None:
        """Either leaf of a slow route may hold the bad link. It is the one that other slow routes share."""
        if not (self.guilty.keys().isdisjoint(self._leaves(route)) and self._links.sound.issuperset(route)):
            return
        # Any one trial may be disturbed. Unrepeated, it counts if it is slow alike and accuses one leaf only.
        alike = [each for each in self._slow_alone if each in self._proved or self._are_alike(each, route)]
        accused = self._accused(route, alike)
        self.guilty |= accused if len(accused) < 2 else self._accused(route, self._proved)
        heard = alike if len(accused) < 2 else self._proved
        self._unheard |= {each: None for each in self._slow_alone if each not in heard}

    def _are_alike(self, one: Route, other: Route) -> bool:
        margin = self._links.stick(self._readings[one][0]).margin(ALIKE, ALIKE_SIGMAS)
        return abs(self._best(one)[0] / (self._best(other)[0] or 1) - 1) < margin

    def _accused(self, route: Route, witnesses: list[Route]) -> dict[str, list[Route]]:
        accused = {}
        for near, far in (route, route[::-1]):
            leaf, other = self._leaf[near], self._leaf[far]
            touching = [each for each in witnesses if leaf in self._leaves(each)]
            elsewhere = any(other not in self._leaves(each) for each in touching)
            if (elsewhere and self._reaches_beyond(self._site.leaves[other], leaf)) or (
                sum(far in each for each in touching) > 1 and self._follows_the_destination(near, far)
            ):
                accused[leaf] = [route, *(each for each in touching if each != route)]
        return accused

    def _follows_the_destination(self, near: Port, far: Port) -> bool:
        """Routes go by destination, so one bad uplink slows all of its leaf's ports to `far`, and no others."""
        leaf, other = self._leaf[near], self._leaf[far]
        reached = {self._leaf[port] for port in self._sound.get(near, ())}
        many = (self._site.design_flows(leaf, other) or 0) >= MANY_UPLINKS
        return self._reaches_beyond([far], leaf) and bool(reached - {other}) and (many or other in reached)

    def _open(self, routes: list[Route], faulty_leaves: Collection[str]) -> list[Route]:
        return [route for route in routes if not any(leaf in faulty_leaves for leaf in self._leaves(route))]

    # The next round

    def book(self, crossing: Crossing, booking: Booking, faulty_leaves: Collection[str]) -> None:
        proved = self._open(self._proved, faulty_leaves)
        variations = (variation for route in proved for variation in self._variations(route, crossing))
        for route in chain(self._open(list(self._unheard), faulty_leaves), variations):
            if crossing.is_free(route) and crossing.idle.issuperset(self._leaves(route)):
                crossing.idle.difference_update(self._leaves(route))
                booking.add(self._links.trials.route(route, questions.RETRACE), route)
        if not self._site.adaptive and (self._site.resident or not self.collides):
            self._book_surveys(self._may_survey(self.surveys.unexplained(faulty_leaves)), crossing, booking)
        # Retraces on a crowded leaf take several rounds, which other leaves' first surveys must not wait for.
        if self._crowded:
            fresh = (leaf for leaf in crossing.idle if not self.surveys.of[leaf])
            self._book_surveys(sorted(fresh, key=lambda leaf: self._turn(leaf, crossing)), crossing, booking)
        self.book_retraces(crossing, booking, faulty_leaves, thorough=False)
        accused = self._may_survey(
            [leaf for r in filter(self._has_third_leaf, proved) for leaf in self._leaves(r)]
        )
        gaps = sorted(filter(self._has_gaps, crossing.idle), key=lambda leaf: self._turn(leaf, crossing))
        self._book_surveys(accused, crossing, booking)
        self._book_surveys(gaps, crossing, booking, only_gaps=not (self._site.one_way or self.collides))

    def is_tracing(self, faulty_leaves: Collection[str]) -> bool:
        """A route is slow by itself, and further trials may name its leaf."""
        return any(map(self._has_third_leaf, self._open(self._proved, faulty_leaves)))

    def _has_third_leaf(self, route: Route) -> bool:
        """Between just two leaves, every route takes an uplink of each, so no trial can tell them apart."""
        return len(self._site.leaves_on[self._site.lane_of[route[0]]]) > 2

    def _may_survey(self, leaves: list[str]) -> list[str]:
        most = load.MOST_TURNS + self._site.resident
        return [leaf for leaf in dict.fromkeys(leaves) if len(self.surveys.of[leaf]) < most]

    def _turn(self, leaf: str, crossing: Crossing) -> tuple[int, int, str]:
        return len(self.surveys.of[leaf]), -len(crossing.free[leaf]), leaf

    def _gaps(self, leaf: str) -> tuple[set[int], float]:
        """Its uplinks that may have carried no flow yet, and their share of all."""
        ports = self._site.leaves[leaf]
        uplinks = {self._site.uplink(port, leaf) for port in ports if port in self._live}
        reached = (port for exchange in self.surveys.of[leaf] for r in exchange.readings for port in r.ports)
        gaps = uplinks - {self._site.uplink(port, leaf) for port in reached}
        return gaps, len(gaps) / (len(uplinks) or 1)

    def _has_gaps(self, leaf: str) -> bool:
        turns, missed = len(self.surveys.of[leaf]), self._gaps(leaf)[1]
        if turns < 2:
            return missed > (FEW_MISSED if self.collides else 0) or self._site.one_way
        return turns < load.MOST_TURNS and missed > (0.5 if self.collides else 0)

    def _book_surveys(
        self, wanting: list[str], crossing: Crossing, booking: Booking, only_gaps: bool = False
    ) -> None:
        for leaves in crossing.match(wanting, self.surveys.met):
            # Where trials go one way, each leaf sends in turn.
            sent = [sum(each.leaves[0] == leaf for each in self.surveys.of[leaf]) for leaf in leaves]
            ordered = leaves[::-1] if sent[0] > sent[1] else leaves
            gaps = {leaf: self._gaps(leaf)[0] for leaf in leaves}
            for route in crossing.routes(ordered, self.surveys.crossed, self._site.design_flows(*leaves)):
                if not only_gaps or any(
                    self._site.uplink(port, leaf) in gaps[leaf] for port in route for leaf in leaves
                ):
                    booking.add(self._links.trials.route(route, questions.SURVEY), route)

    def _variations(self, route: Route, crossing: Crossing) -> Iterator[Route]:
        """Each port with a third leaf, then with another port of the same leaf, then the route once more."""
        if not crossing.is_free(route):
            return
        lane, pair = self._site.lane_of[route[0]], self._leaves(route)
        others = [leaf for leaf in self._site.leaves_on[lane] if leaf not in pair and leaf in crossing.free]
        alone = [each for each in self._readings if each != route and self._was_alone(each)]
        for third in (True, False) if others else ():
            for index, replaced in enumerate(route):
                kept, leaves = route[1 - index], others if third else [pair[index]]
                if any(each[1 - index] == kept and self._leaf[each[index]] in leaves for each in alone):
                    continue
                rows = (crossing.on_lane(leaf, lane) for leaf in leaves if leaf in crossing.idle)
                if stand_in := self._stand_in(replaced, next(filter(None, rows), [])):
                    yield (kept, stand_in) if index else (stand_in, kept)
        if len(self._readings[route]) < 3:
            yield route

    def _stand_in(self, port: Port, candidates: list[Port]) -> Port | None:
        """On another leaf, the port in the same slot is likeliest to be reached over the same uplink."""
        leaf = self._leaf[port]

        def same_uplink(other: Port) -> bool:
            return self._site.uplink(other, leaf) == self._site.uplink(port, leaf)

        return min(
            (other for other in candidates if other != port),
            key=lambda other: same_uplink(other) == (self._leaf[other] == leaf),
            default=None,
        )

    def book_retraces(
        self, crossing: Crossing, booking: Booking, faulty_leaves: Collection[str], thorough: bool
    ) -> None:
        """Slow routes again, with fewer beside them each time. `thorough` takes likely collisions too."""
        proved = set(self._proved)
        moot = [leaf for route in proved if not self._has_third_leaf(route) for leaf in self._leaves(route)]
        leads = [
            r
            for r in self._open(self._slow, {*faulty_leaves, *moot})
            if r not in proved and self._is_lead(r, thorough)
        ]
        by_leaves: dict[frozenset[str], list[Route]] = defaultdict(list)
        for route in sorted(filter(crossing.is_free, leads), key=self._urgency):
            by_leaves[frozenset(self._leaves(route))].append(route)
        for leaves, routes in by_leaves.items():
            if crossing.idle >= leaves:
                crossing.idle -= leaves
                room = self._site.design_flows(*leaves) or len(routes)
                again = len(self._readings[routes[0]]) > 1 and not self.collides
                count = 1 if again or self._was_alone(routes[0]) else max(1, min(len(routes) // 2, room // 4))
                for route in islice(self._strangers(routes), count):
                    booking.add(self._links.trials.route(route, questions.RETRACE), route)

    def _strangers(self, routes: list[Route]) -> Iterator[Route]:
        """Routes that share no port, and were not retraced together: those may be each other's collision."""
        taken: set[Port | int] = set()
        for route in routes:
            rounds = (each.round for each in self._readings[route] if each.trial.purpose == questions.RETRACE)
            marks: list[Port | int] = [*route, *rounds]
            if taken.isdisjoint(marks):
                taken.update(marks)
                yield route

    def _best(self, route: Route) -> tuple[float, bool]:
        """Its best share, and whether a collision would give just that."""
        best = max(self._readings[route], key=lambda each: each.rate)
        share = self._links.share(best)
        return share, self._links.stick(best).fits_collision(share)

    def _urgency(self, route: Route) -> tuple[bool, bool, int, float]:
        share, fits = self._best(route)
        bystander = share > PLAINLY_SLOW  # a bad uplink takes a little from all its leaf's flows
        return (
            not self._was_alone(route),
            bystander or (fits and self.collides),
            -len(self._readings[route]),
            share,
        )

    def _is_lead(self, route: Route, thorough: bool) -> bool:
        leaves = self._leaves(route)
        if self._was_alone(route) or (self._crowded.isdisjoint(leaves) and not self.collides):
            return True
        retraces, again = max(self._retraces[leaf] for leaf in leaves), len(self._readings[route]) > 1
        if not (self.collides and self._best(route)[1]):
            return retraces < MOST_RETRACES + again
        return thorough and retraces < (MOST_RETRACES if again else 1)

    # The verdict

    def finding(self, leaf: str) -> Finding:
        routes = self.guilty[leaf]
        proof = [each for route in routes for each in self._readings[route] if each.crowd == 1]
        rate, peers = usual_rate(proof), self._links.stick(proof[0]).level
        summary = (
            f"Consistent with a bad uplink: {counted(len(routes), 'static route')} that {leaf} shares reach "
            f"{figure(rate)} GB/s of {figure(peers)} even alone, while their NICs and the other leaves are sound."
        )
        figures = {"busbw": rate, "peers_busbw": peers, "share": rate / peers}
        evidence = tuple(f"slow route: {one} and {other}" for one, other in routes[:4])
        return Finding(
            "bad-uplink",
            summary,
            load.ACTION,
            leaf=leaf,
            figures=figures,
            trials=ids(proof),
            evidence=evidence,
        )

    def verdicts(self, faulty_leaves: Collection[str]) -> Iterator[Verdict]:
        slow = self._open(self._slow, faulty_leaves)
        suspect = [
            r for r in slow if self._was_alone(r) or (self._is_lead(r, False) and not self._best(r)[1])
        ]
        if suspect:
            route = min(suspect, key=self._urgency)
            leaves = {leaf for each in suspect for leaf in self._leaves(each)}
            doubt = (
                f"{counted(len(suspect), 'static route')} across {load.leaf_list(leaves)} stayed slow: "
                f"{route[0]} and {route[1]} reach {self._best(route)[0]:.0%} of their rate (see "
                f"{self._readings[route][-1].trial.id}). An uplink of either leaf fits; their counters would tell."
            )
            yield Verdict(doubts=(doubt,))
        if beside := len(slow) - len(suspect):
            note = (
                f"{beside:,} of {counted(len(self._readings), 'static route')} were slow beside others, as "
                "collisions make them. They were not all tried alone, so a bad uplink may hide among them."
            )
            yield Verdict(advice=(note,))
