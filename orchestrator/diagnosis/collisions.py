"""Slow trials that our own flows account for. Flows that meet on a healthy link are all slow together."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from orchestrator.diagnosis.evidence import Evidence
from orchestrator.diagnosis.observations import grouped

ALIKE = 0.14  # as a logarithm: a rival within this is as slow
HALF = 0.6  # a little over what two flows on one link get
LEAF_REACH = 40  # places in the inventory beyond which two nodes hardly share a leaf
MISCABLED = 3  # a few rivals may share a leaf wherever the inventory lists them


def mark_collisions(pairs: Sequence[Evidence]) -> None:
    """For the pairs of one round."""
    slow = [item for item in pairs if item.bad]
    if len(slow) < 2:
        return
    crowd: Counter[str] = Counter(leaf for item in pairs for leaf in item.observation.flows)
    slow_on: dict[str, list[Evidence]] = {}
    for item in slow:
        for leaf in item.observation.flows:
            slow_on.setdefault(leaf, []).append(item)
    # A pod has so many flows that two may well be slow for other reasons, unless its uplinks are full.
    topology = slow[0].observation.topology
    full = {name for name in slow_on if crowd[name] > (topology.bundles[name].uplinks or math.inf)}
    tight = full | (slow_on.keys() & topology.switches.keys())
    for in_plane in grouped(slow, lambda item: item.observation.plane).values():
        _mark_contested(in_plane)
    for item in slow:
        leaves = item.observation.flows
        if item.observation.links:  # the tables keep it apart from the others, unless they are stale
            item.contested = _share(item) < HALF and any(_as_slow(item, slow_on[leaf]) > 1 for leaf in leaves)
        else:
            item.collided = any(
                _fills_a_link(item, slow_on[leaf], crowd[leaf]) for leaf in leaves if leaf in tight
            )
    for item in slow:
        item.excuse = -item.level if item.collided else item.excuse


def _fills_a_link(item: Evidence, slow: Iterable[Evidence], crowd: int) -> bool:
    """k flows on one link get 1/k each. Uplinks that are full hold back every flow of their leaf."""
    share = _share(item)
    needed = min(round(1 / share), crowd) if share < HALF else crowd
    return crowd > 1 and _as_slow(item, slow) >= needed


def _mark_contested(slow: Sequence[Evidence]) -> None:
    """The map may be wrong or missing, so pairs that it keeps apart may have met as well."""
    by_area: dict[int, list[Evidence]] = {}
    for item in slow:
        for area in areas_of(item):
            by_area.setdefault(area, []).append(item)
    for item in slow:
        nearby = {
            rival for area in areas_of(item) for step in (-1, 0, 1) for rival in by_area.get(area + step, ())
        }
        share = _share(item)
        # Two flows on one link, perhaps with other jobs' too, or k flows over k - 1 links.
        needed = 2 if share < HALF else round(1 / (1 - share))
        item.contested = _as_slow(item, slow if len(slow) <= 1 + MISCABLED else nearby) >= needed


def _share(item: Evidence) -> float:
    return math.exp(item.level + item.excuse)


def _as_slow(item: Evidence, others: Iterable[Evidence]) -> int:
    return sum(other.level < item.level + ALIKE for other in others)


def areas_of(item: Evidence) -> set[int]:
    position = item.observation.topology.position
    return {position.get(host, 0) // LEAF_REACH for host in item.observation.hosts}
