"""What the trials show of single parts: each NIC of each node, and each pair of GPUs."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median, median_high

from orchestrator.analysis.measurements import Cell, Measurement
from orchestrator.model import RINGS
from orchestrator.topology import nics_of

ALONE = "alone"  # a node's own GPUs together, with no NIC
UNNAMED = "NIC"


def shares(measurements: Sequence[Measurement]) -> dict[str, dict[str, float]]:
    """NIC or ALONE -> host -> the best ring through that part, as a share of what is normal.

    The slowest member paces a ring, so the best one clears a bad partner's victim.
    Rings through one NIC speak for it rather than those through many.
    """
    rings = [each for each in measurements if _is_plain_ring(each)]
    normal = _normal(rings)
    best: dict[tuple[tuple[str, ...], tuple[str, ...], int], float] = defaultdict(float)
    for each in rings:
        nics = tuple(nic or UNNAMED for nic in nics_of(each.result.trial, each.kind))
        key = each.hosts, nics or (ALONE,), -len(nics) if nics else len(each.gpus)
        best[key] = max(best[key], each.plateau / (normal[each.cell] or 1))
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for (hosts, parts, _), share in sorted(best.items(), key=lambda item: (item[0][2], item[1])):
        for part in parts:
            found[part].update(dict.fromkeys(hosts, share))
    return dict(found)


def _is_plain_ring(each: Measurement) -> bool:
    cell = each.cell
    usual = "off" not in (cell.gdr, cell.nvlink) and not (each.origin.one_machine or cell.mnnvl)
    return usual and cell.collective in RINGS and bool(each.curve and each.curve.substantial and each.hosts)


def _normal(rings: Sequence[Measurement]) -> dict[Cell, float]:
    """What like nodes give at their best scale, unless all of them are below the hardware."""
    cells = defaultdict(list)
    for each in rings:
        cells[each.cell].append(each)
    best: dict[Cell, float] = defaultdict(float)
    for cell, like in cells.items():
        usual = median_high(each.plateau for each in like)
        best[cell.on_any_route] = max(best[cell.on_any_route], usual, min(map(_sure_of, like)))
    return {cell: best[cell.on_any_route] for cell in cells}


def _sure_of(each: Measurement) -> float:
    return (each.expected.low or 0) if each.curve and each.curve.reached else 0


def gpu_pairs(measurements: Sequence[Measurement]) -> dict[str, dict[tuple[int, ...], float]]:
    """Host -> pair of GPUs -> GB/s, for the hosts on which several pairs ran."""
    figures: dict[str, dict[tuple[int, ...], list[float]]] = defaultdict(lambda: defaultdict(list))
    for each in measurements:
        pair = len(each.hosts) == 1 and len(each.gpus) == 2 and not each.over_network
        if pair and not each.origin.host_memory and _is_plain_ring(each):
            figures[each.hosts[0]][each.gpus].append(each.plateau)
    return {
        host: {pair: median(plateaus) for pair, plateaus in pairs.items()}
        for host, pairs in figures.items()
        if len(pairs) > 1
    }
