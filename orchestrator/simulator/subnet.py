"""The true switches, cables and forwarding tables of a cluster whose inventory gives `fabric.ibnetdiscover`."""

import random
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from orchestrator.config.faults import Fault
from orchestrator.config.inventory import Inventory, once_per_inventory
from orchestrator.config.launcher import Simulate
from orchestrator.errors import InputError
from orchestrator.simulator.cabling import Port
from orchestrator.simulator.job import UNNAMED_NIC
from orchestrator.topology.adapters import adapters_of, cabling_of
from orchestrator.topology.ibnetdiscover import Cable, SwitchPort

Switches = frozenset[str]


@once_per_inventory
def subnet_of(inventory: Inventory) -> "Subnet | None":
    """Raises InputError for a fault that names no part of it."""
    setup = inventory.launcher
    return (
        Subnet(inventory, setup) if isinstance(setup, Simulate) and setup.is_wired(inventory.fabric) else None
    )


class Subnet:
    def __init__(self, inventory: Inventory, setup: Simulate) -> None:
        self._setup, self._routes = setup, inventory.fabric.routes
        cabling = cabling_of(inventory)
        self.adapters = {
            (host, nic or UNNAMED_NIC): cable for (host, nic), cable in adapters_of(inventory, cabling)
        }
        self._cables = [
            cable for own in (*cabling.adapters.values(), *cabling.uplinks.values()) for cable in own
        ]
        self._between = {cable.near: cable for cable in self._cables if cable.to_switch}
        self.uplinks: dict[str, list[Cable]] = {}  # of every switch, tier by tier
        tier = set(cabling.adapters)
        while tier:
            below = tier | self.uplinks.keys()
            for switch in sorted(tier):
                self.uplinks[switch] = [
                    up for up in cabling.uplinks.get(switch, ()) if up.far_name not in below
                ]
            tier = {cable.far_name for switch in tier for cable in self.uplinks[switch]}
        self._above: dict[Switches, Switches] = {}
        self._paths: dict[tuple[str, Port], list[Cable]] = {}
        for place, mistake in self._mistakes(set(cabling.adapters)):
            raise InputError(f"launcher.{place}: {mistake}")

    def path(self, leaf: str, target: Port) -> list[Cable]:
        """The cables that static traffic takes, each as its sender sees it."""
        if (leaf, target) not in self._paths:
            end, switch, path = self.adapters[target], leaf, []
            moved = random.Random(f"{self._setup.seed} moved {end.far_lid}").random() < self._setup.rerouted
            own = moved or not self._routes
            tables, lid = (
                (self._own_tables, self._own_lids[end.far_guid]) if own else (self._saved_tables, end.far_lid)
            )
            while switch != end.switch and (cable := self._next(switch, tables[switch], lid)):
                path.append(cable)
                switch = cable.far_name
                if len(path) > len(tables):
                    raise InputError(f"{self._routes}: traffic for {' '.join(target)} goes in a loop")
            self._paths[leaf, target] = path
        return self._paths[leaf, target]

    def climbs(self, one: str, other: str) -> Iterator[tuple[Switches, Switches]]:
        """For traffic between two leaves, the switches of each tier whose uplinks it takes: on each side."""
        ours, theirs = frozenset([one]), frozenset([other])
        while ours.isdisjoint(theirs) and self.above(ours) and self.above(theirs):
            yield ours, theirs
            ours, theirs = self.above(ours), self.above(theirs)

    def above(self, switches: Switches) -> Switches:
        if switches not in self._above:
            self._above[switches] = frozenset(
                up.far_name for switch in switches for up in self.uplinks[switch]
            )
        return self._above[switches]

    def ends_of(self, fault: Fault) -> tuple[str, str]:
        """Of a bad uplink's cable."""
        if fault.cable:
            return fault.cable
        cable = self.uplinks[fault.leaf or ""][fault.uplink]
        return str(cable.near), str(cable.far)

    def _next(self, switch: str, table: bytes, lid: int) -> Cable | None:
        return self._between.get(SwitchPort(switch, table[lid])) if lid < len(table) else None

    @cached_property
    def _own_lids(self) -> dict[int, int]:
        """By GUID. Those of the file may be 0, or the same in several subnets."""
        guids = sorted({guid for cable in self._cables for guid in (cable.guid, cable.far_guid)})
        return {guid: lid for lid, guid in enumerate(guids, 1)}

    @cached_property
    def _own_tables(self) -> dict[str, bytes]:
        from orchestrator.simulator.subnet_manager import route  # numpy is slow to import

        lids = self._own_lids
        cables = [
            cable._replace(lid=lids[cable.guid], far_lid=lids[cable.far_guid]) for cable in self._cables
        ]
        cables.sort(key=lambda cable: (cable.lid, cable.port))
        return route(cables, self._setup.routes == "balanced", f"{self._setup.seed} live")

    @cached_property
    def _saved_tables(self) -> dict[str, bytes]:
        from orchestrator.topology.tables import read_tables

        tables = read_tables(Path(self._routes or "")).out_ports
        return {cable.switch: tables.get(cable.guid, b"") for cable in self._cables}

    def _mistakes(self, leaves: set[str]) -> Iterator[tuple[str, str]]:
        unknown = "in `fabric.ibnetdiscover`"
        far_ends = {str(near): str(cable.far) for near, cable in self._between.items()}
        for name in set(self._setup.busy_leaves) - leaves:
            yield "busy_leaves", f"no leaf {name!r} {unknown}"
        for index, fault in enumerate(self._setup.faults):
            place = f"faults[{index}]"
            if fault.leaf is not None and fault.leaf not in leaves:
                yield f"{place}.leaf", f"no leaf {fault.leaf!r} {unknown}"
            elif fault.switch is not None and fault.switch not in self.uplinks.keys() - leaves:
                yield f"{place}.switch", f"no spine or core {fault.switch!r} {unknown}"
            elif fault.cable and (far := far_ends.get(fault.cable[0])) != fault.cable[1]:
                yield f"{place}.cable", f"{fault.cable[0]!r} leads to {far or 'no switch'} {unknown}"
            elif fault.cause == "bad-uplink" and fault.leaf and fault.uplink >= len(self.uplinks[fault.leaf]):
                yield (
                    f"{place}.uplink",
                    f"{fault.leaf} has {len(self.uplinks[fault.leaf])} uplinks, numbered from 0",
                )
