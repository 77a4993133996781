"""Results as rates, and the yardsticks that rates are held against."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from orchestrator.analysis.grades import SIGMAS_PER_MAD
from orchestrator.config.inventory import Kind
from orchestrator.hunt import questions
from orchestrator.hunt.site import Lane, Port, Site
from orchestrator.model import Trial, bus_factor, round_of
from orchestrator.results import Result

LEAST_NOISE, MOST_NOISE_OF_FEW = 0.01, 0.03
PRIOR_READINGS = 6  # the weight of a first guess at the noise, against the readings
COLLISION, COLLISION_SIGMAS = 0.05, 4
FEW_READINGS, ENOUGH_FIRSTS = 24, 12
LAGGING_TRIALS = 3
PLAINLY_SLOW = 0.85  # a share that noise does not explain
SCATTER_READINGS = 200  # enough to know it
LAUNCH_TO_SAMPLE = 1.3  # launches differ at least as much as the samples of one
STANDS_OUT, STANDS_OUT_SIGMAS = 0.06, 5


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
        """Between its samples, as a share."""
        return _spread(self.samples) / self.rate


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


def usual_rate(readings: Iterable[Reading]) -> float:
    return median(reading.rate for reading in readings)


@dataclass(frozen=True, slots=True)
class Yardstick:
    """What healthy parts of one sort give."""

    level: float  # GB/s
    noise: float  # between launches, as a share
    scatter: float  # between the samples of a launch
    readings: int  # that it rests on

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
    fast = [reading for reading in readings if reading.rate >= (floor or 0)] or readings
    sound = first if len(first := _first_of_each(fast)) >= ENOUGH_FIRSTS else _without_laggards(fast)
    scatter = median(reading.scatter for reading in sound[:: 1 + len(sound) // SCATTER_READINGS])
    logs = sorted(math.log(reading.rate) for reading in sound)
    guess = max(LAUNCH_TO_SAMPLE * scatter, LEAST_NOISE)
    # Among few readings, those of one slow part would pass for a wide spread.
    most = max(1.5 * guess, MOST_NOISE_OF_FEW) if len(logs) < FEW_READINGS else math.inf
    centre, noise, near = _start(logs, guess), guess, logs
    for _ in range(6):
        near = [value for value in logs if abs(value - centre) <= 3.5 * noise] or logs
        centre, free = median(near), len(near) - 1
        blend = math.sqrt((PRIOR_READINGS * guess**2 + free * _spread(near) ** 2) / (PRIOR_READINGS + free))
        noise = max(min(blend, most), LEAST_NOISE, guess * (len(near) < 2 * FEW_READINGS))
    # The centre of a few readings is uncertain itself.
    return Yardstick(math.exp(centre), noise * math.sqrt(1 + 1 / len(near)), scatter, len(near))


def _first_of_each(readings: Iterable[Reading]) -> list[Reading]:
    """Retests are mostly of suspects, and would draw the yardstick towards them."""
    seen: set[object] = set()
    first = []
    for reading in readings:
        if seen.isdisjoint(_parts(reading)):
            first.append(reading)
        seen.update(_parts(reading))
    return first


def _without_laggards(readings: Sequence[Reading]) -> list[Reading]:
    """Among few parts, the retests of a slow one would pass for noise, and so hide it."""
    middle = usual_rate(readings)
    trials = Counter(part for reading in readings for part in _parts(reading))
    kept_up = {part for reading in readings if reading.rate >= middle for part in _parts(reading)}
    laggards = {part for part, count in trials.items() if count >= LAGGING_TRIALS} - kept_up
    return [reading for reading in readings if laggards.isdisjoint(_parts(reading))]


def _parts(reading: Reading) -> Sequence[object]:
    return reading.ports or [(reading.trial.hosts, reading.trial.gpus)]


def _start(logs: Sequence[float], noise: float) -> float:
    """A fast reading, but not the one that was fastest by luck."""
    if len(logs) >= FEW_READINGS:
        return logs[len(logs) * 85 // 100]
    stands_out = len(logs) == 1 or logs[-1] - logs[-2] > max(STANDS_OUT, STANDS_OUT_SIGMAS * noise)
    return logs[-1 if stands_out else -2]


def _spread(values: Sequence[float]) -> float:
    """A standard deviation that outliers do not move."""
    centre = median(values)
    return SIGMAS_PER_MAD * median(abs(value - centre) for value in values) * (1 + 1 / len(values))
