"""A hunt's rings of many nodes are held against its pairs, less what a healthy ring may lose."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

from orchestrator.diagnosis.capacity import Exchanges
from orchestrator.diagnosis.evidence import Evidence
from orchestrator.diagnosis.observations import Observation, grouped
from orchestrator.diagnosis.peers import LONG_PATH_LOSS
from orchestrator.topology import Component

RING_ALLOWANCE = 0.16  # published rings of many nodes reach 85 to 100% of a pair's rate
HOP_S = 5e-6  # the latency that each node adds to a ring
LEAST_PATH_LOSS = 0.045  # a ring loses less to its latency and its slowest healthy port


def judge_rings(rings: Sequence[Evidence], pairs: Sequence[Evidence], exchanges: Exchanges) -> None:
    disturbed = _disturbed(pairs)
    for together in grouped(rings, lambda item: item.observation.moment).values():
        _allow_for_rings(together, exchanges, disturbed)
    _allow_for_unknown_paths(pairs, rings)


def _disturbed(pairs: Sequence[Evidence]) -> float:
    """The share of pairs across leaves that were slow on routes which are healthy."""
    crossing = [item for item in pairs if item.crosses and not item.collided]
    healthy = {part for item in crossing if not item.bad for part in item.components}
    by_chance = (
        item
        for item in crossing
        if item.bad and all(part in healthy or part.kind == "path" for part in item.components)
    )
    return sum(1 for _ in by_chance) / max(len(crossing), 1)


def _allow_for_rings(rings: Sequence[Evidence], exchanges: Exchanges, disturbed: float) -> None:
    """For the rings of one round, which are held against pairs."""
    total: Counter[str] = Counter()
    for item in rings:
        total.update(item.observation.flows)
    spread: list[Evidence] = []
    for item in rings:
        seen, leaves = item.observation, list(item.observation.flows)
        origin = seen.origin
        transfer_s = seen.trial.sizes.min / item.baseline.busbw / 1e9
        item.excuse += RING_ALLOWANCE + math.log(1 + HOP_S * len(seen.hosts) / transfer_s)
        crowded = any(total[leaf] > 1 for leaf in leaves)
        if seen.is_adaptive:
            item.excuse -= math.log(min([1, *(exchanges.capacity(leaf) / total[leaf] for leaf in leaves)]))
            spread += [item] if crowded else []
            leaves = [leaf for leaf in leaves if exchanges.capacity(leaf) <= total[leaf]]
        elif crowded or origin.topology.adaptive:  # it collides by design, or is there as a contrast
            item.excuse = max(item.excuse, -item.level)
        # On a busy fabric, a ring through many full links nearly always shares one with another job.
        if (1 - disturbed) ** (len(leaves) / 2) < 0.5:
            item.excuse += math.log(2)
    for fabric, like in grouped(spread, lambda item: fabric_of(item.observation)).items():
        slow = [item for item in like if item.bad]
        for item in slow if len(slow) > 1 else like:  # even static routes spare a ring now and then
            item.components += (Component("spreading", detail=fabric),)


def _allow_for_unknown_paths(pairs: Sequence[Evidence], rings: Sequence[Evidence]) -> None:
    """Without a map, any pair may take a long path. A ring of all nodes takes the longest, and shows its cost."""
    if not rings or rings[0].observation.topology.switches:
        return
    loss = -max(ring.level + ring.baseline.slow_round for ring in rings)
    for item in pairs if loss > LEAST_PATH_LOSS else ():
        item.excuse += min(loss, LONG_PATH_LOSS)


def fabric_of(seen: Observation) -> Hashable:
    return seen.cell.hardware, seen.plane
