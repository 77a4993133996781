"""Slurm: each launch is an srun step of the allocation that the loop runs in."""

import contextlib
import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial

from orchestrator.config.inventory import Inventory
from orchestrator.errors import BusbwError, InputError, Stopped
from orchestrator.launchers import sbatch, slurm_client, slurm_site, srun
from orchestrator.launchers.base import Launch, Process, ProcessLauncher, Replies
from orchestrator.launchers.child import allow_many_files
from orchestrator.launchers.slurm_limits import Limits, ports_for
from orchestrator.launchers.slurm_shell import Visits
from orchestrator.launchers.slurm_steps import SAY_STARTED, Request, Srun, Sruns, why_not_started
from orchestrator.model import Step
from orchestrator.wording import by_reason, counted, hostlist

SELF_END_S = 5
START_S = 120  # with no step of the round getting any further
SLOW_START_S = 10  # worth a message
FIRST_ANSWER_S = 15
REMOVAL_S = 120
# Ranks wait until every step of the round is up, so that they load each other however slowly Slurm starts them.
GATE = f'{SAY_STARTED}; read -r go && exec "$@" </dev/null'


class SlurmLauncher(ProcessLauncher):
    def __init__(self, inventory: Inventory) -> None:
        super().__init__(inventory)
        self._job = slurm_client.current_allocation()
        self._container: str | None = None
        self._told: set[str] = set()
        allow_many_files()

    def prepare(self) -> None:
        if self._job:
            self._require_the_nodes(self._job)
            self._require_whole_nodes(slurm_client.shares(self._job))
        if self._visits.cold:  # a node runs its Prolog at its first step
            self.shell(self.inventory.hosts, "true", FIRST_ANSWER_S)
        name = f"busbw-{secrets.token_hex(6)}"
        if options := srun.container_options(self._resolved, name):
            self._container = name
            request = self._on_every_node([*options, "true"])
            if self._run_alone(request, 60 * sbatch.IMAGE_IMPORT_MINUTES).exit_code:
                said = request.log.read_text(errors="replace").strip()[-500:]
                raise Stopped(f"the container did not start: {said}")

    def run(self, launches: Sequence[Launch], timeout_s: float) -> dict[str, Step]:
        self._require_steps(len(launches))
        # Slurm's signals go through slurmd. Where that is dead, each rank must end by itself.
        fuse = ("timeout", "--foreground", "--signal=KILL", f"{timeout_s + SELF_END_S:.0f}")
        ids = {self._request(each, "all", ("sh", "-c", GATE, "busbw", *fuse)): each.id for each in launches}
        patience_s = max(self.inventory.launcher.start_timeout_s or 0, START_S)
        steps: dict[str, Step] = {}
        for wave in self._sruns.waves(list(ids), Srun.started, patience_s):
            if len(wave) < len(launches):
                self._tell_once(
                    "ports",
                    f"Slurm's SrunPortRange has room for {counted(len(wave), 'step')} at once, so a round's "
                    "trials take turns, and load the fabric less. A probe needs far fewer",
                )
            steps |= self._run_wave({ids[each.request]: each for each in wave}, timeout_s, patience_s)
        return steps

    def start(self, launch: Launch, interactive: bool = False) -> Process:
        return self._sruns.start(self._request(launch, "0" if interactive else "none"))

    def script(self, launch: Launch, timeout_s: float) -> str:
        return sbatch.repeat_script(self._resolved, launch, timeout_s)

    def stop(self, processes: Iterable[Process], grace_s: float | None = None) -> None:
        if ending := list(processes):
            super().stop(ending, grace_s)
            self._sruns.cancel(ending)

    def room(self) -> float:
        return self._sruns.free_ports() / ports_for(len(self.inventory.hosts))

    def why_not_started(self, output: str) -> str | None:
        return why_not_started(output)

    def require_service(self) -> None:
        if self._job and (job := slurm_client.job(self._job)).state != "RUNNING":
            raise Stopped(slurm_client.ending(job))

    def shell(self, hosts: Sequence[str], script: str, timeout_s: float) -> Replies:
        return self._visits.ask(hosts, script, timeout_s)

    def close(self) -> None:
        if name := self._container:
            self._container = None
            self.checkpoint = lambda: None  # also after Ctrl-C, or the nodes' disks fill up
            with contextlib.suppress(BusbwError):
                self._run_alone(self._on_every_node(srun.container_removal(name)), REMOVAL_S)
        if "_sruns" in vars(self):
            self._sruns.close()

    @cached_property
    def _settings(self) -> dict[str, str]:
        return slurm_client.settings()

    @cached_property
    def _resolved(self) -> Inventory:
        return slurm_site.resolved(self.inventory, self._settings)

    @cached_property
    def _sruns(self) -> Sruns:
        return Sruns(self, Limits.of(self._settings), self._job)

    @cached_property
    def _visits(self) -> Visits:
        return Visits(self, self._sruns, self._resolved, self._settings)

    def _require_the_nodes(self, job: str) -> None:
        """A healthy node that the job never had would later pass for one that it has lost."""
        if missing := set(self.inventory.hosts).difference(slurm_client.job(job).hosts):
            nodes = slurm_client.nodes()
            if healthy := [host for host in missing if not nodes[host].dead]:
                raise Stopped(
                    f"Slurm gave job {job} other nodes than {hostlist(healthy)}. Check that no directive chooses nodes"
                )

    def _require_whole_nodes(self, shares: Mapping[str, slurm_client.Share]) -> None:
        """Or every step would be refused, one round after another."""
        gres, lacking = srun.slurm_section(self._resolved).gres, {}
        for host in shares.keys() & set(self.inventory.hosts):
            share, wanted = shares[host], self.inventory.kinds_by_host[host].gpus
            if share.cpus < wanted:
                lacking[host] = f"{counted(share.cpus, 'CPU')} for {counted(wanted, 'rank')}"
            elif gres and share.gpus < wanted:
                if self.inventory.named_engine != "probe-host":
                    lacking[host] = f"{share.gpus} of {counted(wanted, 'GPU')}"
                self._visits.gpus[host] = share.gpus
        if lacking:
            raise InputError(
                f"job {self._job} holds too little of {by_reason(lacking)}. "
                "Allocate whole nodes, with --exclusive and all their GPUs in --gres"
            )

    def _require_steps(self, steps: int) -> None:
        limits = self._sruns.limits
        if self._sruns.count + steps > limits.steps:
            way_out = (
                "A resume goes on in a new job" if steps <= limits.steps else "Use a probe, or fewer nodes"
            )
            raise Stopped(f"the next round would pass Slurm's MaxStepCount. {way_out}")
        if limits.rate_limited and limits.seconds_to_start(steps) > SLOW_START_S:
            self._tell_once(
                "rate",
                f"Slurm limits each user's requests (rl_enable), so a round of {steps} trials takes "
                f"{limits.seconds_to_start(steps):.0f} s or more to start. A probe starts only once",
            )

    def _run_wave(self, wave: Mapping[str, Srun], timeout_s: float, patience_s: float) -> dict[str, Step]:
        up = {name: step for name, step in wave.items() if step.started() and step.poll() is None}
        failed = {name: _not_started(step, patience_s) for name, step in wave.items() if name not in up}
        try:
            self.stop(wave[name] for name in failed)
            return failed | self.watch(
                [(name, partial(_release, step)) for name, step in up.items()], timeout_s
            )
        finally:
            self.stop(step for step in up.values() if step.poll() is None)

    def _request(self, launch: Launch, input_to: str, wrapper: Sequence[str] = ()) -> Request:
        options = [f"--input={input_to}", *srun.step_options(launch, self._resolved, self._container)]
        hostfile = srun.hostfile_text(launch.hosts, len(launch.gpus))
        argv = [*options, *wrapper, *launch.rank_command()]
        return Request(argv, launch.hosts, launch.log, hostfile, piped=input_to != "none")

    def _on_every_node(self, command: Sequence[str]) -> Request:
        nodes = slurm_client.nodes()
        hosts = [host for host in self.inventory.hosts if not nodes[host].dead] or self.inventory.hosts
        return Request([*srun.one_on_each(hosts, 0), *command], hosts, self._sruns.scratch_file())

    def _run_alone(self, request: Request, timeout_s: float) -> Step:
        return self.watch([("step", partial(self._sruns.start, request))], timeout_s)["step"]

    def _tell_once(self, subject: str, message: str) -> None:
        if subject not in self._told:
            self._told.add(subject)
            self.say(message)


def _release(step: Srun) -> Srun:
    step.send(b"\n")
    step.end_input()
    return step


def _not_started(step: Srun, patience_s: float) -> Step:
    code, output = step.poll(), step.output()
    how = (
        f"srun still waited after {patience_s:.0f} s" if code is None else f"srun ended with exit code {code}"
    )
    words = " ".join(line for line in output.splitlines() if not line.startswith("# "))[:400]
    return Step(code or 1, 0, not_started=why_not_started(output) or f"{how}: {words or 'it said nothing'}")
