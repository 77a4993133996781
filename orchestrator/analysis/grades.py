"""Each trial against its yardsticks: the hardware, its own smaller sizes, GDR off, like trials and fewer nodes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import median, median_high
from typing import Literal, NamedTuple

from orchestrator.analysis.curves import COLLAPSE, Curve
from orchestrator.analysis.expected import Expected
from orchestrator.analysis.measurements import UNKNOWN, Measurement
from orchestrator.wording import figure

PEER_TOLERANCE = 0.10
HOST_MEMORY_PEER_TOLERANCE = 0.30  # CPUs are shared with the rest of the system
NOISE_WIDTHS = 5
SIGMAS_PER_MAD = 1.4826  # a normal distribution's standard deviation over its median absolute deviation
WIDEST_TOLERANCE = 0.45
SCALE_TOLERANCE = 0.25  # a ring is designed to keep its busbw at any scale
GDR_MARGIN = 1.15  # GDR off must beat GDR on by this much

Yardstick = Literal["GDR off", "smaller sizes", "hardware", "like trials", "fewer nodes"]


class Bar(NamedTuple):
    yardstick: Yardstick
    normal: float
    least: float


class Grade(NamedTuple):
    word: Literal["ok", "slow", "too small", "not judged"]
    missed: Bar | None = None


def grade(measurements: Sequence[Measurement]) -> dict[Measurement, Grade]:
    measured = [each for each in measurements if each.curve]
    peers = dict(_peer_bars(measured))
    smaller = dict(_scale_bars(measured))
    without_gdr = twins(measured, "gdr", "off")
    grades = {
        each: _grade(each, (peers.get(each), smaller.get(each)), without_gdr.get(each)) for each in measured
    }
    return grades | dict.fromkeys(_held_back_by_env(grades), Grade("not judged"))


def twins(measured: Sequence[Measurement], switch: str, value: str) -> dict[Measurement, float]:
    """For each trial, the plateau of the same test on the same nodes with one switch at `value`."""
    plateaus = defaultdict(list)
    for each in measured:
        if getattr(each.cell, switch) == value:
            plateaus[each.cell, each.hosts, each.gpus].append(each.plateau)
    if not plateaus:
        return {}
    cells = {cell: cell._replace(**{switch: value}) for cell in {each.cell for each in measured}}  # type: ignore[arg-type]
    found = ((each, plateaus.get((cells[each.cell], each.hosts, each.gpus))) for each in measured)
    return {each: median(like) for each, like in found if like and getattr(each.cell, switch) != value}


def like_trials(measured: Iterable[Measurement]) -> list[list[Measurement]]:
    """Groups of trials that should all give one figure."""
    groups = defaultdict(list)
    for each in filter(_comparable, measured):
        groups[_likeness(each)].append(each)
    return list(groups.values())


def noise(groups: Iterable[Sequence[float]]) -> float:
    """The relative spread within groups of like figures, which a slow minority does not widen."""
    deviations = [
        abs(value / middle - 1)
        for values in groups
        if len(values) > 3 and (middle := median(values))
        for value in values
    ]
    return SIGMAS_PER_MAD * median(deviations) if deviations else 0


def _grade(each: Measurement, others: Iterable[Bar | None], without_gdr: float | None) -> Grade:
    curve, expected = each.curve, each.expected
    assert curve
    bars = []
    if without_gdr and curve.reached and curve.plateau < without_gdr / GDR_MARGIN:
        bars.append(Bar("GDR off", without_gdr, without_gdr / GDR_MARGIN))
    if curve.collapses and not each.origin.one_machine:
        bars.append(Bar("smaller sizes", curve.peak, curve.peak * COLLAPSE))
    hardware = _hardware_bar(curve, expected)
    bars += filter(None, (hardware, *others))
    if missed := next((bar for bar in bars if curve.plateau < bar.least), None):
        return Grade("slow", missed)
    return Grade("too small" if expected.floor and not hardware else "ok" if bars else "not judged")


def _hardware_bar(curve: Curve, expected: Expected) -> Bar | None:
    """A curve that still rises is judged by where it is heading, if its sizes can tell."""
    if not (expected.low and expected.floor):
        return None
    if curve.reached or curve.plateau >= expected.floor:
        return Bar("hardware", expected.low, expected.floor)
    if curve.limit and (curve.settled or curve.limit >= expected.floor):
        return Bar("hardware", expected.low, expected.floor * curve.plateau / curve.limit)
    return None


def _peer_bars(measured: Sequence[Measurement]) -> Iterator[tuple[Measurement, Bar]]:
    groups = like_trials(measured)
    figures = [[each.plateau for each in like] for like in groups]
    usual_noise = noise(figures)
    for like, plateaus in zip(groups, figures, strict=True):
        if len({(each.hosts, each.gpus) for each in like}) < 2:
            continue
        least = HOST_MEMORY_PEER_TOLERANCE if like[0].origin.host_memory else PEER_TOLERANCE
        own_noise = noise([plateaus]) if len(like) >= 8 else 0
        tolerance = min(max(least, NOISE_WIDTHS * max(usual_noise, own_noise)), WIDEST_TOLERANCE)
        normal = median_high(plateaus)
        yield from ((each, Bar("like trials", normal, normal * (1 - tolerance))) for each in like)


def _scale_bars(measured: Sequence[Measurement]) -> Iterator[tuple[Measurement, Bar]]:
    """Catches a fall with scale where the hardware's figure is unknown, or too cautious."""
    cells = defaultdict(list)
    for each in filter(_should_scale, measured):
        cells[each.origin, each.cell].append(each)
    best: dict[object, float] = {}
    for (origin, cell), like in sorted(cells.items(), key=lambda item: item[0][1].nodes):
        ladder = origin, cell._replace(nodes=0)
        if normal := best.get(ladder):
            for each in like:
                if share := _share_reached(each):
                    yield each, Bar("fewer nodes", normal, normal * (1 - SCALE_TOLERANCE) * share)
        best[ladder] = max(normal or 0, median(each.plateau for each in like))


