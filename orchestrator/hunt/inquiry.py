"""Everything that a hunt knows, worked out afresh from its results: nodes, then NICs, then the fabric."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.config.inventory import Inventory
from orchestrator.hunt import failures, link_findings
from orchestrator.hunt.fabric import Fabric
from orchestrator.hunt.links import Links
from orchestrator.hunt.load import leaf_list
from orchestrator.hunt.nodes import Nodes
from orchestrator.hunt.partners import Partners
from orchestrator.hunt.readings import Reading, ids, read
from orchestrator.hunt.site import Site
from orchestrator.hunt.tally import SHARED, SLOW
from orchestrator.hunt.trials import Booking
from orchestrator.logs import fix_for
from orchestrator.model import EngineName, Round, Trial, Verdict, trial_id
from orchestrator.plan.timing import timeout_s
from orchestrator.results import Result
from orchestrator.wording import counted, hostlist

QUICK_HEALTHY_ROUNDS, QUICK_ROUNDS, MOST_ROUNDS = 3, 5, 12
ROUNDS_TO_EXPLAIN_A_RING = 3


class Inquiry:
    def __init__(
        self, inventory: Inventory, engine: EngineName, quick: bool, results: Sequence[Result]
    ) -> None:
        self._site = site = Site(inventory, engine, quick)
        self._readings = read(results, site)
        self._nodes = Nodes(site, self._readings)
        self._links = Links(site, self._readings, self._nodes)
        self._fabric = None if quick else Fabric(self._links)
        self._number = self._readings[-1].round + 1 if self._readings else 1
        # Trials that go one way take two rounds to test a link, and a resident probe's rounds are cheap.
        self._last_round = QUICK_ROUNDS * (1 + site.one_way) if quick else MOST_ROUNDS * (1 + site.resident)

    def next_round(self) -> Round | None:
        site, number = self._site, self._number
        if number > self._last_round or not (booked := self._book()):
            return None
        trials = tuple(replace(trial, id=trial_id(number, index)) for index, trial in enumerate(booked, 1))
        purpose = "; ".join(dict.fromkeys(trial.purpose for trial in trials))
        return Round(number, purpose, trials, timeout_s(trials, site.inventory, site.engine))

    def _book(self) -> list[Trial]:
        site, links, booking = self._site, self._links, Booking(self._site)
        if self._fabric and self._number > self._last_round - ROUNDS_TO_EXPLAIN_A_RING:
            self._fabric.book_overdue(booking)
            if booking.trials:
                return booking.trials
        partners = Partners(links, booking)
        only_suspects = site.quick and self._number > QUICK_HEALTHY_ROUNDS * (1 + site.one_way)
        least = SHARED if only_suspects else -math.inf
        ends = [end for end in links.open if links.suspicion(end) >= least or end not in links.tried]
        urgent = [end for end in ends if site.quick or site.resident or not links.is_likely_sound(end)]
        if not links.readings:
            partners.book(urgent)  # the NICs' first trials settle most of the cluster, so slow nodes wait
        suspects = {end.port.host for end in urgent if links.suspicion(end) >= SHARED}
        self._nodes.book(booking, links.trials, least, suspects)
        partners.book(urgent)
        retests = len(booking.trials)
        # A resident probe's rounds are too cheap to share.
        if self._fabric and not partners.crosses_leaves and not (retests and site.resident):
            self._fabric.book(booking)
        if len(booking.trials) > retests:
            if not site.resident:
                partners.book_inside_leaves(ends)
            return booking.trials
        partners.book(ends)
        near_guilt = SLOW / 2 if site.resident else 1.5 * SLOW
        if booking.trials and any(links.suspicion(end) > near_guilt for end in links.open):
            partners.book_controls()
        return booking.trials

    def verdict(self) -> Verdict:
        parts = [*self._nodes.verdicts(), *link_findings.verdicts(self._links)]
        parts += self._fabric.verdicts() if self._fabric else ()
        findings = tuple(finding for part in parts for finding in part.findings)
        blamed = {finding.host for finding in findings}
        parts += self._limits()
        named = blamed | self._nodes.out
        parts += self._loose_ends([each for each in self._readings if named.isdisjoint(each.trial.hosts)])
        return Verdict(
            findings,
            tuple(dict.fromkeys(doubt for part in parts for doubt in part.doubts)),
            tuple(dict.fromkeys(note for part in parts for note in part.advice)),
            tuple(sorted({host for part in parts for host in part.undecided if host not in blamed})),
        )

    def _limits(self) -> Iterator[Verdict]:
        if self.next_round():
            yield Verdict(doubts=("The hunt has questions left.",))
        elif self._fabric and self._number > self._last_round:
            yield from self._cut_short(self._fabric)
        if self._site.quick:
            yield Verdict(advice=("A quick hunt tests nodes and NICs, not uplinks or routing.",))
        if unverified := [each for each in self._readings if each.result.unverified]:
            why = f"{unverified[0].result.unverified} ({unverified[0].trial.id})"
            yield Verdict(doubts=(f"{counted(len(unverified), 'trial')} cannot be verified: {why}.",))

    def _cut_short(self, fabric: Fabric) -> Iterator[Verdict]:
        """Leads that are too faint for a doubt of their own, and that further rounds would have followed."""
        links = self._links
        hosts = tuple(dict.fromkeys(end.port.host for end in links.open if 0 < links.suspicion(end) < SHARED))
        if hosts:
            doubt = f"The rounds ran out while NICs of {hostlist(hosts)} looked a little slow. Hunt again."
            yield Verdict(doubts=(doubt,), undecided=hosts)
        if leaves := fabric.short_leaves():
            doubt = (
                f"The rounds ran out while {leaf_list(leaves)} looked a little short under load. Hunt again."
            )
            yield Verdict(doubts=(doubt,))

    def _loose_ends(self, blameless: Sequence[Reading]) -> Iterator[Verdict]:
        """What went wrong in trials of nodes that no finding names."""
        if wrong := [each for each in blameless if failures.flaw_kind(each) == "wrong-data"]:
            hosts = tuple(dict.fromkeys(host for each in wrong for host in each.trial.hosts))
            where = f"{hostlist(hosts)} ({', '.join(ids(wrong, 3))})"
            yield Verdict(doubts=(f"Wrong values on {where} were not traced to one node.",), undecided=hosts)
        if failed := list(filter(self._failed_by_chance, blameless)):
            note = (
                f"{counted(len(failed), 'trial')} failed on nodes that worked in others, such as "
                f"{failed[0].trial.id}: {failures.what_happened(failed[0])}."
            )
            yield Verdict(advice=(note,))
        shown = {cause.cause: each for each in blameless if each.rate for cause in each.result.log.causes}
        for cause, each in shown.items():
            yield Verdict(advice=(f"The log of {each.trial.id} shows {cause}. {fix_for(cause)}",))

    def _failed_by_chance(self, reading: Reading) -> bool:
        return (
            not reading.rate
            and self._links.sound.issuperset(reading.ports or self._site.ports_of(reading.trial.hosts[0]))
            and self._links.no_gdr.keys().isdisjoint(reading.ports)
        )
