"""The entries of `fabric.switches`: the spines and cores above the leaves that an inventory lists."""

from collections.abc import Iterable, Mapping

from orchestrator.nodes.discover.leaves import LeafEntry
from orchestrator.topology import tiers
from orchestrator.topology.adapters import Cabling
from orchestrator.wording import natural

Children = Mapping[str, Iterable[str]]


def children_in(cabling: Cabling) -> Children:
    links = ((switch, cable.far_name) for switch, own in cabling.uplinks.items() for cable in own)
    neighbours = tiers.neighbours_of(links)
    adapters = {switch: len(own) for switch, own in cabling.adapters.items()}
    tier = tiers.of_cabling(neighbours, cabling.leaves, adapters)
    return {
        switch: [other for other in neighbours[switch] if tier[other] < tier[switch]] for switch in neighbours
    }


def above(leaves: list[LeafEntry], children: Children) -> dict[str, list[str]]:
    """Each switch with its children, by the names that they have in the inventory. Lower switches come first."""
    entries: dict[str, set[str]] = {}
    for leaf in leaves:
        for switch in leaf.switches or (leaf.name,):
            entries.setdefault(switch, set()).add(leaf.name)
    taken = entries.keys() | {leaf.name for leaf in leaves}
    waiting = {switch: set(children[switch]) for switch in sorted(children.keys() - taken, key=natural)}
    found: dict[str, list[str]] = {}
    while ready := [switch for switch, own in waiting.items() if own.isdisjoint(waiting)]:
        for switch in ready:
            if names := {name for child in waiting.pop(switch) for name in entries.get(child, ())}:
                found[switch], entries[switch] = sorted(names, key=natural), {switch}
    return found
