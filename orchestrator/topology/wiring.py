"""The fabric's saved files, joined to the inventory's nodes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.config.inventory import Inventory, once_per_inventory
from orchestrator.errors import InputError
from orchestrator.topology.adapters import Cabling, adapters_of, cabling_of
from orchestrator.topology.components import Port, Rail
from orchestrator.topology.ibnetdiscover import Cable, SwitchPort, read_cables
from orchestrator.wording import hostlist, natural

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
    gaps: list[str] = field(default_factory=list)  # sentences on the NICs that the file does not place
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
    # No route leads to a port that the subnet manager has not given a LID.
    adapters = {
        port: cable for port, cable in adapters_of(inventory, cabling) if cable.far_lid or not fabric.routes
    }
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
        gaps=list(_gaps(inventory, cabling, adapters)),
    )
    _require_both_ends(wiring.peer, path)
    if fabric.routes:
        from orchestrator.topology.forwarding import Routes  # numpy is slow to import

        wiring.routes = Routes(Path(fabric.routes), wiring.cables, adapters)
        _require_rails_joined(inventory, wiring.routes.subnet_of, adapters)
    return wiring


def checked_wiring(inventory: Inventory) -> Wiring:
    """For a start. Later, the nodes that are left may well all be off the map."""
    wiring = wiring_of(inventory)
    if wiring.gaps and not wiring.adapters:
        raise InputError(f"{inventory.fabric.ibnetdiscover}: it places no NIC of the nodes: {wiring.gaps[0]}")
    return wiring


def _gaps(inventory: Inventory, cabling: Cabling, adapters: Mapping[Port, Cable]) -> Iterator[str]:
    placed = {cable.near for cable in adapters.values()}
    hosts: dict[tuple[str, str], list[str]] = {}
    for host, kind in inventory.kinds_by_host.items():
        if lacking := [nic for nic in kind.nics or (None,) if Port(host, nic) not in adapters]:
            spare = [cable for cable in cabling.by_host.get(host, ()) if cable.near not in placed]
            what = ", ".join(filter(None, lacking)) if len(lacking) < len(kind.nics) else "the NICs"
            hosts.setdefault((what, _why_unplaced(spare, kind.nics)), []).append(host)
    for (what, why), same in hosts.items():
        yield f"no cable is known for {what} of {hostlist(same)}. {why}"


def _why_unplaced(spare: list[Cable], nics: tuple[str, ...]) -> str:
    """`spare` are the host's other adapters in the file."""
    names = ", ".join(sorted((cable.nic for cable in spare), key=natural))
    if any(not cable.far_lid for cable in spare):
        return "The link was not active when the file was saved"
    if spare and not nics:
        return f"The file has {names} there. Say under `nics` which are for compute"
    if not all(cable.device for cable in spare):
        return f"The file has only labels: {names}. Give `fabric.nic_names`, or run `busbw discover --fabric`"
    if spare:
        return f"The file has {names} there. Check `nics`"
    return (
        "The link was down, is on another subnet, or its adapter does not bear the host's name. "
        "`busbw discover --fabric` asks the nodes for their GUIDs"
    )


def _require_rails_joined(
    inventory: Inventory, subnet_of: Mapping[str, str], adapters: Mapping[Port, Cable]
) -> None:
    firsts: dict[Rail, Port] = {}
    for port, cable in adapters.items():
        first = firsts.setdefault(Rail(inventory.kinds_by_host[port.host], port.nic), port)
        if subnet_of[cable.switch] != subnet_of[adapters[first].switch]:
            raise InputError(
                f"{inventory.fabric.ibnetdiscover}: no cables join {first} at {adapters[first].near} to {port} "
                f"at {cable.near}. Move the cable to its rail, or choose nodes of one fabric with --nodes"
            )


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
