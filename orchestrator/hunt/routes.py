"""Pairs across leaves: suspect routes alone, and a leaf's uplinks under full load."""

from collections import Counter
from collections.abc import Iterator, Sequence

from orchestrator.diagnosis import Case
from orchestrator.diagnosis.capacity import full_load
from orchestrator.diagnosis.observations import grouped
from orchestrator.hunt.agenda import Agenda
from orchestrator.hunt.booking import Booking
from orchestrator.topology import Component, Port
from orchestrator.topology.routing import unknown_static

MOST_LOADS = 14  # of a leaf under ECMP, where other jobs spoil one in four
MATES = 8  # leaves that are tried as a leaf's partner


def book_suspects(booking: Booking, agenda: Agenda) -> None:
    for case in agenda.open_cases:
        kind, latest = case.component.kind, case.suspect.bad[-1]
        routes = [part for part in case.contenders if part.kind == "route"]
        if kind == "route" and case.is_sure:
            routes = agenda.diagnosis.blame[case.symptom].far_side(case.suspect)[:1] or routes
        if routes and kind in ("route", "path", "switch"):
            if booking.gives_a_turn(latest, latest.contested or case.standing == "contested"):
                _probe(routes, case, booking, agenda)
        elif kind == "uplinks":
            # Its partners must be shown good with each other. Among few leaves, that takes a round of its own.
            partners = (
                agenda.diagnosis.blame[case.symptom].unvouched(case.suspect, latest) if case.is_sure else []
            )
            for part in (
                *(part for part in partners if part.kind == "uplinks" and booking.number % 2),
                case.component,
            ):
                book_load(part.switch or "", booking, agenda)


def _routes(one: Port, other: Port, agenda: Agenda) -> list[Component]:
    topology = agenda.topology
    there = unknown_static(topology, topology.leaf_of[one], other)
    return there if topology.host_memory else there + unknown_static(topology, topology.leaf_of[other], one)


def _probe(routes: Sequence[Component], case: Case, booking: Booking, agenda: Agenda) -> None:
    """Alone on its leaves, by a pair that halves its rivals, or else from a leaf that it has not yet met."""
    topology = agenda.topology
    target, contenders = routes[0].port, set(routes)
    home = topology.leaf_of[target]
    if not agenda.is_usable(target):
        return
    earlier = Counter(
        topology.leaf_of.get(port) for item in case.suspect.bad for port in item.observation.ports
    )
    others = (leaf for leaf in topology.leaves_on[topology.rail_of(target)] if leaf != home)
    through = (leaf for leaf in others if not contenders.isdisjoint(unknown_static(topology, leaf, target)))
    leaves = sorted(through, key=lambda leaf: -earlier[leaf])[:MATES]
    sources = (
        port
        for leaf in leaves
        for port in topology.switches[leaf].ports
        if topology.rail_of(port) == topology.rail_of(target)
        and agenda.is_usable(port)
        and booking.fits(port, target, 1)
    )

    def badness(source: Port) -> tuple[float, ...]:
        taken = _routes(source, target, agenda)
        kept = len(contenders.intersection(taken))
        strangers = len(agenda.suspects.intersection(taken) - contenders)
        leaf = topology.leaf_of[source]
        return (
            source not in agenda.known_good,
            strangers + (leaf in bad_leaves(agenda)),
            abs(kept - len(contenders) / 2),
            earlier[leaf],
            agenda.meetings[source, target],
        )

    if source := min(sources, key=badness, default=None):
        booking.add_pair(
            source, target, booking.make.pair((source, target), "suspect routes", static=True), 1
        )


def bad_leaves(agenda: Agenda) -> set[str]:
    """Leaves whose uplinks need no more trials, and would spoil those of others."""
    settled = (case for case in agenda.diagnosis.cases if case not in agenda.open_cases)
    links = (part for case in settled for part in case.contenders if part.kind in ("route", "uplinks"))
    leaves = {part.switch or "" for part in links} | agenda.suspect_leaves
    if agenda.diagnosis.other_jobs_stay:
        leaves.update(name for name, switch in agenda.topology.switches.items() if switch.shared)
    return leaves


def book_load(leaf: str, booking: Booking, agenda: Agenda) -> None:
    """As many flows as the leaf is built for, to a leaf that it has not yet been loaded with."""
    topology, exchanges = agenda.topology, agenda.diagnosis.exchanges
    switch = topology.switches[leaf]
    earlier = Counter(partner for exchange in exchanges.full.get(leaf, ()) for partner in exchange.partners)
    suspects = {part.switch for part in agenda.suspects} | bad_leaves(agenda)
    mates = sorted(mates_of(leaf, agenda), key=lambda mate: (mate in suspects, earlier[mate]))
    for mate in (mate for mate in mates if not (booking.flows[leaf] or booking.flows[mate])):
        own, others = (grouped(ready_ports(name, booking, agenda), topology.rail_of) for name in (leaf, mate))
        pairs = [pair for rail in own for pair in zip(own[rail], others.get(rail, ()), strict=False)]
        both = switch, topology.switches[mate]
        room = min(full_load(each, topology) if topology.ecmp else each.most_uplinks for each in both)
        least = room if topology.ecmp else full_load(switch, topology)
        if min(len(pairs), room) >= least and booking.fits(*pairs[0]):
            for pair in pairs[:room]:
                # Under ECMP the load is static, since adaptive routing would steer round a bad uplink.
                booking.add_pair(*pair, booking.make.pair(pair, "uplinks under load", topology.ecmp), 0)
            return


def book_sprayed_survey(booking: Booking, agenda: Agenda) -> None:
    """Under ECMP no route can be taken again, so each leaf's uplinks are loaded together."""
    exchanges, bad = agenda.diagnosis.exchanges, bad_leaves(agenda)
    for leaf in agenda.topology.switches:
        rounds = {exchange.pairs[0].round for exchange in exchanges.of.get(leaf, ())}
        in_question = Component("uplinks", switch=leaf) in agenda.unrefuted
        wanted = in_question or not exchanges.has_passed(leaf)
        if wanted and leaf not in bad and len(rounds) < MOST_LOADS and not booking.flows[leaf]:
            book_load(leaf, booking, agenda)


def mates_of(leaf: str, agenda: Agenda) -> Iterator[str]:
    """The next leaves that share a rail with it."""
    topology = agenda.topology
    for rail in dict.fromkeys(map(topology.rail_of, topology.switches[leaf].ports)):
        leaves = topology.leaves_on.get(rail, [leaf])
        start = leaves.index(leaf)
        yield from (leaves[(start + step) % len(leaves)] for step in range(1, min(len(leaves), MATES + 1)))


def ready_ports(leaf: str, booking: Booking, agenda: Agenda) -> list[Port]:
    topology = agenda.topology
    tested = (port for port in topology.switches[leaf].ports if topology.rail_of(port) in topology.rails)
    ready = (port for port in tested if agenda.is_unsuspected(port) and booking.is_free(port))
    # Two ports of one GPU cannot be in the same round.
    by_gpu = grouped(
        ready, lambda port: (port.host, topology.gpus_by_nic(topology.kinds[port.host])[port.nic])
    )
    return [ports[booking.number % len(ports)] for ports in by_gpu.values()]
