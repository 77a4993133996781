"""Uplinks under load: a leaf that carries less than its peers, though each flow is fine alone."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from orchestrator.analysis.grades import SIGMAS_PER_MAD
from orchestrator.hunt import questions
from orchestrator.hunt.crossing import Crossing
from orchestrator.hunt.links import Links
from orchestrator.hunt.readings import PLAINLY_SLOW, Reading, ids
from orchestrator.hunt.trials import Booking
from orchestrator.model import Finding, Verdict
from orchestrator.wording import counted

MOST = 0.75
MOST_TURNS = 3
LUCK = 0.02  # the chance, below which other leaves did not escape collisions by accident
LEAST_LOSS = 0.2  # of one uplink
SIGMAS = 4
BEYOND_COLLISIONS = 0.29  # four flows on one link, and no flow spared
ACTION = (
    "Leave the nodes in service. Read the rate and the error counters of each uplink of the leaf "
    "(`iblinkinfo`, `ibqueryerrors`), which would confirm it; disable the bad port and replace its cable."
)


@dataclass(slots=True)
class Exchange:
    """The flows between two leaves in one round."""

    leaves: tuple[str, str]
    readings: list[Reading]
    shares: list[float]  # rising
    slow: int = 0
    short: bool = False
    full: bool = False

    @property
    def flows(self) -> int:
        return len(self.shares)

    @property
    def carried(self) -> float:
        """In NICs' worth. The extremes are left out, since any one trial may be disturbed."""
        trim = (self.flows + 4) // 8
        return fmean(self.shares[trim : self.flows - trim]) * self.flows

    def partner(self, leaf: str) -> str:
        return self.leaves[self.leaves[0] == leaf]


