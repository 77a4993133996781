"""Trials of NVLink between the nodes of a domain, which NIC trials leave out. Each takes two whole nodes."""

import random
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from orchestrator.diagnosis import Case
from orchestrator.diagnosis.blame import hosts_in
from orchestrator.diagnosis.observations import grouped
from orchestrator.hunt.agenda import PAIRINGS, Agenda
from orchestrator.hunt.booking import Booking

SAMPLE, CONTROLS = 4, 2  # nodes that stand for a suspect domain, and for the others


class Domains:
    def __init__(self, booking: Booking, agenda: Agenda) -> None:
        self._booking, self._agenda, self._domain_of = booking, agenda, agenda.topology.domain_of
        self._members = grouped(self._domain_of, self._peers_of)
        pairs = [seen for seen in agenda.diagnosis.observations if seen.is_between_trays]
        self._met = Counter(frozenset(seen.hosts) for seen in pairs)
        self._tries = Counter(host for seen in pairs for host in seen.hosts)
        self._suspects = {part.host for part in agenda.suspects | agenda.unrefuted if part.kind != "port"}
        self._suspects.update(fact.host for fact in agenda.diagnosis.facts.all if not fact.nic)
        self._good = agenda.diagnosis.good_between_trays - self._suspects

    def _peers_of(self, host: str) -> object:
        return self._domain_of[host], self._agenda.topology.kinds[host]

    def book_suspects(self) -> None:
        agenda = self._agenda
        hosts: list[str] = []
        for case in agenda.open_cases:
            if case.component.kind == "domain":
                self._probe_domain(case)
            elif case.suspect.bad[-1].observation.is_between_trays:
                hosts += hosts_in(case.contenders)
        for fact in agenda.diagnosis.facts.all:
            if fact.host and not fact.confirmed and fact.observations[0].is_between_trays:
                hosts.append(fact.host)
        for item, unrefuted in agenda.loose_ends:
            if item.observation.is_between_trays:
                hosts += hosts_in(unrefuted)
        for host in dict.fromkeys(hosts):
            members = self._members[self._peers_of(host)]
            partners = [other for other in members if other in self._good] or members
            if self._pair(host, partners, "suspect nodes over NVLink"):
                self._control(members)

    def _probe_domain(self, case: Case) -> None:
        name, latest = case.component.domain, case.suspect.bad[-1].observation
        inside = [host for host in latest.kind.hosts if self._domain_of.get(host) == name]
        outside = [host for host in latest.kind.hosts if self._domain_of.get(host) not in (name, None)]
        healthy = [host for host in outside if host not in self._suspects]
        # If half the trays are faulty, any fixed order may put one in every pair.
        random.Random(self._booking.number).shuffle(inside)
        if latest.is_between_trays:
            for host in inside:
                self._pair(host, inside, "a suspect domain")
            for host in islice(filter(self._is_idle, healthy), CONTROLS):
                self._pair(host, self._members[self._peers_of(host)], "controls")
        elif not any(part.kind == "gpu" for part in case.suspect.rivals):  # its GPUs go first, in pairs
            for hosts, count in ((inside, SAMPLE), (healthy, CONTROLS)):
                for host in islice(filter(self._is_idle, hosts), count):
                    self._booking.add_node([self._booking.make.alone(host)])

    def _control(self, members: Iterable[str]) -> None:
        """In the same domain, if it has two good nodes to spare."""
        running = (trial for trial in self._booking.trials if trial.settings.mnnvl)
        if any(self._good.issuperset(trial.hosts) for trial in running):
            return
        for own in (members, *self._members.values()):
            good = [host for host in own if host in self._good and self._is_idle(host)]
            if good and self._pair(good[0], good, "controls"):
                return

    def book_survey(self) -> None:
        suspect_domains = {part.domain for part in self._agenda.suspects if part.kind == "domain"}
        for members in self._members.values():
            wanted = [
                host
                for host in members
                if host not in self._good and host not in self._suspects and self._tries[host] < PAIRINGS
                if self._domain_of[host] not in suspect_domains
            ]
            good = [host for host in members if host in self._good]
            for host in wanted:
                if not self._pair(host, wanted, "NVLink between nodes"):
                    self._pair(host, good, "NVLink between nodes")

    def _is_idle(self, host: str) -> bool:
        return host not in self._booking.hosts and host not in self._agenda.out_hosts

    def _pair(self, host: str, others: Iterable[str], purpose: str) -> bool:
        """With the idle one that it has met least, and that has had the fewest trials."""
        idle = (other for other in others if other != host and self._is_idle(other))
        partner = min(
            idle, key=lambda other: (self._met[frozenset((host, other))], self._tries[other]), default=None
        )
        if not (partner and self._is_idle(host)):
            return False
        self._booking.add(self._booking.make.between_trays((host, partner), purpose))
        return True
