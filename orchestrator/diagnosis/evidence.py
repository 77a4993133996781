"""How likely a trial's outcome is with a fault, and without one.

A `level` is the natural logarithm of a trial's rate over its baseline, so 0 is healthy and -0.69 is half.
A fault's `depth` is the level to which it holds the trials that load it.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from orchestrator.diagnosis.baseline import THRESHOLD_SIGMAS, Baseline
from orchestrator.diagnosis.observations import Observation, grouped
from orchestrator.topology import Component

THRESHOLD_SHARE = 0.7  # of the smallest fault that is sought, so that noise seldom hides one
DEPTH_RANGE = 1.2  # faults and disturbances leave anything from 30% of the rate to nearly all
DEPTH_SPREAD = 0.02  # a fault's depth varies by this share of itself
OTHER_DEPTH = 0.1  # the density of a faulty part's slow trials away from its usual depth
NEARLY_IMPOSSIBLE = 1e-7  # the density of being faster than a fault allows
CLEARLY_FASTER = 0.2
MILD = 0.2
PRIOR_TRIALS = 30  # the weight of a cautious guess at how often healthy parts have a bad trial
ACROSS_LEAVES = 2  # times that guess
OWN_COLLISIONS = 0.2  # of the trials across leaves
ALL_OR_NOTHING = Baseline("peers", 1, 0.5)
SHARED = (
    "switch",
    "domain",
    "spine",
    "cluster",
    "launch",
    "scale",
    "spreading",
    "path",
)  # no one node owns these


@dataclass(slots=True, eq=False)
class Evidence:
    """What one trial says of speed."""

    observation: Observation
    components: tuple[Component, ...]  # a fault in any of these would show
    test: Hashable  # a fault has one depth in each test
    level: float
    baseline: Baseline = ALL_OR_NOTHING
    excuse: float = 0  # the loss that something other than a fault may account for
    conclusive: bool = True  # going well, it speaks for its components in other tests too
    touched: tuple[Component, ...] = ()  # these could spoil it, but it speaks for them in its own test only
    chance: float = 0  # the density of such an outcome on healthy parts; see `learn_chance`
    collided: bool = False  # flows of its own round account for its loss
    contested: bool = False  # they might, if the map is wrong or missing

    @property
    def round(self) -> int:
        return self.observation.round

    @property
    def crosses(self) -> bool:
        return self.observation.crosses

    @property
    def threshold(self) -> float:
        return self.baseline.threshold

    @property
    def bad(self) -> bool:
        return self.level + self.excuse < -self.threshold

    @property
    def is_mild(self) -> bool:
        """A longer path than the map shows, or the long tail of the noise, could cost as much."""
        return self.level + self.excuse > -MILD

    @property
    def sought(self) -> float:
        """The smallest loss that it is sure to show."""
        return self.threshold / THRESHOLD_SHARE

    def likelihood(self, depth: float) -> float:
        """Depth 0 is no fault. The trial is at the depth, less its excuse and noise, or else disturbed."""
        sigma = math.hypot(self.threshold / THRESHOLD_SIGMAS, DEPTH_SPREAD * depth)
        level = min(self.level, 0)
        distance = max(level - depth, depth - self.excuse - level, 0)
        density = math.exp(-0.5 * (distance / sigma) ** 2) / (math.sqrt(2 * math.pi) * sigma + self.excuse)
        if level < depth:
            density += self.chance
        if depth and self.bad:
            density += OTHER_DEPTH
        return density + NEARLY_IMPOSSIBLE

    def odds(self, depth: float, given: float = 0) -> float:
        """For a fault of this depth, as a logarithm. `given` is the depth of a fault that is known."""
        return math.log(self.likelihood(min(depth, given)) / self.likelihood(given))

    def cost_of_fitting(self, depth: float) -> float:
        """A depth that was chosen to fit the trials must pay for all that it could have been."""
        sigma = math.hypot(self.threshold / THRESHOLD_SIGMAS, DEPTH_SPREAD * depth)
        return max(0, math.log(DEPTH_RANGE / (math.sqrt(2 * math.pi) * sigma + self.excuse)))

    def beats(self, slow: "Evidence") -> bool:
        """Whatever held `slow` back did not hold this trial back."""
        return self.level > slow.level + min(-slow.level / 2, CLEARLY_FASTER)


@dataclass(slots=True, eq=False)
class Event(Evidence):
    """What one trial says of something that happens or not, such as a failure. Its level is -1 or 0."""

    missed: float = NEARLY_IMPOSSIBLE  # how often a trial of a faulty part goes well

    def likelihood(self, depth: float) -> float:
        if depth:
            return 1 if self.bad else self.missed
        return self.chance if self.bad else 1

    def cost_of_fitting(self, depth: float) -> float:
        return 0


def learn_chance(evidence: Sequence[Evidence], guess: float) -> None:
    """How often healthy parts have a bad trial here, from the trials whose parts have all had a good one.

    Other jobs leave exactly a half, again and again, so each depth has a rate of its own.
    """
    unsure = [item for item in evidence if item.bad or item.collided]
    known_good = _known_good(evidence, unsure)
    by_chance = {
        item for item in unsure if all(part in known_good or part.kind == "path" for part in item.components)
    }
    for like in grouped(evidence, _distance).values():
        # Other jobs are on the uplinks, too.
        prior = guess * (ACROSS_LEAVES if like[0].crosses and not isinstance(like[0], Event) else 1)
        trials = PRIOR_TRIALS + sum(item in by_chance or not (item.bad or item.collided) for item in like)
        # Other jobs slow several flows at once, too. Only where it is common are the collisions our own.
        our_own = sum(item.collided for item in like) > OWN_COLLISIONS * len(like)
        dips = [item for item in like if item in by_chance and not (our_own and item.collided)]
        usual = (prior * PRIOR_TRIALS + sum(item.bad for item in dips)) / trials
        for item in like:
            item.chance = usual
        _add_repeated_depths([item for item in like if item.bad], dips, trials, prior)


def _known_good(evidence: Sequence[Evidence], unsure: Sequence[Evidence]) -> set[Component]:
    wanted = {part for item in unsure for part in item.components}
    good = (item for item in evidence if wanted and not (item.bad or item.collided))
    return {part for item in good for part in item.components if part in wanted}


def _distance(item: Evidence) -> Hashable:
    seen = item.observation
    return bool(seen.nics), seen.crosses, seen.is_large


def _add_repeated_depths(
    bad: Sequence[Evidence], dips: Sequence[Evidence], trials: int, guess: float
) -> None:
    """A part's own bad trials are left out, or a fault that comes and goes would excuse itself."""
    levels = sorted(item.level + item.excuse * (not item.collided) for item in dips)
    through: dict[Component, list[Evidence]] = {}
    for item in dips:
        for part in item.components:
            if part.kind not in SHARED and item.bad:
                through.setdefault(part, []).append(item)
    for item in bad:
        own = {other for part in item.components for other in through.get(part, ())}
        item.chance = max(item.chance - len(own) / trials, guess * PRIOR_TRIALS / trials)
        if not isinstance(item, Event):
            depth, width = item.level + item.excuse, item.threshold / 2
            alike = bisect_right(levels, depth + width) - bisect_left(levels, depth - width)
            alike -= sum(abs(other.level + other.excuse - depth) <= width for other in own)
            item.chance = max(item.chance, alike / trials / (2 * width))
