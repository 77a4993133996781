"""How long one operation takes: a latency, and a bandwidth that the slowest part sets."""

import math
from typing import NamedTuple

from orchestrator.config.hardware import PCIE_X16_GBS
from orchestrator.model import bus_factor
from orchestrator.simulator.job import Job

RING_SHARE = 0.8  # of NVLink's line rate
MESH_SHARE = 0.72  # of an xGMI link's
SHARP_GAIN = 0.9  # of the rate at which each node sends its data just once
FEW_GPUS = 0.95  # four GPUs or fewer fill NVLink less well
NVLS_GAIN = 1.3
TREE_SHARE = 0.85
PCIE_SHARE = 0.7
HOST_MEMORY_SHARE = 0.4
SOCKET_GBS = 2.8
CHANNEL_GBS = 32.0
COPY_GBS = 1500.0  # one rank alone copies within its own memory
LAUNCH_S, NVLINK_STEP_S, NETWORK_STEP_S = 7e-6, 0.7e-6, 3e-6
# Share of the bandwidth, and multiple of the latency.
PROTOCOLS = {"ll": (0.4, 1.0), "ll128": (0.92, 1.5), "simple": (1.0, 3.0)}
POINT_TO_POINT = ("alltoall", "sendrecv", "scatter", "gather")


class Curve(NamedTuple):
    latency_s: float
    busbw: float


def inside_gbs(job: Job, health: float) -> float:
    """Between the GPUs of one node. `health` is that of the worst GPU's NVLinks."""
    gpu, gpus = job.kind.gpu, job.node_gpus
    pcie = PCIE_X16_GBS[(gpu and gpu.pcie_gen) or 4]
    if gpus == 1 or job.loopback:
        return COPY_GBS
    if not job.p2p:
        return pcie * HOST_MEMORY_SHARE
    if not gpu or not gpu.nvlink_gbs or (gpu.bridged and gpus > 2):
        return pcie * PCIE_SHARE * health
    if gpu.mesh:
        return gpu.nvlink_gbs * MESH_SHARE * min((gpus - 1) / (gpu.nvlinks or 1), 1) * health
    reach = 1 if gpu.nvswitch or gpu.bridged else min(gpus / 6, 1)  # in a mesh, links lead to given peers
    return gpu.nvlink_gbs * RING_SHARE * reach * health * (FEW_GPUS if gpus <= 4 else 1)


def curves(job: Job, inside: float, rail: float, rails: int) -> list[Curve]:
    """One for each algorithm and protocol that NCCL may choose from."""
    nodes, gpus = len(job.nodes), job.node_gpus
    network = rail * rails * job.width if job.networked else math.inf
    if job.loopback:
        network /= gpus
    if job.collective in POINT_TO_POINT:
        if nodes > 1:
            crossing = (job.ranks - gpus) / (job.ranks - 1)
            network = network / gpus / crossing if job.collective == "alltoall" else rail
        latency = LAUNCH_S + NVLINK_STEP_S * job.ranks + NETWORK_STEP_S * (nodes > 1)
        return [Curve(2 * latency, min(inside * 0.92, network))]
    algorithms = _algorithms(job, inside, network)
    chosen = [algorithms[job.algo]] if job.algo in algorithms else algorithms.values()
    protocols = [PROTOCOLS[job.proto]] if job.proto in PROTOCOLS else PROTOCOLS.values()
    return [
        Curve(LAUNCH_S + curve.latency_s * slower, min(curve.busbw * part, job.channels * CHANNEL_GBS))
        for curve in chosen
        for part, slower in protocols
    ]


def _algorithms(job: Job, inside: float, network: float) -> dict[str, Curve]:
    nodes, gpus = len(job.nodes), job.node_gpus
    passes = 2 if job.collective == "all_reduce" else 1
    ring_s = passes * (NVLINK_STEP_S * (gpus - 1) + NETWORK_STEP_S * (nodes - 1)) / 3
    found = {"ring": Curve(ring_s, min(inside, network))}
    if job.collective != "all_reduce":
        return found
    # A tree reduces inside each node first, so two nodes exchange the buffer only once.
    trees = network * (bus_factor("all_reduce", job.ranks) if nodes == 2 else TREE_SHARE)
    tree_s = (NVLINK_STEP_S * gpus + 2 * NETWORK_STEP_S * math.log2(nodes)) / 3
    found["tree"] = Curve(tree_s, min(inside * TREE_SHARE, trees))
    if job.kind.gpu and job.kind.gpu.nvls and job.p2p and gpus > 4 and job.env.get("NCCL_NVLS_ENABLE") != "0":
        found["nvls" if nodes == 1 else "nvlstree"] = Curve(tree_s * 2, min(inside * NVLS_GAIN, trees))
    if job.sharp:
        in_switches = network * bus_factor("all_reduce", job.ranks) * SHARP_GAIN
        found["collnetdirect"] = found["collnetchain"] = Curve(tree_s, min(inside, in_switches))
        if "nvlstree" in found:
            found["nvls"] = Curve(tree_s * 2, min(inside * NVLS_GAIN, in_switches))
    return found
