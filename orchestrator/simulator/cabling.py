"""The true cabling, whatever the inventory's map says, and the static routes over it."""

import random
import zlib
from typing import NamedTuple

from orchestrator.config.inventory import Inventory
from orchestrator.config.launcher import Simulate
from orchestrator.config.leaves import Leaf
from orchestrator.simulator.job import UNNAMED_NIC

Port = tuple[str, str]  # a host and its NIC


class Link(NamedTuple):
    """One direction of a port, of a cable between switches or, with `part` None, of a bundle of them."""

    place: str
    part: str | int | None
    outward: bool


class Cabling:
    def __init__(self, inventory: Inventory, setup: Simulate) -> None:
        self._inventory, self._seed, self._balanced = inventory, setup.seed, setup.routes == "balanced"
        # Hosts that --nodes leaves out are still cabled, and keep their turn in the routing tables.
        kinds, likely = inventory.kinds_by_host, inventory.kinds[0]
        self.leaf_of: dict[Port, Leaf] = {
            (host, nic or UNNAMED_NIC): leaf
            for leaf in setup.true_leaves(inventory.fabric.leaves)
            for host in leaf.hosts
            for nic in kinds.get(host, likely).nics or (None,)
            if not leaf.nics or nic in leaf.nics
        }
        self._turn = {port: turn for turn, port in enumerate(self.leaf_of)} if self._balanced else {}
        self._orders: dict[tuple[str, int], list[int]] = {}

    def uplinks(self, leaf: Leaf, host: str) -> int:
        """Where none are stated, as many as the leaf has ports for nodes like `host`."""
        return leaf.uplinks or len(leaf.hosts) * len(leaf.nics or self._inventory.kinds_by_host[host].lanes)

    def route(self, leaf: Leaf, uplinks: int, target: Port) -> int:
        """The uplink by which traffic for `target` leaves or enters a leaf."""
        if not self._balanced:
            return self.hash(*target) % uplinks  # so routes collide, as in an unlucky table
        if (key := (leaf.name, uplinks)) not in self._orders:
            rng = random.Random(f"{self._seed} routes {leaf.name}")
            self._orders[key] = rng.sample(range(uplinks), uplinks)
        return self._orders[key][self._turn[target] % uplinks]

    def hash(self, *words: str) -> int:
        # A checksum is linear in its input; the multiplication mixes it.
        return zlib.crc32(f"{self._seed} {words}".encode()) * 2654435761 >> 24
