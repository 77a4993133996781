"""Trials of NICs and their switches: the survey, repeats, suspects with known-good partners, and controls."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from itertools import islice

from orchestrator.diagnosis import Case
from orchestrator.diagnosis.baseline import expected_alone
from orchestrator.diagnosis.blame import HUNT, outsiders
from orchestrator.diagnosis.contrasts import may_be_acs
from orchestrator.diagnosis.evidence import Evidence
from orchestrator.diagnosis.observations import grouped
from orchestrator.hunt.agenda import PAIRINGS, Agenda
from orchestrator.hunt.booking import Booking
from orchestrator.hunt.partners import CONTROLS, REACH, find_partner, in_order, leaf_mates, pair_up
from orchestrator.hunt.trials import without_gdr
from orchestrator.topology import Component, Port

NEAR_THE_WIRE = 0.9  # of the link rate; a baseline this high cannot be that of slow ports
LEAST_CONTROLS = 3  # enough to tell a slow round, though one of them dips
SAMPLE = 4  # pairs that stand for a whole switch, or a whole cluster


def _book_any(ports: Iterable[Port], count: int, booking: Booking, purpose: str) -> None:
    """Up to `count` pairs of these ports with each other. Leaves and ports that had the fewest come first."""
    agenda, pool = booking.agenda, dict.fromkeys(ports)
    leaf_of = agenda.topology.leaf_of
    inside = Counter(leaf_of.get(seen.ports[0]) for seen in agenda.pairs if not seen.crosses)
    for port in sorted(
        pool, key=lambda port: (inside[leaf_of.get(port)], len(agenda.pairs_of.get(port, ())))
    ):
        if count > 0:
            count -= pair_up(_either_end(port, booking), booking, pool.__contains__, purpose)


def _either_end(port: Port, booking: Booking) -> Component:
    """Where trials go one way, the directions take turns."""
    return booking.agenda.topology.ends_of(port)[booking.number % 2 - 1]


def book_baseline(booking: Booking, agenda: Agenda) -> None:
    """If each first pair held a slow port, all would read alike. New partners, under a light load, would tell."""
    topology = agenda.topology
    for kind, pairs in grouped(agenda.pairs, lambda seen: seen.kind).items():
        cases = [case for case in agenda.bad_everywhere if case.suspect.first.kind is kind]
        timed = [seen for seen in pairs if seen.samples]
        ports = list(filter(agenda.is_usable, (topology.ports_of(host)[0] for host in kind.hosts)))
        if any(case in agenda.open_cases or case.component.kind == "launch" for case in cases):
            _book_any(ports, min(SAMPLE, max(len(ports) // 4, 1)), booking, "the baseline")
        elif timed and not cases and len(ports) > 2:
            wire = expected_alone(timed[0]).high or math.inf
            confirmed = agenda.diagnosis.baselines.peers[timed[0].peer_group].rate >= NEAR_THE_WIRE * wire
            needed = PAIRINGS if len(ports) < 2 * SAMPLE and not topology.host_memory else 2
            if not confirmed and len({seen.round for seen in timed}) < needed:
                _book_any(filter(agenda.is_unsuspected, ports), SAMPLE, booking, "the baseline")
        for case in (case for case in cases if case.symptom == "below" and may_be_acs(case.suspect)):
            if not case.gdr or len(case.gdr.trials) < 2:
                _book_without_gdr(next(filter(booking.is_free, ports), None), booking, agenda)


# Suspects


def book_suspects(booking: Booking, agenda: Agenda) -> None:
    _book_contrasts(booking, agenda)
    for case in agenda.open_cases:
        # On a small cluster its probes take every port, so they give way to what else its proof needs.
        if case.standing == "unproved" and case.suspect.odds >= HUNT.odds and booking.number % 2:
            _vouch(case, booking, agenda)
        if case.component.kind == "switch":
            rivals = [part for part in case.suspect.rivals if part.kind == "port"]
            for end in rivals[::-1] if booking.number % 2 else ():
                _probe(end, booking, agenda)
            _probe_switch(case.component.switch or "", booking, agenda)
        elif case.symptom != "below" and booking.gives_a_turn(
            case.suspect.bad[-1], bool(case.port) and case.standing == "contested"
        ):
            for end in (part for part in case.contenders if part.kind == "port"):
                _probe(end, booking, agenda)
            if case.port:
                _vouch(case, booking, agenda)
    for fact in agenda.diagnosis.facts.all:
        if fact.host and not fact.confirmed and (nics := fact.observations[0].nics):
            _probe(agenda.topology.ends_of(Port(fact.host, fact.nic or nics[0]))[0], booking, agenda)


def _probe(end: Component, booking: Booking, agenda: Agenda) -> None:
    """With a known-good partner if there is any, and beside a control through the same switch."""
    port, good = end.port, agenda.known_good
    none_known = good.isdisjoint(agenda.topology.rails[agenda.topology.rail_of(port)])
    if agenda.is_usable(port) and (
        pair_up(end, booking, good.__contains__, "suspect NICs", _is_due_across(port, agenda))
        or (none_known and pair_up(end, booking, agenda.is_usable, "suspect NICs"))
    ):
        _control_beside(port, booking, agenda)


def _is_due_across(port: Port, agenda: Agenda) -> bool:
    """The map may have it on the wrong leaf, where its trials inside are really the longer ones."""
    crossings = [seen.crosses for seen in agenda.pairs_of.get(port, ())]
    return crossings[-2:] == [False, False] and port in agenda.topology.leaf_of


def _control_beside(port: Port, booking: Booking, agenda: Agenda) -> None:
    leaf_of, good = agenda.topology.leaf_of, agenda.known_good
    leaf = leaf_of.get(port)
    controls = (pair for pair in booking.pairs if good.issuperset(pair))
    if any(leaf in map(leaf_of.get, pair) for pair in controls):
        return
    on_leaf = agenda.topology.switches[leaf].ports if leaf else leaf_mates(port, agenda)
    # Its earlier partners come first, since they have to be shown good again.
    partners = (other for seen in reversed(agenda.pairs_of.get(port, ())) for other in seen.ports)
    for other in (*(other for other in partners if leaf_of.get(other) == leaf), *on_leaf):
        if other in good and pair_up(
            agenda.topology.ends_of(other)[-1], booking, good.__contains__, CONTROLS
        ):
            return


def _vouch(case: Case, booking: Booking, agenda: Agenda) -> None:
    """Shows that the partners and the switch of a suspect's bad trials are still good."""
    blame = agenda.diagnosis.blame[case.symptom]
    pairs = [item for item in case.suspect.bad if not item.observation.is_large]
    for part in dict.fromkeys(
        part for item in pairs[-PAIRINGS:] for part in blame.unvouched(case.suspect, item)
    ):
        if part.kind == "port" and agenda.is_unsuspected(part.port):
            pair_up(part, booking, agenda.known_good.__contains__, CONTROLS)
        elif part.kind == "switch" and part.switch in agenda.suspect_leaves:  # is the port slower still?
            others = (port for port in agenda.topology.switches[part.switch].ports if port != case.port)
            _book_any(filter(agenda.is_usable, others), 1, booking, CONTROLS)
    if case.port and any(part.kind == "switch" for part in case.suspect.rivals):
        _control_beside(case.port, booking, agenda)


