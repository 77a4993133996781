"""From evidence to suspects: take the likeliest fault, set aside the trials that it explains, and repeat.

Odds are natural logarithms. They only rank and suspect; `blame.py` decides.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median

from orchestrator.diagnosis.evidence import THRESHOLD_SHARE, Event, Evidence, learn_chance
from orchestrator.diagnosis.observations import Observation, grouped
from orchestrator.topology import Component
from orchestrator.topology.components import OF_TABLES

RARITY = 1.5  # before any trial, one cluster in e^1.5 has a fault in some part of a given kind
LAST_RESORT = 3  # times rarer
QUIET = 0.01  # of the trials go badly by chance on a quiet cluster, at most
RIVAL = 4.0  # a component within this of the likeliest is not ruled out
STEADY_SHARE = 0.6  # of a part's trials are slow at least, if its fault is always there
STRAYS = 0.2  # of a switch's slow trials
INTERMITTENT = 2.0  # the cost of a fault that comes late, or comes and goes
# Other jobs and slow rounds would pass for an intermittent fault in these.
ALWAYS_PRESENT = ("cluster", "domain", "scale", "spreading", "path", "route", "uplinks", *OF_TABLES)
# One job or one slow moment spoils many trials at once, so a round is one vote; more for what many ports share.
VOTES = {"switch": 4, "domain": 4, "cluster": 8, "launch": 4, "node": 4}
# Healthy paths differ by up to 11%, so on a path the search is for the loss of a quarter, one lane of a link.
PATH_LOSS = -math.log(0.75)
LINKS = ("route", "link", "cable")  # between switches
PATHS = (*LINKS, "path")
WIDE = ("switch", "spine", "domain", "cluster")
OF_PAIRS = ("port", "switch", "spine", *LINKS)


@dataclass(eq=False)
class Suspect:
    component: Component
    odds: float  # against there being no fault
    depths: dict[Hashable, float]  # by test
    bad: list[Evidence]  # the trials that it explains
    intermittent: bool
    rivals: list[Component] = field(default_factory=list)  # these would explain them about as well

    @property
    def first(self) -> Observation:
        return self.bad[0].observation

    @property
    def rounds(self) -> list[int]:
        return sorted({item.round for item in self.bad})

    @property
    def is_at_scale(self) -> bool:
        """Only sets larger than every good one were slow. A node that ran in no other would get the blame."""
        return all(any(part.kind == "scale" for part in item.components) for item in self.bad)

    def was_present_in(self, round_number: int) -> bool:
        return not self.intermittent or (self.component.kind == "switch" and round_number in self.rounds)

    @property
    def depth(self) -> float:
        return self.depths[self.bad[0].test]


class Inference:
    """For one symptom. `guess` is how often healthy parts show it, until the trials tell."""

    def __init__(self, evidence: Sequence[Evidence], guess: float) -> None:
        self.evidence = evidence
        self.suspects: list[Suspect] = []
        self.explained: dict[Evidence, Suspect] = {}
        self._held_to: dict[Evidence, float] = {}  # by a suspect that explains only part of the loss
        bad = [item for item in evidence if item.bad]
        _add_cables(evidence, bad)
        # Only components with a bad trial can be suspects, so only they are looked up.
        self._through: dict[Component, list[tuple[Evidence, bool]]] = {
            part: [] for item in bad for part in item.components + item.touched
        }
        if bad:
            learn_chance(evidence, guess)
            self._index()
            self._explain()
        self.unexplained = [item for item in bad if item not in self.explained]

    @property
    def is_busy(self) -> bool:
        """Healthy parts have bad trials here more often than on a quiet cluster."""
        return len(self.unexplained) > max(1, QUIET * len(self.evidence))

    def _index(self) -> None:
        through = self._through
        everything: set[Component] = set()
        for item in self.evidence:
            for parts, speaks in ((item.components, item.conclusive), (item.touched, False)):
                everything.update(parts)
                for part in parts:
                    if part in through:
                        through[part].append((item, speaks))
        self._counts = Counter(part.kind for part in everything)
        self._counts["cable"] = self._counts["link"] // 2 + 1
        self._places = len({item.observation.place for item in self.evidence})

    def bearing_on(self, component: Component, test: Hashable) -> Iterator[Evidence]:
        """The trials that can refute a fault of this component that shows in this test."""
        return (item for item, speaks in self._through[component] if speaks or item.test == test)

    def _explain(self) -> None:
        """A component's odds only fall as others explain its trials, so stale ones are weighed again on top."""
        components = list(self._through)
        odds = {component: self._odds(component) for component in components}
        queue = [
            (-odds[component], index) for index, component in enumerate(components) if odds[component] > 0
        ]
        heapq.heapify(queue)
        while queue:
            _, index = heapq.heappop(queue)
            suspect = self._weigh(components[index])
            if not suspect or suspect.odds <= 0:
                continue
            if queue and suspect.odds < -queue[0][0]:
                heapq.heappush(queue, (-suspect.odds, index))
                continue
            self._accept(suspect, odds)

    def _accept(self, suspect: Suspect, first_odds: dict[Component, float]) -> None:
        least = suspect.odds - RIVAL
        counts = Counter(part for item in suspect.bad for part in item.components + item.touched)
        beside = [part for part, count in counts.items() if count >= len(suspect.bad) - 1]
        if any(not item.observation.nics for item in suspect.bad):  # the network cannot slow a node alone
            beside = [part for part in beside if part.kind not in (*OF_PAIRS, "scale")]
        before = {
            part: odds
            for part in beside
            if part != suspect.component and first_odds[part] > least and (odds := self._odds(part)) > least
        }
        for item in list(suspect.bad):
            depth = suspect.depths[item.test]
            slower_still = item.level + item.excuse < depth - max(item.sought, -depth / 4)
            if suspect.component.kind in WIDE and slower_still:  # as a slow NIC on a slow switch is
                self._held_to[item] = depth
                suspect.bad.remove(item)
            else:
                self.explained[item] = suspect
        for ring, _ in self._through[suspect.component]:
            if ring.bad and ring.observation.is_sampled_ring and suspect.was_present_in(ring.round):
                self.explained.setdefault(ring, suspect)
        suspect.rivals = [part for part, odds in before.items() if self._odds(part) < max(0, odds - RIVAL)]
        self.suspects.append(suspect)

    def _rarity(self, component: Component) -> float:
        """Parts that always run together are one guess. A path explains whatever they do, and is the last resort."""
        if component.kind == "path":
            return math.log(min(self._counts.total(), LAST_RESORT * self._places)) + RARITY
        return math.log(min(self._counts[component.kind], self._places)) + RARITY

    def _odds(self, component: Component) -> float:
        suspect = self._weigh(component)
        return suspect.odds if suspect else -math.inf

    def _weigh(self, component: Component) -> Suspect | None:
        """The case against one component, from the trials that no suspect explains yet."""
        own = [(item, speaks) for item, speaks in self._through[component] if item not in self.explained]
        if component.kind in OF_PAIRS:  # a hunt's ring holds many, and pairs tell which
            own = [
                (item, speaks) for item, speaks in own if not (item.bad and item.observation.is_sampled_ring)
            ]
        bad = [item for item, _ in own if item.bad and could_cause(component, item)]
        if not bad:
            return None
        # One fast trial outweighs one slow one by far, and a busy fabric has thousands of these.
        fast = (speaks and item.level > -item.threshold for item, speaks in own)
        if len(bad) == 1 and component.kind in LINKS and any(fast):
            return None
        depths: dict[Hashable, float] = {}
        cost = self._rarity(component)
        for test, like in grouped(bad, lambda item: item.test).items():
            depth = min(median(item.level + item.excuse for item in like), -mildest(component, like[0]))
            if all(abs(depth - known) > like[0].threshold / 2 for known in depths.values()):
                cost += like[0].cost_of_fitting(depth)
            depths[test] = depth
        votes: dict[int, list[float]] = defaultdict(list)
        for item, speaks in own:
            if speaks or item.test in depths:
                depth = depths.get(item.test) or max(depths.values())
                votes[item.round].append(item.odds(depth, self._held_to.get(item, 0)))
        most = cables_to_explain(bad) if component.kind == "spine" else VOTES.get(component.kind, 1)
        rounds = [sum(cast) * min(1, most / len(cast)) for cast in votes.values()]
        steady = -math.inf if _is_often_good(component, [item for item, _ in own]) else sum(rounds)
        # As likely present as absent, in each round.
        intermittent = sum(math.log((1 + math.exp(vote)) / 2) for vote in rounds) - INTERMITTENT
        # Ports that are slow while their switch is fine have faults of their own.
        beside_fast = sum(
            sum(votes[item.round]) < 0 for item in bad if abs(item.level - depths[item.test]) < item.sought
        )
        if component.kind == "switch" and beside_fast > max(1, STRAYS * len(bad)):
            intermittent = -math.inf
        if not _may_come_and_go(component, bad) or steady >= intermittent:
            return Suspect(component, steady - cost, depths, bad, False)
        return Suspect(component, intermittent - cost, depths, bad, True)