class Exchanges:
    """Those of one purpose: the survey on static routes, or the load with adaptive routing."""

    def __init__(self, links: Links, purpose: str) -> None:
        self._links, self._site, self._static = links, links.site, purpose == questions.SURVEY
        self.crossed = Counter(p for r in links.readings if r.trial.purpose == purpose for p in r.ports)
        grouped: dict[tuple[int, str, str], list[Reading]] = defaultdict(list)
        for each in links.readings:
            if each.trial.purpose == purpose and links.faulty.isdisjoint(each.ports):
                one, other = map(self._site.leaf_of.__getitem__, each.ports)
                grouped[each.round, one, other].append(each)
        self.all = [
            Exchange((one, other), alike, sorted(links.share(each) if each.rate else 0 for each in alike))
            for (_, one, other), alike in grouped.items()
        ]
        self.of: dict[str, list[Exchange]] = defaultdict(list)
        for exchange in self.all:
            for leaf in exchange.leaves:
                self.of[leaf].append(exchange)
        self.met = defaultdict(set, {leaf: {e.partner(leaf) for e in own} for leaf, own in self.of.items()})
        self._most_carried = max((exchange.carried for exchange in self.all), default=0)
        (self._judge_static if self._static else self._judge_adaptive)()
        self.guilty = {leaf: short for leaf in list(self.of) if (short := self._convict(leaf))}

    def _judge_static(self) -> None:
        for exchange in self.all:
            exchange.slow = sum(map(self._links.is_slow_route, exchange.readings))
            exchange.short = exchange.slow == exchange.flows > 1
            exchange.full = exchange.slow <= (1 - MOST) * exchange.flows

    def filled(self, exchange: Exchange) -> float:
        """Of what the design allows or, where it is not known, of the most that any two leaves carried."""
        return exchange.carried / self._room(exchange)

    def _room(self, exchange: Exchange) -> float:
        return min(exchange.flows, self._site.design_flows(*exchange.leaves) or self._most_carried or 1)

    def _judge_adaptive(self) -> None:
        fills = sorted(map(self.filled, self.all))
        usual = max(fills[len(fills) * 2 // 3], PLAINLY_SLOW) if len(fills) > 2 else 1
        spread = SIGMAS_PER_MAD * median(abs(fill - usual) for fill in fills) if len(fills) > 6 else 0
        for exchange in self.all:
            noise = max(self._links.stick(exchange.readings[0]).noise / math.sqrt(exchange.flows), spread)
            tolerance = max(LEAST_LOSS / self._room(exchange), SIGMAS * noise)
            exchange.short = self.filled(exchange) < usual * (1 - tolerance)
            exchange.full = not exchange.short

    def _carries(self, leaf: str, flows: float, like: Exchange | None = None) -> bool:
        """Where trials go one way, a leaf's own proof must go the way of the exchange that it answers."""
        flows = min(flows, self._site.uplinks[leaf] or flows)  # more than fill its uplinks prove no more
        return any(
            each.full
            and each.flows >= flows
            and not (like and self._site.one_way and each.leaves.index(leaf) != like.leaves.index(leaf))
            for each in self.of[leaf]
        )

    def _convict(self, leaf: str) -> list[Exchange]:
        """Short with two partners that each carried as much with another leaf."""
        short = [
            each
            for each in self.of[leaf]
            if each.short
            and self._carries(each.partner(leaf), MOST * each.flows)
            and not self._carries(leaf, each.flows, each)
        ]
        if len({each.partner(leaf) for each in short}) < 2:
            return []
        return short if not self._static or self._cannot_be_collisions(short) else []

    def _cannot_be_collisions(self, short: Sequence[Exchange]) -> bool:
        if all(self._alike_and_uneven(each) for each in short):
            return True
        lucks = [self._luck(leaf) for leaf, own in self.of.items() if any(each.flows > 1 for each in own)]
        spared, others = [luck for luck in lucks if luck < 1], len(lucks) - 1
        if min(each.flows for each in short) <= 2 or len(spared) < MOST * others:
            return False
        return math.prod(spared) * math.comb(others, len(spared)) < LUCK / len(lucks)

    def _alike_and_uneven(self, exchange: Exchange) -> bool:
        """Collisions leave some flows faster than others, or all at exactly a half, a third ..."""
        stick, shares = self._links.stick(exchange.readings[0]), exchange.shares
        return shares[0] > PLAINLY_SLOW * shares[-1] and not any(map(stick.fits_collision, shares))

    def _luck(self, leaf: str) -> float:
        """The chance that random routes would have spared the leaf's flows, as the real ones did."""
        flows = max((each.flows for each in self.of[leaf] if not each.slow), default=0)
        uplinks = max(self._site.uplinks[leaf] or 0, flows)
        return math.prod(1 - taken / uplinks for taken in range(flows))

    def unexplained(self, faulty_leaves: Collection[str]) -> list[str]:
        """Leaves that were short with a partner, and have not shown whose fault it was."""
        return [
            leaf
            for leaf, own in list(self.of.items())
            if any(
                each.short
                and not self._carries(leaf, each.flows, each)
                and each.partner(leaf) not in faulty_leaves
                for each in own
            )
        ]

    def _was_never_filled(self, leaf: str) -> bool:
        """A small partner cannot fill its uplinks, so it gets a second one."""
        uplinks, own = self._site.uplinks[leaf] or 0, self.of[leaf]
        return not own or (len(own) == 1 and own[0].flows < uplinks <= len(self._site.leaves[leaf]))

    def book_load(
        self, crossing: Crossing, booking: Booking, faulty_leaves: Collection[str], wanted: Collection[str]
    ) -> None:
        """Every NIC of a leaf at once, on adaptive routes, which share out whatever its uplinks carry."""
        again = [leaf for leaf in self.unexplained(faulty_leaves) if len(self.of[leaf]) < MOST_TURNS]
        again.sort(key=lambda leaf: len(self.of[leaf]))  # a short leaf's partners must meet each other too
        fresh = sorted(
            filter(self._was_never_filled, wanted), key=lambda leaf: (-len(crossing.free[leaf]), leaf)
        )
        for leaves in crossing.match(again + fresh, self.met):
            for route in crossing.routes(leaves, self.crossed, None):
                booking.add(self._links.trials.route(route, questions.LOAD), route)

    def finding(self, leaf: str) -> Finding:
        short = self.guilty[leaf]
        worst = min(short, key=self.filled)
        summary = (
            f"Consistent with a slow or missing uplink: {counted(worst.flows, 'flow')} at once leave {leaf} "
            f"at {worst.carried:.1f} NICs' worth, where {self._room(worst):.3g} should pass. It fell short "
            f"with {len({each.partner(leaf) for each in short})} leaves that carry their share with others."
        )
        figures = {"flows": worst.flows, "nics_worth": worst.carried, "share": self.filled(worst)}
        trials = ids(reading for each in short for reading in each.readings[:4])
        note = "It shows only when the trials of the round run together."
        return Finding(
            "bad-uplink", summary, ACTION, leaf=leaf, figures=figures, trials=trials, evidence=(note,)
        )

    def doubts(self, faulty_leaves: Collection[str], collides: bool = False) -> Iterator[Verdict]:
        """Where flows collide all over the fabric, a few leaves are bound to be very unlucky."""
        leaves = [
            leaf
            for leaf in self.unexplained(faulty_leaves)
            if leaf not in faulty_leaves and all(map(self._plainly_short, self.of[leaf]))
        ]
        if len(leaves) > collides * len(self.of) / 2:
            worst = min((each for leaf in leaves for each in self.of[leaf]), key=self.filled)
            doubt = (
                f"Under load, {leaf_list(leaves)} carry as little as {self.filled(worst):.0%} of what their "
                f"`uplinks` should (see {worst.readings[0].trial.id}), and the trials do not tell which leaf "
                "is at fault. Read the counters of their uplinks."
            )
            yield Verdict(doubts=(doubt,))

    def _plainly_short(self, exchange: Exchange) -> bool:
        if not (exchange.short and self._site.design_flows(*exchange.leaves)):
            return False
        if not self._static:
            return self.filled(exchange) < PLAINLY_SLOW
        return exchange.flows > 2 and (
            exchange.shares[-1] < BEYOND_COLLISIONS or self._alike_and_uneven(exchange)
        )


def leaf_list(leaves: Collection[str]) -> str:
    names = sorted(leaves)
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")
