"""The verdict on a sweep, or on loose logs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from statistics import median_high

from orchestrator.analysis.confirmation import standings
from orchestrator.analysis.failures import judge_failures
from orchestrator.analysis.grades import Grade, against, like_trials
from orchestrator.analysis.measurements import Measurement
from orchestrator.analysis.slowness import judge_slow
from orchestrator.model import Verdict
from orchestrator.wording import HUNT, counted, figure, hostlist

ABOVE = 1.15  # of the most that the hardware should give
FAR_BEHIND = 0.7  # of the best like trial; noise slows a trial, and never speeds one up this much

Grades = dict[Measurement, Grade]


def judge(measurements: Sequence[Measurement], grades: Grades) -> Verdict:
    by_run = groupby(measurements, key=lambda each: each.origin.run)
    failures = combined(judge_failures(list(like)) for _, like in by_run)
    slow = defaultdict(list)
    for each, standing in standings(grades).items():
        slow[standing].append(each)
    faulty = {finding.host for finding in failures.findings if finding.host}
    found = combined([failures, judge_slow(slow["confirmed"], grades, faulty)])
    suspects = {finding.host for finding in found.findings if finding.host}.union(found.undecided)
    open_ = [each for each in slow["unconfirmed"] if suspects.isdisjoint(each.hosts)]
    dips = _one_offs(slow["one-off"], grades)
    notes = (_above, _unjudged, _unverified, _inferred, _beyond_a_sweep)
    advice = (*dips, *(text for note in notes for text in note(grades)))
    remarks = Verdict(advice=advice, undecided=_never_seen_well(measurements, grades, slow["confirmed"]))
    doubts = (_unconfirmed(open_, grades), _unsteady(grades, suspects), _too_small(grades))
    verdict = combined([found, *doubts, _slow_majority(grades, suspects), remarks])
    if measurements and not grades and verdict.status == "pass":
        return Verdict(doubts=("No trial moved data between two ranks, so nothing was measured.",))
    return verdict


def combined(verdicts: Iterable[Verdict]) -> Verdict:
    parts = list(verdicts)
    return Verdict(
        tuple(finding for part in parts for finding in part.findings),
        tuple(dict.fromkeys(doubt for part in parts for doubt in part.doubts)),
        tuple(dict.fromkeys(advice for part in parts for advice in part.advice)),
        tuple(dict.fromkeys(host for part in parts for host in part.undecided)),
    )


def _example(trials: list[Measurement], grades: Grades) -> str:
    first, bar = trials[0], grades[trials[0]].missed
    assert bar
    return f"{first.id} on {hostlist(first.hosts)} gave {against(first, bar)}"


def _unconfirmed(trials: list[Measurement], grades: Grades) -> Verdict:
    if not trials:
        return Verdict()
    doubt = (
        f"{counted(len(trials), 'slow trial')} that nothing confirms or refutes: {_example(trials, grades)}. "
        "Run it again with repeats, or run `busbw hunt`."
    )
    return Verdict(doubts=(doubt,), undecided=tuple(host for each in trials for host in each.hosts))


def _one_offs(trials: list[Measurement], grades: Grades) -> Iterator[str]:
    if trials:
        count = counted(len(trials), "one-off dip")
        yield f"{count}, on parts that did well in other trials: {_example(trials, grades)}."


def _unsteady(grades: Grades, suspects: set[str]) -> Verdict:
    """A dip that like nodes share is NCCL's tuning. Dips of one set alone, in test after test, are not."""
    dipping = [(each, each.curve.dips) for each in grades if each.curve and each.curve.dips]
    in_cell = Counter(each.cell for each in grades) if dipping else Counter()
    shared = Counter((each.cell, size) for each, sizes in dipping for size in sizes)
    own = Counter(
        each.hosts
        for each, sizes in dipping
        if any(3 * shared[each.cell, size] < in_cell[each.cell] for size in sizes)
    )
    hosts: set[str] = set()
    for members in sorted(own, key=len):
        if own[members] >= 3 and hosts.isdisjoint(members) and suspects.isdisjoint(members):
            hosts.update(members)
    doubt = f"{hostlist(hosts)} dip at sizes where like nodes do not, as with a flapping link. {HUNT}"
    return Verdict(doubts=(doubt,), undecided=tuple(hosts)) if hosts else Verdict()


