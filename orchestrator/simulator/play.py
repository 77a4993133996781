"""One round on the simulated cluster: how each job ends, and what it prints."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.config.inventory import Inventory
from orchestrator.config.launcher import Simulate
from orchestrator.model import TIMED_OUT, Step, bus_factor, round_of
from orchestrator.simulator import log, speed
from orchestrator.simulator.conditions import Conditions
from orchestrator.simulator.fabric import Fabric
from orchestrator.simulator.faults import Faults, share
from orchestrator.simulator.job import Job, Launch

START_S = 12.0
CHECK_OPERATIONS = 3
NCCL_FAILED, CUDA_FAILED, WRONG_DATA, NOT_LOADED = 3, 2, 1, 127


@dataclass(frozen=True, slots=True)
class Outcome:
    step: Step
    text: str


def play_round(inventory: Inventory, launches: Sequence[Launch], timeout_s: float) -> dict[str, Outcome]:
    """The same launches give the same outcomes, so a resumed run agrees with an unbroken one."""
    return _Round(inventory, launches, timeout_s).outcomes()


def _outcome(code: int, seconds: float, lines: Sequence[str]) -> Outcome:
    return Outcome(Step(code, seconds), "\n".join([log.LABEL, *lines, ""]))


class _Round:
    def __init__(self, inventory: Inventory, launches: Sequence[Launch], timeout_s: float) -> None:
        assert isinstance(inventory.launcher, Simulate)
        self.inventory, self.setup, self.timeout_s = inventory, inventory.launcher, timeout_s
        number = round_of(launches[0].id)
        self.faults, self.conditions = Faults(inventory, self.setup, number), Conditions(self.setup, number)
        unready = {fault.host or "" for fault in self.faults.everywhere("nvlink-unused")}
        self.jobs = [Job(launch, inventory, unready) for launch in launches]

    def outcomes(self) -> dict[str, Outcome]:
        ended = {job.id: outcome for job in self.jobs if (outcome := self._failure(job))}
        running = [job for job in self.jobs if job.id not in ended]
        on_rdma = [job for job in running if self._on_rdma(job)]
        fabric = Fabric(self.inventory, self.setup, self.faults, self.conditions, on_rdma)
        return ended | {job.id: self._measure(job, fabric) for job in running}

    def _nics(self, job: Job, host: str) -> list[str]:
        """Those that NCCL finds usable."""
        if job.sockets or self.faults.at("socket-fallback", host):
            return []
        allowed = job.allowed_nics(self.inventory.kinds_by_host[host])
        if job.fabric == "efa":  # a dead device stays in its GPU's group
            return allowed
        return [nic for nic in allowed if not self.faults.on_nic("link-down", host, nic)]

    def _on_rdma(self, job: Job) -> bool:
        return job.networked and bool(self._nics(job, job.hosts[0]))

    def _failure(self, job: Job) -> Outcome | None:
        if self.faults.in_job("unresponsive", job):
            return _outcome(TIMED_OUT, self.timeout_s, [])
        if lacking := self.faults.in_job("missing-library", job):
            lines = [f"{job.program}: error while loading shared libraries: libnccl.so.2: cannot open it"]
            lines += [f"srun: error: {host}: task 0: Exited with exit code 127" for host, _ in lacking]
            return _outcome(NOT_LOADED, START_S, lines)
        if self.faults.at("non-mpi-build") and job.ranks > 1:
            return _outcome(0, START_S, list(self._each_alone(job)))
        for host, _ in self.faults.in_job("gpu-error", job):
            lines = log.failure(host, "uncorrectable ECC error encountered", "CUDA")
            return _outcome(CUDA_FAILED, START_S, [*self._opening(job), *lines])
        for host, _ in self.faults.in_job("imex-unavailable", job) if job.mnnvl else ():
            text = f"MNNVL (cliqueSize {job.node_gpus}) is available but not working on this system."
            lines = [log.warning(job, host, text, "mnnvl.cc"), *log.failure(host, "unhandled system error")]
            return _outcome(NCCL_FAILED, START_S, [*self._opening(job), *lines])
        for host, text in self._network_errors(job) if job.networked else ():
            lines = [log.warning(job, host, text), *log.failure(host, "unhandled system error")]
            return _outcome(NCCL_FAILED, START_S, [*self._opening(job), *lines])
        return None

    def _network_errors(self, job: Job) -> Iterator[tuple[str, str]]:
        with_rdma = [host for host in job.hosts if self._nics(job, host)]
        if not with_rdma:
            return
        if len(with_rdma) < len(job.hosts):
            yield with_rdma[0], "socketFinalizeAccept: wrong type 3 != 4"
        for host in job.hosts if job.fabric == "efa" else ():
            if any(self.faults.on_nic("link-down", host, nic) for nic in job.rails(job.kind)):
                yield job.hosts[0], "NET/OFI Request 0x1000 completed with error. RC: 113"
        for host, _ in self.faults.in_job("memlock-limit", job):
            yield host, "Call to ibv_reg_mr failed with error Cannot allocate memory"
        for host, fault in self.faults.in_job("acs-iommu", job):
            if job.gdr and not fault.share:
                yield host, "NET/IB: Got completion from peer 192.0.2.1<1> with status=4 vendor err 81 (Send)"

    def _each_alone(self, job: Job) -> Iterator[str]:
        for host in job.hosts:
            for _ in job.gpus:
                table = log.Table(job, 1)
                for size in job.sizes():
                    table.add(size, [speed.LAUNCH_S + size / speed.COPY_GBS / 1e9] * 2, 0)
                yield from [*log.header(job, [(host, 0)]), *table.lines, *table.footer(False)]

    def _opening(self, job: Job) -> Iterator[str]:
        yield from log.header(job, [(host, gpu) for host in job.hosts for gpu in job.gpus])
        yield from log.settings(job)
        for host in job.hosts if job.networked or job.mnnvl else ():
            yield from log.network(
                job, host, self._nics(job, host), not self.faults.at("socket-fallback", host)
            )

    def _channels(self, job: Job) -> Iterator[str]:
        for place, host in enumerate(job.hosts):
            yield from log.channels(job, place, list(self._devices(job, host)))

    def _devices(self, job: Job, host: str) -> Iterator[log.Device]:
        """Merged ports are numbered after all single ones."""
        nics, kind = self._nics(job, host), self.inventory.kinds_by_host[host]
        rails = job.rails(kind)
        beside: dict[int, list[str]] = {}
        for nic in [nic for nic in nics if nic in rails] or nics[:1]:
            beside.setdefault(kind.lanes.get(nic, 0), []).append(nic)
        for gpu, own in beside.items():
            number = gpu if job.fabric == "efa" else len(nics) + gpu if len(own) > 1 else nics.index(own[0])
            faults = [fault for nic in own if (fault := self.faults.without_gdr(host, nic))]
            yield log.Device(number, own, job.gdr and not faults, any(fault.nic for fault in faults))

    def _nvlink_health(self, job: Job) -> float:
        domains = filter(None, set(map(self.inventory.fabric.domain_of.get, job.hosts)))
        switches = [fault for domain in domains for fault in self.faults.at("slow-nvswitch", domain)]
        return share([*switches, *(fault for _, fault in self.faults.in_job("slow-nvlink", job))])

    def _measure(self, job: Job, fabric: Fabric) -> Outcome:
        rng = random.Random(f"{self.setup.seed} {job.id}")
        corrupt = bool(job.flags["-c"] and self.faults.in_job("data-corruption", job))
        operations = job.flags["-n"] + job.flags["-w"] + CHECK_OPERATIONS
        lines, table, seconds = (
            [*self._opening(job), *self._channels(job)],
            log.Table(job, job.ranks),
            START_S,
        )
        for size, halves in self._times(job, fabric, rng):
            seconds += operations * sum(halves)
            if seconds > self.timeout_s:
                return _outcome(TIMED_OUT, self.timeout_s, lines + table.lines)
            table.add(size, halves, rng.randint(1, 99) if corrupt else 0)
        return _outcome(WRONG_DATA if corrupt else 0, seconds, lines + table.lines + table.footer(corrupt))

    def _times(self, job: Job, fabric: Fabric, rng: random.Random) -> Iterator[tuple[int, list[float]]]:
        """Seconds for one operation of each size, out of place and in place."""
        rails = job.rails(job.kind) if self._on_rdma(job) else []
        inside = speed.inside_gbs(job, self._nvlink_health(job))
        rail = fabric.rail_rate(job, rng) if rails else speed.SOCKET_GBS
        curves = speed.curves(job, inside, rail * self.conditions.network_pace, len(rails) or 1)
        flaps = [
            f for host in job.hosts for nic in rails if (f := self.faults.on_nic("link-flap", host, nic))
        ]
        gigabytes = (bus_factor(job.collective, job.ranks) or 1) / 1e9 / self.conditions.launch_luck(rng)
        for size in job.sizes():
            best = min(curve.latency_s + size * gigabytes / curve.busbw for curve in curves)
            dips = (share(fault for fault in flaps if rng.random() < fault.chance) for _ in range(2))
            yield size, [best / dip * self.conditions.jitter(rng) for dip in dips]
