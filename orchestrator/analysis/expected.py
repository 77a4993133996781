"""What healthy hardware gives, with the arithmetic. What is not known widens the range, or removes it."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf
from typing import NamedTuple

from orchestrator.config.hardware import (
    MESH_SHARE,
    NIC_PAYLOAD,
    NVLINK_RING_SHARE,
    NVLS_SHARE,
    PCIE_PAYLOAD,
    PCIE_X16_GBS,
    Gpu,
    nic_gbs,
)
from orchestrator.config.inventory import Kind
from orchestrator.model import RINGS, Settings, bus_factor
from orchestrator.wording import counted, figure

TOLERANCE = 0.10  # below the healthy range by more than this is slow
FEW_GPUS_SHARE = 0.65  # of the NVLink rate: up to four GPUs do not fill it
PART_OF_MESH_SHARE = 0.55  # RCCL opens too few channels for part of a node
ALLTOALL_NVLINK_SHARE = 0.5
RING_NIC_SHARE = 0.9
LONG_RING_NODES = 32
LONG_RING_SHARE = 0.95
OWN_CHOICE_SHARE = 0.85  # across nodes, NCCL may give up bandwidth for a tree's latency
ALLTOALL_NIC_SHARE = 0.6
ALONE_SHARE = NVLINK_RING_SHARE[0] / NVLS_SHARE  # of a node's own figure, which NVLS may have flattered
TCP_RING_SHARE = 0.7
TCP_OTHER_SHARE = 0.5
TCP_SURE_GBS = 0.25  # beyond this, the CPUs may be the limit
FAR_BELOW_NIC = 0.5  # of one NIC's rate, which any GPU can fill
FAR_BELOW_ALL_NICS = 0.15  # of their rate together, unless PCIe is known to stand between the GPUs
FAR_BELOW_PCIE = 0.25  # of a slot's rate, which bridges and host memory still leave
USUAL_PCIE_GEN = 5
DOMAIN_SENDERS = 8  # GPUs whose NICs a domain is sure to fill: twenty GB200 racks gave 381 GB/s


class Case(NamedTuple):
    """All that an expectation depends on."""

    kind: Kind
    collective: str | None
    nodes: int
    gpus: tuple[int, ...]
    settings: Settings
    host_memory: bool = False
    uplink_share: float = 1  # of the NICs' rate, what the leaves' uplinks allow
    contended: bool = False  # flows may collide by design
    alone_gbs: float | None = None  # what the slowest of the nodes gave by itself, with these GPUs
    tcp: bool = False  # NCCL used sockets
    domains: tuple[int, ...] = ()  # with NVLink between nodes: how many of the nodes are in each domain


@dataclass(frozen=True, slots=True)
class Expected:
    """The busbw of large messages, in GB/s. Without `low`, nothing is slow against the hardware."""

    low: float | None
    high: float | None
    bottleneck: str
    arithmetic: str
    ceilings: tuple[tuple[str, float], ...] = ()

    @property
    def floor(self) -> float | None:
        return self.low and self.low * (1 - TOLERANCE)

    @property
    def by_gpu_links(self) -> bool:
        return self.bottleneck in ("NVLink", "xGMI")

    def __str__(self) -> str:
        if self.high is None:
            return "no figure"
        return f"{figure(self.low)} to {figure(self.high)}" if self.low else f"up to {figure(self.high)}"


@lru_cache(maxsize=4096)
def expect(case: Case) -> Expected:
    if case.collective == "host_to_gpu":
        return Expected(None, None, "PCIe or host memory", "copies from the host have no fixed figure")
    if case.nodes * len(case.gpus) < 2:
        why = "one rank moves no data" if case.nodes else "the log lists no ranks"
        return Expected(None, None, "", why)
    if case.host_memory:
        return _through_mpi(case)
    if case.settings.loopback:
        expected = _without_low(_network(case), "GPUs that talk through their NICs")
    elif case.nodes == 1:
        expected = _inside(case)
    elif len(case.domains) == 1:
        return expect(_as_one_node(case, case.nodes))
    elif case.tcp:
        expected = _over_tcp(case)
    elif 0 < len(case.domains) < case.nodes:
        expected = _across_domains(case)
    elif len(case.gpus) == 1:
        expected = _network(case)
    else:
        network = _network(case)
        expected = _lesser(_inside(case), network)
        if expected.low is None and case.settings.nvlink is not False:
            expected = _with_measured_inside(expected, network, case.alone_gbs)
    return _for_settings(expected, case)


def far_below(case: Case) -> float | None:
    """For a ring across nodes that has no range: the figure that misses the link rate, whatever the GPU."""
    kind = case.kind
    if not kind.nic_gbps or case.tcp or case.host_memory or len(case.domains) == 1:
        return None
    slot = PCIE_X16_GBS[(kind.gpu and kind.gpu.pcie_gen) or USUAL_PCIE_GEN]
    link = nic_gbs(kind.nic_gbps) * case.uplink_share
    if case.alone_gbs:  # the node's own ring shows how many NICs it can feed
        least = FAR_BELOW_NIC * min(link * _nic_counts(case)[0], case.alone_gbs)
    else:
        least = min(link * FAR_BELOW_NIC, slot * FAR_BELOW_PCIE)
        if kind.gpu is None or kind.gpu.own_cpu:
            least = max(least, link * _nic_counts(case)[0] * FAR_BELOW_ALL_NICS)
    return least / 2 if case.settings.gdr is False else least


def _as_one_node(case: Case, nodes: int) -> Case:
    """NCCL treats the nodes of an NVLink domain as one."""
    return Case(case.kind, case.collective, 1, tuple(range(nodes * len(case.gpus))), case.settings)


def _across_domains(case: Case) -> Expected:
    """The smallest domain has the fewest NICs to send with."""
    inside = _inside(_as_one_node(case, max(case.domains)))
    one_node = _network(case._replace(settings=replace(case.settings, algo="Ring")))
    if not (inside.low and one_node.low) or case.collective not in RINGS:
        what = "this collective across domains" if case.kind.nic_gbps else "NICs of unknown rate"
        return _without_low(replace(inside, bottleneck=""), what)
    senders = min(min(case.domains), max(DOMAIN_SENDERS // len(case.gpus), 1))
    network = one_node.low * senders
    text = (
        f"{OWN_CHOICE_SHARE} across domains x the lesser of: {inside.arithmetic}; "
        f"and: {counted(senders, 'node')} of a domain x {one_node.arithmetic}"
    )
    bottleneck = (one_node if network < inside.low else inside).bottleneck
    return Expected(
        min(inside.low, network) * OWN_CHOICE_SHARE, inside.high, bottleneck, text, inside.ceilings
    )


def _inside(case: Case) -> Expected:
    gpu = case.kind.gpu
    if gpu is None:
        return Expected(None, None, "", "the GPU model is not known")
    pcie = (("PCIe x16", PCIE_X16_GBS[gpu.pcie_gen]),) if gpu.pcie_gen else ()
    if gpu.mesh and gpu.nvlink_gbs and case.settings.nvlink is not False:
        return _mesh(case, gpu)
    if gpu.nvlink_gbs and case.settings.nvlink is not False:
        nvlink = _nvlink(case, gpu.nvlink_gbs, gpu.nvls)
        if not _fully_linked(case):
            nvlink = _without_low(nvlink, "GPUs that may not all be linked at the full rate")
        bottleneck = "NVLink or PCIe" if gpu.bridged else "NVLink"
        return replace(nvlink, bottleneck=bottleneck, ceilings=(("NVLink", gpu.nvlink_gbs), *pcie))
    if not pcie:
        return Expected(None, None, "PCIe or host memory", "the PCIe generation is not known")
    rate = pcie[0][1]
    text = f"PCIe gen {gpu.pcie_gen} x16 carries {rate:g}; bridges and host memory take an unknown part of it"
    return Expected(None, rate, "PCIe or host memory", text, pcie)


def _nvlink(case: Case, line: float, nvls: bool) -> Expected:
    low, high = NVLINK_RING_SHARE
    if case.collective not in RINGS:
        low = ALLTOALL_NVLINK_SHARE
    elif len(case.gpus) <= 4:
        low = FEW_GPUS_SHARE
    flattered = nvls and _may_reduce_early(case)
    high = NVLS_SHARE if flattered else high
    text = f"NVLink {line:g} each way (quoted as {2 * line:g}) x {low:g} to {high:g}"
    text += ", the most with NVLS" if flattered else ""
    return Expected(line * low, line * high, "NVLink", text)


def _mesh(case: Case, gpu: Gpu) -> Expected:
    line, (low, high) = gpu.gbs_among(len(case.gpus)), MESH_SHARE
    if case.collective not in RINGS:
        low = ALLTOALL_NVLINK_SHARE
    elif line < gpu.nvlink_gbs:
        low = PART_OF_MESH_SHARE
    text = f"xGMI {line:g} each way among {len(case.gpus)} GPUs x {low:g} to {high:g}"
    return Expected(line * low, line * high, "xGMI", text, (("xGMI", line),))


def _fully_linked(case: Case) -> bool:
    """Boards of four GPUs, and those without a switch, give the full rate only to all their GPUs at once."""
    gpu, installed = case.kind.gpu, case.kind.gpus
    if gpu is None or gpu.bridged:
        return False
    whole = len(case.gpus) == installed
    if gpu.nvswitch:
        return gpu.nvlink_domain or installed > 4 or (whole and installed == 4)
    return whole and installed == 8 and case.collective in RINGS


def _may_reduce_early(case: Case) -> bool:
    """A tree or NVLS reduces before it sends, and so moves less than busbw's formula assumes."""
    return case.collective in ("all_reduce", None) and (case.settings.algo or "").lower() != "ring"


