"""All the nodes at once: does adaptive routing work, and does it still work at full size?"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from statistics import fmean, median
from typing import NamedTuple

from orchestrator.hunt import questions
from orchestrator.hunt.links import Links
from orchestrator.hunt.load import Exchanges
from orchestrator.hunt.readings import Reading, ids, usual_rate
from orchestrator.hunt.site import Lane, Port
from orchestrator.hunt.trials import Booking
from orchestrator.model import Finding, Verdict
from orchestrator.plan.timing import HOP_S
from orchestrator.wording import figure

LEAST_NODES = 3
FULL = 0.97  # of the sound nodes
MOST_ATTEMPTS = 3
SLOW, SIGMAS = 0.15, 4
MUCH_WORSE = 0.7  # more than another draw of collisions would explain
MOST_SEARCHES, NARROW = 3, 1 / 16
FAULT_ACTION = (
    "Leave the nodes in service. Run jobs on static routes (NCCL_IB_ADAPTIVE_ROUTING=0, or a static service "
    "level) meanwhile, and give the fabric's vendor these trials; `ibdiagnet` and switch counters confirm it."
)
OFF_ACTION = (
    "Check that the subnet manager uses an adaptive routing engine and enables it on the service level that "
    "jobs use (NCCL_IB_SL); `ibdiagnet` would confirm it. Name the levels in `fabric.service_levels`."
)


class Ring(NamedTuple):
    ports: Sequence[Port]
    purpose: str
    static: bool = False


class Rings:
    """One ring on each lane is the traffic of a job on all nodes, and a bad NIC keeps only its lane short."""

    def __init__(self, links: Links, faulty_leaves: Collection[str], surveys: Exchanges) -> None:
        self._links, self._site, self._surveys = links, links.site, surveys
        site, live = links.site, set(links.live)
        usable = {
            lane: [port for port in ports if port in live and site.leaf_of.get(port) not in faulty_leaves]
            for lane, ports in site.lanes.items()
        }
        self._usable = {lane: ports for lane, ports in usable.items() if len(ports) >= LEAST_NODES}
        self._still = {port for ports in self._usable.values() for port in ports}
        self._readings = [each for each in links.readings if each.trial.purpose in questions.RINGS]
        self.wanted: list[Ring] = []  # to explain a slow ring
        self.verdict = Verdict()
        self.lacks_capacity = False
        self._first = {lane: best for lane in self._usable if (best := self._best(lane, self._opening(lane)))}
        self._missing = self._kinds_without_ring()
        slow = {lane: each for lane, each in self._first.items() if self._is_slow(each)}
        if slow and not self._missing:
            self._explain(slow)
        self.is_sound = bool(self._first) and not slow and not self._missing

    def _opening(self, lane: Lane) -> str:
        """Only a ring that keeps changing leaves needs adaptive routing to keep its pace."""
        interleave = self._site.adaptive and len(self._site.leaves_on[lane]) > 1
        return questions.SPREAD if interleave else questions.GROUPED

    def _of(self, lane: Lane, purpose: str, static: bool = False) -> list[Reading]:
        """A slow ring says nothing once one of its members is found faulty."""
        return [
            each
            for each in self._readings
            if (each.lane, each.trial.purpose) == (lane, purpose)
            and (each.trial.settings.adaptive_routing is False) == static
            and (not self._is_slow(each) or self._still.issuperset(each.ports))
        ]

    def _best(self, lane: Lane, purpose: str, static: bool = False) -> Reading | None:
        found = self._of(lane, purpose, static)
        largest = max((len(each.ports) for each in found), default=0)
        return max((r for r in found if len(r.ports) >= FULL * largest), key=self._share, default=None)

    def _share(self, reading: Reading) -> float:
        """Of a pair's rate, less the latency of its hops."""
        transfer_s = reading.trial.sizes.min / self._links.stick(reading).level / 1e9
        return self._links.share(reading) * (1 + HOP_S / 2 * len(reading.ports) / transfer_s)

    def _margin(self, reading: Reading) -> float:
        return self._links.stick(reading).margin(SLOW, SIGMAS)

    def _is_slow(self, reading: Reading) -> bool:
        return self._share(reading) < 1 - self._margin(reading)

    def _kinds_without_ring(self) -> list[Lane]:
        """The lanes of each kind of node that has not run at full size."""
        sizes = {lane: len(each.ports) for lane, each in self._first.items()}
        return [lane for lane in self._usable if not self._is_full(lane, sizes)]

    def _is_full(self, lane: Lane, sizes: dict[Lane, int]) -> bool:
        alike = [other for other in self._usable if other.kind is lane.kind]
        return max(sizes.get(other, 0) for other in alike) >= FULL * max(len(self._usable[o]) for o in alike)

    # The next round

    def book_first(self, booking: Booking) -> None:
        """Books nothing while retests keep so many nodes busy that the ring would not be full."""
        attempts = {each.round for each in self._readings if each.trial.purpose == self._opening(each.lane)}
        free = {
            lane: [
                port for port in self._usable[lane] if port in self._links.sound and port not in booking.ports
            ]
            for lane in (self._missing if len(attempts) < MOST_ATTEMPTS else ())
        }
        sizes = {lane: len(ports) for lane, ports in free.items()}
        if booking.trials and not all(self._is_full(lane, sizes) for lane in free):
            return
        lanes = sorted((lane for lane in free if sizes[lane] >= LEAST_NODES), key=lambda lane: -sizes[lane])
        grouped = self._apart(lane for lane in lanes if self._opening(lane) == questions.GROUPED)
        spread = self._within_uplinks(lane for lane in lanes if self._opening(lane) == questions.SPREAD)
        rings = [Ring(self._by_leaf(free[lane]), questions.GROUPED) for lane in grouped]
        sharing = Counter(leaf for lane in spread for leaf in self._leaves(lane))
        rings += [Ring(self._interleaved(free[lane], sharing), questions.SPREAD) for lane in spread]
        self.book(booking, rings)

    def book(self, booking: Booking, rings: Iterable[Ring]) -> None:
        for ring in rings:
            booking.add(self._links.trials.ring(*ring), ring.ports)

    def _leaves(self, lane: Lane) -> Sequence[str]:
        return self._site.leaves_on[lane] or [""]  # without a map, any two lanes may share a leaf

    def _apart(self, lanes: Iterable[Lane]) -> list[Lane]:
        """Lanes that share no leaf: leaf by leaf, their rings cannot collide on any routing table."""
        return self._within(lanes, lambda _: 1)

    def _within_uplinks(self, lanes: Iterable[Lane]) -> list[Lane]:
        """Each may visit a leaf twice. Lanes of one visit each often take an uplink each, and never collide."""
        return self._within(lanes, lambda leaf: max(self._uplinks(leaf) // 2, 1))

    def _uplinks(self, leaf: str) -> int:
        return self._site.uplinks.get(leaf) or len(self._site.lane_of)

    def _within(self, lanes: Iterable[Lane], room: Callable[[str], int]) -> list[Lane]:
        used: Counter[str] = Counter()
        chosen = []
        for lane in lanes:
            if all(used[leaf] < room(leaf) for leaf in self._leaves(lane)):
                used.update(self._leaves(lane))
                chosen.append(lane)
        return chosen

    def _rows(self, ports: Iterable[Port]) -> dict[str, list[Port]]:
        rows = defaultdict(list)
        for port in ports:
            rows[self._site.leaf_of.get(port, "")].append(port)
        return rows

    def _by_leaf(self, ports: Iterable[Port]) -> list[Port]:
        return [port for row in self._rows(ports).values() for port in row]

    def _interleaved(self, ports: Sequence[Port], rings_on: Counter[str]) -> list[Port]:
        """Visits each leaf as often as its uplinks are built for, in an order that static routes collide on."""
        rng = random.Random(str(ports[0].nic))
        visits = []
        for leaf, row in self._rows(ports).items():
            count = min(len(row), self._uplinks(leaf) // max(rings_on[leaf], 1))
            rng.shuffle(row)
            if leaf:  # two visits begin with ports that are likely to be reached over one uplink
                uplinks = {port: self._site.uplink(port, leaf) for port in row}
                busiest = Counter(uplinks.values()).most_common(1)[0][0]
                first = [port for port in row if uplinks[port] == busiest][:2]
                row.sort(key=first.__contains__, reverse=True)
            visits.append([row[start::count] for start in range(count)])
        order: list[Port] = []
        for lap in (list(filter(None, lap)) for lap in zip_longest(*visits)):
            rng.shuffle(lap)
            if order and self._site.leaf_of.get(order[-1]) == self._site.leaf_of.get(lap[0][0]):
                lap.reverse()  # two visits in a row would be one
            order += chain.from_iterable(lap)
        return order

    # Why a ring is slow

    def _arm(self, rings: dict[Lane, Ring]) -> dict[Lane, Reading] | None:
        """The readings of these rings. None if they have yet to run, which they are then booked for."""
        found = {lane: self._best(lane, ring.purpose, ring.static) for lane, ring in rings.items()}
        if all(found.values()):
            return {lane: each for lane, each in found.items() if each}
        self.wanted = list(rings.values())
        self.verdict = Verdict(
            doubts=("A ring of all the nodes was slow, and the hunt ended before it knew why.",)
        )
        return None

    def _explain(self, slow: dict[Lane, Reading]) -> None:
        lanes = self._apart(slow)
        by_leaf = {lane: self._by_leaf(slow[lane].ports) for lane in lanes}
        if len(slow) == 1 and len(self._of(lanes[0], self._opening(lanes[0]))) == 1:
            self.wanted = [Ring(each.ports, each.trial.purpose) for each in self._first.values()]
            self._doubt(slow, "It ran only once.")
        elif grouped := self._arm({lane: Ring(by_leaf[lane], questions.GROUPED) for lane in lanes}):
            if still := {lane: each for lane, each in grouped.items() if self._is_slow(each)}:
                self._explain_grouped(still)
            else:
                self._explain_spread(slow)

    def _explain_grouped(self, slow: dict[Lane, Reading]) -> None:
        if self._site.inventory.fabric.adaptive_routing is False:
            self._doubt(slow, "No pair of its nodes explains that.")
        elif static := self._arm({lane: Ring(r.ports, questions.GROUPED, True) for lane, r in slow.items()}):
            if _gain(slow, static) < 1 - self._margin(next(iter(slow.values()))):
                self._routing_fault(slow, static)
            else:
                self._doubt(slow, "Static routes are no faster, so look at the uplinks and the spines.")

    def _explain_spread(self, slow: dict[Lane, Reading]) -> None:
        static = self._arm({lane: Ring(r.ports, r.trial.purpose, True) for lane, r in self._first.items()})
        if not static:
            return
        gain, margin = _gain(slow, static), self._margin(next(iter(slow.values())))
        if gain < MUCH_WORSE or (gain < 1 - margin and not any(self._is_slow(static[lane]) for lane in slow)):
            self._routing_fault(slow, static)
        elif gain < 1 / (1 - margin) and self._has_collisions(slow):
            self._routing_off(slow, static)
        elif all(self._site.uplinks.values()):
            self.lacks_capacity = True
            self._doubt(slow, "Leaf by leaf it is sound, so the uplinks carry less than `uplinks` says.")
        else:
            self.lacks_capacity = True
            note = f"{self._describe(slow)} That fits oversubscribed leaves; give their `uplinks` to have it judged."
            self.verdict = Verdict(advice=(note,))

    def _has_collisions(self, slow: dict[Lane, Reading]) -> bool:
        """Too few uplinks would also slow both arms alike, but then pairs could carry no more than the ring."""
        worst = min(slow.values(), key=self._share)
        share = median(map(self._share, slow.values()))
        if all(self._site.uplinks.values()) and self._links.stick(worst).fits_collision(
            self._links.share(worst)
        ):
            return True
        large = max((each.flows for each in self._surveys.all), default=0)
        paired = [fmean(each.shares) for each in self._surveys.all if each.flows >= FULL * large]
        return share < (1 - self._margin(worst)) * max(paired, default=0)

    def _describe(self, slow: dict[Lane, Reading]) -> str:
        worst = min(slow.values(), key=self._share)
        return (
            f"A ring of {len(worst.ports):,} nodes reaches {figure(worst.rate)} GB/s a NIC, where pairs reach "
            f"{figure(self._links.stick(worst).level)} (see {worst.trial.id})."
        )

    def _doubt(self, slow: dict[Lane, Reading], why: str) -> None:
        self.verdict = Verdict(doubts=(f"{self._describe(slow)} {why}",))

    def _routing_off(self, slow: dict[Lane, Reading], static: dict[Lane, Reading]) -> None:
        figures = self._figures(slow, static)
        summary = (
            f"Consistent with adaptive routing not being in effect: a ring across leaves reaches "
            f"{figure(figures['busbw'])} GB/s a NIC with it and {figure(figures['static_busbw'])} without, "
            f"where the design allows {figure(figures['peers_busbw'])}."
        )
        self.verdict = Verdict(
            (_finding("adaptive-routing-off", summary, OFF_ACTION, figures, slow, static),)
        )

    def _routing_fault(self, slow: dict[Lane, Reading], static: dict[Lane, Reading]) -> None:
        figures, (sound, faulty) = self._figures(slow, static), self._search(slow)
        figures |= {"last_sound_nodes": sound, "first_slow_nodes": faulty}
        start = f"between {sound:,} and {faulty:,} nodes" if sound > 1 else f"at {faulty:,} nodes or fewer"
        summary = (
            f"Consistent with a fault in adaptive routing: a ring of all nodes reaches {figure(figures['busbw'])} "
            f"GB/s a NIC with it, and {figure(figures['static_busbw'])} on static routes. It starts {start}."
        )
        self.verdict = Verdict(
            (_finding("adaptive-routing-fault", summary, FAULT_ACTION, figures, slow, static),)
        )

    def _search(self, slow: dict[Lane, Reading]) -> tuple[int, int]:
        """The sizes between which the fault starts. Each lane tries a size of its own."""
        tried = [each for lane in slow for each in self._of(lane, questions.SMALLER)]
        sound = max((len(each.ports) for each in tried if not self._is_slow(each)), default=1)
        sizes = (len(each.ports) for each in (*tried, *slow.values()) if self._is_slow(each))
        faulty = min((size for size in sizes if size > sound), default=sound + 1)
        if len({each.round for each in tried}) < MOST_SEARCHES and faulty - sound > max(1, NARROW * faulty):
            steps = {sound + round((faulty - sound) * (i + 1) / (len(slow) + 1)) for i in range(len(slow))}
            between = sorted(steps - {sound, faulty})
            self.wanted = [
                Ring(each.ports[:size], questions.SMALLER)
                for size, each in zip(between, slow.values(), strict=False)
            ]
        return sound, faulty

    def _figures(self, slow: dict[Lane, Reading], static: dict[Lane, Reading]) -> dict[str, float]:
        return {
            "busbw": usual_rate(slow.values()),
            "static_busbw": median(static[lane].rate for lane in slow),
            "peers_busbw": self._links.stick(next(iter(slow.values()))).level,
        }

    def verdicts(self, explained: bool) -> Iterator[Verdict]:
        """`explained`: a leaf was found to lack the capacity that the ring missed."""
        if self._missing and not self._links.open:
            yield Verdict(doubts=("No ring of all the sound nodes has run.",))
        if not (explained and self.lacks_capacity):
            yield self.verdict


def _gain(adaptive: dict[Lane, Reading], static: dict[Lane, Reading]) -> float:
    return median(
        each.rate / static[lane].rate if static[lane].rate else 1 for lane, each in adaptive.items()
    )


def _finding(
    cause: str, summary: str, action: str, figures: dict[str, float], *arms: dict[Lane, Reading]
) -> Finding:
    trials = tuple(trial for arm in arms for trial in ids(arm.values(), 4))
    return Finding(cause, summary, action, figures=figures, trials=trials)
