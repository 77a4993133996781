"""The figure that each trial is held against: its peers', the hardware's, or that of a like test."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import Literal, NamedTuple

from orchestrator.analysis.curves import COLLAPSE
from orchestrator.analysis.expected import TOLERANCE, Expected, expect
from orchestrator.analysis.measurements import Grade
from orchestrator.diagnosis.observations import Observation, grouped
from orchestrator.diagnosis.peers import Peers
from orchestrator.model import RINGS

THRESHOLD_SIGMAS = 3.2  # noise alone crosses it once in 1,500 trials
# The least loss that counts as slow, however quiet the cluster is.
SAMPLED_LOSS = 0.05
RING_LOSS = 0.10  # a curve's plateau is a single figure
OTHER_LOSS = 0.15  # healthy pairs differ by up to 11% in alltoall and sendrecv
HOST_MEMORY_LOSS = 0.30  # CPUs are shared with the rest of the system
RING_SCALE_LOSS = 0.25  # a ring is designed to keep its busbw at any scale
TREE_SCALE_LOSS = 0.40  # NCCL's own choice may give up some for a tree's latency
CONTRAST_GAIN = 1.15  # one setting beats another if it is this much faster

Source = Literal["GDR off", "smaller sizes", "hardware", "peers", "fewer nodes", "itself"]


class Baseline(NamedTuple):
    source: Source
    busbw: float
    threshold: float  # a trial that falls further below is slow; as a logarithm
    slow_round: float = 0  # by how much all of its round was slow


def as_log(loss: float) -> float:
    return -math.log(1 - loss)


class Baselines:
    def __init__(self, observations: Sequence[Observation]) -> None:
        measured = [seen for seen in observations if seen.rate]
        groups = grouped((seen for seen in measured if seen.peer_group), lambda seen: seen.peer_group)
        # A hunt's large rings are held against its pairs, and have no say in them.
        self.groups = {
            key: [seen for seen in like if not seen.is_sampled_ring] or like for key, like in groups.items()
        }
        self.peers = {key: Peers(group, _least_width(group[0])) for key, group in self.groups.items()}
        curves = [seen for seen in measured if not seen.samples]
        self._without_gdr = twins(curves, "gdr")
        self._fewer_nodes = dict(_fewer_nodes(curves))
        self.of = {seen: baseline for seen in measured if (baseline := self._choose(seen))}
        for seen in list(self._held_back_by_env(curves)):
            del self.of[seen]

    def grade(self, seen: Observation) -> Grade:
        baseline, measurement = self.of.get(seen), seen.measurement
        if baseline and _misses(seen, baseline):
            return "slow"
        if not seen.samples and measurement.expected.floor and not _hardware_of_a_curve(seen):
            return "too small"
        return "ok" if baseline else "not judged"

    def _choose(self, seen: Observation) -> Baseline | None:
        options = list(self._for_samples(seen) if seen.samples else self._for_a_curve(seen))
        missed = (option for option in options if _misses(seen, option))
        usual = (option for option in options if option.source not in ("GDR off", "smaller sizes"))
        return next(missed, None) or next(usual, None)

    def _for_samples(self, seen: Observation) -> Iterator[Baseline]:
        """A hunt holds its peers as a whole against the hardware, and each trial only against them."""
        if peers := self.peers.get(seen.peer_group):
            least = RING_LOSS if seen.origin.host_memory else SAMPLED_LOSS
            threshold = max(as_log(least), THRESHOLD_SIGMAS * peers.noise)
            source: Source = "peers" if peers.places > 1 else "itself"
            yield Baseline(source, peers.rate_for(seen), threshold, peers.slow_by(seen))

    def _for_a_curve(self, seen: Observation) -> Iterator[Baseline]:
        measurement, peers = seen.measurement, self.peers.get(seen.peer_group)
        curve, expected = measurement.curve, measurement.expected
        assert curve
        if curve.reached and (without_gdr := self._without_gdr.get(seen)):
            yield Baseline("GDR off", without_gdr, math.log(CONTRAST_GAIN))
        if curve.collapses and not seen.origin.one_machine:
            yield Baseline("smaller sizes", curve.peak, -math.log(COLLAPSE))
        compared = peers is not None and peers.places > 1
        if not (peers and compared and peers.rate >= (expected.floor or 0)):
            yield from filter(None, [_hardware_of_a_curve(seen)])
        if peers and compared:
            threshold = max(_least_width(seen), THRESHOLD_SIGMAS * peers.noise)
            rate = min(peers.rate_for(seen), (expected.low and expected.high) or math.inf)
            yield Baseline("peers", rate, threshold, peers.slow_by(seen))
        yield from filter(None, [self._fewer_nodes.get(seen)])

    def _held_back_by_env(self, curves: Sequence[Observation]) -> Iterator[Observation]:
        """Nodes that do well with one value of a variable are not at fault for doing badly with another."""
        tuned = (seen for seen in curves if seen.cell.env)
        for like in grouped(tuned, lambda seen: (seen.cell._replace(env=""), seen.hosts)).values():
            good_values = {seen.cell.env for seen in like if self.grade(seen) == "ok"}
            for seen in like:
                slow = self.grade(seen) == "slow" and self.of[seen].source == "hardware"
                if slow and good_values - {seen.cell.env}:
                    yield seen


def _misses(seen: Observation, baseline: Baseline) -> bool:
    return math.log(seen.rate / baseline.busbw) + baseline.slow_round < -baseline.threshold


def _least_width(seen: Observation) -> float:
    if seen.samples:
        return 0
    if seen.origin.host_memory:
        return as_log(HOST_MEMORY_LOSS)
    return as_log(RING_LOSS if seen.trial.collective in RINGS else OTHER_LOSS)


def expected_alone(seen: Observation) -> Expected:
    """What the hardware gives a hunt's trial with no other beside it: inside a node, or on one link."""
    measurement = seen.measurement
    if not (seen.samples and seen.nics) or seen.origin.one_machine:
        return measurement.expected
    case, transports = measurement.case, seen.result.log.transports.values()
    staged = not case.host_memory and not any(transport.gdr for transport in transports)
    gdr = False if staged else case.settings.gdr
    settings = replace(case.settings, loopback=False, nics=case.settings.nics[:1], gdr=gdr)
    return expect(case._replace(nodes=2, gpus=(0,), settings=settings, uplink_share=1, contended=False))


