"""Which slow trials mean something. Among thousands of launches a few dip for no lasting reason."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Literal

from orchestrator.analysis.expected import RINGS
from orchestrator.analysis.grades import Grade
from orchestrator.analysis.measurements import Measurement

FEW_TRIALS = 16  # in a cell of no more, a chance dip is unlikely

Standing = Literal["confirmed", "unconfirmed", "one-off"]


def standings(grades: dict[Measurement, Grade]) -> dict[Measurement, Standing]:
    slow = [each for each, grade in grades.items() if grade.word == "slow"]
    if not slow:
        return {}
    evidence = _Evidence(grades, slow)
    return {each: evidence.standing(each) for each in slow}


def _subject(each: Measurement, collective: str | None = None) -> object:
    """The same parts under the same switches. The ring collectives all take the same path."""
    cell = each.cell._replace(collective="", algo="" if each.cell.algo == "Ring" else each.cell.algo)
    name = collective or each.cell.collective
    return cell, each.hosts or each.id, each.gpus, "ring" if name in RINGS else name


class _Evidence:
    def __init__(self, grades: dict[Measurement, Grade], slow: list[Measurement]) -> None:
        self._grades = grades
        fine = [each for each, grade in grades.items() if grade.word == "ok"]
        self._slow, self._fine = Counter(map(_subject, slow)), Counter(map(_subject, fine))
        self._slow_cells = Counter(each.cell for each in slow)
        self._cells = Counter(each.cell for each in grades)
        self._slow_rings = Counter(host for each in _rings(slow) for host in each.hosts)
        suspects = {each.hosts[0] for each in slow if each.hosts}
        self._fine_rings = defaultdict(list)
        for each in _rings(fine):
            hosts = frozenset(each.hosts)
            for host in suspects & hosts:
                self._fine_rings[host].append((each, hosts))

    def standing(self, each: Measurement) -> Standing:
        slow, fine = self._slow[_subject(each)], self._fine[_subject(each)]
        slow_in_cell, in_cell = self._slow_cells[each.cell], self._cells[each.cell]
        if slow > max(fine, 1) or 2 * slow_in_cell > in_cell > 1:
            return "confirmed"
        if fine:
            return "one-off" if slow == 1 else "unconfirmed"
        if self._fine[_subject(each, "all_reduce")]:  # the rings on these very nodes were fine
            return "one-off" if in_cell > 1 else "unconfirmed"
        if self._outrun(each):
            return "one-off"
        seconded = any(self._slow_rings[host] > (each.cell.collective in RINGS) for host in each.hosts)
        return "confirmed" if seconded or in_cell <= FEW_TRIALS else "unconfirmed"

    def _outrun(self, each: Measurement) -> bool:
        """The slowest member paces a ring, so a fast ring through the same parts clears them."""
        bar = self._grades[each].missed
        assert bar
        return each.cell.collective in RINGS and any(
            ring.plateau >= bar.least
            and (ring.cell.gdr == each.cell.gdr or not each.over_network)
            and ring.cell.algo == "Ring"
            and ring.origin is each.origin
            and hosts.issuperset(each.hosts)
            and set(ring.gpus).issuperset(each.gpus)
            for ring, hosts in (self._fine_rings[each.hosts[0]] if each.hosts else ())
        )


def _rings(measurements: Iterable[Measurement]) -> Iterable[Measurement]:
    return (each for each in measurements if each.cell.collective in RINGS)
