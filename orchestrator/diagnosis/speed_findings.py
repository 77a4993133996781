"""Slow and unsteady trials, in words."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from orchestrator.causes import CAUSES, HUNT
from orchestrator.diagnosis.blame import outsiders
from orchestrator.diagnosis.contrasts import SAME, may_be_acs
from orchestrator.diagnosis.diagnosis import Case, Diagnosis
from orchestrator.diagnosis.evidence import Evidence
from orchestrator.diagnosis.observations import Observation, hosts_of
from orchestrator.diagnosis.phrases import (
    against,
    contenders_text,
    ends_of,
    figures,
    ids,
    in_fabric,
    ports_text,
    see,
)
from orchestrator.diagnosis.steadiness import dips
from orchestrator.model import Finding, Verdict
from orchestrator.topology import Topology
from orchestrator.topology.components import OF_TABLES
from orchestrator.wording import counted, figure, hostlist

UNSTEADY_CURVES = 3  # a curve has one sample of each size, and one dip in it is common


def of_slowness(case: Case, diagnosis: Diagnosis) -> Verdict:
    component, bad = case.component, case.suspect.bad
    if case.standing == "proved" and not _rests_on_one_peer(case, diagnosis):
        if component.host:
            return Verdict((_on_a_host(case, diagnosis),))
        if component.switch or component.kind in OF_TABLES:
            return Verdict((_in_the_fabric(case, diagnosis),), undecided=diagnosis.hosts_of(case))
        if component.kind == "domain":
            finding = _finding("slow-nvswitch", f"The nodes of {component} give", case, diagnosis)
            return Verdict((replace(finding, domain=component.domain),), undecided=diagnosis.hosts_of(case))
        if component.kind == "cluster":
            return Verdict((_everywhere(case, diagnosis),), undecided=diagnosis.hosts_of(case))
    if case.routing_cause and (case.standing == "proved" or not diagnosis.standard.fresh):
        return Verdict((_routing(case, diagnosis),), undecided=diagnosis.hosts_of(case))
    together = len(bad[0].observation.hosts) != 1 and case.symptom == "slow"
    if (
        diagnosis.standard.fresh
        or case.suspect.intermittent
        or not together
        or _rests_on_one_peer(case, diagnosis)
    ):
        return _open_question(case, diagnosis)
    return _of_a_fixed_plan(case, diagnosis)


def _rests_on_one_peer(case: Case, diagnosis: Diagnosis) -> bool:
    """One trial against one that is faster than most: either may be the odd one."""
    seen = case.suspect.first
    if len(case.suspect.bad) > 1 or case.symptom != "slow" or case.suspect.bad[0].baseline.source != "peers":
        return False
    peers = diagnosis.baselines.peers[seen.peer_group]
    return peers.support == 1 and peers.places > 2


def _finding(cause: str, subject: str, case: Case, diagnosis: Diagnosis, ending: str = "") -> Finding:
    bad = case.suspect.bad
    shown = _one_test(bad)
    notes = [f"{item.observation.cell}: {figure(item.observation.rate)} GB/s" for item in bad[:3]]
    notes.append(f"Expected: {shown[0].observation.measurement.expected.arithmetic}")
    contrast = case.gdr if cause in ("acs-iommu", "slow-link") else case.routing
    proofs = diagnosis.blame[case.symptom].proofs(case.suspect) if diagnosis.standard.fresh else []
    trials = [*(item.observation for item in (*proofs, *bad))]
    return Finding(
        cause,
        f"{subject} {against(shown)} ({counted(len(bad), 'slow trial')}).{ending}",
        CAUSES[cause].action,
        figures=figures(shown),
        trials=(*ids(trials, 6), *ids(contrast.trials if contrast else (), 2)),
        evidence=() if shown[0].observation.samples else tuple(notes),
    )


def _one_test(bad: Sequence[Evidence]) -> list[Evidence]:
    """Figures of unlike tests make no range. The smallest set tells most."""
    smallest = min(bad, key=lambda item: len(item.observation.hosts))
    return [item for item in bad if item.test == smallest.test]


def _cause_by_contrast(case: Case, diagnosis: Diagnosis) -> str | None:
    bad = case.suspect.bad
    collapses = sum(item.baseline.source == "smaller sizes" for item in bad)
    if 2 * collapses >= len(bad):
        return "bandwidth-collapse"
    if case.is_acs:
        return "acs-iommu"
    unverified = all(item.observation.result.unverified for item in bad)
    if case.gdr and unverified and not bad[0].observation.samples:
        return "gdr-unavailable" if abs(case.gdr.on / case.gdr.off - 1) < SAME else None
    return None


def _inside_cause(seen: Observation) -> str:
    return "slow-nvlink" if seen.samples or seen.measurement.expected.by_gpu_links else "slow-node"


def _with_gdr_off(finding: Finding, case: Case) -> Finding:
    if not case.gdr:
        untried = finding.cause == "slow-link" and may_be_acs(case.suspect)
        note = "It was not tried with GDR off, so ACS may be the cause: hunt this node again to tell."
        return replace(finding, evidence=(*finding.evidence, note)) if untried else finding
    off = f"With GDR off it reaches {figure(case.gdr.off)} GB/s"
    if case.is_acs:
        more = {**finding.figures, "gdr_off_busbw": case.gdr.off}
        summary = finding.summary if "GDR off" in finding.summary else f"{finding.summary} {off}."
        return replace(finding, summary=summary, figures=more)
    return replace(finding, evidence=(*finding.evidence, f"{off}, so ACS is not the cause."))


def _on_a_host(case: Case, diagnosis: Diagnosis) -> Finding:
    component, first = case.component, _one_test(case.suspect.bad)[0].observation
    host = component.host
    if not first.nics:
        where = "with others of its domain" if first.is_between_trays else "alone"
        one_gpu = component.kind == "gpu" and not case.suspect.rivals
        subject = f"{component} gives" if one_gpu else f"{host} {where} gives"
        finding = _finding(_inside_cause(first), subject, case, diagnosis)
        return replace(finding, host=host, gpu=component.gpu if one_gpu else None)
    cause = _cause_by_contrast(case, diagnosis) or "slow-link"
    one_nic = (
        cause == "slow-link"
        and component.kind == "port"
        and all(part.nic == component.nic for part in case.contenders)
    )
    partners = (
        len(hosts_of(item.observation for item in case.suspect.bad if not item.observation.is_large)) - 1
    )
    subject = f"{component if one_nic else host}" + (
        f", with {partners} partners, gives" if partners > 1 else " gives"
    )
    if cause == "slow-link" and diagnosis.has_recovered(case):
        finding = _finding("link-flap", subject, case, diagnosis, " At other times it runs at full speed.")
    else:
        finding = _with_gdr_off(_finding(cause, subject, case, diagnosis), case)
    return replace(finding, host=host, nic=component.nic if one_nic else None)


def _in_the_fabric(case: Case, diagnosis: Diagnosis) -> Finding:
    component, leaf = case.component, case.component.switch or ""
    if component.kind == "switch":
        finding = _finding(
            "slow-switch", f"Consistent with a slow switch: the ports of {leaf} give", case, diagnosis
        )
    elif component.kind == "spine":
        finding = _finding("slow-switch", f"Static routes through {component} give", case, diagnosis)
    elif component.is_cable:
        one_way = component.kind == "link" and diagnosis.coverage.is_cleared(component.reverse)
        ending = f" It is slow only from {component.ends[0]}." if one_way else ""
        finding = _finding("bad-uplink", f"Static routes over {component} give", case, diagnosis, ending)
    elif component.kind == "route":
        subject = f"Consistent with a bad uplink of {leaf}: the static route to {component.port} gives"
        ending = " Its NICs are healthy, and so are the other leaves."
        finding = _finding("bad-uplink", subject, case, diagnosis, ending)
    else:
        summary = f"Consistent with lost or slow uplinks: {_shortfall(case, diagnosis)}"
        trials = ids(item.observation for item in case.suspect.bad)
        links = {"links_carried": diagnosis.exchanges.best(leaf)}
        finding = Finding("bad-uplink", summary, CAUSES["bad-uplink"].action, figures=links, trials=trials)
    return in_fabric(finding, component, diagnosis.topology)


def _shortfall(case: Case, diagnosis: Diagnosis) -> str:
    leaf = case.component.switch or ""
    exchanges = diagnosis.exchanges.full.get(leaf) or diagnosis.exchanges.of[leaf]
    short = [each for each in exchanges if each.pairs[0].round in case.suspect.rounds]
    exchange = max(short or exchanges, key=lambda each: each.carried)
    if diagnosis.topology.ecmp:
        return (
            f"{counted(len(exchange.pairs), 'flow')} sprayed over {contenders_text(case)} each get "
            f"{exchange.share:.0%} of a link's rate, less than on other leaves."
        )
    return (
        f"under {counted(len(exchange.pairs), 'flow')} at once, {contenders_text(case)} carry "
        f"{exchange.carried:.1f} links' worth, far less than those of other leaves."
    )


def _everywhere(case: Case, diagnosis: Diagnosis) -> Finding:
    first, hosts = case.suspect.first, diagnosis.hosts_of(case)
    domains = set(map(diagnosis.topology.domain_of.get, hosts))
    if (
        not first.nics
        and len(domains) == 1
        and first.trial.settings.nvlink is not False
        and (domain := domains.pop())
    ):
        finding = _finding("slow-nvswitch", f"The nodes of the NVLink domain {domain} give", case, diagnosis)
        return replace(finding, domain=domain)
    if not first.nics:
        finding = _finding(_inside_cause(first), f"All {len(hosts):,} nodes give", case, diagnosis)
        return replace(
            finding, action=f"Check that the inventory names the right GPU model. {finding.action}"
        )
    cause = _cause_by_contrast(case, diagnosis) or "slow-network"
    return _with_gdr_off(
        _finding(cause, f"All the links tested on {hostlist(hosts)} give", case, diagnosis), case
    )


def _routing(case: Case, diagnosis: Diagnosis) -> Finding:
    assert case.routing and case.routing_cause
    nodes = max(len(item.observation.hosts) for item in case.suspect.bad)
    more: dict[str, float] = {"static_busbw": case.routing.off}
    ending = f" On static routes it gives {figure(case.routing.off)}."
    what = "adaptive routing not being in effect"
    if case.routing_cause == "adaptive-routing-fault":
        good, slow = onset(diagnosis)
        more |= {"last_sound_nodes": good, "healthy_nodes": good, "first_slow_nodes": slow}
        start = f"between {good:,} and {slow:,} nodes" if good > 1 else f"at {slow:,} nodes or fewer"
        what, ending = "a fault in adaptive routing", f"{ending} It starts {start}."
    subject = f"Consistent with {what}: a ring of {nodes:,} nodes gives"
    finding = _finding(case.routing_cause, subject, case, diagnosis, ending)
    return replace(finding, figures={**finding.figures, **more})


def onset(diagnosis: Diagnosis) -> tuple[int, int]:
    """The largest adaptive set that is healthy, and the next larger one that is slow."""
    adaptive = [item for item in diagnosis.speed if item.observation.nics and item.observation.is_adaptive]
    slow = [len(item.observation.hosts) for item in adaptive if item.bad and item.observation.is_large]
    sizes = (len(item.observation.hosts) for item in adaptive if not item.bad)
    good = max((size for size in sizes if size < max(slow, default=0)), default=1)
    return good, min((size for size in slow if size > good), default=good + 1)


def _of_a_fixed_plan(case: Case, diagnosis: Diagnosis) -> Verdict:
    """A sweep or logs, which cannot narrow a slow set down: the set is the finding."""
    shown, suspects = _one_test(case.suspect.bad), diagnosis.hosts_of(case)
    hosts, cause = hosts_of(item.observation for item in shown), _cause_by_contrast(case, diagnosis)
    if all(item.observation.measurement.load.may_collide for item in case.suspect.bad) and not cause:
        doubt = (
            f"Across leaves, {hostlist(hosts)} give {against(shown)}. With static routes that "
            f"may be collisions, and no fault: the inventory does not state `adaptive_routing: true`. {HUNT}"
        )
        return Verdict(doubts=(doubt,), undecided=suspects)
    if case.suspect.is_at_scale:
        finding = _at_scale(case, diagnosis, cause or "slow-at-scale")
    else:
        # Without a host, a cause of nodes would mean every node.
        if cause and CAUSES[cause].scope == "host" and set(hosts) < set(hosts_of(diagnosis.observations)):
            cause = None
        subject = f"{hostlist(hosts)} together give" if hosts else f"{shown[0].observation.id} shows"
        if case.component.kind == "switch" and len(shown) > 1:
            subject = f"All {len({item.observation.hosts for item in shown})} sets on {case.component} give"
        finding = _finding(cause or "slow-group", subject, case, diagnosis)
    action = finding.action if finding.action == HUNT else f"{HUNT} {finding.action}"
    return Verdict((replace(finding, action=action),), undecided=suspects)


def _at_scale(case: Case, diagnosis: Diagnosis, cause: str) -> Finding:
    first = _one_test(case.suspect.bad)[0].observation
    good = [item.observation for item in diagnosis.speed if not item.bad and item.observation.nics]
    smaller = [seen for seen in good if len(seen.hosts) < len(first.hosts)]
    healthy, topology = max(len(seen.hosts) for seen in smaller), diagnosis.topology
    if unproven := set(first.hosts) - set(hosts_of(smaller)):
        where = f"{hostlist(unproven)} passed in no smaller set, and may be the cause."
    elif not topology.switches:
        where = "No leaves are known, so this may or may not be a leaf boundary."
    elif not (level := topology.level_spanned(first.hosts)):
        where = ""
    elif level in map(topology.level_spanned, {seen.hosts for seen in smaller}):
        where = f"Smaller sets leave a {level} at full speed: consistent with routing that fails at scale."
    else:
        where = f"That is where traffic first leaves a {level}: consistent with uplinks or routing."
    subject = f"The curve breaks between {healthy} and {len(first.hosts)} nodes:"
    finding = _finding(cause, subject, case, diagnosis, f" {where}".rstrip())
    return replace(finding, figures={**finding.figures, "healthy_nodes": healthy})


def of_shared_links(cases: Sequence[Case], topology: Topology) -> Verdict:
    parts = [part for case in cases for part in case.contenders]
    below = {topology.lower_end(part) for part in parts if part.is_cable}
    doubt = (
        f"Uplinks of {hostlist(below | {part.switch for part in parts if part.switch})} are slow or busy. "
        f"{see(case.suspect.bad[-1] for case in cases)} "
        "Nodes behind them are not in this run, and their jobs would read like a slow link, so no such uplink is "
        "judged. Hunt with all those nodes, or read the switches' counters."
    )
    cables = (case.component for case in cases if case.is_busy_cable)
    return Verdict(doubts=(doubt,), busy_cables=tuple(dict.fromkeys(map(ends_of, cables))))


def _open_question(case: Case, diagnosis: Diagnosis) -> Verdict:
    bad, kind = case.suspect.bad, case.component.kind
    if case.symptom == "short":
        what = f"Uplinks may be lost: {_shortfall(case, diagnosis)}"
    elif kind in ("scale", "spreading"):
        ring = f"A ring of {len(bad[0].observation.hosts):,} nodes gives {against(_one_test(bad))}."
        what = f"{ring} No pair explains that, nor was routing shown to. Look at the uplinks and the spines."
    else:
        trials = f"{counted(len(bad), 'trial')} gave {against(_one_test(bad))}."
        if outsiders(case.suspect):
            why = f"They do not tell these apart: {contenders_text(case)}."
        elif diagnosis.has_recovered(case):
            why = f"All had {contenders_text(case)} in common, which did well in others: its fault may come and go."
        else:
            why = f"That points to {contenders_text(case)}, but does not prove it."
        what = f"{trials} {why}"
    way_out = (
        "Hunt again with more nodes, or when the cluster is quiet." if diagnosis.standard.fresh else HUNT
    )
    return Verdict(doubts=(f"{what} {see(bad)} {way_out}",), undecided=diagnosis.hosts_of(case))


def of_a_hidden_switch(cases: Sequence[Case]) -> Verdict:
    ports = [part.port for case in cases for part in case.contenders if part.kind == "port"]
    share = math.exp(median(case.suspect.depth for case in cases))
    if not cases[0].suspect.first.nics:
        hosts = tuple(case.component.host or "" for case in cases)
        doubt = (
            f"{hostlist(hosts)} give {share:.0%} of the peers' rate over NVLink. Trays that are slow alike point to "
            "their rack's NVSwitches, so no node is blamed. Add `fabric.nvlink_domains`."
        )
        return Verdict(doubts=(doubt,), undecided=hosts)
    if not cases[0].port:
        doubt = (
            f"Some static routes of many leaves give {share:.0%} of the peers' rate. That points to a spine or a "
            f"core, so no leaf is blamed. {see(case.suspect.bad[0] for case in cases)} Add `fabric.routes` to name it."
        )
        return Verdict(doubts=(doubt,))
    doubt = (
        f"{ports_text(ports)}: {share:.0%} of the peers' rate. Ports that are slow alike point to a switch, so no "
        "node is blamed. Add `fabric.leaves`, or check it against the cables."
    )
    return Verdict(doubts=(doubt,), undecided=tuple(port.host for port in ports))


def of_unsteadiness(case: Case, diagnosis: Diagnosis) -> Verdict:
    trials, component = [item.observation for item in case.suspect.bad], case.component
    if not trials[0].samples and len(trials) < UNSTEADY_CURVES:
        return Verdict()
    if case.standing != "proved" or not (component.kind in ("port", "link", "cable") and trials[0].samples):
        hosts = diagnosis.hosts_of(case)
        doubt = (
            f"{counted(len(trials), 'trial')} through {contenders_text(case)} dipped where their peers did not, "
            f"as with a flapping link. {see(case.suspect.bad)}"
        )
        return Verdict(doubts=(doubt if diagnosis.standard.fresh else f"{doubt} {HUNT}",), undecided=hosts)
    low = [dip for seen in trials for dip in dips(seen, diagnosis.baselines)]
    samples, rate = sum(len(seen.samples) for seen in trials), median(seen.rate for seen in trials)
    cause, subject = (
        ("link-flap", str(component)) if component.host else ("bad-uplink", f"Traffic over {component}")
    )
    finding = Finding(
        cause,
        f"{subject} falls from {figure(rate)} to {figure(median(low))} GB/s in {len(low)} of {samples} samples, "
        f"in {counted(len(trials), 'trial')} with changing partners.",
        CAUSES[cause].action,
        component.host,
        component.nic,
        figures={"busbw": rate, "dip_busbw": median(low), "dips": len(low), "samples": samples},
        trials=ids(trials),
    )
    return Verdict((finding if component.host else in_fabric(finding, component, diagnosis.topology),))
