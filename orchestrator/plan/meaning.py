"""Which combinations of switches mean something, and why the others do not."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from orchestrator.config.inventory import Inventory
from orchestrator.config.suite import Matrix
from orchestrator.model import SHARP_ALGORITHMS, EngineName
from orchestrator.plan.cell import Cell
from orchestrator.plan.domains import domains_of
from orchestrator.plan.plugins import plugin_obstacles

# Before 2.24, NCCL answers an impossible choice by using Ring in silence.
ALGORITHMS = {
    "all_reduce": ("Ring", "Tree", "NVLS", "NVLSTree", "CollNetDirect", "CollNetChain"),
    "all_gather": ("Ring", "PAT", "NVLS", "CollNetDirect"),
    "reduce_scatter": ("Ring", "PAT", "NVLS", "CollNetDirect"),
    "broadcast": ("Ring",),
    "reduce": ("Ring",),
}
_NETWORK = {"gdr": None, "adaptive_routing": None, "nics": ()}
_NCCL = _NETWORK | {"nvlink": None, "algo": None, "proto": None, "channels": None}


def settle(
    cell: Cell, matrix: Matrix, inventory: Inventory, engine: EngineName
) -> tuple[Cell | None, str | None]:
    """The cell without the switches that do nothing in it, or None if it cannot run; and the reason."""
    if not cell.gpu_sets:
        # Host memory needs no more than a rank for each NIC, or two to talk inside a node.
        cell = replace(cell, gpu_sets=((0, 1) if cell.nodes == 1 else tuple(cell.kind.lanes.values()),))
    reason = None
    for switches, why in _idle_switches(cell, matrix, inventory, engine):
        # Of the cells that become one, blame the switch that the suite varies.
        if any(
            getattr(cell.settings, name) != value and _varies(matrix, name)
            for name, value in switches.items()
        ):
            reason = reason or why
        cell = replace(cell, settings=replace(cell.settings, **switches))
    obstacle = next(_obstacles(cell, inventory, engine), None)
    return (None, obstacle) if obstacle else (cell, reason)


def _varies(matrix: Matrix, axis: str) -> bool:
    return len(getattr(matrix, axis) or ()) > 1


def _idle_switches(
    cell: Cell, matrix: Matrix, inventory: Inventory, engine: EngineName
) -> Iterator[tuple[dict[str, Any], str]]:
    gpu = cell.kind.gpu
    if engine == "probe-host":
        yield _NCCL, "probe-host measures host memory, so GDR, NVLink and NCCL's switches do not apply"
        return
    if cell.collective == "host_to_gpu":
        yield _NCCL, "host_to_gpu copies over PCIe, so GDR, NVLink and NCCL's switches do not apply"
        return
    joined = _joined_nodes(cell, inventory)
    if cell.nodes == 1:
        yield _NETWORK, "one node uses no network, so GDR, NICs and adaptive routing do not apply"
    elif joined == cell.nodes:
        yield _NETWORK, "one NVLink domain uses no network, so GDR, NICs and adaptive routing do not apply"
    elif inventory.sockets_on_purpose:
        yield _NETWORK, "the inventory's `env` chooses TCP sockets, so GDR, NICs and routing do not apply"
    elif not inventory.gdr_expected:
        yield {"gdr": False}, "the inventory's `env` switches GDR off"
    if cell.kind.striped:
        yield {"adaptive_routing": None}, "EFA always spreads its packets, and has no setting for that"
        yield {"nics": ()}, "EFA's plugin uses all the NICs of a GPU, and has no setting for that"
    if cell.settings.mnnvl:
        if cell.settings.nvlink and joined < cell.nodes:
            yield {"nvlink": None}, ""
    elif len(cell.gpu_sets[0]) == 1:
        yield {"nvlink": None}, "one GPU a node uses no NVLink"
    elif gpu and not gpu.nvlink_gbs:
        yield {"nvlink": None}, f"{cell.kind.model} has no NVLink"
    elif cell.settings.nvlink and (cell.nodes > 1 or (all(matrix.nvlink) and (not gpu or gpu.bridged))):
        yield {"nvlink": None}, ""  # "on" sets nothing, and here it is not a claim to hold the log to
    if cell.collective not in ALGORITHMS:
        yield {"algo": None, "proto": None}, f"{cell.collective} has no choice of algorithm or protocol"
        if not inventory.fabric.service_levels:
            yield (
                {"adaptive_routing": None},
                f"only `service_levels` can switch routing for {cell.collective}",
            )
    if not cell.kind.nics:
        yield {"nics": ()}, "the inventory names no NICs"


def _joined_nodes(cell: Cell, inventory: Inventory) -> int:
    """The most nodes that NVLink makes one for NCCL."""
    domains = domains_of(cell.kind, inventory.fabric) if cell.settings.mnnvl else []
    return min(len(domains[0]), cell.nodes) if domains else 1


def _obstacles(cell: Cell, inventory: Inventory, engine: EngineName) -> Iterator[str]:
    kind, gpus = cell.kind, len(cell.gpu_sets[0])
    if cell.nodes > len(kind.hosts):
        yield f"{cell.nodes} nodes are asked for, and there are {len(kind.hosts)} with {kind}"
    if gpus > (kind.gpus if engine != "probe-host" else 256):
        yield f"{gpus} GPUs a node are asked for, and there are {kind.gpus}"
    if cell.collective == "host_to_gpu":
        if engine != "probe-gpu" or cell.nodes > 1:
            yield "host_to_gpu is measured inside a node, by `engine: probe-gpu`"
    elif cell.nodes * gpus < 2:
        yield "a single rank has nobody to talk to"
    if cell.nodes > 1 and engine != "probe-host" and cell.gpu_sets != (tuple(range(gpus)),):
        yield "GPU pairs are tested inside a node"
    if cell.settings.mnnvl:
        yield from _domain_obstacles(cell, inventory, engine)
    if cell.settings.algo:
        yield from _algorithm_obstacles(cell, cell.settings.algo, inventory)
    if engine != "probe-host":
        yield from plugin_obstacles(cell, inventory)


def _domain_obstacles(cell: Cell, inventory: Inventory, engine: EngineName) -> Iterator[str]:
    joined = sum(map(len, domains_of(cell.kind, inventory.fabric)))
    if engine == "probe-host":
        yield "probe-host measures host memory, and cannot use NVLink between nodes"
    if not joined:
        yield "NVLink between nodes needs two of them in one of `fabric.nvlink_domains`"
    if cell.nodes > joined:
        yield f"{cell.nodes} nodes are asked for, and {joined} are in NVLink domains"
    if cell.settings.nvlink is False:
        yield "NVLink between nodes needs NVLink on"


def _algorithm_obstacles(cell: Cell, algo: str, inventory: Inventory) -> Iterator[str]:
    joined = _joined_nodes(cell, inventory)
    gpu, gpus, one_node = cell.kind.gpu, joined * len(cell.gpu_sets[0]), joined == cell.nodes
    if algo not in ALGORITHMS[cell.collective]:
        yield f"{cell.collective} has no {algo}"
    if algo.startswith("NVLS") and ((gpu and not gpu.nvls) or cell.settings.nvlink is False or gpus < 3):
        yield f"{algo} needs NVLink on, over an NVSwitch that can reduce, and three or more GPUs"
    if algo in SHARP_ALGORITHMS and not one_node:
        yield from _sharp_obstacles(cell, algo, inventory)
    if algo in ("NVLSTree", "CollNetDirect", "CollNetChain", "PAT") and one_node:
        yield f"{algo} needs several {'nodes' if cell.nodes == 1 else 'NVLink domains'}"
    if algo == "PAT" and gpus > 1:
        yield "PAT needs one GPU a node"
    if cell.settings.proto in ("LL", "LL128") and algo not in ("Ring", "Tree"):
        yield f"{algo} has only the Simple protocol"


def _sharp_obstacles(cell: Cell, algo: str, inventory: Inventory) -> Iterator[str]:
    """The CollNet algorithms switch SHARP on. NVLS does not, since the built-in suites have it."""
    name = "NCCL_COLLNET_ENABLE"
    enabled = dict(cell.settings.env).get(name, inventory.env.get(name) if algo == "NVLS" else "1")
    if inventory.fabric.kind != "infiniband":
        yield f"{algo} across nodes needs SHARP, which only InfiniBand has"
    if enabled != "1":
        yield f"{algo} across nodes needs SHARP, and {name}=1 in `env`"
