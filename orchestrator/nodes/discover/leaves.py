"""The entries of `fabric.leaves`, from cables or from Slurm's topology. They claim no cable that is not there."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from orchestrator.nodes.answers import hosts_by
from orchestrator.nodes.peers import commonest
from orchestrator.nodes.saved import Topology
from orchestrator.topology.adapters import Cabling
from orchestrator.topology.ibnetdiscover import Cable
from orchestrator.wording import natural

Nics = Mapping[str, tuple[str, ...]]  # each host of the inventory, with its `nics`


@dataclass(frozen=True)
class LeafEntry:
    name: str
    hosts: list[str]
    nics: tuple[str, ...] = ()
    uplinks: int = 0
    remark: str = ""
    switches: tuple[str, ...] = ()  # where it stands for others than the one of its name


def from_topology(topology: Topology, nics: Nics) -> list[LeafEntry]:
    places = ((host, name) for name, hosts in topology.leaves.items() for host in hosts if host in nics)
    return [
        LeafEntry(
            "+".join(names),
            hosts,
            remark="UNKNOWN: which NIC is on which" if names[1:] else "",
            switches=names,
        )
        for names, hosts in _by_switches(places).items()
    ]


def from_cabling(cabling: Cabling, nics: Nics) -> list[LeafEntry]:
    uplinks = {switch: len(cabling.uplinks.get(switch, ())) for switch in cabling.leaves}
    usual = commonest(uplinks.values()) if uplinks else 0
    rails = [
        rail
        for switch, cables in cabling.leaves.items()
        if (rail := _rail(switch, cables, nics, uplinks[switch], usual))
    ]
    groups = _without_names(cabling, nics, uplinks, taken={rail.name for rail in rails})
    return sorted([*rails, *groups], key=lambda leaf: natural(leaf.name))


def _rail(switch: str, cables: list[Cable], nics: Nics, uplinks: int, usual: int) -> LeafEntry | None:
    """A leaf is a list of hosts times a list of NICs, so a host that is cabled otherwise is left out."""
    cabled: dict[str, set[str]] = {}
    for cable in cables:
        if cable.host and cable.nic in nics.get(cable.host, ()):
            cabled.setdefault(cable.host, set()).add(cable.nic)
    if not cabled:
        return None
    rail = Counter(frozenset(own) for own in cabled.values()).most_common(1)[0][0]
    if all(own == set(nics[host]) for host, own in cabled.items()):
        rail = frozenset()
    hosts = [host for host, own in cabled.items() if not rail or set() < rail & set(nics[host]) <= own]
    others = [f"{host} {nic}" for host, own in cabled.items() for nic in sorted(own - rail) if rail]
    remarks = [
        f"ODD: other leaves have {usual} uplinks" if uplinks < usual else "",
        f"ODD: also cabled here: {', '.join(others)}" if others else "",
    ]
    return LeafEntry(
        switch, hosts, tuple(sorted(rail, key=natural)), uplinks, "; ".join(filter(None, remarks))
    )


def _without_names(
    cabling: Cabling, nics: Nics, uplinks: Mapping[str, int], taken: set[str]
) -> Iterator[LeafEntry]:
    """Hosts whose devices' names are unknown cannot have rails, so their leaves make one entry."""
    nameless = [host for host, own in nics.items() if not own]
    places = ((host, cable.switch) for host in nameless for cable in cabling.by_host.get(host, ()))
    for switches, hosts in _by_switches(places).items():
        name = "+".join(switches)
        name += " (unnamed NICs)" * (name in taken)
        if switches[1:]:
            counts = ", ".join(str(uplinks[switch]) for switch in switches)
            remark = f"rails need the NICs' names; their uplinks: {counts}"
            yield LeafEntry(name, hosts, remark=remark, switches=switches)
        else:
            yield LeafEntry(name, hosts, uplinks=uplinks[switches[0]], switches=switches)


def _by_switches(places: Iterable[tuple[str, str]]) -> dict[tuple[str, ...], list[str]]:
    switches: dict[str, set[str]] = {}
    for host, switch in places:
        switches.setdefault(host, set()).add(switch)
    return hosts_by((host, tuple(sorted(own, key=natural))) for host, own in switches.items())