def _should_scale(each: Measurement) -> bool:
    cell, route = each.cell, each.route
    plain = (
        each.is_ring and cell.gdr != "off" and not (cell.proto or cell.channels or each.origin.host_memory)
    )
    return plain and each.over_network and bool(each.origin.run) and route.share == 1 and not route.contended


def _share_reached(each: Measurement) -> float | None:
    """How much of its limit a curve shows at its largest size, if that is known."""
    curve = each.curve
    assert curve
    if curve.reached:
        return 1
    return curve.plateau / curve.limit if curve.limit and curve.settled else None


def _comparable(each: Measurement) -> bool:
    if each.route.contended or each.origin.one_machine or each.obscure:
        return False
    if not (each.curve and each.curve.substantial and each.hosts):
        return False
    if each.origin.host_memory:  # a busy CPU slows a copy, and that is no fault of the fabric
        return each.over_network and each.curve.reached
    return each.cell.collective != UNKNOWN


def _likeness(each: Measurement) -> object:
    assert each.curve
    # Only a switch makes every set of GPUs alike. A probe ends a slow link's sweep early.
    gpus = None if each.expected.low and each.expected.bottleneck == "NVLink" else each.gpus
    size = each.curve.points[-1].size if each.origin.engine == "nccl-tests" else None
    return each.cell, each.route, gpus, size, each.result.log.runs[0].nccl_version


def _held_back_by_env(grades: dict[Measurement, Grade]) -> Iterator[Measurement]:
    """Nodes that do well with one value of a variable are not at fault for doing badly with another."""
    tuned = [each for each in grades if each.cell.env]
    well = defaultdict(set)
    for each in tuned:
        if grades[each].word == "ok":
            well[each.cell._replace(env=""), each.hosts].add(each.cell.env)
    for each in tuned:
        missed = grades[each].missed
        values = well[each.cell._replace(env=""), each.hosts]
        if missed and missed.yardstick == "hardware" and values - {each.cell.env}:
            yield each


def against(each: Measurement, bar: Bar) -> str:
    """The figure beside what it should have been."""
    normal = {
        "hardware": f"the hardware should give {each.expected}",
        "like trials": f"like nodes give {figure(bar.normal)}",
        "fewer nodes": f"fewer nodes give {figure(bar.normal)}",
        "GDR off": f"GDR off gives {figure(bar.normal)}",
        "smaller sizes": f"smaller messages reach {figure(bar.normal)}",
    }
    unit = "GB/s of host memory" if each.origin.host_memory else "GB/s"
    return f"{figure(each.plateau)} {unit} in {each.cell.collective}, where {normal[bar.yardstick]}"
