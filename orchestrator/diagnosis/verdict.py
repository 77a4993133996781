"""A diagnosis as findings, open questions and notes. Every bad trial is accounted for."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import pairwise

from orchestrator.causes import CAUSES, HUNT
from orchestrator.diagnosis import failure_findings, speed_findings
from orchestrator.diagnosis.collisions import ALIKE
from orchestrator.diagnosis.diagnosis import Case, Diagnosis
from orchestrator.diagnosis.evidence import Evidence
from orchestrator.diagnosis.inference import QUIET
from orchestrator.diagnosis.islands import Islands, find_islands
from orchestrator.diagnosis.observations import grouped, hosts_of
from orchestrator.diagnosis.passing import gaps
from orchestrator.diagnosis.phrases import against, figures, ids, ports_text, see
from orchestrator.diagnosis.scope import scope
from orchestrator.diagnosis.symptoms import Symptom
from orchestrator.model import Finding, Verdict, combined
from orchestrator.topology import Component, Port, Topology
from orchestrator.wording import counted, hostlist

MOST_SETS = 4
RECURS = 3


def conclude(diagnosis: Diagnosis, quick: bool = False) -> Verdict:
    """`quick` is a hunt that was asked to leave the fabric out."""
    islands = (
        []
        if diagnosis.origin.hunt
        else [*find_islands(diagnosis.speed), *find_islands(diagnosis.inference["failing"].evidence)]
    )
    between = {item for each in islands for item in each.between}
    cases = (
        case
        for case in diagnosis.cases
        if case.standing not in ("hidden switch", "busy") and not between.issuperset(case.suspect.bad)
    )
    busy = [case for case in diagnosis.cases if case.standing == "busy"]
    found = combined([
        *failure_findings.of_facts(diagnosis),
        *(_of_islands(each, diagnosis) for each in islands),
        *(_of_case(case, diagnosis) for case in cases),
        *map(speed_findings.of_a_hidden_switch, diagnosis.hidden_switches),
        *([speed_findings.of_shared_links(busy, diagnosis.topology)] if busy else []),
        *_failed_trials(diagnosis, between),
        *_slow_trials(diagnosis, between),
        *_short_leaves(diagnosis),
    ])  # fmt: skip
    once = _each_once([_as_verified(finding, diagnosis) for finding in found.findings])
    findings = tuple(_located(finding, diagnosis.topology) for finding in once)
    bad = {finding.host for finding in findings if finding.host}
    verdict = combined(
        [
            replace(found, findings=findings),
            *gaps(diagnosis, quick, bad | set(found.undecided)),
            scope(diagnosis, quick),
        ]
    )
    return replace(verdict, undecided=tuple(sorted(set(verdict.undecided) - bad)))


def _of_case(case: Case, diagnosis: Diagnosis) -> Verdict:
    if case.symptom == "failing":
        return failure_findings.of_failures(case, diagnosis)
    if diagnosis.origin.one_machine:
        return Verdict(
            doubts=("Speeds differ, but all ranks share this one machine, so that names no part.",)
        )
    if case.symptom == "unsteady":
        return speed_findings.of_unsteadiness(case, diagnosis)
    return speed_findings.of_slowness(case, diagnosis)


def _of_islands(islands: Islands, diagnosis: Diagnosis) -> Verdict:
    between = islands.between
    names = " and ".join(map(hostlist, islands.groups[:MOST_SETS]))
    if len(islands.groups) > MOST_SETS:
        names += f" and {len(islands.groups) - MOST_SETS:,} more groups"
    first, shown = between[0].observation, [item for item in between if item.test == between[0].test]
    if first.rate:
        cause, what = "slow-group", f"give {against(shown)}"
    else:
        cause = diagnosis.facts.unplaced[first].cause or "crash"
        what = CAUSES[cause].text
    finding = Finding(
        cause,
        f"Pairs are healthy inside {names}, but those between them {what} ({counted(len(between), 'trial')}).",
        f"Look at the links and switches between these groups, and leave the nodes in service. {HUNT}",
        figures=figures(shown) if first.rate else {"trials": len(between)},
        trials=ids(item.observation for item in between),
    )
    return Verdict((finding,), undecided=hosts_of(item.observation for item in between))


def _failed_trials(diagnosis: Diagnosis, told: Set[Evidence]) -> Iterator[Verdict]:
    """Those that no suspect explains. Wrong values stand, even if they never come again."""
    by_chance = list(diagnosis.facts.passed_over)
    open_: list[Symptom] = []
    for item, unrefuted in diagnosis.loose_ends("failing"):
        symptom = diagnosis.facts.unplaced[item.observation]
        hard = symptom.cause is not None and CAUSES[symptom.cause].hard
        if item not in told:
            (open_ if hard or _still_open(unrefuted, diagnosis) else by_chance).append(symptom)
    for like in grouped(open_, lambda symptom: (symptom.cause, symptom.observation.hosts)).values():
        yield failure_findings.of_a_set(like, like[0].observation.hosts, firm=not diagnosis.standard.fresh)
    if by_chance:
        first = by_chance[0]
        count = counted(len({symptom.observation for symptom in by_chance}), "trial")
        note = f"{count} failed on nodes that worked in others, such as {first.observation.id}: {first.line}."
        yield Verdict(advice=(note,))


def _still_open(unrefuted: Sequence[Component], diagnosis: Diagnosis) -> bool:
    """A hunt tests each part with other partners, which stands in for a repeat of the very same set."""
    return any(part.kind != "path" or not diagnosis.origin.hunt for part in unrefuted)


def _slow_trials(diagnosis: Diagnosis, told: Set[Evidence]) -> Iterator[Verdict]:
    ends = [(item, unrefuted) for item, unrefuted in diagnosis.loose_ends("slow") if item not in told]
    by_place = grouped((item for item, _ in ends), lambda item: item.observation.place)
    open_: list[Evidence] = []
    refuted: list[Evidence] = []
    for item, unrefuted in ends:
        once = len(by_place[item.observation.place]) == 1
        if all(part.kind == "path" for part in unrefuted) and once and _is_outrun(item, diagnosis):
            unrefuted = []
        (open_ if _still_open(unrefuted, diagnosis) else refuted).append(item)
    if open_ and not diagnosis.origin.one_machine:
        sets = list(dict.fromkeys(hostlist(item.observation.hosts) for item in open_))
        more = f" and {len(sets) - MOST_SETS:,} more" if len(sets) > MOST_SETS else ""
        way_out = (
            "Hunt again." if diagnosis.origin.hunt else "Run it again with repeats, or run `busbw hunt`."
        )
        doubt = (
            f"{counted(len(open_), 'slow trial')} that nothing confirms or refutes, on {', '.join(sets[:MOST_SETS])}"
            f"{more}: {_worst(open_)}. {way_out}"
        )
        yield Verdict(doubts=(doubt,), undecided=hosts_of(item.observation for item in open_))
    if refuted and not diagnosis.origin.hunt:
        count = counted(len(refuted), "one-off dip")
        yield Verdict(advice=(f"{count}, on parts that did well in other trials: {_worst(refuted)}.",))
    elif refuted:
        yield _slow_with_two_partners(refuted, len(diagnosis.speed))


def _short_leaves(diagnosis: Diagnosis) -> Iterator[Verdict]:
    """Under ECMP nothing else tests uplinks, so a load that fell short and was never made good stands."""
    ends = list(diagnosis.loose_ends("short")) if diagnosis.topology.sprays else []
    times = Counter(part for item, _ in ends for part in item.components)
    leaves = {part.switch or "" for _, unrefuted in ends for part in unrefuted}
    if (
        not diagnosis.inference["slow"].is_busy and len(ends) <= RECURS
    ):  # where they are many, other jobs are about
        leaves.update(part.switch or "" for part, count in times.items() if count > 1)
    if leaves:
        doubt = f"Under load, the uplinks of {hostlist(leaves)} fell short at times. Read their counters."
        yield Verdict(doubts=(f"{doubt} {see(item for item, _ in ends)}",))


def _is_outrun(item: Evidence, diagnosis: Diagnosis) -> bool:
    """The slowest member paces a ring, so a fast ring through all the same parts clears a test that has peers."""
    slow = item.observation
    peers = diagnosis.baselines.peers.get(slow.peer_group)
    if not slow.hosts or not (item.conclusive or (peers and peers.places > 1)):
        return False
    rings = diagnosis.inference["slow"].bearing_on(item.components[0], None)
    return any(not ring.bad and set(ring.observation.ports).issuperset(slow.ports) for ring in rings)


def _worst(slow: Sequence[Evidence]) -> str:
    item = min(slow, key=lambda item: item.level)
    return f"{item.observation.id} gave {against([item])}"


def _slow_with_two_partners(refuted: Sequence[Evidence], trials: int) -> Verdict:
    """Ports that then recovered. It takes other dips to show that chance could have done that."""
    dips: dict[Port, dict[Hashable, Evidence]] = defaultdict(dict)
    for item in (
        item for item in refuted if not (item.observation.is_large or item.contested or item.is_mild)
    ):
        for port in item.observation.ports:
            dips[port][item.observation.place] = item
    twice = {port: list(own.values()) for port, own in dips.items() if _are_alike(own.values())}
    if not twice:
        return Verdict()
    shown = [item for own in twice.values() for item in own]
    text = f"Slow with two partners, and then healthy: {ports_text(twice)}. {see(shown)}"
    if len(refuted) - len(shown) >= QUIET * trials:
        return Verdict(advice=(f"{text} Other NICs dipped too, so chance explains it.",))
    return Verdict(
        doubts=(f"{text} Check its cable and its counters.",), undecided=tuple(port.host for port in twice)
    )


def _are_alike(dips: Collection[Evidence]) -> bool:
    """Across leaves, they may both have been collisions."""
    levels = sorted(item.level for item in dips)
    inside = any(not item.crosses for item in dips)
    return inside and any(higher - lower < ALIKE for lower, higher in pairwise(levels))


def _as_verified(finding: Finding, diagnosis: Diagnosis) -> Finding:
    """A finding keeps its NIC only if a log shows that trials pinned to that NIC do use it."""
    if not (finding.host and finding.nic) or any(
        (fact.host, fact.nic) == (finding.host, finding.nic) for fact in diagnosis.facts.all
    ):
        return finding
    on_rail = [seen for seen in diagnosis.facts.worked if finding.nic in seen.nics]
    own = [
        seen for seen in on_rail if finding.host in seen.hosts
    ] or on_rail  # a dead NIC has no trial of its own
    reasons = [seen.result.unverified for seen in own]
    if not own or not all(reasons):
        return finding
    summary = finding.summary.replace(f" {finding.nic}", "").replace(f" ({finding.nic})", "")
    note = f"The trials could not show which NIC they used: {reasons[0]}."
    return replace(finding, nic=None, summary=summary, evidence=(*finding.evidence, note))


def _located(finding: Finding, topology: Topology) -> Finding:
    """A NIC gains its switch port. On EFA, only the GPU beside the NICs can be named."""
    kind = topology.kinds.get(finding.host or "")
    if kind and topology.is_striped(kind) and finding.nic in topology.gpus_by_nic(kind):
        gpu = topology.gpus_by_nic(kind)[finding.nic]
        note = (
            f"GPU {gpu} stripes its traffic over these NICs. Their counters tell which of them is at fault."
        )
        return replace(finding, nic=None, gpu=gpu, evidence=(*finding.evidence, note))
    is_of_a_link = finding.nic or finding.cause in ("slow-link", "link-flap", "link-down")
    end = topology.plugged_into.get(Port(finding.host or "", finding.nic))
    return replace(finding, switch_port=str(end)) if end and is_of_a_link else finding


def _each_once(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """A part has one finding, and a cause of the whole fabric has one. Facts come first, and win."""
    once: dict[object, Finding] = {}
    for finding in findings:
        if finding.nic and finding.host:
            key: object = finding.host, finding.nic
        elif finding.cable or finding.switch or finding.domain:
            key = finding.cable or finding.switch or (finding.cause, finding.domain)
        elif finding.host or finding.leaf or CAUSES[finding.cause].scope != "path":
            key = finding.cause, finding.host, finding.gpu, finding.leaf
        else:
            key = finding.cause, finding.summary.partition(" give")[0]
        once.setdefault(key, finding)
    return tuple(once.values())
