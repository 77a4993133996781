"""What healthy peers give: their rate, their noise, and the rounds in which all of them were slow.

Rates are natural logarithms here, so that a difference is a share. Faults and disturbances only ever slow
a trial, so healthy is the fastest cluster of figures, however many others are slow.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean, median, quantiles

from orchestrator.diagnosis.observations import Observation, grouped

LEAST_NOISE = 0.01  # real launches on one path differ by 0.2 to 1.4%
LAUNCH_TO_SAMPLE = 1.3  # a first guess: launches differ somewhat more than the samples of one
ENOUGH = 12  # comparisons between like trials, from which the noise needs no guess
SIGMAS_PER_QUARTILE = 2.2  # the lower one, of the differences between two normal values
CLUSTER_SIGMAS = 3
FEW = 8  # among fewer figures, one alone may be the healthy one
FAR_ABOVE = 0.25  # no luck makes a trial this much faster than its peers
LONG_PATH_LOSS = 0.125  # healthy paths through more switches were seen to be up to 11% slower
FAR_PLACES = 3  # of fewer paths across leaves, all may hold the same slow port
DEEPEST_SLOW_ROUND = 0.6  # beyond this, trials that are slow alike have more likely shared a link


def fastest_cluster(values: Sequence[float], width: float) -> list[float]:
    """The highest group of values that lie within `width` of its middle, and is no stray."""
    ordered = sorted(values)

    def around(centre: float) -> list[float]:
        return ordered[bisect_left(ordered, centre - width) : bisect_right(ordered, centre + width)]

    support = 1 if len(ordered) < FEW else max(2, len(ordered) // 25)
    start = next((value for value in reversed(ordered) if len(around(value)) >= support), median(ordered))
    cluster = around(ordered[-1] if ordered[-1] > start + FAR_ABOVE else start)
    while (moved := around(median(cluster))) and len(moved) > len(cluster):
        cluster = moved
    return cluster or ordered[-1:]


class Peers:
    """One peer group. Figures within `least_width` of each other count as one cluster, whatever the noise."""

    def __init__(self, observations: Sequence[Observation], least_width: float) -> None:
        self._least_width = least_width
        self.places = len({seen.place for seen in observations})
        batches = grouped(observations, lambda seen: (_moment(seen), _tiers(seen)))
        rates = {key: [math.log(seen.rate) for seen in batch] for key, batch in batches.items()}
        self.scatter = median(seen.scatter for seen in observations)
        self.noise = self._noise(list(rates.values()))
        clusters = {key: fastest_cluster(values, self._width(self.noise)) for key, values in rates.items()}
        at_distance = grouped(observations, _tiers)
        best = {
            wanted: self._best([cluster for (_, tiers), cluster in clusters.items() if tiers == wanted])
            for wanted in at_distance
        }
        self._near = max(best.values())
        # Paths that climb alike have a level of their own, if there are enough of them.
        self._far = {
            tiers: max(self._near - LONG_PATH_LOSS, *(level for up, level in best.items() if up >= tiers))
            for tiers, like in at_distance.items()
            if tiers and len({seen.place for seen in like}) >= FAR_PLACES
        }
        self.rate = math.exp(self._near)
        self.support = sum(abs(self._offset(seen)) <= self._width(self.noise) for seen in observations)
        moments = grouped(observations, _moment)
        slow = self._always_slow(moments.values()) if len(moments) > 1 else {}
        self._slow_by = {
            moment: self._slowdown([seen for seen in together if not self._is_slow_again(seen, slow)])
            for moment, together in moments.items()
        }

    def rate_for(self, seen: Observation) -> float:
        """At the same distance: inside a leaf, across leaves, or across pods."""
        return math.exp(self._far.get(_tiers(seen), self._near))

    def path_allowance(self, seen: Observation) -> float:
        """The map may call a long path short, and one or two long paths do not show what they should give."""
        if seen.crosses:
            return 0 if _tiers(seen) in self._far else LONG_PATH_LOSS
        return self._near - min(self._far.values(), default=self._near)

    def slow_by(self, seen: Observation) -> float:
        """How much its round was slow as a whole."""
        return self._slow_by.get(_moment(seen), 0)

    def _offset(self, seen: Observation) -> float:
        return math.log(seen.rate) - self._far.get(_tiers(seen), self._near)

    def _width(self, noise: float) -> float:
        return max(CLUSTER_SIGMAS * noise, self._least_width)

    def _noise(self, batches: Sequence[Sequence[float]]) -> float:
        """Each estimate sets the width of the clusters from which the next is made."""
        guess = noise = max(LAUNCH_TO_SAMPLE * self.scatter, LEAST_NOISE)
        steps = [abs(one - other) for values in batches for one, other in pairwise(values)]
        if len(steps) >= ENOUGH:  # launches may agree far better than their samples do
            noise = min(guess, SIGMAS_PER_QUARTILE * quantiles(steps)[0])
        for _ in range(4):
            clusters = [
                fastest_cluster(values, max(CLUSTER_SIGMAS * noise, 4 * LEAST_NOISE)) for values in batches
            ]
            squares = sum(map(_squares, clusters))
            count = sum(len(cluster) - 1 for cluster in clusters)
            weight = min(max(ENOUGH - count, 0), ENOUGH / 2)  # the guess stands in for missing trials
            noise = max(math.sqrt((squares + weight * guess**2) / (count + weight)), LEAST_NOISE)
        return noise

    def _best(self, clusters: Sequence[Sequence[float]]) -> float:
        """The middle of the best rounds. A round with one fast trial counts only if no other has more."""
        top = max(map(median, clusters))
        supported = max((median(cluster) for cluster in clusters if len(cluster) > 1), default=top)
        least = (top if top > supported + FAR_ABOVE else supported) - self._width(self.noise) * 2 / 3
        return median(value for cluster in clusters if median(cluster) >= least for value in cluster)

    def _always_slow(self, moments: Iterable[Sequence[Observation]]) -> dict[Hashable, float]:
        """Ports or nodes that were slow beside faster ones and never fast, with their best figure there."""
        slow: dict[Hashable, float] = {}
        fast: set[Hashable] = set()
        width = self._width(self.noise)
        for together in moments:
            offsets = [self._offset(seen) for seen in together]
            least = min(max(offsets), 0) - max(2 * width, LONG_PATH_LOSS)
            for seen, offset in zip(together, offsets, strict=True):
                if offset < least:
                    slow |= {port: max(offset, slow.get(port, offset)) for port in _members(seen)}
                elif offset > -width:
                    fast.update(_members(seen))
        return {port: offset for port, offset in slow.items() if port not in fast}

    def _is_slow_again(self, seen: Observation, slow: Mapping[Hashable, float]) -> bool:
        """If so, it cannot show that its round was slow."""
        best = [slow[port] for port in _members(seen) if port in slow] if slow else []
        return bool(best) and self._offset(seen) < min(best) + 2 * self._width(self.noise)

    def _slowdown(self, together: Sequence[Observation]) -> float:
        """It takes two trials to tell a slow round from a slow trial, and two switches from a slow switch."""
        if len(together) < 2:
            return 0
        offsets = [self._offset(seen) for seen in together]
        cluster = fastest_cluster(offsets, self._width(self.noise))
        loss = -median(cluster)
        if (len(cluster) < 2 and len(together) < 3) or not self.noise < loss < DEEPEST_SLOW_ROUND:
            return 0
        fastest = (seen for seen, offset in zip(together, offsets, strict=True) if offset >= cluster[0])
        in_all = set.intersection(
            *({part.switch for part in seen.components if part.switch} for seen in fastest)
        )
        return 0 if 0 < len(in_all) < len(together[0].topology.switches) else loss


def _tiers(seen: Observation) -> int:
    return seen.measurement.load.tiers


def _members(seen: Observation) -> Sequence[Hashable]:
    return seen.ports or seen.hosts


def _squares(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values)


def _moment(seen: Observation) -> Hashable:
    """Nothing tells when loose logs ran, so they count as one round."""
    origin = seen.origin
    return (origin, seen.round) if origin.run or origin.hunt else None
