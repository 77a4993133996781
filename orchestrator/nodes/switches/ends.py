"""Which end of which cable a tool's GUID or LID stands for."""

from collections import defaultdict
from typing import NamedTuple

from orchestrator.nodes.switches.readings import Address, Readings
from orchestrator.topology.ibnetdiscover import Cable
from orchestrator.topology.wiring import Wiring


class End(NamedTuple):
    cable: Cable  # as the switch sees it
    at_adapter: bool

    @property
    def guid(self) -> int:
        return self.cable.far_guid if self.at_adapter else self.cable.guid

    def __str__(self) -> str:
        return self.cable.far_name if self.at_adapter else str(self.cable.near)


class Ends:
    def __init__(self, wiring: Wiring, readings: Readings) -> None:
        self._ends: dict[tuple[int, int], End] = {}
        lids: dict[int, int] = {}
        for cable in wiring.cables.values():
            self._ends[cable.guid, cable.port] = End(cable, False)
            lids[cable.guid] = cable.lid
            if not cable.to_switch:
                self._ends[cable.far_guid, cable.far_port] = End(cable, True)
                lids[cable.far_guid] = cable.far_lid
        self._known = set(lids)
        # The subnet manager may have dealt out other LIDs since the run's ibnetdiscover.
        lids |= {each.guid: each.lid for each in readings.rates if each.guid and each.lid}
        self._guids: dict[int | None, list[int]] = defaultdict(list)
        for guid, lid in lids.items():
            self._guids[lid].append(guid)

    def guid_of(self, address: Address) -> int | None:
        """None for a stranger, and for a LID that several subnets have."""
        guids = [address.guid] if address.guid else self._guids[address.lid]
        return guids[0] if len(guids) == 1 and guids[0] in self._known else None

    def at(self, address: Address) -> End | None:
        """None also for a port without a cable."""
        return self._ends.get((self.guid_of(address) or 0, address.port))
