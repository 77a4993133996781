"""Tells a node's compute NICs from its storage and management NICs, and puts them in GPU order."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.nodes.facts import Node
from orchestrator.nodes.nvidia import SAME_SWITCH, nearness
from orchestrator.nodes.peers import Peers, commonest
from orchestrator.wording import natural


@dataclass(frozen=True)
class Pairing:
    nics: tuple[str, ...] = ()
    gbps: float | None = None
    in_gpu_order: bool = False  # False where nvidia-smi told no distances
    left_out: tuple[str, ...] = ()  # the other ports, each with its rate or state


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

    def cost(self, gpus: Sequence[int]) -> tuple[int, float]:
        return sum(nearness(self.paths[gpu]) for gpu in gpus), -self.gbps


def pair(peers: Peers, gpus: int) -> Pairing:
    """From what most of the like nodes show, so that one node's dead or slow NIC stays in the design."""
    ports, paths = peers.usual(_ports), peers.usual(Node.nic_paths)
    rates = peers.usual(Node.rates)
    working = []
    for name in sorted(ports, key=natural):
        device, layer, default_route = ports[name].value
        mostly_up = name in rates and 2 * rates[name].of >= ports[name].of
        if mostly_up and layer in ("InfiniBand", "Ethernet"):
            from_gpus = tuple(
                path.value if (path := paths.get((gpu, device))) else None for gpu in range(gpus)
            )
            working.append(_Candidate(name, layer, rates[name].value, default_route, from_gpus))
    chosen = _compute_fabric(working) if working else []
    in_gpu_order = bool(gpus and chosen) and all(None not in nic.paths for nic in chosen)
    if in_gpu_order:
        chosen = _in_gpu_order(chosen, gpus)
    names = tuple(nic.name for nic in chosen)
    states = {nic.name: f"{nic.gbps:g} Gb/s {nic.layer}" for nic in working}
    left_out = (f"{name} ({states.get(name, 'down or virtual')})" for name in ports if name not in names)
    gbps = commonest(nic.gbps for nic in chosen) if chosen else None
    return Pairing(names, gbps, in_gpu_order, tuple(sorted(left_out, key=natural)))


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


def _in_gpu_order(nics: list[_Candidate], gpus: int) -> list[_Candidate]:
    """GPU g uses nics[g * len(nics) // gpus], so each place in the list serves a run of GPUs."""
    best = [min(nic.cost([gpu]) for nic in nics) for gpu in range(gpus)]
    wanted = [nic for nic in nics if any(nic.cost([gpu]) == best[gpu] for gpu in range(gpus))]
    places = min(len(wanted), gpus)
    served = [[gpu for gpu in range(gpus) if gpu * places // gpus == place] for place in range(places)]
    offers = [(place, nic) for place in range(places) for nic in wanted]
    taken: dict[int, _Candidate] = {}
    for place, nic in sorted(offers, key=lambda offer: offer[1].cost(served[offer[0]])):
        if place not in taken and nic not in taken.values():
            taken[place] = nic
    return [taken[place] for place in range(places)]


def _ports(node: Node) -> dict[str, tuple[str, str, bool]]:
    return {name: (port.device, port.layer, port.default_route) for name, port in node.ports.items()}