def _probe_switch(leaf: str, booking: Booking, agenda: Agenda) -> None:
    """Pairs inside it leave the uplinks out, and one across has only one port of it."""

    def crossings(port: Port) -> int:
        own = (
            seen for other in agenda.topology.ports_of(port.host) for seen in agenda.pairs_of.get(other, ())
        )
        return sum(seen.crosses for seen in own)

    ports = list(filter(agenda.is_usable, agenda.topology.switches[leaf].ports))
    port = min(filter(booking.is_free, ports), key=crossings, default=None)
    if port and (
        len(ports) not in (2, 4) or booking.number % 2
    ):  # on a tiny leaf it would displace a pair inside
        pair_up(
            _either_end(port, booking), booking, agenda.known_good.__contains__, "a suspect switch", far=True
        )
    _book_any(ports, SAMPLE, booking, "a suspect switch")


def _book_contrasts(booking: Booking, agenda: Agenda) -> None:
    """One trial without GDR for a slow NIC. Up to three for a node whose NICs are all slow, since one may dip."""
    slow = (case for case in agenda.diagnosis.cases if case.symptom == "slow" and case.port)
    for host, cases in grouped(slow, lambda case: case.component.port.host).items():
        if any(case.is_acs for case in cases):
            continue
        tried = sum(len(case.gdr.trials) for case in cases if case.gdr)
        whole_node = len(cases) >= len(agenda.topology.ports_of(host))
        for case in sorted(cases, key=lambda case: bool(case.gdr)):
            due = case.standing != "unproved" or (len(cases) > 1 and not outsiders(case.suspect))
            wanted = tried < PAIRINGS if whole_node else not case.gdr
            if due and wanted and may_be_acs(case.suspect):
                _book_without_gdr(case.port, booking, agenda)
                break


def _book_without_gdr(port: Port | None, booking: Booking, agenda: Agenda) -> None:
    if port and booking.is_free(port) and agenda.may_turn_gdr_off:
        end = agenda.topology.ends_of(port)[0]
        known_good = find_partner(end, booking, agenda.known_good.__contains__)
        if partner := known_good or find_partner(end, booking, agenda.is_usable):
            trial = without_gdr(booking.make.pair((port, partner), ""))
            booking.add_pair(port, partner, trial, booking.light_load(port, partner))


# Trials that went badly once