def _network(case: Case) -> Expected:
    kind, gpus = case.kind, len(case.gpus)
    if not kind.nic_gbps:
        return Expected(None, None, "", "the NIC rate is not known")
    port, (fewest, most) = nic_gbs(kind.nic_gbps), _nic_counts(case)
    count = f"{fewest} to {most}" if fewest < most else f"{most}"
    text = f"{count} x {kind.nic_gbps:g} Gb/s / 8 x {NIC_PAYLOAD}"
    sure, best, bottleneck = port * fewest, port * most, "NIC"
    ceilings = (("NICs", best),)
    if kind.gpu and kind.gpu.pcie_gen:
        slots = PCIE_X16_GBS[kind.gpu.pcie_gen] * PCIE_PAYLOAD * min(gpus, fewest)
        if slots < sure:
            sure, bottleneck = slots, "PCIe or host memory"
            text += f", of which PCIe gen {kind.gpu.pcie_gen} is sure to carry {figure(slots)}"
    if case.uplink_share < 1:
        sure, bottleneck = min(sure, port * fewest * case.uplink_share), "uplinks"
        text += f", of which the uplinks carry {case.uplink_share:.0%}"
    if case.settings.gdr is False:
        bottleneck = "PCIe or host memory"
    low, high, reason = _network_shares(case)
    return Expected(sure * low, best * high, bottleneck, text + reason, ceilings)


