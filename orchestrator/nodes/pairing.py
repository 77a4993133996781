"""Tells a node's compute NICs from its storage and management NICs, and puts them in GPU order."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

from orchestrator.config.inventory import Kind
from orchestrator.nodes.devices import FABRIC_KINDS
from orchestrator.nodes.facts import Node
from orchestrator.nodes.nvidia import SAME_SWITCH, nearness
from orchestrator.nodes.peers import Peers, commonest
from orchestrator.wording import natural


@dataclass(frozen=True)
class Pairing:
    nics: tuple[str, ...] = ()
    gbps: float | None = None
    in_gpu_order: bool = False  # False where the nodes told no distances
    left_out: tuple[str, ...] = ()  # the other ports, each with its rate or state
    nic_gpus: tuple[int, ...] = ()  # only where the order does not tell
    fabric: str | None = None  # as `fabric.kind`


@dataclass(frozen=True)
class _Candidate:
    name: str
    layer: str
    gbps: float
    default_route: bool
    paths: tuple[str | None, ...]  # from each GPU

    @property
    def beside_a_gpu(self) -> bool:
        return any(path in SAME_SWITCH for path in self.paths)

    @property
    def nearest_gpus(self) -> tuple[int, ...]:
        best = min(self.paths, key=nearness)
        return tuple(gpu for gpu, path in enumerate(self.paths) if path == best)

    def cost(self, gpu: int) -> tuple[int, float]:
        return nearness(self.paths[gpu]), -self.gbps


def pair(peers: Peers, gpus: int) -> Pairing:
    """From what most of the like nodes show, so that one node's dead or slow NIC stays in the design."""
    ports, paths = peers.usual(_ports), peers.usual(Node.nic_paths)
    rates = peers.usual(Node.rates)
    working = []
    for name in sorted(ports, key=natural):
        device, layer, default_route = ports[name].value
        mostly_up = name in rates and 2 * rates[name].of >= ports[name].of
        if mostly_up and layer in FABRIC_KINDS:
            from_gpus = tuple(
                path.value if (path := paths.get((gpu, device))) else None for gpu in range(gpus)
            )
            working.append(_Candidate(name, layer, rates[name].value, default_route, from_gpus))
    chosen = _compute_fabric(working) if working else []
    in_gpu_order = bool(gpus and chosen) and all(None not in nic.paths for nic in chosen)
    nic_gpus: tuple[int, ...] = ()
    if in_gpu_order:
        beside = _in_gpu_order(chosen, gpus)
        chosen = list(beside)
        nic_gpus = () if _order_tells(chosen, gpus) else tuple(beside.values())
    names = tuple(nic.name for nic in chosen)
    states = {nic.name: f"{nic.gbps:g} Gb/s {nic.layer}" for nic in working}
    left_out = (f"{name} ({states.get(name, 'down or virtual')})" for name in ports if name not in names)
    gbps = commonest(nic.gbps for nic in chosen) if chosen else None
    fabric = FABRIC_KINDS[chosen[0].layer] if chosen else None
    return Pairing(names, gbps, in_gpu_order, tuple(sorted(left_out, key=natural)), nic_gpus, fabric)


def _compute_fabric(nics: list[_Candidate]) -> list[_Candidate]:
    """The sort of port with the most bandwidth in all, and its like that are beside a GPU."""
    nics = [nic for nic in nics if nic.beside_a_gpu or not nic.default_route] or nics

    def weight(nic: _Candidate) -> tuple[float, bool, bool]:
        alike = sum(other.gbps for other in nics if (other.layer, other.gbps) == (nic.layer, nic.gbps))
        return alike, nic.beside_a_gpu, nic.layer == "InfiniBand"

    main = max(nics, key=weight)
    fabric = [nic for nic in nics if nic.layer == main.layer]
    near = [nic for nic in fabric if nic.beside_a_gpu and 2 * nic.gbps >= main.gbps]
    return near or [nic for nic in fabric if nic.gbps == main.gbps]


def _in_gpu_order(nics: list[_Candidate], gpus: int) -> dict[_Candidate, int]:
    """Each NIC with its GPU. One that gives a GPU more than the others have is likely for storage."""
    best = [min(nic.cost(gpu) for nic in nics) for gpu in range(gpus)]
    alike: dict[tuple[int, ...], list[_Candidate]] = {}
    for nic in nics:
        if any(nic.cost(gpu) == best[gpu] for gpu in range(gpus)):
            alike.setdefault(nic.nearest_gpus, []).append(nic)
    own: dict[int, list[_Candidate]] = {}
    for near, group in sorted(alike.items(), key=lambda item: len(item[0])):
        free = [gpu for gpu in near if gpu not in own] or near
        for place, nic in enumerate(group):
            own.setdefault(free[place * len(free) // len(group)], []).append(nic)
    most = median_low(map(len, own.values()))
    return {nic: gpu for gpu in sorted(own) for nic in own[gpu][:most]}


def _order_tells(nics: Sequence[_Candidate], gpus: int) -> bool:
    """Whether an inventory with this list alone tests each NIC through one of its nearest GPUs."""
    lanes = Kind((), None, None, gpus, tuple(nic.name for nic in nics), None).lanes
    return all(lanes[nic.name] in nic.nearest_gpus for nic in nics)


def _ports(node: Node) -> dict[str, tuple[str, str, bool]]:
    return {name: (port.device, port.layer, port.default_route) for name, port in node.ports.items()}
