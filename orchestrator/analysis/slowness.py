"""Slow trials as findings. A sweep names a node only when that node was slow alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from orchestrator.analysis.coverage import OF_EVERY_NODE
from orchestrator.analysis.grades import GDR_MARGIN, Bar, Grade, against, twins
from orchestrator.analysis.measurements import Measurement
from orchestrator.logs import fix_for
from orchestrator.model import Finding, Verdict
from orchestrator.wording import HUNT, MOST_PROOFS, counted, figure, hostlist

SAME = 0.05  # figures this close are equal
_ACTIONS = {
    "slow-nvlink": "Compare `nvidia-smi nvlink -s` with a healthy node's. Reset the GPUs, then reseat.",
    "slow-node": "Compare the node's PCIe link widths and BIOS settings with a healthy node's.",
    "bandwidth-collapse": "Consistent with packet loss: check the ports' retry counters and, on RoCE, "
    "PFC and ECN.",
    "slow-at-scale": "If the uplinks are oversubscribed by design, state them in the inventory.",
    "adaptive-routing-fault": "Use a static service level for now, and take these figures to the vendor.",
}

Hosts = tuple[str, ...]


def judge_slow(slow: Sequence[Measurement], grades: dict[Measurement, Grade], faulty: set[str]) -> Verdict:
    """`slow` are the confirmed trials. Those that hold a `faulty` host are already explained."""
    judge = _Judge(grades, set(faulty))
    ordered = sorted(slow, key=_scale)
    for (nodes, _), group in groupby(ordered, key=_scale):
        by_set = defaultdict(list)
        for each in group:
            if judge.explained.isdisjoint(each.hosts):
                by_set[each.hosts].append(each)
        if by_set:
            (judge.alone if nodes == 1 else judge.together)(by_set)
    return Verdict(tuple(judge.findings), tuple(judge.doubts), (), tuple(sorted(judge.undecided)))


def _scale(each: Measurement) -> tuple[int, str]:
    return len(each.hosts), each.cell.hardware


@dataclass
class _Judge:
    grades: dict[Measurement, Grade]
    explained: set[str]
    findings: list[Finding] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    undecided: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        measured = list(self.grades)
        self._without_gdr = twins(measured, "gdr", "off")
        self._static = twins(measured, "adaptive_routing", "off")
        self._by_scale = defaultdict(list)
        for each in measured:
            self._by_scale[_scale(each)].append(each)

    def alone(self, by_host: dict[Hosts, list[Measurement]]) -> None:
        trials = [each for like in by_host.values() for each in like]
        if len(by_host) > 1 and len(by_host) == len(self._sets_like(trials[0])):
            self.undecided.update(host for (host,) in by_host)
            finding = self._finding(_inside_cause(trials[0]), f"All {len(by_host):,} nodes give", trials)
            action = f"Check that the inventory names the right GPU model. {finding.action}"
            self.findings.append(replace(finding, action=action))
        else:
            for (host,), like in by_host.items():
                for gpu in _slow_gpus(like) or [None]:
                    own = [each for each in like if gpu is None or gpu in each.gpus]
                    subject = f"{host} alone gives" if gpu is None else f"GPU {gpu} of {host} gives"
                    finding = self._finding(_inside_cause(own[0]), subject, own)
                    self.findings.append(replace(finding, host=host, gpu=gpu))
        self.explained.update(host for (host,) in by_host)

    def together(self, by_set: dict[Hosts, list[Measurement]]) -> None:
        trials = [each for like in by_set.values() for each in like]
        nodes, hosts = len(trials[0].hosts), {host for hosts in by_set for host in hosts}
        smaller = [each for each in self._fine_below(trials[0]) if not hosts.isdisjoint(each.hosts)]
        unproven = hosts - {host for each in smaller for host in each.hosts}
        sets = sorted(each for each in self._sets_like(trials[0]) if self.explained.isdisjoint(each))
        self.explained |= hosts
        self.undecided |= unproven
        if all(each.route.may_collide for each in trials) and not self._network_cause(trials):
            self.doubts.append(
                f"Across leaves, {hostlist(hosts)} give {against(trials[0], self._bar(trials[0]))}. "
                "With static routes that may be collisions, and no fault: the inventory does not state "
                f"`adaptive_routing: true`. {HUNT}"
            )
        elif smaller and 2 * len(by_set) > len(sets):
            self.findings.append(self._at_scale(trials, smaller, unproven))
        elif len(by_set) == len(sets) > 1:
            subject = f"All {len(sets):,} sets of {nodes} nodes give"
            self.findings.append(
                self._finding(self._network_cause(trials) or "slow-network", subject, trials)
            )
        else:
            for subject, like in _by_leaf(by_set, sets):
                finding = self._finding(self._network_cause(like) or "slow-group", subject, like)
                # Without a host, these causes would mean every node.
                partly = finding.cause in OF_EVERY_NODE and len(self._sets_like(like[0])) > 1
                self.findings.append(replace(finding, cause="slow-group") if partly else finding)

    def _at_scale(self, trials: list[Measurement], smaller: list[Measurement], unproven: set[str]) -> Finding:
        nodes, healthy = len(trials[0].hosts), max(len(each.hosts) for each in smaller)
        cause = self._network_cause(trials) or "slow-at-scale"
        finding = self._finding(cause, f"The curve breaks between {healthy} and {nodes} nodes:", trials)
        notes = list(_where_it_breaks(trials[0], smaller, unproven))
        if static := self._static.get(trials[0]):
            notes.append(f"With adaptive routing off it gives {figure(static)}.")
        figures = {**finding.figures, "healthy_nodes": healthy}
        return replace(finding, summary=" ".join([finding.summary, *notes]), figures=figures)

    def _network_cause(self, trials: list[Measurement]) -> str | None:
        """The cause, where a contrast or the curve's shape gives it away."""
        yardsticks = Counter(self._bar(each).yardstick for each in trials)
        if 2 * yardsticks["smaller sizes"] >= len(trials):
            return "bandwidth-collapse"
        if any(self._static.get(each, 0) > each.plateau * GDR_MARGIN for each in trials):
            return "adaptive-routing-fault"
        # A slow cable or route slows GDR off as well, so it is never the faster.
        if 2 * yardsticks["GDR off"] > sum(each.cell.gdr == "on" for each in trials):
            return "acs-iommu"
        unproven = [each for each in trials if each.result.unverified and each in self._without_gdr]
        if unproven and all(
            abs(each.plateau - self._without_gdr[each]) < SAME * each.plateau for each in unproven
        ):
            return "gdr-unavailable"
        return None

    def _sets_like(self, trial: Measurement) -> set[Hosts]:
        return {each.hosts for each in self._by_scale[_scale(trial)]}

    def _fine_below(self, trial: Measurement) -> Iterator[Measurement]:
        """The same test on fewer nodes, where it went well over the network."""
        for (nodes, hardware), like in self._by_scale.items():
            if 1 < nodes < len(trial.hosts) and hardware == trial.cell.hardware:
                test = trial.cell.collective, trial.cell.gdr
                same = (each for each in like if (each.cell.collective, each.cell.gdr) == test)
                yield from (each for each in same if self.grades[each].word == "ok")

    def _bar(self, each: Measurement) -> Bar:
        bar = self.grades[each].missed
        assert bar
        return bar

    def _finding(self, cause: str, subject: str, trials: list[Measurement]) -> Finding:
        first, bar = trials[0], self._bar(trials[0])
        action = _ACTIONS.get(cause) or fix_for(cause)
        proofs = trials[:MOST_PROOFS]
        return Finding(
            cause,
            f"{subject} {against(first, bar)} ({counted(len(trials), 'slow trial')}).",
            action if len(first.hosts) == 1 else f"{HUNT} {action}".strip(),
            figures={"busbw": first.plateau, "expected": bar.normal, "nodes": len(first.hosts)},
            trials=tuple(each.id for each in proofs),
            evidence=(
                *(f"{each.cell}: {figure(each.plateau)} GB/s" for each in proofs[:3]),
                f"Expected: {first.expected.arithmetic}",
            ),
        )