def _over_tcp(case: Case) -> Expected:
    expected = _network(case)
    if not case.kind.nic_gbps or case.collective not in RINGS:
        return _without_low(expected, "this collective over TCP")
    low = min(nic_gbs(case.kind.nic_gbps) * TCP_RING_SHARE * case.uplink_share, TCP_SURE_GBS)
    return replace(
        expected, low=low, arithmetic=f"{expected.arithmetic}; TCP is sure of {figure(low)} of that"
    )


def _nic_counts(case: Case) -> tuple[int, int]:
    """The NICs that the GPUs are sure to use, and the most that they may."""
    kind = case.kind
    allowed = len(case.settings.nics or kind.nics) or max(kind.gpus, 1)
    beside = {nic for gpu in case.gpus for nic in kind.nics_of(gpu)}
    beside &= set(case.settings.nics or beside)
    own = min(max(len(beside), len({kind.nic_of(gpu) for gpu in case.gpus})), allowed)
    return own, allowed if len(case.gpus) > 1 else own


def _network_shares(case: Case) -> tuple[float, float, str]:
    gpus, ranks = len(case.gpus), case.nodes * len(case.gpus)
    if case.collective == "alltoall" and case.nodes > 1:
        share = (ranks - 1) / (ranks - gpus) / gpus
        reason = f" / {gpus} GPUs x {ranks - 1}/{ranks - gpus} (some data stays in the node)"
        return share * ALLTOALL_NIC_SHARE, share, f"{reason} x {ALLTOALL_NIC_SHARE} to 1"
    low = RING_NIC_SHARE * (LONG_RING_SHARE if case.nodes > LONG_RING_NODES else 1)
    if case.nodes == 1 or not _may_reduce_early(case):
        return low, 1, f" x {low:g} to 1"
    high = bus_factor("all_reduce", ranks) / bus_factor("all_reduce", case.nodes)
    low *= OWN_CHOICE_SHARE if case.nodes > 2 else 1
    return low, high, f" x {low:.2f} to {high:.2f}, since a tree can beat the wire"