def _hardware_of_a_curve(seen: Observation) -> Baseline | None:
    """A curve that still rises is judged by where it is heading, if its sizes can tell."""
    curve, expected = seen.measurement.curve, seen.measurement.expected
    if not (curve and expected.low and expected.floor):
        return None
    if curve.reached or curve.plateau >= expected.floor:
        return Baseline("hardware", expected.low, as_log(TOLERANCE))
    if curve.limit and (curve.settled or curve.limit >= expected.floor):
        return Baseline("hardware", expected.low * curve.plateau / curve.limit, as_log(TOLERANCE))
    return None


def twins(observations: Sequence[Observation], setting: str) -> dict[Observation, float]:
    """For each trial, the rate of the same test on the same nodes with one setting off."""

    def test(seen: Observation) -> object:
        cell = seen.cell._replace(**{setting: ""})  # type: ignore[arg-type]
        return seen.origin, cell, seen.hosts, seen.trial.gpus, seen.nics

    off = grouped((seen for seen in observations if getattr(seen.cell, setting) == "off"), test)
    others = (seen for seen in observations if off and getattr(seen.cell, setting) != "off")
    return {seen: max(twin.rate for twin in like) for seen in others if (like := off.get(test(seen)))}


def _fewer_nodes(curves: Sequence[Observation]) -> Iterator[tuple[Observation, Baseline]]:
    """Catches a fall with scale where the hardware's figure is unknown, or too cautious."""
    tests = grouped(filter(_should_scale, curves), lambda seen: (seen.origin, seen.cell))
    best: dict[object, float] = defaultdict(float)
    for (origin, cell), like in sorted(tests.items(), key=lambda item: item[0][1].nodes):
        ladder, is_ring = (origin, cell._replace(nodes=0)), like[0].measurement.is_ring
        threshold = as_log(RING_SCALE_LOSS if is_ring else TREE_SCALE_LOSS)
        for seen in like:
            if best[ladder] and (share := _share_reached(seen)):
                yield seen, Baseline("fewer nodes", best[ladder] * share, threshold)
        if is_ring or cell.nodes > 2:  # a tree flatters two nodes
            best[ladder] = max(best[ladder], median(seen.rate for seen in like))


def _should_scale(seen: Observation) -> bool:
    measurement = seen.measurement
    cell, load = seen.cell, measurement.load
    if cell.collective not in RINGS or cell.algo not in ("", "Ring") or cell.proto or cell.channels:
        return False
    if cell.gdr == "off" or cell.mnnvl or seen.origin.host_memory or measurement.obscure:
        return False
    return measurement.over_network and load.share == 1 and not load.contended


def _share_reached(seen: Observation) -> float | None:
    """How much of its limit a curve shows at its largest size, if that is known."""
    curve = seen.measurement.curve
    assert curve
    if curve.reached:
        return 1
    return curve.plateau / curve.limit if curve.limit and curve.settled else None
