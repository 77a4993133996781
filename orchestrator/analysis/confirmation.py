"""Which slow trials mean something. Among thousands of launches a few dip for no lasting reason."""

from collections import Counter, defaultdict
from typing import Literal

from orchestrator.analysis.grades import Grade
from orchestrator.analysis.measurements import Measurement

FEW_TRIALS = 8  # in a cell of no more, a chance dip is unlikely
NEARLY_ALL = 0.8
SAME_PACE = 0.1

Standing = Literal["confirmed", "unconfirmed", "one-off"]


def standings(grades: dict[Measurement, Grade]) -> dict[Measurement, Standing]:
    slow = [each for each, grade in grades.items() if grade.word == "slow"]
    if not slow:
        return {}
    evidence = _Evidence(grades, slow)
    return {each: evidence.standing(each) for each in slow}


def _parts(each: Measurement) -> object:
    """The same parts under the same switches, in the same run: another day's figures refute nothing."""
    return each.cell._replace(collective="", algo=""), each.origin.run, each.hosts or each.id, each.gpus


def _subject(each: Measurement) -> object:
    """The ring collectives all take the same path, so they speak for each other."""
    return _parts(each), "ring" if each.is_ring else (each.cell.collective, each.cell.algo)


class _Evidence:
    def __init__(self, grades: dict[Measurement, Grade], slow: list[Measurement]) -> None:
        self._grades = grades
        fine = [each for each, grade in grades.items() if grade.word == "ok"]
        self._slow, self._fine = Counter(map(_subject, slow)), Counter(map(_subject, fine))
        self._slow_cells = Counter(each.cell for each in slow)
        self._cells = Counter(each.cell for each in grades)

        suspects = {each.hosts[0] for each in slow if each.hosts}
        self._slow_with = defaultdict(list)
        for each in slow:
            for host in suspects.intersection(each.hosts):
                self._slow_with[host].append(each)
        self._fine_rings = defaultdict(list)
        for each in (each for each in fine if each.is_ring):
            hosts = frozenset(each.hosts)
            for host in suspects & hosts:
                self._fine_rings[host].append((each, hosts))

    def standing(self, each: Measurement) -> Standing:
        slow, fine = self._slow[_subject(each)], self._fine[_subject(each)]
        slow_in_cell, in_cell = self._slow_cells[each.cell], self._cells[each.cell]
        if slow > max(fine, 1) or (in_cell > 1 and slow_in_cell >= NEARLY_ALL * in_cell):
            return "confirmed"
        if fine:
            return "one-off" if slow == 1 else "unconfirmed"
        if self._fine[_parts(each), "ring"]:  # the rings on these very nodes were fine
            return "one-off" if in_cell > 1 else "unconfirmed"
        if self._outrun(each):
            return "one-off"
        likely = in_cell <= FEW_TRIALS or 2 * slow_in_cell > in_cell or self._seconded(each)
        return "confirmed" if likely else "unconfirmed"

    def _seconded(self, each: Measurement) -> bool:
        """Another test of the same nodes is slow too, or a larger one runs at the same pace."""
        return any(
            other.hosts == each.hosts or abs(other.plateau - each.plateau) < SAME_PACE * each.plateau
            for other in (self._slow_with[each.hosts[0]] if each.hosts else ())
            if other is not each
        )

    def _outrun(self, each: Measurement) -> bool:
        """The slowest member paces a ring, so a fast ring through the same parts clears them."""
        bar = self._grades[each].missed
        assert bar
        return each.is_ring and any(
            ring.plateau >= bar.least
            and (ring.cell.gdr == each.cell.gdr or not each.over_network)
            and ring.origin is each.origin
            and hosts.issuperset(each.hosts)
            and set(ring.gpus).issuperset(each.gpus)
            for ring, hosts in (self._fine_rings[each.hosts[0]] if each.hosts else ())
        )
