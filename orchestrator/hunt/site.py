"""The cluster as a hunt sees it: ports, on lanes and on leaves."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from orchestrator.config.hostlist import MAX_NODES
from orchestrator.config.inventory import Inventory, Kind
from orchestrator.model import EngineName

LEAF_REACH = 40  # places in the inventory beyond which two nodes hardly share a leaf


class Port(NamedTuple):
    """A NIC with its slot and cable. `nic` is None where the inventory names none."""

    host: str
    nic: str | None

    def __str__(self) -> str:
        return f"{self.host} {self.nic}" if self.nic else self.host


class Lane(NamedTuple):
    """The same NIC of like nodes. A trial's hosts all use the same GPUs and NICs, so it keeps to a lane."""

    kind: Kind
    nic: str | None


class Site:
    def __init__(self, inventory: Inventory, engine: EngineName, quick: bool) -> None:
        self.inventory, self.engine, self.quick = inventory, engine, quick
        self.on_gpus = engine != "probe-host"
        self.resident = engine != "nccl-tests"  # a round costs little more than its transfers
        # Over TCP, each direction delays the other's acknowledgements.
        self.one_way = not self.on_gpus
        self.adaptive = self.on_gpus and inventory.fabric.adaptive_routing is True
        self.uplinks = {leaf.name: leaf.uplinks for leaf in inventory.fabric.leaves}
        self.lanes = {
            Lane(kind, nic): [Port(host, nic) for host in kind.hosts]
            for kind in inventory.kinds
            for nic in self.gpus_by_nic(kind)
        }
        self.place = {host: place for place, host in enumerate(inventory.kinds_by_host)}
        self.lane_of = {port: lane for lane, ports in self.lanes.items() for port in ports}
        self.leaf_of = {port: leaf.name for port in self.lane_of if (leaf := inventory.leaf_of(*port))}

    def gpus_by_nic(self, kind: Kind) -> dict[str | None, int]:
        return {None: 0} if self.on_gpus and self.inventory.sockets_on_purpose else kind.lanes

    def ports_of(self, host: str) -> list[Port]:
        return [Port(host, nic) for nic in self.gpus_by_nic(self.inventory.kinds_by_host[host])]

    @cached_property
    def slot(self) -> dict[Port, int]:
        """A port's place on its leaf. Routing tables commonly deal the uplinks out in this order."""
        return {port: slot for port, slot in self._slots() if port in self.leaf_of}

    def _slots(self) -> Iterator[tuple[Port, int]]:
        for leaf in self.inventory.fabric.leaves:
            kinds = self.inventory.kinds_by_host
            usual = next((kinds[host] for host in leaf.hosts if host in kinds), None)
            nics = {kind: leaf.nics or kind.nics or (None,) for kind in self.inventory.kinds}
            ports = (Port(host, nic) for host in leaf.hosts if usual for nic in nics[kinds.get(host, usual)])
            yield from ((port, slot) for slot, port in enumerate(ports))

    @cached_property
    def leaves(self) -> dict[str, list[Port]]:
        """Those with a port in the hunt."""
        found: dict[str, list[Port]] = {}
        for port in self.slot:
            found.setdefault(self.leaf_of[port], []).append(port)
        return found

    @cached_property
    def leaves_on(self) -> dict[Lane, list[str]]:
        leaf_of = self.leaf_of
        return {
            lane: list(dict.fromkeys(leaf_of[port] for port in ports if port in leaf_of))
            for lane, ports in self.lanes.items()
        }

    def uplink(self, port: Port, leaf: str) -> int:
        """The uplink of `leaf` that a route to the port is likeliest to take. It guides, and never judges."""
        return self.slot[port] % (self.uplinks[leaf] or MAX_NODES)

    def design_flows(self, *leaves: str) -> int | None:
        """How many flows at full rate these leaves are built to exchange, if the inventory tells."""
        return min(filter(None, map(self.uplinks.get, leaves)), default=None)
