"""Slow ports or routes that one switch would explain, if the map lacks it, or no table tells who takes it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median

from orchestrator.diagnosis.blame import outsiders
from orchestrator.diagnosis.collisions import ALIKE
from orchestrator.diagnosis.evidence import Evidence
from orchestrator.diagnosis.inference import Suspect
from orchestrator.diagnosis.observations import grouped
from orchestrator.topology import Port, Topology

ROW = 3  # slow ports on neighbouring nodes
LONG_ROW = 8  # neighbours in slow pairs; four faulty NICs hardly sit so close
MANY_LEAVES = 6  # it would take three bad uplinks of one depth
MANY_HOSTS = 6  # slow alike on one rail, wherever the inventory lists them


def behind_a_switch(suspects: Sequence[Suspect], topology: Topology) -> Iterator[list[Suspect]]:
    """Groups of suspects, none of which may be blamed."""
    of_port = {each.component.port: each for each in suspects if each.component.kind == "port"}
    unmapped = {port: each for port, each in of_port.items() if port not in topology.leaf_of}
    for row in _long_rows(unmapped.values(), topology):
        depth = median(of_port[port].depth for port in row if port in of_port)
        like = (port for port, each in unmapped.items() if abs(each.depth - depth) < ALIKE / 2)
        behind = {*row, *(port for port in like if port.nic == row[0].nic)}
        yield [unmapped.pop(port) for port in list(unmapped) if port in behind]
    for ports in _slow_alike(unmapped, topology):
        yield [unmapped[port] for port in ports if not outsiders(unmapped[port])]
    yield _slow_trays(suspects, topology)
    for switch in (each for each in suspects if each.component.kind == "switch"):
        rails = {port.nic for port in topology.switches[switch.component.switch or ""].ports}
        mapped = (each for port, each in of_port.items() if port in topology.leaf_of and port.nic in rails)
        if strays := [each for each in mapped if abs(each.depth - switch.depth) < ALIKE / 2]:
            yield strays


def _slow_trays(suspects: Sequence[Suspect], topology: Topology) -> list[Suspect]:
    """Nodes whose NVSwitches are in their rack, where the inventory names no racks."""
    trays = [
        each
        for each in suspects
        if each.component.kind in ("board", "gpu") and each.component.host not in topology.domain_of
        if each.first.kind.gpu and each.first.kind.gpu.nvlink_domain
    ]
    usual = median(each.depth for each in trays) if trays else 0
    alike = [each for each in trays if abs(each.depth - usual) < ALIKE / 2]
    return alike if len({each.component.host for each in alike}) >= MANY_HOSTS else []


def behind_a_spine(
    suspects: Sequence[Suspect], loose_ends: Sequence[Evidence], topology: Topology
) -> list[Suspect]:
    """Unknown routes that are slow alike on most leaves of their pods. Many still wait for their turn."""
    routes = [each for each in suspects if each.component.kind in ("route", "path") and each.first.crosses]
    routes = [each for each in routes if not any(map(topology.is_shared, each.bad[0].components))]  # or busy
    if not routes or routes[0].first.origin.traffic.links:
        return []
    depth = median(each.depth for each in routes)
    slow = [*loose_ends, *(item for each in routes for item in each.bad)]
    alike = [item.observation for item in slow if abs(item.level + item.excuse - depth) < ALIKE / 2]
    apart: set[str] = set()  # the leaves of pairs that have none in common, as one bad uplink's would
    for seen in alike:
        leaves = topology.switches.keys() & seen.flows.keys()
        apart.update(leaves if apart.isdisjoint(leaves) else ())
    pods = grouped(topology.switches, topology.levels[0].get if topology.levels else bool).values()
    as_slow = [each for each in routes if abs(each.depth - depth) < ALIKE / 2]
    named = {each.component.switch for each in as_slow}
    most = len(apart) >= MANY_LEAVES and any(2 * len(apart.intersection(pod)) >= len(pod) for pod in pods)
    if not (most or any(len(pod) > 1 and named.issuperset(pod) for pod in pods)):
        return []
    return as_slow


def _long_rows(suspects: Iterable[Suspect], topology: Topology) -> list[list[Port]]:
    """Neighbours that are slow with each other. Telling them apart would only crowd their uplinks."""
    contenders = (part for each in suspects for part in (each.component, *each.rivals) if part.kind == "port")
    by_nic = grouped({part.port for part in contenders}, lambda port: port.nic)
    rows = (
        (nic, row)
        for nic, ports in by_nic.items()
        for row in _rows([port.host for port in ports], topology, gap=2)
    )
    return sorted([Port(host, nic) for host in row] for nic, row in rows if len(row) >= LONG_ROW)


def _slow_alike(ports: Mapping[Port, Suspect], topology: Topology) -> Iterator[list[Port]]:
    by_host = grouped(ports, lambda port: port.host)
    for nics, hosts in grouped(by_host, lambda host: frozenset(port.nic for port in by_host[host])).items():
        usual = median(ports[port].depth for host in hosts for port in by_host[host])
        alike = [host for host in hosts if abs(ports[by_host[host][0]].depth - usual) < ALIKE]
        whole_nodes = len(alike) > 1 and 1 < len(nics) == len(topology.ports_of(alike[0]))
        if whole_nodes or (len(alike) >= MANY_HOSTS and 2 * len(alike) > len(by_host)):
            yield [port for host in alike for port in by_host[host]]
            hosts = [host for host in hosts if host not in alike]
        for row in _rows(hosts, topology):
            if len(row) > 1 and len(row) * len(nics) >= ROW:
                yield [port for host in row for port in by_host[host]]


def _rows(hosts: Sequence[str], topology: Topology, gap: int = 0) -> list[list[str]]:
    """Neighbours in the inventory, with at most `gap` others between two of them."""
    position = topology.position
    rows: list[list[str]] = []
    for host in sorted(hosts, key=position.__getitem__):
        if not rows or position[host] - position[rows[-1][-1]] > gap + 1:
            rows.append([])
        rows[-1].append(host)
    return rows
