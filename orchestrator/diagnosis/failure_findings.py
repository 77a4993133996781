"""Trials that went wrong, in words. A victim or a bystander is never named."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.causes import CAUSES
from orchestrator.diagnosis.diagnosis import Case, Diagnosis
from orchestrator.diagnosis.facts import Fact
from orchestrator.diagnosis.inference import OF_PAIRS
from orchestrator.diagnosis.observations import Observation, grouped, hosts_of
from orchestrator.diagnosis.phrases import in_fabric
from orchestrator.diagnosis.symptoms import Symptom
from orchestrator.model import Finding, Verdict
from orchestrator.topology.components import OF_TABLES
from orchestrator.wording import MOST_PROOFS, counted, hostlist, size_text

WITHOUT_GDR_ON_PURPOSE = " If these nodes are not meant to have GDR, set NCCL_NET_GDR_LEVEL: LOC in `env`."
ON_SOME_RAILS = (
    "Other rails do, so NCCL most likely finds these NICs too far from the GPUs that the inventory gives them. "
    "Compare `nics` and `nic_gpus` with `nvidia-smi topo -m`. A NIC on a Grace CPU needs NCCL_NET_GDR_C2C=1."
)
FOLLOWS_A_SIZE = (
    "It follows a size and no node, so update NCCL and its network plugin. Leave the nodes in service."
)


def of_facts(diagnosis: Diagnosis) -> Iterator[Verdict]:
    facts = diagnosis.facts
    for like in grouped(facts.all, lambda fact: (fact.cause, fact.host, fact.size)).values():
        host = like[0].host
        every_nic = host in diagnosis.topology.kinds and len(like) == len(
            diagnosis.topology.ports_of(host or "")
        )
        if like[0].cause == "link-down" and len(like) > 1 and every_nic:  # it has no RDMA at all
            like = [
                Fact("socket-fallback", host, None, [symptom for fact in like for symptom in fact.symptoms])
            ]
        yield from (_of_fact(fact, diagnosis) for fact in like)
    cells = dict.fromkeys(seen.cell for seen in diagnosis.observations if seen in facts.unsupported)
    yield Verdict(advice=tuple(f"NCCL could not run {cell} here." for cell in cells))


def _of_fact(fact: Fact, diagnosis: Diagnosis) -> Verdict:
    cause, symptoms = CAUSES[fact.cause], fact.symptoms
    if fact.host:
        if not fact.confirmed:
            return _no_result(symptoms, (fact.host,))
        return Verdict((_finding(fact.cause, fact.host, symptoms, host=fact.host, nic=fact.nic),))
    hosts = hosts_of(fact.observations)
    if fact.size:
        subject = f"At {size_text(fact.size)} only, tests on {hostlist(hosts)}"
        return Verdict((_finding(fact.cause, subject, symptoms, FOLLOWS_A_SIZE),), undecided=hosts)
    origin = fact.observations[0].origin
    if fact.cause == "unresponsive" or (cause.setup and origin.planned):
        return _no_result(symptoms, hosts, " No node is blamed.")
    subject = f"All {counted(len(hosts), 'node')} tested" if len(hosts) > 1 else "The test"
    action = cause.action + (WITHOUT_GDR_ON_PURPOSE if fact.cause == "gdr-unavailable" else "")
    if fact.cause == "gdr-unavailable" and (rails := _rails_without_gdr(fact, diagnosis)):
        subject, action = f"On {', '.join(rails)}, {subject[0].lower()}{subject[1:]}", ON_SOME_RAILS
    nics = {symptom.nic for symptom in symptoms}
    nic = nics.pop() if len(nics) == 1 else None
    return Verdict((_finding(fact.cause, subject, symptoms, action, nic=nic),), undecided=hosts)


def _rails_without_gdr(fact: Fact, diagnosis: Diagnosis) -> list[str]:
    """Empty unless other rails do use it."""
    lacking = {nic for seen in fact.observations for nic in seen.trial.settings.nics}
    direct = (seen for seen in diagnosis.facts.worked if seen.trial.settings.gdr)
    return sorted(lacking) if any(set(seen.trial.settings.nics) - lacking for seen in direct) else []


def of_failures(case: Case, diagnosis: Diagnosis) -> Verdict:
    symptoms = [diagnosis.facts.unplaced[item.observation] for item in case.suspect.bad]
    cause, component = _usual_cause(symptoms), case.component
    never_used = cause == "mpi-launch" and component.kind in (*OF_PAIRS, "uplinks")  # its ranks did not start
    if case.standing == "proved" and cause and not never_used:
        if component.host and any(component.host not in seen.hosts for seen in diagnosis.facts.worked):
            return Verdict((_on_a_host(case, cause, symptoms, diagnosis),))
        if component.switch or component.kind in OF_TABLES:
            fault = "slow-switch" if component.kind in ("switch", "spine") else "bad-uplink"
            summary = f"Nothing got through {component} in {counted(len(symptoms), 'trial')}."
            finding = in_fabric(_finding(fault, "", symptoms, summary=summary), component, diagnosis.topology)
            return Verdict((finding,), undecided=diagnosis.hosts_of(case))
        if component.kind == "domain" and cause not in ("hang", "crash"):
            finding = replace(_finding(cause, f"The nodes of {component}", symptoms), domain=component.domain)
            return Verdict((finding,), undecided=diagnosis.hosts_of(case))
        if component.kind == "path" and len(symptoms) > 1:
            hosts = diagnosis.hosts_of(case)
            subject = f"Tests on {hostlist(hosts)}, which work with other nodes,"
            return Verdict((_finding(cause, subject, symptoms),), undecided=hosts)
    everywhere = component.kind == "launch"
    hosts = diagnosis.hosts_of(case) or hosts_of(symptom.observation for symptom in symptoms)
    return of_a_set(symptoms, hosts, firm=everywhere or not diagnosis.standard.fresh)


def _on_a_host(case: Case, cause: str, symptoms: Sequence[Symptom], diagnosis: Diagnosis) -> Finding:
    component = case.component
    host = component.host or ""
    # Over TCP, a host with one port cannot hang in any other way.
    only_port = (
        cause == "hang" and diagnosis.topology.host_memory and len(diagnosis.topology.ports_of(host)) == 1
    )
    if component.kind != "port" or only_port or cause == "data-corruption":
        return _finding("unresponsive" if cause == "hang" else cause, host, symptoms, host=host)
    if all(_printed_rows(symptom.observation) for symptom in symptoms):
        summary = (
            f"{component} was too slow to finish {counted(len(symptoms), 'trial')} with known-good partners."
        )
        return _finding("slow-link", "", symptoms, summary=summary, host=host, nic=component.nic)
    return _finding("link-down", host, symptoms, host=host, nic=component.nic)


def _printed_rows(seen: Observation) -> bool:
    result = seen.result
    return result.step.timed_out and any(run.rows for run in result.log.runs)


def of_a_set(symptoms: Sequence[Symptom], hosts: Sequence[str], firm: bool) -> Verdict:
    """Failures that were not traced to one part. `firm`: no further trial is to be had, or all failed alike."""
    cause, first = _usual_cause(symptoms), symptoms[0].observation
    if cause in (None, "crash"):
        named = False
    elif cause == "hang":  # once the ranks have listed themselves, the launch has worked
        named = firm and any(run.ranks for run in first.result.log.runs) and len(first.hosts) > 1
    else:
        assert cause
        of_setup = CAUSES[cause].setup and first.origin.planned
        named = CAUSES[cause].hard or (firm and not of_setup)
    if not (named and cause):
        return _no_result(symptoms, hosts, " No node is blamed.")
    subject = f"Tests on {hostlist(hosts)}" if hosts else "The test"
    return Verdict((_finding(cause, subject, symptoms),), undecided=tuple(hosts))


def _usual_cause(symptoms: Sequence[Symptom]) -> str | None:
    causes = Counter(symptom.cause for symptom in symptoms)
    return "data-corruption" if "data-corruption" in causes else causes.most_common(1)[0][0]


def _finding(
    cause: str,
    subject: str,
    symptoms: Sequence[Symptom],
    action: str = "",
    summary: str = "",
    host: str | None = None,
    nic: str | None = None,
) -> Finding:
    trials = tuple(dict.fromkeys(symptom.observation.id for symptom in symptoms))
    what = CAUSES[cause].text + (f" ({nic})" if nic else "")
    return Finding(
        cause,
        summary or f"{subject} {what} in {counted(len(trials), 'trial')}.",
        action or CAUSES[cause].action,
        host=host,
        nic=nic,
        figures={"trials": len(trials), "failed_trials": len(trials)},
        trials=trials[:MOST_PROOFS],
        evidence=tuple(dict.fromkeys(symptom.line for symptom in symptoms))[:3],
    )


def _no_result(symptoms: Sequence[Symptom], hosts: Sequence[str], remark: str = "") -> Verdict:
    first, cause = symptoms[0], _usual_cause(symptoms)
    count = counted(len({symptom.observation for symptom in symptoms}), "trial")
    place = f" on {hostlist(hosts)}" if hosts else ""
    fix = f" {CAUSES[cause].action}" if cause and cause not in ("hang", "crash", "unresponsive") else ""
    doubt = (
        f"{count}{place} gave no result. In {first.observation.id}: {first.line.rstrip('.')}.{remark}{fix}"
    )
    return Verdict(doubts=(doubt,), undecided=tuple(hosts))
