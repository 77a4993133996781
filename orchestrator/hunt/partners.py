"""The choice of a partner for a port."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from orchestrator.hunt.agenda import Agenda
from orchestrator.hunt.booking import Booking
from orchestrator.topology import Component, Port

CONTROLS = "controls"
CANDIDATES = 12  # looking further finds no better partner, and costs time on a large cluster
REACH = 3  # neighbours on one side that are tried before the other side
FEW_NODES = 3  # with fewer, a node's own NICs serve as partners too


def neighbours(port: Port, agenda: Agenda) -> Iterator[Port]:
    """The other ports of its rail, nearest in the inventory first."""
    topology = agenda.topology
    ports = topology.rails[topology.rail_of(port)]
    middle = topology.position[port.host] - topology.position[ports[0].host]
    # A node at the edge of a leaf has its mates on one side only, so the sides alternate.
    last = agenda.pairs_of.get(port, [None])[-1]
    side = (
        -1
        if last and max(map(topology.position.__getitem__, last.hosts)) > topology.position[port.host]
        else 1
    )
    for distance in range(1, len(ports), REACH):
        steps = range(distance, distance + REACH)
        indexes = (middle + way * step for way in (side, -side) for step in steps)
        yield from (ports[index] for index in indexes if 0 <= index < len(ports))


def leaf_mates(port: Port, agenda: Agenda) -> Iterable[Port]:
    """Without a map, neighbours are the likeliest to share a leaf."""
    topology = agenda.topology
    if port not in topology.leaf_of:
        return neighbours(port, agenda)
    kind, position = topology.kinds[port.host], topology.position
    on_leaf = topology.switches[topology.leaf_of[port]].ports
    mates = (other for other in on_leaf if other.nic == port.nic and topology.kinds[other.host] is kind)
    return sorted(mates, key=lambda other: abs(position[other.host] - position[port.host]))


def pair_up(
    end: Component, booking: Booking, accept: Callable[[Port], bool], purpose: str, far: bool = False
) -> bool:
    """Books a trial of a port in one direction, with the best partner that `accept` allows, if there is one."""
    partner = (
        find_partner(end, booking, accept, far, new=purpose != CONTROLS)
        if booking.is_free(end.port)
        else None
    )
    if partner:
        pair = in_order(end, partner)
        booking.add_pair(*pair, booking.make.pair(pair, purpose), booking.light_load(*pair))
    return partner is not None


def find_partner(
    end: Component, booking: Booking, accept: Callable[[Port], bool], far: bool = False, new: bool = True
) -> Port | None:
    """The one that it has met least: inside its leaf if there is a new one, unless `far`."""
    port, agenda = end.port, booking.agenda
    topology = agenda.topology

    def first(ports: Iterable[Port]) -> list[Port]:
        fitting = (
            other
            for other in ports
            if booking.is_free(other)
            and accept(other)
            and booking.fits(port, other, booking.light_load(port, other))
        )
        return list(islice(fitting, CANDIDATES))

    def met(other: Port) -> int:
        return agenda.meetings[in_order(end, other)]

    def distance(other: Port) -> int:
        return abs(topology.position[other.host] - topology.position[port.host])

    near = first(leaf_mates(port, agenda))
    if port not in topology.leaf_of:  # a new partner is not worth the risk of a long path
        close = [other for other in near if distance(other) <= REACH]
        if not new and topology.kinds[port.host].hosts[FEW_NODES:]:
            return min(close, key=distance, default=None)
        near = close or near[:1]
    if near and not far and not min(map(met, near)):
        return min(near, key=met)
    elsewhere = neighbours(port, agenda) if port in topology.leaf_of else ()
    across = first(other for other in elsewhere if booking.is_free(other) and booking.may_cross(port, other))
    may_loop = len(topology.kinds[port.host].hosts) < FEW_NODES and not topology.host_memory
    gpu_of = topology.gpus_by_nic(topology.kinds[port.host])
    mates = (other for other in topology.ports_of(port.host) if gpu_of[other.nic] != gpu_of[port.nic])
    own = first(mates) if may_loop and not topology.is_striped(topology.kinds[port.host]) else []
    return min(chain(across, near, own) if far else chain(near, across, own), key=met, default=None)


def in_order(end: Component, partner: Port) -> tuple[Port, Port]:
    """Sender first, where trials go one way."""
    return (partner, end.port) if end.detail == "receive" else (end.port, partner)
