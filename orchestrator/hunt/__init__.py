"""The hunt: from the diagnosis so far to the next round. It judges nothing, and keeps no state of its own."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from orchestrator.analysis.measurements import Origin, of_results
from orchestrator.diagnosis import Diagnosis, Observation, observe
from orchestrator.hunt import nodes, ports, rings, route_survey, routes
from orchestrator.hunt.agenda import Agenda
from orchestrator.hunt.booking import Booking
from orchestrator.hunt.cables import Cables
from orchestrator.hunt.domains import Domains
from orchestrator.model import EngineName, Round, trial_id
from orchestrator.plan.timing import timeout_s
from orchestrator.results import Result

# A hunt ends when nothing is left to ask. These only end one on a cluster that never settles.
MOST_ROUNDS, MOST_QUICK_ROUNDS = 28, 8
CLOSING_ROUNDS = 5  # kept for the questions that are still open
RING_DUE = 8  # a ring waits for the survey of the routes until this round


def most_rounds(engine: EngineName, quick: bool) -> int:
    """A probe's rounds are cheap, and those of probe-host test only one direction."""
    return (MOST_QUICK_ROUNDS if quick else MOST_ROUNDS) * (1 if engine == "nccl-tests" else 2)


class Hunt:
    def __init__(self, origin: Origin, engine: EngineName, quick: bool) -> None:
        self.origin, self._engine, self._quick = origin, engine, quick
        self.observations: list[Observation] = []
        topology = origin.topology
        sharing = (Counter(topology.gpus_by_nic(kind).values()) for kind in set(topology.kinds.values()))
        turns = max(count for ports in sharing for count in ports.values())  # a GPU's ports take a round each
        self._most_rounds = most_rounds(engine, quick) + 2 * (turns - 1)

    def add(self, results: Iterable[Result]) -> None:
        """Whole rounds, in order."""
        self.observations += observe(of_results(self.origin, results))

    def next_round(self) -> Round | None:
        """None once no trial could add to the verdict."""
        number = self.observations[-1].round + 1 if self.observations else 1
        if number > self._most_rounds:
            return None
        agenda = Agenda(Diagnosis(self.origin, self.observations), self._quick)
        booking = Booking(agenda, self._engine, number)
        self._fill(booking, agenda)
        if not booking.trials:
            return None
        assert self.origin.inventory
        trials = tuple(
            replace(trial, id=trial_id(number, index)) for index, trial in enumerate(booking.trials, 1)
        )
        purpose = "; ".join(dict.fromkeys(trial.purpose for trial in trials))
        return Round(number, purpose, trials, timeout_s(trials, self.origin.inventory, self._engine))

    def _fill(self, booking: Booking, agenda: Agenda) -> None:
        """The most telling trials get the first choice of ports."""
        nodes.book_untried(booking, agenda)
        domains = Domains(booking, agenda)
        domains.book_suspects()
        nodes.book_suspects(booking, agenda)
        if not self.observations and booking.trials:
            return
        on_fabric = agenda.fabric_is_wanted and booking.trials_can_be_sized
        cables = (
            Cables(booking, agenda)
            if on_fabric and agenda.links and not agenda.diagnosis.against_tables
            else None
        )
        if cables:
            cables.book_replays()
        ports.book_baseline(booking, agenda)
        ports.book_suspects(booking, agenda)
        if on_fabric:
            routes.book_suspects(booking, agenda)
            if cables:
                cables.book_suspects()
            if booking.number >= RING_DUE:
                rings.book(booking, agenda)
        ports.book_repeats(booking, agenda)
        if on_fabric:
            if booking.number <= self._most_rounds - CLOSING_ROUNDS:
                if cables:
                    cables.book_survey()
                    cables.book_checks()
                elif agenda.topology.ecmp:
                    routes.book_sprayed_survey(booking, agenda)
                elif not agenda.links:
                    route_survey.book(booking, agenda)
            rings.book(booking, agenda)
        ports.book_survey(booking, agenda)
        domains.book_survey()
        ports.book_controls(booking, agenda)
        nodes.book_controls(booking, agenda)
