"""What each trial says of speed, and of which components."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from orchestrator.analysis.expected import TOLERANCE
from orchestrator.diagnosis.baseline import Baseline, Baselines, as_log, expected_alone
from orchestrator.diagnosis.capacity import Exchanges
from orchestrator.diagnosis.collisions import mark_collisions
from orchestrator.diagnosis.evidence import Event, Evidence
from orchestrator.diagnosis.observations import Observation, grouped
from orchestrator.diagnosis.rings import fabric_of, judge_rings
from orchestrator.topology import Component, Topology
from orchestrator.topology.traffic import gpus_of

FULL_SIZE = 0.9  # of the largest ring, which leaves room for the nodes that a hunt sets aside
ONE_WAY = ("broadcast", "reduce")
NOT_PEERS = ("hardware", "GDR off", "smaller sizes")


def speed_evidence(
    observations: Sequence[Observation], baselines: Baselines, topology: Topology
) -> tuple[list[Evidence], Exchanges]:
    with_gdr = {_rail(seen) for seen in observations if seen.samples and seen.trial.settings.gdr}
    evidence = [
        _evidence(seen, baseline, baselines)
        for seen in observations
        if (baseline := baselines.of.get(seen))
        and not _is_a_gauge(seen)
        # Beside trials with GDR on, a hunt's trial without it is a contrast, and has no peers.
        and not (seen.samples and seen.trial.settings.gdr is False and _rail(seen) in with_gdr)
    ]
    sampled = [item for item in evidence if item.observation.samples and item.observation.nics]
    sampled = [item for item in sampled if len(item.observation.hosts) > 1]
    pairs = [item for item in sampled if not item.observation.is_large]
    exchanges = Exchanges(pairs, topology)
    for together in grouped(pairs, lambda item: item.observation.moment).values():
        mark_collisions(together)
    judge_rings([item for item in sampled if item.observation.is_large], pairs, exchanges)
    _add_cluster(evidence)
    _add_scale(evidence)
    return evidence, exchanges


def shortfall_evidence(speed: Sequence[Evidence], baselines: Baselines) -> Iterator[Evidence]:
    """A hunt's trials, where even the best of their peers miss what the hardware should give."""
    sampled = (
        item.observation for item in speed if item.observation.samples and not item.observation.is_large
    )
    groups = grouped(sampled, lambda seen: seen.peer_group)
    with_pairs = {like[0].kind for like in groups.values() if like[0].nics and len(like[0].hosts) > 1}
    for key, like in groups.items():
        first, expected = like[0], expected_alone(like[0])
        kind = first.kind
        best = max(baselines.peers[key].rate, sorted(seen.rate for seen in like)[(len(like) - 1) * 9 // 10])
        if first.is_narrowed or not (expected.low and expected.floor and best < expected.floor):
            continue
        if first.trial.settings.loopback and kind in with_pairs:
            continue  # a loop may be slower by the node's design
        baseline = Baseline("hardware", expected.low, as_log(TOLERANCE))
        # One switch of several that is in every trial would explain them as well as the cluster does.
        shared = set.intersection(
            *({part for part in seen.components if part.kind == "switch"} for seen in like)
        )
        domains = set.intersection(
            *({part for part in seen.components if part.kind == "domain"} for seen in like)
        )
        if domains and len(kind.hosts) > 2:
            shared = domains
        elif len(kind.hosts) > 1 and len(shared) in (0, len(first.topology.switches)):
            shared = {Component("cluster", detail=(str(kind), bool(first.nics), None))}
        for seen in like:
            nodes = (Component("node", host) for host in seen.hosts)
            yield Event(seen, (*sorted(shared, key=repr), *nodes), key, -1, baseline)


def _is_a_gauge(seen: Observation) -> bool:
    """It only sizes a hunt's other trials."""
    return seen.origin.hunt and bool(seen.trial.budget_s) and not seen.samples


def _rail(seen: Observation) -> Hashable:
    return seen.kind, seen.nics


def _evidence(seen: Observation, baseline: Baseline, baselines: Baselines) -> Evidence:
    trial = seen.trial
    test = (seen.cell.on_any_route, seen.is_large, seen.is_narrowed) if seen.samples else seen.cell
    conclusive = baseline.source != "itself" and (bool(seen.samples) or _fills_its_links(seen))
    item = Evidence(seen, seen.components, test, math.log(seen.rate / baseline.busbw), baseline)
    item.conclusive, item.excuse = conclusive, baseline.slow_round
    if not seen.nics:
        _inside(item)
        return item
    if seen.samples and not seen.is_large:
        item.excuse += baselines.peers[seen.peer_group].path_allowance(seen)
    if seen.samples and seen.is_narrowed:  # it would hide a slow port
        item.touched = tuple(part for part in seen.components if part.kind in ("port", "switch"))
        item.components = tuple(part for part in seen.components if part not in item.touched)
    if len(trial.gpus) > 1 and not trial.settings.loopback:
        item.touched = (*gpus_of(trial), *(Component("board", host) for host in seen.hosts))
    if trial.settings.nvlink is not False and (item.touched or trial.settings.mnnvl) and not seen.samples:
        domains = dict.fromkeys(filter(None, map(seen.topology.domain_of.get, seen.hosts)))
        item.touched += tuple(Component("domain", detail=(domain,)) for domain in domains)
    # An adaptive ring has no path of its own.
    if len(seen.hosts) != 1 and not (seen.is_sampled_ring and seen.is_adaptive):
        item.components += (Component("path", detail=(seen.place, _family(item))),)
    return item


def _fills_its_links(seen: Observation) -> bool:
    """A tree or NVLS can hide a weak link, a broadcast goes one way, and other settings hold NCCL back."""
    measurement = seen.measurement
    cell = seen.cell
    plain = "off" not in (cell.gdr, cell.nvlink) and not (cell.proto or cell.channels or cell.env)
    both_ways = cell.collective not in ONE_WAY
    all_nics = not (cell.mnnvl and seen.nics)  # across domains, NCCL sends through only some
    return plain and both_ways and all_nics and measurement.is_ring and measurement.load.share == 1


def _family(item: Evidence) -> Hashable:
    """Conclusive trials all speak for each other."""
    return None if item.conclusive else item.test


def _families(item: Evidence) -> list[Hashable]:
    """What slows the conclusive trials may slow any other too."""
    return [None, item.test] if item.bad and not item.conclusive else [_family(item)]


def _inside(item: Evidence) -> None:
    """A board is more than its GPUs in pairs, and PCIe is other hardware than NVLink."""
    trial = item.observation.trial
    bus = "PCIe" if trial.settings.nvlink is False or trial.collective == "host_to_gpu" else None
    if bus:
        item.components = tuple(part._replace(detail=bus) for part in item.components)
    boards = tuple(Component("board", host, detail=bus) for host in trial.hosts)
    if not boards:  # a log that lists no ranks
        item.components = (Component("path", detail=(item.observation.place, None)),)
    elif len(trial.gpus) >= item.observation.kind.gpus:
        item.components += boards
    else:
        item.touched = boards


def _add_cluster(evidence: Sequence[Evidence]) -> None:
    """What all nodes share can explain a miss of the hardware, but not a difference between peers."""

    def cluster(item: Evidence, family: Hashable) -> Component:
        seen = item.observation
        return Component("cluster", detail=(seen.cell.hardware, bool(seen.nics), family))

    missed = {item for item in evidence if item.bad and item.baseline.source in NOT_PEERS}
    members: dict[Component, list[Evidence]] = defaultdict(list)
    for item in (item for item in evidence if missed and (item in missed or not item.bad)):
        for family in _families(item):
            members[cluster(item, family)].append(item)
    for component, like in members.items():
        slow_sets = {frozenset(item.observation.hosts) for item in like if item.bad}
        none_is_good = len(slow_sets) > 1 and all(item.bad for item in like)
        if none_is_good or (len(slow_sets) > 1 and not frozenset.intersection(*slow_sets)):
            for item in like:
                item.components += (component,)


def _add_scale(evidence: Sequence[Evidence]) -> None:
    """A fault that starts at some size slows only the sets that are larger than every good one."""
    networked = (item for item in evidence if item.observation.nics and item.observation.hosts)
    for component, like in grouped(networked, _scale).items():
        largest = max(len(item.observation.hosts) for item in like)
        largest_good = max((len(item.observation.hosts) for item in like if not item.bad), default=1)
        for item in _large(like):
            size = len(item.observation.hosts)
            has_smaller = largest_good > 1 or item.observation.samples
            if (has_smaller and size > largest_good) if item.bad else size >= FULL_SIZE * largest:
                shared = [_scale(item, conclusive=True)] if item.bad and not item.conclusive else []
                item.components += (component, *shared)


def _scale(item: Evidence, conclusive: bool = False) -> Component:
    seen = item.observation
    adaptive = seen.is_adaptive
    family = None if conclusive or item.conclusive else seen.cell._replace(nodes=0)
    return Component("scale", detail=(fabric_of(seen), adaptive, family))


def _large(evidence: Sequence[Evidence]) -> Iterator[Evidence]:
    return (item for item in evidence if item.observation.is_large)
