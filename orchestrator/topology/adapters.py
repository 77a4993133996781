"""Whose adapter is at the far end of each cable."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.inventory import Inventory
from orchestrator.config.saved import parsed_once, read_file
from orchestrator.errors import InputError
from orchestrator.topology.components import Port
from orchestrator.topology.ibnetdiscover import Cable, read_cables

Owners = dict[int, tuple[str, str]]  # a host and its NIC, by the GUID of the adapter's port
# What rdma-ndd and OFED put into an adapter's description. "HCA-1" is a label, and names no device.
_DESCRIPTION = re.compile(r"([A-Za-z0-9_][\w.-]{0,252}) (HCA-\d+|[a-z][a-z_]{0,20}\d\w{0,20})", re.ASCII)
_OWNER = re.compile(r"(?:0x)?([0-9a-f][0-9a-f:]{0,22})[\s,;]+([^\s,;]+)[\s,;]+([^\s,;]+)", re.IGNORECASE)


@dataclass(frozen=True)
class Cabling:
    by_host: dict[str, list[Cable]]
    uplinks: dict[str, list[Cable]]  # by switch: its cables to other switches
    adapters: dict[str, list[Cable]]  # by switch: its other cables, whether or not we know their hosts

    @property
    def leaves(self) -> dict[str, list[Cable]]:
        """The switches that carry known hosts, with the cables to those."""
        known = {
            switch: [cable for cable in cables if cable.host] for switch, cables in self.adapters.items()
        }
        return {switch: cables for switch, cables in known.items() if cables}


def with_owners(
    cables: Sequence[Cable],
    hosts: Iterable[str] | None,
    by_guid: Owners,
    devices: Mapping[str, str],
    strangers: Collection[int] = (),
) -> Cabling:
    """Finds each adapter's host and device: by its GUID where that is known, or else by its description.

    Only `hosts` count, if given, and never the GUIDs of `strangers`. `devices` translates labels such as HCA-1.
    """
    adapters = [cable for cable in cables if not cable.to_switch]
    found = {by_guid[cable.far_guid] for cable in adapters if cable.far_guid in by_guid}
    described = _described(adapters, hosts, devices).items()
    # A description outlives a host's renaming, so it never contradicts a GUID.
    owners = {
        guid: owner for guid, owner in described if owner not in found and guid not in strangers
    } | by_guid
    cabling = Cabling({}, {}, {})
    for cable in cables:
        if not cable.to_switch and (owner := owners.get(cable.far_guid)):
            cable = cable._replace(host=owner[0], nic=owner[1])
            cabling.by_host.setdefault(owner[0], []).append(cable)
        (cabling.uplinks if cable.to_switch else cabling.adapters).setdefault(cable.switch, []).append(cable)
    return cabling


def cabling_of(inventory: Inventory) -> Cabling:
    """Of an inventory with `fabric.ibnetdiscover`."""
    fabric = inventory.fabric
    listed = read_owners(Path(fabric.adapters)) if fabric.adapters else {}
    cables = read_cables(Path(fabric.files["ibnetdiscover"]))
    ours = {guid: owner for guid, owner in listed.items() if owner[0] in inventory.kinds_by_host}
    return with_owners(cables, inventory.hosts, ours, fabric.nic_names, strangers=listed.keys() - ours.keys())


@parsed_once
def read_owners(path: Path) -> Owners:
    owners: Owners = {}
    lines: dict[object, int] = {}
    for number, line in enumerate(read_file(path).splitlines(), 1):
        if text := line.partition("#")[0].strip():
            if not (match := _OWNER.fullmatch(text)):
                raise InputError(
                    f"{path}:{number}: cannot read {text[:80]!r}. Write a GUID, a host and a NIC"
                )
            guid, owner = int(match[1].replace(":", ""), 16), (match[2], match[3])
            first = min(lines.setdefault(guid, number), lines.setdefault(owner, number))
            if first != number and owners.get(guid) != owner:
                raise InputError(f"{path}:{number}: line {first} has the same GUID or NIC. Keep one")
            owners[guid] = owner
    return owners


def owners_text(owners: Owners) -> str:
    return "".join(f"{guid:#018x} {host} {nic}\n" for guid, (host, nic) in owners.items())


def adapters_of(inventory: Inventory, cabling: Cabling) -> Iterator[tuple[Port, Cable]]:
    """The cable of each NIC that the inventory names, in the inventory's order."""
    for host, kind in inventory.kinds_by_host.items():
        own = cabling.by_host.get(host, [])
        named = {listed_as(cable.nic, kind.nics): cable for cable in own}
        nics: Sequence[str | None] = kind.nics or (None,)
        if len(own) == len(nics) == 1 and not (kind.nics and own[0].device):
            yield Port(host, nics[0]), own[0]
        else:
            yield from ((Port(host, nic), named[nic]) for nic in kind.nics if nic in named)


def listed_as(nic: str, nics: Iterable[str]) -> str | None:
    """The inventory's name for a device. A first port may be written with its number, or without."""
    return next((own for own in nics if own.removesuffix(":1") == nic.removesuffix(":1")), None)


def _described(adapters: list[Cable], hosts: Iterable[str] | None, devices: Mapping[str, str]) -> Owners:
    matches = [(cable, match) for cable in adapters if (match := _DESCRIPTION.fullmatch(cable.far_name))]
    # Fresh installs share a name such as localhost, which then tells nothing.
    count = Counter((cable.far_name, cable.far_port) for cable, _ in matches)
    second_ports = {cable.far_name for cable, _ in matches if cable.far_port > 1}
    wanted = defaultdict(list)
    for host in hosts or ():
        wanted[_short(host)].append(host)
    owners = {}
    for cable, match in matches:
        same = [match[1]] if hosts is None else wanted[_short(match[1])]
        if len(same) == 1 and count[cable.far_name, cable.far_port] == 1 and _short(match[1]) != "localhost":
            port = f":{cable.far_port}" if cable.far_name in second_ports else ""
            owners[cable.far_guid] = same[0], devices.get(match[2], match[2]) + port
    return owners


def _short(host: str) -> str:
    return host.partition(".")[0].lower()
