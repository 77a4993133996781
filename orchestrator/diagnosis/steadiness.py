"""Dips within a trial, which a flapping link makes and which its usual rate does not show."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence

from orchestrator.diagnosis.baseline import Baselines
from orchestrator.diagnosis.evidence import Event
from orchestrator.diagnosis.observations import Observation
from orchestrator.topology import Component

LEAST_DIP, DEEPEST_DIP = 0.2, 0.6
DIP_SIGMAS = 7  # of the scatter between a healthy trial's samples
SAMPLES_FOR_A_DIP = 24  # healthy links have one now and then
FLAP_CHANCE = 0.1  # the rarest flap that is sought spoils this share of the samples
LEAST_MISSED = 0.01  # real flaps come in bursts, so even a long trial can fall between two


def steadiness_evidence(observations: Sequence[Observation], baselines: Baselines) -> list[Event]:
    sampled = (seen for seen in observations if seen.samples and seen.nics and not seen.is_large)
    return [
        *filter(None, (_of_samples(seen, baselines) for seen in sampled)),
        *_of_curves([seen for seen in observations if seen.rate and not seen.samples and seen.hosts]),
    ]


def dips(seen: Observation, baselines: Baselines) -> Sequence[float]:
    if not seen.samples:
        curve = seen.measurement.curve
        return [point.busbw for point in curve.points if point.size in curve.dips] if curve else []
    depth = min(max(LEAST_DIP, DIP_SIGMAS * baselines.peers[seen.peer_group].scatter), DEEPEST_DIP)
    return seen.samples[: bisect(seen.samples, seen.rate * (1 - depth))]


def _of_samples(seen: Observation, baselines: Baselines) -> Event | None:
    """None for a trial whose few dips neither show a flap nor rule it out."""
    count = len(dips(seen, baselines))
    if 0 < count < len(seen.samples) // SAMPLES_FOR_A_DIP:
        return None
    missed = max((1 - FLAP_CHANCE) ** len(seen.samples), LEAST_MISSED)
    return Event(seen, _links(seen), None, -1 if count else 0, missed=missed)


def _of_curves(curves: Sequence[Observation]) -> Iterator[Event]:
    """A dip that a third of the peers share is NCCL's tuning."""
    sizes = {seen: curve.dips for seen in curves if (curve := seen.measurement.curve) and curve.dips}
    if not sizes:
        return
    trials = Counter(seen.cell for seen in curves)
    shared = Counter((seen.cell, size) for seen, own in sizes.items() for size in own)
    for seen in curves:
        cell = seen.cell
        unsteady = any(3 * shared[cell, size] < trials[cell] for size in sizes.get(seen, ()))
        if unsteady or (trials[cell] > 3 and seen not in sizes):
            yield Event(seen, _links(seen), None, -1 if unsteady else 0, missed=0.5)


def _links(seen: Observation) -> tuple[Component, ...]:
    return tuple(part for part in seen.components if part.kind != "route")
