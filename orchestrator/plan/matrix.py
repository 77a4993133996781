"""A suite's axes, multiplied out for each kind of node into the cells that mean something."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from orchestrator.config.fields import env_value, format_bytes
from orchestrator.config.inventory import Inventory, Kind
from orchestrator.config.suite import Matrix, Suite
from orchestrator.errors import InputError
from orchestrator.model import EngineName, Settings, Sizes
from orchestrator.plan import meaning
from orchestrator.plan.cell import Cell, GpuSets
from orchestrator.plan.domains import Domains, domain_counts, domains_of
from orchestrator.plan.placement import ladder
from orchestrator.plan.timing import operation_s

MAX_CELLS = 100_000
GIB = 2**30
PLATEAU_BYTES = 8 * GIB  # fast systems level off between 4 and 8 GiB
PLATEAU_OPERATION_S = 0.25  # an operation this long is all transfer, whatever its size
HOST_PLATEAU_BYTES = 64 * 2**20
PROBE_BUDGET_S = 0.2
Scale = tuple[int, bool | None]  # nodes, and whether NVLink may join them


def expand(inventory: Inventory, suite: Suite, engine: EngineName) -> tuple[list[Cell], Counter[str]]:
    """The cells in the order to run them, and how many were left out for each reason."""
    grids = [
        (kind, matrix, _axes(matrix, kind, inventory, engine))
        for matrix in suite.root
        for kind in inventory.kinds
    ]
    count = sum(matrix.repeats * math.prod(map(len, axes)) for _, matrix, axes in grids)
    if count > MAX_CELLS:
        amount = f"{count:,}" if count < 10**12 else "countless"
        raise InputError(f"the suite has {amount} cells, past the limit of {MAX_CELLS:,}. Shorten an axis")
    cells: dict[Cell, None] = {}
    left_out: Counter[str] = Counter()
    for kind, matrix, axes in grids:
        for asked in (
            each for values in itertools.product(*axes) for each in _turns(_cell(kind, matrix, *values))
        ):
            cell, reason = meaning.settle(asked, matrix, inventory, engine)
            if cell is not None:
                cell, reason = _sized(cell, matrix, engine, reason)
            if cell is None or cell in cells:
                left_out[reason or "the suite asks for it twice"] += 1
            else:
                cells |= {replace(cell, repeat=repeat): None for repeat in range(matrix.repeats)}
    # Repeats come last, so that drift shows as spread; nodes alone come first, so that dead ones drop out.
    return sorted(cells, key=lambda cell: (cell.repeat, cell.nodes)), left_out


def _axes(matrix: Matrix, kind: Kind, inventory: Inventory, engine: EngineName) -> list[tuple[Any, ...]]:
    nodes = dict.fromkeys(_scales(matrix, kind, domains_of(kind, inventory.fabric), engine))
    side_by_side = bool(kind.gpu and (kind.gpu.nvswitch or kind.gpu.mesh) and all(matrix.nvlink))
    gpus = dict.fromkeys(
        sets for asked in matrix.gpus for sets in _gpu_sets(asked, kind, engine, side_by_side)
    )
    return [
        tuple(nodes), matrix.collectives, tuple(gpus), matrix.nics, matrix.algo or (None,), matrix.proto,
        matrix.channels, matrix.nvlink, matrix.adaptive_routing, matrix.gdr, *matrix.env.values(),
    ]  # fmt: skip


def _scales(matrix: Matrix, kind: Kind, domains: Domains, engine: EngineName) -> Iterator[Scale]:
    has_it = bool(domains or (kind.gpu and kind.gpu.nvlink_domain)) and engine != "probe-host"
    for mnnvl, asked in itertools.product(
        matrix.mnnvl or ((False, True) if has_it else (False,)), matrix.nodes
    ):
        counts = domain_counts(asked, domains) if mnnvl and domains else _counts(asked, 1, len(kind.hosts))
        yield from ((count, (mnnvl and count > 1) or None) for count in counts)


def _counts(asked: int | str, first: int, most: int) -> list[int]:
    if asked == "ladder":
        return ladder(first, most)
    return [asked if isinstance(asked, int) else most]


def _gpu_sets(asked: int | str, kind: Kind, engine: EngineName, side_by_side: bool) -> Iterator[GpuSets]:
    if engine == "probe-host" and not isinstance(asked, int):
        yield ()  # meaning.settle chooses the ranks
    elif asked != "pairs":
        yield from ((tuple(range(count)),) for count in _counts(asked, 2, kind.gpus))
    elif side_by_side:
        yield from tournament(kind.gpus)
    else:
        yield from ((pair,) for pair in itertools.combinations(range(kind.gpus), 2))


def tournament(gpus: int) -> Iterator[GpuSets]:
    """Every pair once, in rounds that use no GPU twice."""
    seats = list(range(gpus + gpus % 2))
    for _ in range(len(seats) - 1 if gpus > 1 else 0):
        pairs = (sorted((seats[i], seats[-1 - i])) for i in range(len(seats) // 2))
        yield tuple(sorted((low, high) for low, high in pairs if high < gpus))
        seats.insert(1, seats.pop())


def _cell(
    kind: Kind, matrix: Matrix, scale: Scale, collective: str, gpu_sets: GpuSets, *switches: Any
) -> Cell:
    nics, algo, proto, channels, nvlink, routing, gdr, *values = switches
    nodes, mnnvl = scale
    if algo is None and "Ring" in meaning.ALGORITHMS.get(collective, ()):
        algo = "Ring"
    algo, proto, channels = (None if value == "auto" else value for value in (algo, proto, channels))
    env = tuple((name, env_value(name, value)) for name, value in zip(matrix.env, values, strict=True))
    if level := dict(env).get("NCCL_NET_GDR_LEVEL"):  # it wins, so the label must follow it
        gdr = level.upper() not in ("LOC", "0")
    settings = Settings(
        gdr, nvlink, algo, proto, channels, routing, _some_nics(kind, nics), env=env, mnnvl=mnnvl
    )
    return Cell(kind, collective, nodes, gpu_sets, settings, Sizes(0, 0), matrix.iters, matrix.warmup)


def _turns(cell: Cell) -> list[Cell]:
    """Each GPU has its own link to the host, so one GPU means each in turn."""
    if cell.collective == "host_to_gpu" and cell.gpu_sets == ((0,),):
        return [replace(cell, gpu_sets=((gpu,),)) for gpu in range(cell.kind.gpus or 1)]
    return [cell]


def _some_nics(kind: Kind, asked: int | str) -> tuple[str, ...]:
    """Spread over the node, so that no PCIe switch carries more than its share."""
    total = len(kind.nics)
    count = asked if isinstance(asked, int) else total // 2 if asked == "half" else total
    return tuple(kind.nics[i * total // count] for i in range(count)) if count < total else ()


def _sized(
    cell: Cell, matrix: Matrix, engine: EngineName, reason: str | None
) -> tuple[Cell | None, str | None]:
    asked, room = matrix.sizes, _largest_buffer(cell.kind, engine)
    if asked.min > room:
        return None, f"{format_bytes(asked.min)} does not fit: a rank has room for {format_bytes(room)}"
    top = min(asked.max or max(_plateau(cell, engine), asked.min), room)
    sizes = Sizes(asked.min, Sizes(asked.min, top, asked.factor).steps()[-1], asked.factor)
    budget = PROBE_BUDGET_S if asked.max is None and engine != "nccl-tests" else None
    return replace(cell, sizes=sizes, budget_s=budget), reason


def _largest_buffer(kind: Kind, engine: EngineName) -> int:
    """nccl-tests' own rule: three buffers, after a reserve."""
    if engine == "probe-host":
        return 8 * GIB
    if not (kind.gpu and kind.gpu.memory_gib):
        return 2**40  # the engine lowers it to what the card has
    reserve = min(math.ceil(kind.gpu.memory_gib / 16), 4) + 1
    return int((kind.gpu.memory_gib - reserve) * GIB / 3)


def _plateau(cell: Cell, engine: EngineName) -> int:
    """The same for every setting of a cell, so that they compare at one size."""
    if engine == "probe-host":
        return HOST_PLATEAU_BYTES
    plain = replace(cell, settings=Settings()).sample()
    per_byte = operation_s(plain, cell.kind, engine, GIB) - operation_s(plain, cell.kind, engine, 0)
    return min(PLATEAU_BYTES, 2 ** math.ceil(math.log2(PLATEAU_OPERATION_S / per_byte * GIB)))
