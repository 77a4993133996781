"""A trial as the diagnosis sees it: what it loaded, when, and how fast it was. Why it ran plays no part."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from orchestrator.analysis.curves import SIGMAS_PER_MAD
from orchestrator.analysis.measurements import UNKNOWN, Cell, Measurement, Origin
from orchestrator.config.inventory import Kind
from orchestrator.model import Trial, bus_factor, round_of
from orchestrator.results import Result
from orchestrator.topology import Component, Port, Rail, Topology

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(slots=True, eq=False)
class Observation:
    measurement: Measurement
    result: Result
    trial: Trial
    origin: Origin
    kind: Kind
    cell: Cell
    crosses: bool  # some of its traffic goes from one leaf to another
    round: int  # each loose log has one to itself
    components: tuple[Component, ...]  # the hardware that limits its speed
    nics: tuple[str | None, ...]  # empty inside a node
    links: Sequence[Component] = ()  # by the forwarding tables; each once for every flow that takes it
    rate: float = 0  # busbw in GB/s; 0 without a result
    samples: tuple[float, ...] = ()  # rising; only where a trial repeats one size
    scatter: float = 0  # between those samples, as a share
    peer_group: Hashable = None  # trials that should all give one figure; None if it compares with none

    @property
    def id(self) -> str:
        return self.measurement.id

    @property
    def topology(self) -> Topology:
        return self.origin.topology

    @property
    def hosts(self) -> tuple[str, ...]:
        return self.trial.hosts

    @property
    def ports(self) -> list[Port]:
        return [Port(host, nic) for host in self.trial.hosts for nic in self.nics]

    @property
    def is_large(self) -> bool:
        """More than a pair of nodes."""
        return len(self.trial.hosts) > 2

    @property
    def is_between_trays(self) -> bool:
        """Over NVLink, between the nodes of a domain."""
        return not self.nics and bool(self.trial.settings.mnnvl)

    @property
    def moment(self) -> tuple[int, int]:
        """Trials load each other only if they ran at the same time, which a site's limits may prevent."""
        return self.round, self.result.wave

    @property
    def is_sampled_ring(self) -> bool:
        """A hunt's ring of many nodes, which is held against its pairs."""
        return bool(self.samples) and self.is_large

    @property
    def rail(self) -> Rail:
        """Its first, where it takes several."""
        return Rail(self.kind, self.nics[0])

    @property
    def plane(self) -> int | None:
        return self.topology.plane_of.get(self.rail)

    @property
    def flows(self) -> Counter[str]:
        """By leaf or group of leaves, the flows that leave it."""
        return self.origin.traffic.flows(self.trial)

    @property
    def is_adaptive(self) -> bool:
        return self.origin.traffic.is_adaptive(self.trial)

    @property
    def is_narrowed(self) -> bool:
        """Its static routes take links that are slower than a NIC by design."""
        return self.crosses and self.topology.narrowest_link < 1 and not self.is_adaptive

    @property
    def collides(self) -> bool:
        """By the forwarding tables, two of its own flows share a link."""
        return self.is_large and len(set(self.links)) < len(self.links)

    @property
    def checks_tables(self) -> bool:
        """The smallest ring that can collide, which says nothing of the fabric's size."""
        return self.collides and len(self.hosts) <= 4

    @property
    def place(self) -> Hashable:
        """The same for every trial of the same GPUs and NICs."""
        return frozenset(self.trial.hosts) or self.id, self.trial.gpus, self.nics


def observe(measurements: Iterable[Measurement]) -> list[Observation]:
    return [_observe(measurement, number) for number, measurement in enumerate(measurements, 1)]


def _observe(measurement: Measurement, number: int) -> Observation:
    trial, origin = measurement.result.trial, measurement.origin
    seen = Observation(
        measurement,
        measurement.result,
        trial,
        origin,
        measurement.kind,
        measurement.cell,
        measurement.load.crosses,
        round_of(trial.id) if origin.run or origin.hunt else number,
        origin.traffic.components(trial, measurement.kind),
        origin.traffic.nics(trial, measurement.kind),
    )
    if (links := origin.traffic.links) and seen.crosses and not seen.is_adaptive:
        seen.links = links.of_ring(seen.ports)
    if trial.sizes.samples == 1:
        seen.rate = measurement.plateau
        seen.peer_group = _peers_of_a_curve(measurement)
    elif trial.ranks > 1 and (samples := _samples(measurement)):
        seen.samples = samples
        seen.rate = samples[len(samples) * 3 // 4]  # the upper quartile: disturbances only slow a sample
        middle = median(samples)
        seen.scatter = SIGMAS_PER_MAD * median(abs(sample - middle) for sample in samples) / seen.rate
        seen.peer_group = _peers_of_samples(seen)
    return seen


def _samples(measurement: Measurement) -> tuple[float, ...]:
    """From the times, because two decimals of busbw are too few on a slow link."""
    trial = measurement.result.trial
    factor = bus_factor(trial.collective, trial.ranks) / 1000
    rates = (
        row.size_bytes * factor / time
        for row in measurement.result.rows
        for time in (row.time_us, row.in_place_time_us)
        if time and time > 0 and row.size_bytes
    )
    return tuple(sorted(rates))


def _peers_of_samples(seen: Observation) -> Hashable:
    """Only an NVSwitch makes all GPU pairs alike."""
    cell, gpu = seen.cell, seen.kind.gpu
    any_gpus = bool(seen.nics) or bool(gpu and gpu.nvswitch)
    return cell.on_any_route, None if any_gpus else seen.trial.gpus, seen.is_narrowed


def _peers_of_a_curve(measurement: Measurement) -> Hashable:
    curve, origin = measurement.curve, measurement.origin
    if not (curve and curve.substantial and measurement.hosts):
        return None
    if measurement.load.contended or origin.one_machine or measurement.obscure:
        return None
    if origin.host_memory:  # a busy CPU slows a copy, and that is no fault of the fabric
        if not (measurement.over_network and curve.reached):
            return None
    elif measurement.cell.collective == UNKNOWN:
        return None
    expected = measurement.expected
    gpus = None if expected.low and expected.by_gpu_links else measurement.gpus
    size = curve.points[-1].size if origin.engine == "nccl-tests" else None  # a probe ends a slow sweep early
    return measurement.cell, gpus, measurement.load, size, measurement.result.log.runs[0].nccl_version


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def hosts_of(observations: Iterable[Observation]) -> tuple[str, ...]:
    sets = dict.fromkeys(seen.hosts for seen in observations)
    return tuple(dict.fromkeys(host for hosts in sets for host in hosts))
