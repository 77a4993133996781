"""Each node alone: does it run, are its values right, and is any GPU slow?"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice
from statistics import median

from orchestrator.analysis.expected import Case, Expected, expect
from orchestrator.config.inventory import Kind
from orchestrator.hunt import failures, questions
from orchestrator.hunt.readings import Reading, ids, usual_rate, yardstick
from orchestrator.hunt.site import Site
from orchestrator.hunt.tally import FAILED, GOOD, SHARED, SLOW, Sign, Tally, slowness
from orchestrator.hunt.trials import Booking, Trials
from orchestrator.model import Finding, Settings, Verdict
from orchestrator.wording import counted, figure, hostlist

FEW_PEERS = 3  # with fewer like nodes, a node's GPUs are compared with each other as well
MOST_PAIRINGS = 4
FEW_RUNS = 8
CONTROLS = 2
SLOW_TWICE = 1.5 * SLOW
ACTION = (
    "Compare `nvidia-smi nvlink -s` and the PCIe link widths with a sound node's. "
    "Reset the GPU; if that fails, reseat or replace it."
)


class Nodes:
    def __init__(self, site: Site, readings: Sequence[Reading]) -> None:
        self._site, self._hosts = site, site.inventory.kinds_by_host
        self._alone = [each for each in readings if each.trial.purpose == questions.ALONE]
        self._pairs = [each for each in readings if each.trial.purpose == questions.GPU_PAIR]
        self._pairings = Counter(host for host, _ in {(r.trial.hosts[0], r.round) for r in self._pairs})
        self._unreachable = {host: each for each in readings for host in each.result.step.unreachable}
        self._failing = Tally(list(self._failure_signs(readings)), len(self._hosts), site.quick, FAILED)
        self._blocked = self._failed_everywhere()
        self.out = {*self._unreachable, *self._failing.guilty}
        self.out.update(host for failed in self._blocked for host in failed[0].kind.hosts)
        untried = (host for host in self._hosts if host not in self._failing.cleared and self._must_run(host))
        self.unproven = dict.fromkeys(
            host for host in (*untried, *self._failing.open) if host not in self.out
        )
        timed = [each for each in self._alone + self._pairs if each.rate and len(each.trial.gpus) > 1]
        self._weigh_speeds(sorted(timed, key=lambda each: each.round))

    def _must_run(self, host: str) -> bool:
        """One rank in host memory shows only that its node is there, which any other trial shows too."""
        return self._site.on_gpus or len(self._hosts[host].hosts) == 1

    def _failure_signs(self, readings: Sequence[Reading]) -> Iterator[Sign[str]]:
        hung_before: set[str] = set()
        for _, of_round in groupby(readings, lambda each: each.round):
            hung: dict[str, Reading] = {}
            ended: set[str] = set()
            for each in of_round:
                if each.trial.purpose == questions.ALONE or not (each.ports or each.rate):
                    yield Sign(each, each.trial.hosts, GOOD if each.rate else FAILED)
                elif failures.flaw_kind(each) == "timeout":
                    hung |= dict.fromkeys(each.trial.hosts, each)
                else:
                    ended.update(each.trial.hosts)
            # A node that has died since hangs all its trials. So do its partners; a run alone tells which.
            for host in [host for host in hung if host not in ended and host not in hung_before]:
                hung_before.add(host)
                yield Sign(hung[host], (host,), FAILED, proof=False)

    def _failed_everywhere(self) -> list[list[Reading]]:
        """The latest trials of each kind of node of which none works. A lone node has others as its peers."""
        latest = {each.trial.hosts[0]: each for each in self._alone} | self._unreachable
        works = {host for host in self._hosts if host not in latest or latest[host].rate}
        return [
            [latest[host] for host in kind.hosts]
            for kind in self._site.inventory.kinds
            if works.isdisjoint(kind.hosts)
            and not (works and (len(kind.hosts) == 1 or self._unreachable.keys() >= set(kind.hosts)))
        ]

    def _sort(self, reading: Reading) -> Hashable:
        """Behind an NVSwitch all pairs are alike. Elsewhere a pair compares only with itself on other nodes."""
        gpus = reading.trial.gpus
        return reading.kind, len(gpus) if _switched(reading.kind) else gpus

    def _weigh_speeds(self, timed: list[Reading]) -> None:
        sorts: dict[Hashable, list[Reading]] = defaultdict(list)
        for each in timed:
            sorts[self._sort(each)].append(each)
        self._sticks = {sort: yardstick(alike, _expected(alike[0]).floor) for sort, alike in sorts.items()}
        whole = [each for each in timed if each.trial.purpose == questions.ALONE]
        self._whole = {each.kind: each for each in whole}
        self._best_share = {each.trial.hosts: self._share(each) for each in sorted(whole, key=self._share)}
        signs = [Sign(each, each.trial.hosts, self._weight(each)) for each in whole]
        self._slow_nodes = Tally(signs, len(self._hosts), coarse=True)
        # A slow run of the whole node counts against a GPU once the others are cleared.
        gpu_signs = [
            Sign(each, tuple((host, gpu) for gpu in each.trial.gpus), weight)
            for each in timed
            if (host := each.trial.hosts[0]) in self._pairings
            and ((weight := self._weight(each)) > 0 or each.trial.purpose == questions.GPU_PAIR)
        ]
        self._slow_gpus = Tally(gpu_signs, len(self._hosts), self._site.quick)
        self._with_slow_gpu = {host for host, _ in self._slow_gpus.guilty}
        self._with_open_gpu = {host for host, _ in self._slow_gpus.open}

    def _share(self, reading: Reading) -> float:
        return self._sticks[self._sort(reading)].share(reading)

    def _weight(self, reading: Reading) -> float:
        stick, whole = self._sticks[self._sort(reading)], self._whole.get(reading.kind, reading)
        noise = max(stick.noise, self._sticks[self._sort(whole)].noise)
        coarse = reading.trial.purpose == questions.ALONE  # its retest takes a whole node out of a round
        # A pair with the slow GPU loses about as much as the whole node did.
        least_loss = 0 if coarse else (1 - self._best_share.get(reading.trial.hosts, 1)) * 2 / 3
        return slowness(stick.share(reading), replace(stick, noise=noise), coarse, least_loss)

    # The next round

    def book(self, booking: Booking, trials: Trials, least_suspicion: float, wanted: Collection[str]) -> None:
        """A node that is `wanted` for its NICs runs alone again only if it is a suspect itself."""
        for host in self.unproven:
            booking.add(trials.alone(host))
        waiting = [host for host in self._hosts if host not in self.out and host not in self.unproven]
        split: dict[Kind, set[int]] = defaultdict(set)
        for host in (host for host in waiting if host not in booking.hosts):
            least = SHARED if host in wanted else least_suspicion
            if self._needs_pairs(host):
                self._book_pairs(host, self._pairings[host], booking, trials)
                split[self._hosts[host]].add(self._pairings[host])
            elif host not in self._with_slow_gpu and self._needs_rerun(host, least):
                booking.add(trials.alone(host))
        self._book_controls(booking, trials)
        for kind, turns in split.items():
            spare = (h for h in kind.hosts if h in self._slow_nodes.cleared and h not in booking.hosts)
            for turn in sorted(turns) if not _switched(kind) else ():
                for host in islice((host for host in spare if host not in self.out), CONTROLS):
                    self._book_pairs(host, turn, booking, trials)

    def _book_controls(self, booking: Booking, trials: Trials) -> None:
        """Among few nodes, the peers that a suspect is held against may have been lucky, so they run again too."""
        for kind, reading in self._whole.items():
            suspects = (
                host for host in kind.hosts if self._slow_nodes.suspicion(host) > 0 and host in booking.hosts
            )
            if self._sticks[self._sort(reading)].readings < FEW_RUNS and any(suspects):
                idle = (host for host in kind.hosts if host not in booking.hosts and host not in self.out)
                for host in islice(idle, CONTROLS):
                    booking.add(trials.alone(host))

    def _needs_rerun(self, host: str, least_suspicion: float) -> bool:
        if host in self._slow_nodes.open:
            return self._slow_nodes.suspicion(host) >= least_suspicion
        # Without peers, one disturbed run would look like a cluster that is slow everywhere.
        if len(self._hosts[host].hosts) >= FEW_PEERS:
            return False
        own = [each for each in self._alone if each.trial.hosts == (host,) and each.rate]
        return len(own) == 1 and own[0].rate < (_expected(own[0]).floor or 0)

    def _needs_pairs(self, host: str) -> bool:
        kind, slow = self._hosts[host], self._slow_nodes
        if kind.gpus < 4 or not self._site.on_gpus or self._pairings[host] >= MOST_PAIRINGS:
            return False
        if self._pairings[host]:
            return host in self._with_open_gpu
        lonely = len(kind.hosts) < FEW_PEERS and _switched(kind) and host not in slow.open
        return lonely or host in slow.guilty or slow.suspicion(host) >= SLOW_TWICE

    def _book_pairs(self, host: str, turn: int, booking: Booking, trials: Trials) -> None:
        for pair in _round_robin(self._hosts[host].gpus, turn):
            booking.add(trials.inside(host, pair))

    # The verdict

    def verdicts(self) -> Iterator[Verdict]:
        yield from (failures.everywhere(failed, "of a node alone") for failed in self._blocked)
        blocked = {host for failed in self._blocked for host in failed[0].kind.hosts}
        findings = [failures.unreachable(host, each) for host, each in self._unreachable.items()]
        findings += [
            failures.of_host(host, proof, "of the node alone")
            for host, proof in self._failing.guilty.items()
            if host not in self._unreachable
        ]
        findings += [finding for finding in self._slow_findings() if finding.host not in self.out]
        yield Verdict(tuple(finding for finding in findings if finding.host not in blocked))
        yield from self._doubts()

    def _slow_findings(self) -> Iterator[Finding]:
        for (host, gpu), proof in self._slow_gpus.guilty.items():
            pairs = [each for each in proof if each.trial.purpose == questions.GPU_PAIR] or proof
            yield self._slow(host, gpu, f"GPU {gpu} of {host}", pairs, proof)
        for host, proof in self._slow_nodes.guilty.items():
            if host not in self._with_slow_gpu:
                yield self._slow(host, None, f"{host}, with no one GPU to blame,", proof, proof)

    def _slow(
        self, host: str, gpu: int | None, name: str, timed: list[Reading], proof: list[Reading]
    ) -> Finding:
        rate, share = usual_rate(timed), median(map(self._share, timed))
        summary = (
            f"{name} reaches {figure(rate)} GB/s inside the node, {share:.0%} of the "
            f"{figure(rate / share)} of its peers, in {counted(len(proof), 'trial')}."
        )
        figures = {"busbw": rate, "peers_busbw": rate / share, "share": share}
        return Finding(
            "slow-nvlink", summary, ACTION, host, gpu=gpu, figures=figures, trials=ids(timed + proof)
        )

    def _doubts(self) -> Iterator[Verdict]:
        slow = {host for host in self._slow_nodes.open if self._slow_nodes.suspicion(host) >= SLOW}
        slow |= {part[0] for part in self._slow_gpus.open if self._slow_gpus.suspicion(part) >= SLOW}
        slow -= {*self.out, *self._with_slow_gpu, *self._slow_nodes.guilty}
        for hosts, what in (
            (self.unproven, "Not shown to run alone"),
            (slow, "Slow alone, but not confirmed"),
        ):
            if hosts:
                yield Verdict(doubts=(f"{what}: {hostlist(hosts)}.",), undecided=tuple(sorted(hosts)))
        for kind, reading in self._whole.items():
            level, expected = self._sticks[self._sort(reading)].level, _expected(reading)
            if level < (expected.floor or 0) and not self._with_slow_gpu.issuperset(kind.hosts):
                doubt = (
                    f"Inside {hostlist(kind.hosts)}, even the best reach only {figure(level)} GB/s, where "
                    f"{kind.model} should give {expected}. Check the inventory's `gpu`, the fabric manager "
                    "and /etc/nccl.conf."
                )
                yield Verdict(doubts=(doubt,), undecided=kind.hosts)


def _switched(kind: Kind) -> bool:
    return kind.gpu is not None and kind.gpu.nvswitch


def _expected(reading: Reading) -> Expected:
    return expect(Case(reading.kind, "all_reduce", 1, reading.trial.gpus, Settings(algo="Ring")))


def _round_robin(count: int, turn: int) -> Iterator[tuple[int, ...]]:
    """Pairs in which each meets a new partner at every turn. Of an odd count, one sits out."""
    circle = count - 1 + count % 2
    for step in range(circle // 2 + 1):
        pair = sorted(((turn + step) % circle, (turn - step) % circle if step else circle))
        if pair[1] < count:
            yield tuple(pair)
