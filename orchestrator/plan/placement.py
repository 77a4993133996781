"""Node sets that follow the leaves and the pods, and that cannot disturb each other."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeVar

from orchestrator.config.inventory import Kind
from orchestrator.topology import Topology

MAX_SETS = 64  # of several nodes, in one round: more would cost Slurm steps and tell nothing new
Item = TypeVar("Item")
NodeSet = tuple[str, ...]
Units = dict[frozenset[str], list[str]]
Levels = Sequence[Mapping[str, str]]  # as `Topology.levels`


def ladder(first: int, most: int) -> list[int]:
    return [2**power for power in range(most.bit_length()) if first <= 2**power < most] + [most]


def units_of(kind: Kind, topology: Topology, without: Collection[str] = ()) -> Units:
    """Hosts grouped by the leaves that they are cabled to. The empty set holds those with a NIC off the map."""
    units: Units = {}
    for host in kind.hosts:
        if host not in without:
            leaves = dict(topology.leaves_of(host))
            mapped = leaves.keys() >= kind.lanes.keys()
            units.setdefault(frozenset(leaves.values() if mapped else ()), []).append(host)
    return units


def node_sets(units: Units, nodes: int, turn: int = 0, levels: Levels = ()) -> list[NodeSet]:
    """Each `turn` starts further on, so that no node is in every set, or has the same partners each time."""
    if nodes == 1:
        return [(host,) for unit in units.values() for host in unit]
    units = _turned(units, nodes, turn)
    sets = list(_inside_leaves(units, nodes)) or _across_leaves(units, nodes, levels)
    if not sets:  # without a map, any two sets might share a link
        hosts = [host for _, unit in _in_order(units, levels) for host in unit]
        return [tuple(hosts[:nodes])] if len(hosts) >= nodes else []
    count = min(len(sets), MAX_SETS)
    return [
        sets[(i * len(sets) // count + turn) % len(sets) if count < len(sets) else i] for i in range(count)
    ]


def _turned(units: Units, nodes: int, turn: int) -> Units:
    """Where a leaf holds several sets, they move by one node; where one set runs at a time, by a whole set."""
    order = _rotated(list(units), turn if nodes > max(map(len, units.values()), default=0) else 0)
    return {leaves: _rotated(units[leaves], turn if leaves else turn * nodes) for leaves in order}


def _rotated(items: list[Item], steps: int) -> list[Item]:
    start = steps % max(len(items), 1)
    return items[start:] + items[:start]


def _inside_leaves(units: Units, nodes: int) -> Iterator[NodeSet]:
    for leaves, hosts in units.items():
        for start in range(0, len(hosts) - nodes + 1 if leaves else 0, nodes):
            yield tuple(hosts[start : start + nodes])


def _across_leaves(units: Units, nodes: int, levels: Levels) -> list[NodeSet]:
    """Sets climb no higher than they must: inside a pod if one holds them, else across pods, and so on."""
    order = _in_order(units, levels)
    for height in range(len(levels) + 1):
        blocks: dict[frozenset[str], Units] = {}
        for leaves, hosts in order:
            parts = _groups(leaves, levels[height - 1]) if height else leaves
            block = _groups(leaves, levels[height]) if height < len(levels) else frozenset()
            blocks.setdefault(block, {}).setdefault(parts, []).extend(hosts)
        taken: set[str] = set()
        if sets := [each for block in blocks.values() for each in _apart(block, nodes, taken)]:
            return sets
    return []


def _groups(leaves: frozenset[str], group_of: Mapping[str, str]) -> frozenset[str]:
    return frozenset(group_of[leaf] for leaf in leaves)


def _in_order(units: Units, levels: Levels) -> list[tuple[frozenset[str], list[str]]]:
    """Each group's units together, so that a ring leaves a group only once."""
    order = list(units.items())
    for group_of in levels:
        together: dict[frozenset[str], list[tuple[frozenset[str], list[str]]]] = {}
        for unit in order:
            together.setdefault(_groups(unit[0], group_of), []).append(unit)
        order = [unit for group in together.values() for unit in group]
    return order


def _apart(units: Units, nodes: int, taken: set[str]) -> Iterator[NodeSet]:
    """Each set has its leaves or pods, and so their uplinks, to itself. They are added to `taken`."""
    own: set[str] = set()
    members: list[str] = []
    for parts, hosts in units.items():
        if parts and taken.isdisjoint(parts):
            own |= parts
            members += hosts
            if len(members) >= nodes:
                yield tuple(members[:nodes])
                taken |= own
                own, members = set(), []
