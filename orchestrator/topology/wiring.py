"""The fabric's saved files, joined to the inventory's nodes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.config.inventory import Inventory, once_per_inventory
from orchestrator.errors import InputError
from orchestrator.topology.adapters import Cabling, adapters_of, cabling_of
from orchestrator.topology.components import Port
from orchestrator.topology.ibnetdiscover import Cable, SwitchPort, read_cables

if TYPE_CHECKING:
    from orchestrator.topology.forwarding import Routes


@dataclass
class Wiring:
    """Empty for an inventory without `fabric.ibnetdiscover`."""

    cables: dict[SwitchPort, Cable] = field(
        default_factory=dict
    )  # with their rates, and the GUIDs of both ends
    adapters: dict[Port, Cable] = field(default_factory=dict)  # of the nodes that take part
    peer: dict[SwitchPort, SwitchPort] = field(default_factory=dict)
    plugged_into: dict[Port, SwitchPort] = field(default_factory=dict)
    guid_of: dict[str, int] = field(default_factory=dict)
    lid_of: dict[str, int] = field(default_factory=dict)
    leaves: dict[str, list[Port]] = field(default_factory=dict)  # other hosts' ports bear their GUIDs
    uplinks: Mapping[str, int | None] = field(default_factory=dict)
    adapters_on: dict[str, int] = field(default_factory=dict)  # by switch, whoever's they are
    routes: "Routes | None" = None


@once_per_inventory
def wiring_of(inventory: Inventory) -> Wiring:
    """Raises InputError for files that are cut short, or that disagree."""
    fabric = inventory.fabric
    if not fabric.ibnetdiscover:
        return Wiring()
    path = Path(fabric.ibnetdiscover)
    cables = read_cables(path)
    cabling = cabling_of(inventory)
    adapters = dict(adapters_of(inventory, cabling))
    wiring = Wiring(
        cables={cable.near: cable for cable in cables},
        adapters=adapters,
        peer={cable.near: cable.far for cable in cables if cable.to_switch},
        plugged_into={port: cable.near for port, cable in adapters.items()},
        guid_of={cable.switch: cable.guid for cable in cables},
        lid_of={cable.switch: cable.lid for cable in cables},
        leaves=_leaves(cabling, adapters),
        uplinks=Counter(cable.switch for cable in cables if cable.to_switch),
        adapters_on={switch: len(own) for switch, own in cabling.adapters.items()},
    )
    _require_both_ends(wiring.peer, path)
    if fabric.routes:
        from orchestrator.topology.forwarding import Routes  # numpy is slow to import

        wiring.routes = Routes(Path(fabric.routes), wiring.cables, adapters)
    return wiring


def _leaves(cabling: Cabling, adapters: Mapping[Port, Cable]) -> dict[str, list[Port]]:
    """A node's other adapters, such as those for storage, carry nobody's job."""
    port_at = {cable.near: port for port, cable in adapters.items()}
    return {
        leaf: [
            port_at.get(cable.near) or Port(f"{cable.far_guid:#018x}", None)
            for cable in sorted(cabling.adapters[leaf])
            if cable.near in port_at or not cable.host
        ]
        for leaf in dict.fromkeys(end.switch for end in port_at)
    }


def _require_both_ends(peer: Mapping[SwitchPort, SwitchPort], path: Path) -> None:
    for near, far in peer.items():
        if peer.get(far) != near:
            other = f"has it joined to {peer[far]}" if far in peer else "is missing: the file is cut short"
            raise InputError(
                f"{path}: {near} leads to {far}, but the line for that port {other}. "
                "Save the output of `ibnetdiscover` again"
            )
