"""How long trials should take. These figures plan and set deadlines; they never judge."""

import math
from collections.abc import Iterable

from orchestrator.config.hardware import NVLINK_RING_SHARE, nic_gbs
from orchestrator.config.inventory import Inventory, Kind
from orchestrator.model import EngineName, Trial, bus_factor

START_S: dict[EngineName, float] = {"nccl-tests": 15.0, "probe-gpu": 2.0, "probe-host": 0.1}
START_TIMEOUT_S: dict[EngineName, float] = {"nccl-tests": 60.0, "probe-gpu": 30.0, "probe-host": 10.0}
START_TIMEOUT_S_PER_RANK = 0.01
SLOWEST_SHARE = 0.15  # of the healthy rate: slower than this counts as a hang
HOST_MEMORY_GBS = 5.0
UNKNOWN_NIC_GBS = 3.0
WITHOUT_GDR = 0.4
SOCKETS_GBS = 2.0  # for a whole node: TCP is bound by its cores
CHANNEL_GBS = 10.0
LL_SHARE = 0.25
HOP_S = 10e-6
CHECK_OPERATIONS = 3


def rough_busbw(trial: Trial, kind: Kind, engine: EngineName) -> float:
    settings = trial.settings
    busbw = min(_path_busbw(trial, kind, engine), (settings.channels or math.inf) * CHANNEL_GBS)
    return busbw * (LL_SHARE if settings.proto == "LL" else 1)


def _path_busbw(trial: Trial, kind: Kind, engine: EngineName) -> float:
    settings, gpu, gpus = trial.settings, kind.gpu, len(trial.gpus)
    inside = HOST_MEMORY_GBS
    if trial.collective == "host_to_gpu":
        return inside
    if engine != "probe-host" and gpu and gpu.nvlink_gbs and not gpu.bridged and settings.nvlink is not False:
        inside = (
            gpu.gbs_among(max(gpus, 2)) * NVLINK_RING_SHARE[0] * (1 if gpu.nvswitch or gpu.mesh else 1 / 3)
        )
    if len(trial.hosts) == 1 and not settings.loopback:
        return inside
    # Also with NVLink between nodes: a trial that falls back to the NICs must still finish.
    port = nic_gbs(kind.nic_gbps) if kind.nic_gbps else UNKNOWN_NIC_GBS
    nics = len(settings.nics or {nic for index in trial.gpus for nic in kind.nics_of(index)}) or 1
    rings = trial.collective not in ("alltoall", "sendrecv", "scatter", "gather") and not settings.loopback
    network = port * (nics if rings else nics / gpus) * (WITHOUT_GDR if settings.gdr is False else 1)
    if kind.sockets and engine != "probe-host":
        network = min(network, SOCKETS_GBS * (1 if rings else 1 / gpus))
    return network if gpus == 1 and engine != "probe-host" else min(inside, network)


def operation_s(trial: Trial, kind: Kind, engine: EngineName, size: int) -> float:
    busbw = rough_busbw(trial, kind, engine) * 1e9
    return HOP_S * trial.ranks + size * bus_factor(trial.collective, trial.ranks) / busbw


def transfer_s(trial: Trial, kind: Kind, engine: EngineName) -> float:
    """Each size is measured out of place and in place."""
    operations = trial.iters + trial.warmup + CHECK_OPERATIONS
    halves = [operations * operation_s(trial, kind, engine, size) for size in trial.sizes.steps()]
    if trial.budget_s and engine != "nccl-tests":
        return 2 * trial.budget_s * len(halves)
    return 2 * sum(halves)


def timeout_s(trials: Iterable[Trial], inventory: Inventory, engine: EngineName) -> float:
    """The deadline of a round. A hang costs all of it, and a slow link must still finish."""
    ranks, shapes = 0, {}
    for trial in trials:
        ranks += trial.ranks
        kind = inventory.kinds_by_host[trial.hosts[0]]
        shapes[kind, trial.collective, len(trial.hosts), len(trial.gpus), trial.sizes, trial.settings] = (
            trial,
            kind,
        )
    longest = max(transfer_s(trial, kind, engine) for trial, kind in shapes.values())
    start = inventory.launcher.start_timeout_s or START_TIMEOUT_S[engine] + START_TIMEOUT_S_PER_RANK * ranks
    return round(start + longest / SLOWEST_SHARE, 1)
