"""Trials inside a node: each alone, and then the GPUs of a slow one in pairs."""

from collections.abc import Iterator
from itertools import islice

from orchestrator.config.inventory import Kind
from orchestrator.diagnosis.blame import hosts_in
from orchestrator.diagnosis.observations import grouped, hosts_of
from orchestrator.hunt.agenda import PAIRINGS, Agenda
from orchestrator.hunt.booking import Booking
from orchestrator.plan.matrix import tournament
from orchestrator.topology import Component

FEW_PEERS = 3  # with fewer like nodes, a node's GPUs are compared with each other as well
CONTROLS = 2


def book_untried(booking: Booking, agenda: Agenda) -> None:
    topology = agenda.topology
    inside = [seen for seen in agenda.diagnosis.observations if not seen.nics]
    tried, in_pairs = (
        set(hosts_of(inside)),
        set(hosts_of(seen for seen in inside if len(seen.trial.gpus) == 2)),
    )
    for host, kind in topology.kinds.items():
        # One rank in host memory shows only that its node is there, which any other trial shows too.
        if host not in tried and (not topology.host_memory or len(kind.hosts) == 1):
            booking.add_node([booking.make.alone(host)])
        elif len(kind.hosts) < FEW_PEERS and _is_switched(kind) and host not in in_pairs | agenda.out_hosts:
            _book_pairs(host, booking, agenda)


def book_suspects(booking: Booking, agenda: Agenda) -> None:
    for case in agenda.open_cases:
        host, first = case.component.host, case.suspect.first
        if (case.symptom == "below" and first.nics) or case.suspect.bad[-1].observation.is_between_trays:
            continue
        if case.component.kind == "domain":
            for each in hosts_in(part for part in case.suspect.rivals if part.kind == "gpu"):
                _book_pairs(each, booking, agenda)
        elif not host:
            hosts = (
                agenda.diagnosis.hosts_of(case) if case.component.kind == "cluster" and not first.nics else ()
            )
            for each in hosts[booking.number % 2 :: max(len(hosts) // 4, 1)]:
                _book_alone(each, booking, agenda)
        elif (
            case.symptom == "slow" and not first.nics and any(part.kind == "gpu" for part in case.contenders)
        ):
            _book_pairs(host, booking, agenda)
        elif not case.port:
            _book_alone(host, booking, agenda)
    for fact in agenda.diagnosis.facts.all:
        if (
            fact.host
            and not fact.confirmed
            and len(fact.observations[0].hosts) == 1
            and not fact.observations[0].nics
        ):
            _book_alone(fact.host, booking, agenda)
    for item, _ in agenda.loose_ends:
        if not (item.observation.nics or item.observation.is_between_trays):
            whole = len(item.observation.trial.gpus) >= item.observation.kind.gpus
            (_book_alone if whole else _book_pairs)(item.observation.hosts[0], booking, agenda)
    for host in (*_may_be_dead(agenda), *_not_cleared(agenda)):
        _book_alone(host, booking, agenda)


def _may_be_dead(agenda: Agenda) -> Iterator[str]:
    """A node that has died fails over the network just as its port would, and only a trial alone tells."""
    for case in agenda.diagnosis.cases:
        if case.symptom == "failing" and case.port:
            since = (seen for seen in agenda.diagnosis.observations if seen.round > case.suspect.rounds[0])
            own = (seen for seen in since if case.port.host in seen.hosts)
            if not any(len(seen.hosts) == 1 or not seen.result.flaw for seen in own):
                yield case.port.host


def _not_cleared(agenda: Agenda) -> list[str]:
    """Nodes that were a little slow alone."""
    if agenda.diagnosis.origin.one_machine:
        return []
    suspects = {part.host for part in agenda.suspects if part.kind in ("gpu", "board")}
    timed = hosts_of(
        item.observation for item in agenda.diagnosis.speed if not (item.observation.nics or item.bad)
    )
    return [
        host
        for host in timed
        if host not in suspects and not agenda.coverage.is_cleared(Component("gpu", host, gpu=0))
    ]


def _book_alone(host: str, booking: Booking, agenda: Agenda) -> None:
    if host not in booking.hosts and host not in agenda.out_hosts:
        booking.add_node([booking.make.alone(host)])


def _book_pairs(host: str, booking: Booking, agenda: Agenda) -> None:
    kind = agenda.topology.kinds[host]
    if kind.gpus < 4 or agenda.topology.host_memory:
        _book_alone(host, booking, agenda)
        return
    if host in booking.hosts or host in agenda.out_hosts:
        return
    turns = list(tournament(kind.gpus))
    pairs = turns[booking.number % len(turns)]
    booking.add_node([booking.make.inside(host, pair, "GPUs in pairs") for pair in pairs])
    # Without an NVSwitch, a pair compares only with the same pair of other nodes.
    for peer in () if _is_switched(kind) else _spare_nodes(kind, booking, agenda, 2, host):
        booking.add_node([booking.make.inside(peer, pair, "GPUs in pairs") for pair in pairs])


def book_controls(booking: Booking, agenda: Agenda) -> None:
    """A node that is suspected as a whole needs a healthy one beside it."""
    whole = {case.component.host for case in agenda.open_cases if case.component.kind in ("board", "node")}
    alone = (
        trial.hosts[0] for trial in booking.trials if len(trial.hosts) == 1 and not trial.settings.loopback
    )
    topology = agenda.topology
    for (kind, _), hosts in grouped(
        alone, lambda host: (topology.kinds[host], topology.domain_of.get(host))
    ).items():
        if whole.issuperset(hosts):
            for host in _spare_nodes(kind, booking, agenda, kind.gpus, hosts[0]):
                booking.add_node([booking.make.alone(host)])


def _spare_nodes(kind: Kind, booking: Booking, agenda: Agenda, gpus: int, near: str) -> list[str]:
    """Healthy nodes for controls, less those that already run such a trial."""
    suspects = {part.host for part in agenda.suspects}
    inside = (trial for trial in booking.trials if len(trial.hosts) == 1 and len(trial.gpus) == gpus)
    running = {trial.hosts[0] for trial in inside} - suspects
    domain_of = agenda.topology.domain_of
    like = [host for host in kind.hosts if domain_of.get(host) == domain_of.get(near)]
    idle = (host for host in like if host not in booking.hosts and host not in agenda.out_hosts)
    return list(
        islice(
            (host for host in idle if host not in suspects),
            max(CONTROLS - len(running.intersection(like)), 0),
        )
    )


def _is_switched(kind: Kind) -> bool:
    return kind.gpu is not None and kind.gpu.nvswitch and kind.gpus >= PAIRINGS + 1