def _by_leaf(
    by_set: dict[Hosts, list[Measurement]], sets: list[Hosts]
) -> Iterator[tuple[str, list[Measurement]]]:
    """One finding for leaves on which every set is slow, and one for each other set."""
    uplinks = next(iter(by_set.values()))[0].origin.uplinks
    on_leaves = defaultdict(list)
    for hosts in sets:
        places = {uplinks.places.get(host) for host in hosts} if uplinks else set()
        on_leaves[places.pop() if len(places) == 1 else None].append(hosts)
    for place, like in on_leaves.items():
        slow = [hosts for hosts in like if hosts in by_set]
        if place and len(slow) == len(like) > 2:
            leaves = hostlist(leaf for _, leaf in place)
            yield f"All {len(slow)} sets on {leaves} give", [each for hosts in slow for each in by_set[hosts]]
            continue
        for hosts in slow:
            yield (
                f"{hostlist(hosts)} together give" if hosts else f"{by_set[hosts][0].id} shows",
                by_set[hosts],
            )


def _inside_cause(trial: Measurement) -> str:
    return "slow-nvlink" if trial.expected.bottleneck == "NVLink" else "slow-node"


def _slow_gpus(trials: list[Measurement]) -> Sequence[int | None]:
    """The GPUs that are slow with every partner, where pairs were tested, or in copies of their own."""
    if alone := {each.gpus[0] for each in trials if len(each.gpus) == 1}:
        return sorted(alone)
    pairs = {each.gpus for each in trials if len(each.gpus) == 2}
    partners = trials[0].kind.gpus - 1
    gpus = [gpu for gpu, count in Counter(gpu for pair in pairs for gpu in pair).items() if count == partners]
    return sorted(gpus) if len(gpus) < partners else []


def _where_it_breaks(trial: Measurement, smaller: list[Measurement], unproven: set[str]) -> Iterator[str]:
    inventory = trial.origin.inventory
    if unproven:
        yield f"{hostlist(unproven)} passed in no smaller set, and may be the cause."
    elif not trial.route.crosses and not (inventory and inventory.fabric.leaves):
        yield "No leaves are known, so this may or may not be a leaf boundary."
    elif trial.route.crosses and not any(each.route.crosses for each in smaller):
        yield "That is where traffic first leaves a leaf: consistent with uplinks or routing."
    elif trial.route.crosses:
        yield "Smaller sets cross leaves at full speed: consistent with routing that fails at scale."
