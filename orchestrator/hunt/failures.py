"""From trials that failed to the name of the fault, by what their logs say."""

from collections import Counter
from collections.abc import Sequence

from orchestrator.hunt.readings import Reading, ids
from orchestrator.logs import Diagnosis, fix_for
from orchestrator.model import Finding, Verdict
from orchestrator.wording import counted, hostlist

# A log that shows one of these on a host has found the culprit. Other causes are as often a victim's.
OWN_CAUSES = frozenset({
    "socket-fallback", "acs-iommu", "memlock-limit", "shm-too-small", "fabric-manager", "gid-index",
    "gpu-error", "gpu-mapping", "missing-library", "cuda-driver-mismatch",
})  # fmt: skip
# On every node, these are a fault of the cluster. Anything else may be a mistake in the launch.
CLUSTER_CAUSES = OWN_CAUSES - {"gpu-mapping", "missing-library", "cuda-driver-mismatch"} | {"data-corruption"}
UNRESPONSIVE = "Drain the node, look at its console and kernel log, and restart it."
CORRUPTING = (
    "Drain the node. Look for Xid and ECC errors in its kernel log, and run the vendor's diagnostics."
)


def own_cause(reading: Reading, host: str | None = None) -> Diagnosis | None:
    """The cause that the log of a failed trial pins on a host."""
    if not reading.result.flaw:
        return None
    lone = len(reading.trial.hosts) == 1
    causes = (cause for cause in reading.result.causes if cause.cause in OWN_CAUSES)
    return next((each for each in causes if lone or (host in each.hosts if host else each.hosts)), None)


def flaw_kind(reading: Reading) -> str | None:
    return reading.result.flaw.kind if reading.result.flaw else None


def what_happened(reading: Reading) -> str:
    return reading.result.flaw.text if reading.result.flaw else "it printed no usable times"


def shared_cause(host: str, proof: Sequence[Reading]) -> Diagnosis | None:
    """The cause that most of a host's failed trials agree on."""
    found = [cause for reading in proof if (cause := own_cause(reading, host))]
    usual = Counter(cause.cause for cause in found).most_common(1)
    return next(
        (cause for cause in found if cause.cause == usual[0][0] and 2 * usual[0][1] >= len(proof)), None
    )


def of_host(host: str, proof: Sequence[Reading], where: str) -> Finding:
    """`where` completes "2 trials ...", as "of the node alone" does."""
    trials = f"{counted(len(proof), 'trial')} {where}"
    figures, evidence = {"failed_trials": len(proof)}, ()
    if any(flaw_kind(reading) == "wrong-data" for reading in proof):
        cause, summary, action = "data-corruption", f"{host} gave wrong values in {trials}.", CORRUPTING
    elif shown := shared_cause(host, proof):
        summary = f"{host} failed {trials}, and the log shows why: {shown.cause}."
        return Finding(
            shown.cause, summary, shown.fix, host, figures=figures, trials=ids(proof), evidence=(shown.line,)
        )
    elif flaw_kind(proof[0]) == "wrong-transport" and not proof[0].ports:
        cause, summary = "slow-nvlink", f"In {trials}, {what_happened(proof[0])}."
        action = "Check `nvidia-smi nvlink -s`, the fabric manager and /etc/nccl.conf on the node."
    else:
        cause, action = "unresponsive", UNRESPONSIVE
        summary = f"{host} finished none of {trials}: {what_happened(proof[0])}."
    return Finding(cause, summary, action, host, figures=figures, trials=ids(proof), evidence=evidence)


def unreachable(host: str, reading: Reading) -> Finding:
    summary = f"{host} was found dead or hung in round {reading.round}, while other nodes answered."
    return Finding("unresponsive", summary, UNRESPONSIVE, host, trials=ids([reading]))


def everywhere(failed: Sequence[Reading], what: str) -> Verdict:
    """What fails on every node is no node's fault."""
    hosts = tuple(dict.fromkeys(host for reading in failed for host in reading.trial.hosts))
    causes = [
        own_cause(reading) or reading.result.log.causes[0] for reading in failed if reading.result.log.causes
    ]
    usual = Counter(cause.cause for cause in causes).most_common(1)
    cause = usual[0][0] if usual and 2 * usual[0][1] >= len(failed) else ""
    text = f"Every trial {what} failed on {hostlist(hosts)}: {what_happened(failed[0])}."
    if cause not in CLUSTER_CAUSES:
        fix = fix_for(cause) or f"Check the set-up first: see the log of {failed[0].trial.id}."
        return Verdict(doubts=(f"{text} No node is blamed. {fix}",), undecided=hosts)
    line = next(each.line for each in causes if each.cause == cause)
    named = {host for each in causes if each.cause == cause for host in each.hosts} or set(hosts)
    lone = named.pop() if len(named) == 1 else None
    return Verdict(
        (Finding(cause, text, fix_for(cause), lone, trials=ids(failed), evidence=(line,)),), undecided=hosts
    )
