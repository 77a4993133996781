"""Trials that the forwarding tables cannot account for. The subnet manager may reroute at any time."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import count

from orchestrator.config.hardware import nic_gbs
from orchestrator.diagnosis.evidence import CLEARLY_FASTER, Evidence
from orchestrator.diagnosis.observations import grouped

OVERFULL = 1.4  # of a link's rate, which no noise explains
LEAST_TIMES = 4
MOST_CHANCE = 0.3  # that other jobs slow a pair
STRAYS = 0.1  # pairs that chance alone may keep slow for so long. It takes two to call the tables stale


def contradictions(speed: Sequence[Evidence]) -> list[Evidence]:
    """Flows that should have collided and did not; or else flows that keep colliding, and should not."""
    too_fast = [item for item in speed if item.observation.collides and _is_too_fast(item)]
    return too_fast or _colliding(speed)


def times_together(speed: Sequence[Evidence]) -> int:
    """How often pairs must be slow together. Among thousands on a busy fabric, some are unlucky for long."""
    static = [item for item in speed if item.observation.links]
    chance = min(sum(item.bad for item in static) / max(len(static), 1), MOST_CHANCE)
    return next(times for times in count(LEAST_TIMES) if len(static) * chance**times < STRAYS)


def _is_too_fast(ring: Evidence) -> bool:
    """Its flows together carried more than a link can. Through host memory, they may be too slow to fill one."""
    seen = ring.observation
    nic_rate = nic_gbs(seen.kind.nic_gbps or math.inf)
    return max(Counter(seen.links).values()) * seen.rate > OVERFULL * seen.topology.widest_link * nic_rate


def _colliding(speed: Sequence[Evidence]) -> list[Evidence]:
    together = [item for item in speed if item.bad and item.contested and item.observation.links]
    needed = times_together(speed) if together else 0
    repeated = [
        runs
        for runs in grouped(together, lambda item: item.observation.place).values()
        if len(runs) >= needed
    ]
    if len(repeated) < 2:
        return []
    good = {part for item in speed if item.level > -CLEARLY_FASTER for part in item.components}
    unexplained = [
        runs[-1]
        for runs in repeated
        if all(part in good or part.kind == "path" for part in runs[-1].components)
    ]
    return unexplained if len(unexplained) > 1 else []
