"""Node sets that follow the leaves, and that cannot disturb each other."""

from collections.abc import Collection, Iterator

from orchestrator.config.inventory import Inventory, Kind

MAX_SETS = 64  # of several nodes, in one round: more would cost Slurm steps and tell nothing new
NodeSet = tuple[str, ...]
Units = dict[frozenset[str], list[str]]


def units_of(kind: Kind, inventory: Inventory, without: Collection[str] = ()) -> Units:
    """Hosts grouped by the leaves that they are cabled to. The empty set holds those with a NIC off the map."""
    units: Units = {}
    for host in kind.hosts:
        if host not in without:
            mapped = all(inventory.leaf_of(host, nic) for nic in kind.lanes)
            units.setdefault(inventory.leaves_of(host) if mapped else frozenset(), []).append(host)
    return units


def node_sets(units: Units, nodes: int) -> list[NodeSet]:
    hosts = [host for unit in units.values() for host in unit]
    if nodes == 1:
        return [(host,) for host in hosts]
    sets = list(_inside_leaves(units, nodes)) or list(_across_leaves(units, nodes))
    if not sets:  # without a map, any two sets might share a link
        return [tuple(hosts[:nodes])] if len(hosts) >= nodes else []
    count = min(len(sets), MAX_SETS)
    return [sets[i * len(sets) // count] for i in range(count)]


def _inside_leaves(units: Units, nodes: int) -> Iterator[NodeSet]:
    for leaves, hosts in units.items():
        for start in range(0, len(hosts) - nodes + 1 if leaves else 0, nodes):
            yield tuple(hosts[start : start + nodes])


def _across_leaves(units: Units, nodes: int) -> Iterator[NodeSet]:
    """Each set has its leaves, and so their uplinks, to itself."""
    taken: set[str] = set()
    own: set[str] = set()
    members: list[str] = []
    for leaves, hosts in units.items():
        if leaves and taken.isdisjoint(leaves):
            own |= leaves
            members += hosts
            if len(members) >= nodes:
                yield tuple(members[:nodes])
                taken |= own
                own, members = set(), []
