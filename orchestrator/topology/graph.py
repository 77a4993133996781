"""What is cabled to what."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import median

from orchestrator.config.fabric import Fabric
from orchestrator.config.inventory import Inventory, Kind
from orchestrator.config.leaves import Leaf
from orchestrator.topology import tiers
from orchestrator.topology.components import Component, Direction, Port, Rail
from orchestrator.topology.ibnetdiscover import SwitchPort
from orchestrator.topology.wiring import Wiring, wiring_of


@dataclass(frozen=True)
class Switch:
    name: str
    uplinks: int | None  # by design, each at a port's rate
    ports: tuple[Port, ...]  # those of the nodes that take part
    size: int  # its ports by design

    @property
    def most_uplinks(self) -> int:
        """Where none are stated, no leaf needs more than it has ports."""
        return self.uplinks or self.size

    @property
    def shared(self) -> bool:
        """Nodes that do not take part are behind it, so other jobs may load its uplinks."""
        return len(self.ports) < self.size


@lru_cache(maxsize=256)
def _stripes(kind: Kind) -> dict[str | None, int]:
    first: dict[str | None, int] = {}
    for gpu in range(kind.gpus):
        first.setdefault(stripe_of(kind, gpu), gpu)
    return first


def stripe_of(kind: Kind, gpu: int) -> str:
    return "+".join(kind.nics_of(gpu))


class Topology:
    """`host_memory` is for transfers between CPUs, which go one way at a time and cannot choose their routing."""

    def __init__(self, inventory: Inventory | None = None, host_memory: bool = False) -> None:
        self.host_memory = host_memory
        self.kinds = inventory.kinds_by_host if inventory else {}
        self.adaptive = bool(inventory and inventory.fabric.adaptive_routing) and not host_memory
        self.directions: tuple[Direction | None, ...] = ("send", "receive") if host_memory else (None,)
        self._fabric = inventory.fabric if inventory else Fabric()
        self.wiring = wiring_of(inventory) if inventory else Wiring()
        self.peer, self.plugged_into = self.wiring.peer, self.wiring.plugged_into
        self.guid_of, self.lid_of = self.wiring.guid_of, self.wiring.lid_of
        self.may_spread = host_memory and bool(
            self._fabric.adaptive_routing
        )  # it cannot ask for static routes
        self.ecmp = self._fabric.ecmp
        # A flow that is sprayed over many queue pairs loads every uplink.
        self.sprays = self._fabric.kind == "roce" and not (
            host_memory or (inventory and inventory.sockets_on_purpose)
        )
        domain_of = {} if host_memory else self._fabric.domain_of
        self.domain_of = {host: name for host, name in domain_of.items() if host in self.kinds}
        self.stays_on_nvlink = self._fabric.stays_on_nvlink
        self.has_tables = self.wiring.routes is not None

    def route(self, leaf: str, target: Port) -> tuple[SwitchPort, ...]:
        """The ports by which static traffic leaves each switch, from `leaf` to the one before the target's leaf."""
        assert self.wiring.routes is not None, "only with `has_tables`"
        return self.wiring.routes[leaf, target]

    def gpus_by_nic(self, kind: Kind) -> dict[str | None, int]:
        """The GPU through which each NIC is tested. On EFA, the NICs of one GPU count as one."""
        if kind.sockets and not self.host_memory:
            return {None: 0}
        return _stripes(kind) if self.is_striped(kind) else kind.lanes

    def is_striped(self, kind: Kind) -> bool:
        return kind.striped and bool(kind.nics) and not (self.host_memory or kind.sockets)

    def ports_of(self, host: str) -> list[Port]:
        return [Port(host, nic) for nic in self.gpus_by_nic(self.kinds[host])]

    def rail_of(self, port: Port) -> Rail:
        return Rail(self.kinds[port.host], port.nic)

    def ends_of(self, port: Port) -> list[Component]:
        """The port as a component, once for each direction that needs a trial of its own."""
        return [Component("port", port.host, port.nic, detail=direction) for direction in self.directions]

    @cached_property
    def rails(self) -> dict[Rail, list[Port]]:
        return {
            Rail(kind, nic): [Port(host, nic) for host in kind.hosts]
            for kind in dict.fromkeys(self.kinds.values())
            for nic in self.gpus_by_nic(kind)
        }

    @cached_property
    def position(self) -> dict[str, int]:
        """A host's place in the inventory, whose order mostly follows the racks."""
        return {host: position for position, host in enumerate(self.kinds)}

    @cached_property
    def _cabling(self) -> dict[str, list[Port]]:
        """Each leaf's ports by design, in order."""
        written = {leaf.name: list(self._designed_ports(leaf)) for leaf in self._fabric.leaves}
        return written or self.wiring.leaves

    def _nics_on_map(self, kind: Kind) -> Iterable[str | None]:
        return _stripes(kind) if self.is_striped(kind) else kind.nics or (None,)

    def _designed_ports(self, leaf: Leaf) -> Iterator[Port]:
        usual = next((self.kinds[host] for host in leaf.hosts if host in self.kinds), None)
        for host in leaf.hosts if usual else ():
            nics = self._nics_on_map(self.kinds.get(host) or usual)  # type: ignore[arg-type]
            yield from (
                Port(host, nic) for nic in nics if not leaf.nics or str(nic).partition("+")[0] in leaf.nics
            )

    @cached_property
    def switches(self) -> dict[str, Switch]:
        """Those that have a port of a node that takes part."""
        uplinks = {leaf.name: leaf.uplinks for leaf in self._fabric.leaves} or self.wiring.uplinks
        return {
            leaf: Switch(
                leaf, uplinks.get(leaf), tuple(port for port in ports if port.host in self.kinds), len(ports)
            )
            for leaf, ports in self._cabling.items()
            if ports
        }

    @cached_property
    def neighbours(self) -> tiers.Neighbours:
        written = ((upper.name, child) for upper in self._fabric.switches for child in upper.children)
        cabled = ((near.switch, far.switch) for near, far in self.peer.items())
        return tiers.neighbours_of([*written, *cabled])

    @cached_property
    def tier(self) -> dict[str, int]:
        """Of every switch: 1 for a leaf, 2 for a spine, 3 for a core."""
        if self._fabric.leaves:
            return tiers.of_tree(
                {upper.name: upper.children for upper in self._fabric.switches}, self._cabling
            )
        return tiers.of_cabling(self.neighbours, self.switches, self.wiring.adapters_on)

    @cached_property
    def levels(self) -> list[dict[str, str]]:
        """For each level above the leaves that parts those in `switches`, from pods up: each leaf's group."""
        return tiers.levels(self.neighbours, self.tier, self.switches, joined=bool(self._fabric.switches))

    @cached_property
    def _groups(self) -> list[dict[str, str]]:
        """`levels`, with names that no switch has."""
        return [
            {leaf: f"the {tiers.level_name(height)} of {top}" for leaf, top in group_of.items()}
            for height, group_of in enumerate(self.levels)
        ]

    def bundles_over(self, leaf: str) -> list[str]:
        return [leaf, *(group[leaf] for group in self._groups)]

    def exits(self, leaf: str, other: str | None) -> list[str]:
        """The bundles of uplinks that traffic climbs from one leaf to another: its own, its pod's, and so on."""
        return [leaf, *(group[leaf] for group in self._groups if other and group[leaf] != group[other])]

    @cached_property
    def bundles(self) -> dict[str, Switch]:
        """The leaves, and each group of leaves as one large switch."""
        bundles, cables = dict(self.switches), Counter(end.switch for end in self.peer if self._climbs(end))
        for height, group_of in enumerate(self._groups):
            for name in dict.fromkeys(group_of.values()):
                leaves = [self.switches[leaf] for leaf in group_of if group_of[leaf] == name]
                tops = [
                    top for top in self._above(leaf.name for leaf in leaves) if self.tier[top] == height + 2
                ]
                ports = tuple(port for leaf in leaves for port in leaf.ports)
                others = not self._shared.isdisjoint(tops)
                bundles[name] = Switch(
                    name, sum(cables[top] for top in tops) or None, ports, len(ports) + others
                )
        return bundles

    @cached_property
    def _link_rates(self) -> list[float]:
        """For each tier, the usual rate of its uplinks as a multiple of the NICs'."""
        by_tier = defaultdict(list)
        for end in filter(self._climbs, self.peer):
            by_tier[self.tier[end.switch]].append(self.wiring.cables[end].gbps)
        nic = median([cable.gbps for cable in self.wiring.adapters.values()] or [0])
        return [median(rates) / nic for rates in by_tier.values() if nic and median(rates)]

    @cached_property
    def narrowest_link(self) -> float:
        """Below 1 where by design a link between switches is slower than a NIC."""
        return min([1, *self._link_rates])

    @cached_property
    def widest_link(self) -> float:
        """Above 1 where one NIC cannot fill such a link, as with split ports."""
        return max([1, *self._link_rates])

    def _climbs(self, end: SwitchPort) -> bool:
        return self.tier[self.peer[end].switch] > self.tier[end.switch]

    def _above(self, leaves: Iterable[str]) -> set[str]:
        """These, and all that traffic can climb to from them."""
        found = set(leaves)
        for switch in sorted(self.tier, key=self.tier.__getitem__):
            if switch in found:
                found.update(
                    up for up in self.neighbours.get(switch, ()) if self.tier[up] > self.tier[switch]
                )
        return found

    @cached_property
    def _shared(self) -> set[str]:
        held = {name for name, leaf in self.switches.items() if not leaf.shared}
        return self._above(switch for switch, tier in self.tier.items() if tier == 1 and switch not in held)

    def lower_end(self, cable: Component) -> str:
        return min((end.switch for end in cable.ends), key=self.tier.__getitem__)

    def is_shared(self, part: Component) -> bool:
        """A link with nodes behind it that do not take part, so that other jobs may load it."""
        if part.is_cable:
            return self.lower_end(part) in self._shared
        return part.kind in ("route", "uplinks") and self.bundles[part.switch or ""].shared

    def level_spanned(self, hosts: Iterable[str]) -> str | None:
        """The largest unit whose bounds traffic among these hosts crosses along a rail: "leaf", "pod" or a larger.

        None if it stays inside leaves, as far as the map tells.
        """
        on_rail: dict[str | None, set[str]] = defaultdict(set)
        for host in hosts:
            for nic, leaf in self.leaves_of(host):
                on_rail[nic].add(leaf)
        for height, group_of in reversed(list(enumerate(self.levels))):
            if any(len({group_of[leaf] for leaf in leaves}) > 1 for leaves in on_rail.values()):
                return tiers.level_name(height)
        return "leaf" if any(len(leaves) > 1 for leaves in on_rail.values()) else None

    @cached_property
    def leaf_of(self) -> dict[Port, str]:
        return {port: switch.name for switch in self.switches.values() for port in switch.ports}

    @cached_property
    def slot(self) -> dict[Port, int]:
        """A port's place on its leaf."""
        return {port: slot for ports in self._cabling.values() for slot, port in enumerate(ports)}

    def leaves_of(self, host: str) -> tuple[tuple[str | None, str], ...]:
        """Each NIC of a host that is on the map, and its leaf."""
        nics = self._nics_on_map(self.kinds[host]) if host in self.kinds else ()
        return tuple((nic, leaf) for nic in nics if (leaf := self.leaf_of.get(Port(host, nic))))

    @cached_property
    def leaves_on(self) -> dict[Rail, list[str]]:
        return {
            rail: list(dict.fromkeys(self.leaf_of[port] for port in ports if port in self.leaf_of))
            for rail, ports in self.rails.items()
        }

    @cached_property
    def plane_of(self) -> dict[Rail, int]:
        """Rails that share a leaf or a pod are one plane, and their flows can meet. Without a map, any two may."""
        planes = {rail: number for number, rail in enumerate(self.rails)}
        rails_on: dict[str, list[Rail]] = defaultdict(list)
        for rail, leaves in self.leaves_on.items():
            for leaf in leaves or [""]:
                rails_on[self._groups[0][leaf] if leaf and self._groups else leaf].append(rail)
        for rails in rails_on.values():
            joined = {planes[rail] for rail in rails}
            planes |= {rail: min(joined) for rail, plane in planes.items() if plane in joined}
        return planes