def _slow_majority(grades: Grades, suspects: set[str]) -> Verdict:
    """Without a figure for the hardware, the median is the yardstick, and it follows a slow majority down."""
    unbounded = (each for each in grades if not each.expected.low and suspects.isdisjoint(each.hosts))
    usual = (each for each in unbounded if "off" not in (each.cell.gdr, each.cell.nvlink))
    behind: list[tuple[Measurement, Measurement]] = []
    for like in like_trials(
        each for each in usual if not (each.origin.host_memory or each.route.may_collide)
    ):
        best = max(like, key=lambda each: each.plateau)
        least = FAR_BEHIND * best.plateau
        if median_high(each.plateau for each in like) < least:
            behind += [(each, best) for each in like if each.plateau < least and each.hosts != best.hosts]
    if not behind:
        return Verdict()
    (first, best), hosts = behind[0], tuple(host for each, _ in behind for host in each.hosts)
    doubt = (
        f"Most like nodes are far slower than the best: in {first.cell}, {hostlist(first.hosts)} gave "
        f"{figure(first.plateau)} GB/s and {hostlist(best.hosts)} {figure(best.plateau)}. {HUNT}"
    )
    return Verdict(doubts=(doubt,), undecided=hosts)


def _too_small(grades: Grades) -> Verdict:
    """It stands in the way of a pass if nothing at that scale, or a larger one, could be judged."""
    small = [each for each, grade in grades.items() if grade.word == "too small"]
    if not small:
        return Verdict()
    judged = [each for each, grade in grades.items() if grade.word in ("ok", "slow") and each.expected.low]
    largest = {
        way: max((len(each.hosts) for each in judged if each.over_network == way), default=0)
        for way in (False, True)
    }
    unjudged = [each for each in small if len(each.hosts) > largest[each.over_network]]
    first = (unjudged or small)[0]
    text = (
        f"{counted(len(small), 'trial')} ended at sizes too small to reach the plateau, such as {first.cell} "
        f"at {figure(first.plateau)} GB/s. Use larger sizes to judge the bandwidth."
    )
    hosts = tuple({host for each in unjudged for host in each.hosts})
    return Verdict(doubts=(text,), undecided=hosts) if unjudged else Verdict(advice=(text,))


def _above(grades: Grades) -> Iterator[str]:
    fast = (each for each in grades if each.plateau > ABOVE * (each.expected.high or each.plateau))
    if first := next((each for each in fast if not each.origin.host_memory), None):
        yield (
            f"{first.cell} gave {figure(first.plateau)} GB/s, above the expected {first.expected}. Either the "
            "hardware is better than stated, which makes this check lenient, or SHARP or NVLink carried it."
        )


def _unjudged(grades: Grades) -> Iterator[str]:
    """What had no yardstick but like nodes, and why."""
    parts: dict[tuple[str, bool], list[Measurement]] = defaultdict(list)
    for each in grades:
        parts[each.cell.hardware, each.over_network].append(each)
    for (hardware, over_network), like in parts.items():
        if not any(each.expected.low for each in like):
            part = "between nodes" if over_network else "inside a node"
            first = like[0]
            reason = first.expected.arithmetic.rpartition("; ")[2].removeprefix("and: ")
            where = f" {part} ({hardware})" if first.hosts else ""
            way_out = (
                " State it with --inventory." if "not known" in reason and not first.origin.inventory else ""
            )
            yield f"Speed{where} was not judged against the hardware: {reason}.{way_out}"


def _unverified(grades: Grades) -> Iterator[str]:
    for reason, count in Counter(each.result.unverified for each in grades).items():
        if reason:
            yield f"{counted(count, 'trial')} unverified: {reason}."


def _inferred(grades: Grades) -> Iterator[str]:
    if inferred := [each for each in grades if each.collective_inferred]:
        first = inferred[0]
        yield (
            f"The collective of {counted(len(inferred), 'trial')} was inferred from busbw / algbw and the "
            f"columns, such as {first.cell.collective} for {first.id}. --collective settles it."
        )


def _beyond_a_sweep(grades: Grades) -> Iterator[str]:
    if any(each.route.crosses and each.origin.run for each in grades):
        yield "A sweep can miss one bad uplink, a slightly slow NIC or absent adaptive routing. A hunt tests those."


def _never_seen_well(
    measurements: Sequence[Measurement], grades: Grades, slow: list[Measurement]
) -> tuple[str, ...]:
    """Hosts that met the network only beside a fault, which would have hidden one of their own."""
    spoiled = {
        each.hosts
        for each in (*slow, *(each for each in measurements if each.result.flaw))
        if each.over_network
    }
    if not spoiled:
        return ()
    fine = {
        each.hosts
        for each, grade in grades.items()
        if each.over_network and grade.word != "slow" and each.cell.gdr != "off" and each.hosts not in spoiled
    }
    return tuple(set().union(*spoiled).difference(*fine))
