"""Results as rates, and the yardsticks that rates are held against."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from orchestrator.config.inventory import Kind
from orchestrator.hunt import questions
from orchestrator.hunt.site import Lane, Port, Site
from orchestrator.model import Trial, bus_factor, round_of
from orchestrator.results import Result

LEAST_NOISE = 0.01
PRIOR_READINGS = 6  # the weight of a first guess at the noise, against the readings
MAD_TO_SIGMA = 1.4826
COLLISION, COLLISION_SIGMAS = 0.05, 4
FEW_READINGS = 24


@dataclass(slots=True, eq=False)
class Reading:
    result: Result
    trial: Trial
    round: int
    kind: Kind
    ports: tuple[Port, ...]  # empty for a trial inside a node
    samples: list[float]  # busbw in GB/s, rising; empty for a trial that failed
    rate: float  # the upper quartile, since disturbances only ever slow a sample
    crowd: int = 0  # the most trials of its round that left one of its leaves; 0 if it left none

    @property
    def lane(self) -> Lane:
        return Lane(self.kind, self.ports[0].nic)

    @property
    def scatter(self) -> float:
        """Between its samples, as a share. The upper half tells, because dips spoil the lower."""
        return (self.rate / self.samples[len(self.samples) // 2] - 1) * MAD_TO_SIGMA


def read(results: Iterable[Result], site: Site) -> list[Reading]:
    readings = [_reading(result, site) for result in results]
    crossing = [
        (reading, leaves)
        for reading in readings
        if len(leaves := set(map(site.leaf_of.get, reading.ports))) > 1
    ]
    crowds = Counter((reading.round, leaf) for reading, leaves in crossing for leaf in leaves)
    for reading, leaves in crossing:
        reading.crowd = max(crowds[reading.round, leaf] for leaf in leaves)
    return readings


def _reading(result: Result, site: Site) -> Reading:
    trial = result.trial
    inside = trial.purpose in (questions.ALONE, questions.GPU_PAIR)
    nics = () if inside else trial.settings.nics or (None,)
    # From the times, because two decimals of busbw are too few on a slow link.
    scale = (bus_factor(trial.collective, trial.ranks) or 1) / 1e3
    samples = sorted(
        row.size_bytes * scale / time
        for row in result.rows
        for time in (row.time_us, row.in_place_time_us)
        if time and time > 0 and row.size_bytes
    )
    return Reading(
        result,
        trial,
        round_of(trial.id),
        site.inventory.kinds_by_host[trial.hosts[0]],
        tuple(Port(host, nic) for host in trial.hosts for nic in nics),
        samples,
        samples[len(samples) * 3 // 4] if samples else 0.0,
    )


def ids(readings: Iterable[Reading], most: int = 8) -> tuple[str, ...]:
    return tuple(dict.fromkeys(reading.trial.id for reading in readings))[:most]


@dataclass(frozen=True, slots=True)
class Yardstick:
    """What healthy parts of one sort give."""

    level: float  # GB/s
    noise: float  # between launches, as a share
    scatter: float  # between the samples of a launch

    def share(self, reading: Reading) -> float:
        return reading.rate / self.level

    def margin(self, least: float, sigmas: float) -> float:
        return min(max(least, sigmas * self.noise), 0.6)

    def fits_collision(self, share: float) -> bool:
        """k flows that meet on a sound link each get 1/k of it."""
        flows = max(round(1 / share), 2) if share else 0
        return bool(flows) and abs(math.log(share * flows)) < self.margin(COLLISION, COLLISION_SIGMAS)


def yardstick(readings: Sequence[Reading], floor: float | None = None) -> Yardstick:
    """The centre and spread of the fastest cluster of readings, however many others are slow.

    Readings below the hardware's `floor` have a say only if there are no others.
    """
    sound = [reading for reading in readings if reading.rate >= (floor or 0)] or readings
    few = len(sound) < FEW_READINGS
    scatter = median(reading.scatter for reading in sound)
    logs = sorted(math.log(reading.rate) for reading in sound)
    guess = max(scatter, LEAST_NOISE)
    centre, noise = logs[-1 if few else len(logs) * 85 // 100], guess
    for _ in range(6):
        near = [value for value in logs if abs(value - centre) <= 3.5 * noise] or logs
        centre = median(near)
        spread = MAD_TO_SIGMA * median(abs(value - centre) for value in near)
        free = len(near) - 1
        blend = math.sqrt((PRIOR_READINGS * guess**2 + free * spread**2) / (PRIOR_READINGS + free))
        noise = max(blend, LEAST_NOISE)
    return Yardstick(math.exp(centre), noise, scatter)