def _add_cables(evidence: Sequence[Evidence], bad: Sequence[Evidence]) -> None:
    """A fault may lie in both directions of a cable. Only cables with a bad trial need that hypothesis."""
    links = {link for item in bad for link in item.observation.links}
    cable_of = {way: link.cable for link in links for way in (link, link.reverse)}
    for item in evidence if links else ():
        if item.observation.links and not cable_of.keys().isdisjoint(item.observation.links):
            item.components += tuple(dict.fromkeys(filter(None, map(cable_of.get, item.components))))


def cables_to_explain(slow: Sequence[Evidence]) -> int:
    """How many would have to be bad, were the switch between them good. It counts up to a switch's votes."""
    paths, count = [[min(link.ends) for link in item.observation.links] for item in slow], 0
    while any(paths) and count < VOTES["switch"]:
        worst = Counter(cable for path in paths for cable in dict.fromkeys(path)).most_common(1)[0][0]
        paths, count = [path for path in paths if worst not in path], count + 1
    return count


def _is_often_good(component: Component, evidence: Sequence[Evidence]) -> bool:
    """Among a thousand healthy parts, one is near the threshold, and crosses it now and then."""
    if component.kind == "domain" and isinstance(evidence[0], Event):  # one working pair clears it
        return not all(item.bad for item in evidence)
    if not component.host or isinstance(evidence[0], Event):
        return False
    sampled = (item for item in evidence if item.observation.samples and not item.observation.is_large)
    telling = [
        item.bad for item in sampled if item.bad or item.level + item.baseline.slow_round > -item.threshold
    ]
    return sum(telling) < STEADY_SHARE * len(telling)


def _may_come_and_go(component: Component, bad: Sequence[Evidence]) -> bool:
    """Such a fault would pass for the cause of anything, so it must be deep, and show inside a leaf."""
    inside = [item for item in bad if not item.crosses]
    if component.kind in ALWAYS_PRESENT or (component.kind in ("port", "switch") and not inside):
        return False
    deep = [item for item in inside or bad if not item.is_mild]
    if 2 * len(deep) < len(inside or bad):
        return False
    return component.kind != "switch" or not set.intersection(*(set(item.observation.hosts) for item in deep))


def mildest(component: Component, item: Evidence) -> float:
    """The smallest loss that counts as a fault of this component."""
    return max(item.sought, PATH_LOSS) if component.kind in PATHS else item.sought


def could_cause(component: Component, item: Evidence) -> bool:
    return item.level + item.excuse < -THRESHOLD_SHARE * mildest(component, item)
