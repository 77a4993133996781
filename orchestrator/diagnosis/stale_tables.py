"""Trials that the forwarding tables cannot account for. The subnet manager may reroute at any time."""

import math
from collections import Counter
from collections.abc import Sequence

from orchestrator.diagnosis.evidence import Evidence
from orchestrator.diagnosis.observations import grouped

TOO_FAST = math.log(0.7)  # two flows on one link get half each
TIMES_TOGETHER = 4  # other jobs hardly slow the same pairs so often in a row


def contradictions(speed: Sequence[Evidence]) -> list[Evidence]:
    """Flows that should have collided and did not; or else flows that keep colliding, and should not."""
    too_fast = [item for item in speed if item.observation.collides and item.level > TOO_FAST]
    return too_fast or _colliding(speed)


def _colliding(speed: Sequence[Evidence]) -> list[Evidence]:
    together = [item for item in speed if item.bad and item.contested and item.observation.links]
    repeated = [
        runs
        for runs in grouped(together, lambda item: item.observation.place).values()
        if len(runs) >= TIMES_TOGETHER
    ]
    if len(repeated) < 2:
        return []
    good = Counter(
        part for item in speed if not item.bad and item.level > TOO_FAST for part in item.components
    )
    sound = [
        runs[-1]
        for runs in repeated
        if all(good[part] or part.kind == "path" for part in runs[-1].components)
    ]
    return sound if len(sound) > 1 else []