def book_repeats(booking: Booking, agenda: Agenda) -> None:
    """Most are chance, which the same trial again shows with one launch. Where chance is rare, each port is probed."""
    for case in agenda.open_cases:
        if case.component.kind == "path" and not case.suspect.rivals:
            _repeat(case.suspect.bad[-1], booking, agenda)
    for item, unrefuted in agenda.loose_ends:
        seen, kinds = item.observation, {part.kind for part in unrefuted}
        if len(seen.ports) != 2 or "uplinks" in kinds:
            continue
        first_time = agenda.meetings[seen.ports[0], seen.ports[1]] == 1
        if "port" in kinds and (agenda.chance_is_rare or not first_time or "path" not in kinds):
            ends = [part for part in unrefuted if part.kind == "port" and booking.is_free(part.port)]
            again = any(len(agenda.pairs_of[end.port]) > PAIRINGS + 1 for end in ends)
            for end in ends if booking.gives_a_turn(item, again) else ():
                _probe(end, booking, agenda)
        # On the map, a slow pair has no parts but its ports, switches and routes.
        elif kinds != {"path"} or not seen.rate or seen.ports[0] not in agenda.topology.leaf_of:
            _repeat(item, booking, agenda)


def _repeat(item: Evidence, booking: Booking, agenda: Agenda) -> None:
    seen = item.observation
    if len(seen.ports) != 2 or not all(map(agenda.is_usable, seen.ports)):
        return
    one, other = seen.ports
    times = agenda.meetings[one, other]
    crowd = math.inf if seen.links else _crowd_for(seen.ports, times, booking)
    due = times < 3 * PAIRINGS and booking.fits(one, other, crowd)
    if due and booking.gives_a_turn(item, item.contested and times > 1):
        booking.add_pair(one, other, replace(seen.trial, purpose="repeats"), crowd)


def _crowd_for(pair: Sequence[Port], times_slow: int, booking: Booking) -> float:
    """Each time that a pair across leaves is slow, it runs again beside half as many."""
    switches = (booking.agenda.topology.switches[leaf] for leaf in booking.leaves(*pair))
    return max(min((each.most_uplinks >> times_slow for each in switches), default=math.inf), 1)


# The survey


def book_survey(booking: Booking, agenda: Agenda) -> None:
    """Ports that need a trial are paired with each other, and the rest with known-good ones."""
    if any(case.symptom == "failing" for case in agenda.bad_everywhere):
        return
    topology = agenda.topology
    ports = (port for rail in topology.rails.values() for port in rail if booking.is_free(port))
    ends = (end for port in ports if agenda.is_unsuspected(port) for end in topology.ends_of(port))
    wanted = dict.fromkeys(filter(agenda.wants, ends))
    for end in (end for end in wanted if booking.is_free(end.port)):
        far = _is_due_across(end.port, agenda)
        if not far and (mate := _mate_in_need(end, wanted, booking)):
            pair = in_order(end, mate)
            booking.add_pair(*pair, booking.make.pair(pair, "each NIC"))
        elif not pair_up(end, booking, agenda.known_good.__contains__, "each NIC", far):
            pair_up(end, booking, agenda.is_unsuspected, "each NIC")


def _mate_in_need(end: Component, wanted: Container[Component], booking: Booking) -> Port | None:
    agenda, port = booking.agenda, end.port
    opposite = 0 if end.detail == "receive" else -1
    for other in islice(leaf_mates(port, agenda), None if port in agenda.topology.leaf_of else 2 * REACH):
        is_new = not agenda.meetings[in_order(end, other)]
        if agenda.topology.ends_of(other)[opposite] in wanted and is_new and booking.fits(port, other):
            return other
    return None


def book_controls(booking: Booking, agenda: Agenda) -> None:
    """Pairs of known-good ports, far from each other, show whether a round was slow as a whole."""
    topology, good = agenda.topology, agenda.known_good

    def where(port: Port) -> object:
        return topology.leaf_of.get(port, topology.position[port.host] // SAMPLE)

    for kind, pairs in grouped(list(booking.pairs), lambda pair: topology.kinds[pair[0].host]).items():
        places: set[object] = set()
        controls = 0
        for pair in pairs:
            if all(port in good or port not in agenda.pairs_of for port in pair):
                controls += places.isdisjoint(map(where, pair))
                places.update(map(where, pair))
        step = max(len(kind.hosts) // SAMPLE, SAMPLE)
        spread = (host for start in range(SAMPLE) for host in kind.hosts[start::step])
        for port in (port for host in spread for port in topology.ports_of(host) if port in good):
            is_elsewhere = where(port) not in places or not topology.switches.keys() - places
            if controls < LEAST_CONTROLS and is_elsewhere and booking.is_free(port):
                controls += pair_up(topology.ends_of(port)[-1], booking, good.__contains__, CONTROLS)
                places.add(where(port))