def _lesser(inside: Expected, network: Expected) -> Expected:
    limit = min(inside, network, key=lambda part: part.low or part.high or inf)
    first, last = (
        (network, inside) if network.low and not inside.low else (inside, network)
    )  # a reason ends it
    return Expected(
        min(inside.low, network.low) if inside.low and network.low else None,
        min(filter(None, (inside.high, network.high)), default=None),
        limit.bottleneck if inside.high and network.high else "",
        f"the lesser of: {first.arithmetic}; and: {last.arithmetic}",
        inside.ceilings + network.ceilings,
    )


def _with_measured_inside(expected: Expected, network: Expected, alone_gbs: float | None) -> Expected:
    """Nodes that are fast alone answer for their NICs. Slower ones may share PCIe with them, and so do not."""
    if not (alone_gbs and network.low):
        return expected
    if alone_gbs < min(dict(network.ceilings)["NICs"], max(PCIE_X16_GBS.values())):
        return expected
    inside = alone_gbs * ALONE_SHARE
    measured = f"{figure(alone_gbs)}, as measured on each node alone, x {ALONE_SHARE:.2f}"
    return replace(
        expected,
        low=min(inside, network.low),
        bottleneck=network.bottleneck,
        arithmetic=f"the lesser of: {measured}; and: {network.arithmetic}",
    )


def _for_settings(expected: Expected, case: Case) -> Expected:
    settings = case.settings
    like_a_ring = ["ring", "nvls"] if case.nodes == 1 and len(case.gpus) >= 8 else ["ring"]
    unknowns = {
        case.collective or "an unknown collective": case.collective not in RINGS | {"alltoall"},
        f"algorithm {settings.algo}": settings.algo and settings.algo.lower() not in like_a_ring,
        f"protocol {settings.proto}": settings.proto and settings.proto.lower() != "simple",
        "a set number of channels": settings.channels,
        "transfers without GDR": settings.gdr is False and case.nodes > 1 and not case.tcp,
        "flows that may collide by design": case.contended,
    }
    reason = next((what for what, applies in unknowns.items() if applies), None)
    return _without_low(expected, reason) if reason else expected


def _without_low(expected: Expected, what: str) -> Expected:
    if expected.low is None:
        return expected
    return replace(expected, low=None, arithmetic=f"{expected.arithmetic}; no lower bound for {what}")


def _through_mpi(case: Case) -> Expected:
    if case.nodes == 1:
        return Expected(None, None, "host memory", "copies in one machine's memory have no fixed figure")
    if not case.kind.nic_gbps:
        return Expected(None, None, "", "the NIC rate is not known")
    port, nics = nic_gbs(case.kind.nic_gbps), len(case.settings.nics or case.kind.nics) or 1
    share = TCP_RING_SHARE if case.collective in RINGS else TCP_OTHER_SHARE
    low = min(port * share * case.uplink_share / len(case.gpus), TCP_SURE_GBS)
    text = f"{nics} x {case.kind.nic_gbps:g} Gb/s / 8 x {NIC_PAYLOAD}; MPI is sure of {figure(low)} of that"
    bottleneck = "NIC" if low < TCP_SURE_GBS else "NIC or host memory"
    expected = Expected(low, port * nics, bottleneck, text, (("NICs", port * nics),))
    return _for_settings(expected, case)
