"""A run as one Slurm job: which nodes can be had, queueing it, and following it."""

import contextlib
import math
import os
import platform
import signal
import time
from pathlib import Path

from orchestrator.config.hostlist import fold
from orchestrator.config.inventory import Inventory
from orchestrator.errors import InputError, Stopped
from orchestrator.launchers import sbatch, slurm_client, slurm_site
from orchestrator.launchers.srun import slurm_section
from orchestrator.plan.sweep import Sweep
from orchestrator.runner.interruptions import REASONS, Interruptions
from orchestrator.runner.progress import NEW_RUN, say
from orchestrator.store import Run
from orchestrator.wording import by_reason

HUNT_MINUTES = 45
SPARE_MINUTES = 15
LOOK_S = 0.05
ASK_S = (0.5, 10.0)  # the pause between questions to the controller grows from the first to the second
LEAVE_S = 45  # for a job to leave the queue once it is over
HOPELESS_S = 60  # for a reason to wait that only an administrator can lift
HOPELESS = (
    "Partition",
    "BadConstraints",
    "Invalid",
    "JobHeld",
    "AccountNotAllowed",
    "QOSNotAllowed",
    "PerJob",
    "QOSMin",
)


def unavailable(inventory: Inventory) -> dict[str, str]:
    """The nodes that cannot be had, and why."""
    nodes = slurm_client.nodes()
    if strangers := [host for host in inventory.hosts if host not in nodes]:
        raise InputError(f"Slurm has no node {fold(strangers)}. Use the names that `sinfo --Node` prints")
    if not (job_id := slurm_client.current_allocation()):
        reserved = bool(slurm_section(inventory).reservation or os.environ.get("SBATCH_RESERVATION"))
        return {host: why for host in inventory.hosts if (why := nodes[host].obstacle(reserved))}
    job = slurm_client.job(job_id)
    if job.state != "RUNNING":
        raise InputError(
            f"SLURM_JOB_ID is {job_id}, but that job is not running. Unset it to queue a new one"
        )
    ours = set(job.hosts)
    return {
        host: nodes[host].obstacle(True) or f"not in this allocation (job {job_id})"
        for host in inventory.hosts
        if host not in ours or nodes[host].dead
    }


def note_unavailable(run: Run) -> Inventory:
    """Records the nodes that cannot be had, and returns the rest."""
    begun = run.rounds_done > 0
    inventory = run.inventory if begun else run.setup.inventory
    missing = unavailable(inventory)
    if len(missing) == len(inventory.hosts):
        run.update(stopped=f"none of the nodes can be had. {by_reason(missing)}")
        raise Stopped(run.state.stopped)
    if begun and missing and not run.setup.suite:
        _require_dead(missing)
    if missing:
        say(f"going on without {by_reason(missing)}")
    run.update(**{"lost" if begun else "absent": missing})
    return inventory.only(set(inventory.hosts) - set(missing))


def _require_dead(missing: dict[str, str]) -> None:
    """A hunt takes a node that drops out for unresponsive, which one that was only drained is not."""
    nodes = slurm_client.nodes()
    if alive := {host: why for host, why in missing.items() if not nodes[host].dead}:
        raise InputError(
            f"this hunt still needs {by_reason(alive)}. Make them available, or start a new hunt"
        )


def submit(run: Run) -> str:
    """The caller holds the run's lock."""
    inventory = slurm_site.resolved(note_unavailable(run), slurm_client.settings())
    _require_python_for_the_nodes(inventory)
    job_id = sbatch.submit(inventory, run.job_folder, _minutes(run, inventory), _work, run.path)
    run.update(job=job_id, job_script=None, stopped=None, refused=False)
    run.verdict_file.unlink(missing_ok=True)
    run.update(job_script=slurm_client.job(job_id).script)
    say(f"queued job {job_id} on {fold(inventory.hosts)}")
    return job_id


def _require_python_for_the_nodes(inventory: Inventory) -> None:
    if slurm_section(inventory).python:
        return
    theirs = slurm_client.architectures(kind.hosts[0] for kind in inventory.kinds)
    if others := theirs - {platform.machine()}:
        raise InputError(
            f"the nodes are {min(others)} and this machine is {platform.machine()}, so they cannot run its Python. "
            "Install busbw for them too, and name that Python in `launcher.python`"
        )


def own(run: Run) -> slurm_client.Job:
    """On another cluster, or once ids have come round again, the id may be that of a stranger's job."""
    state = run.state
    found = slurm_client.job(str(state.job))
    return found if state.job_script in (None, found.script) else slurm_client.Job(found.id, "FORGOTTEN")


def _work(path: Path) -> None:
    """What the job runs."""
    from orchestrator.runner.loop import conduct

    run = Run.open(path)
    with run.lock(wait_s=60):
        run.update(job=slurm_client.current_allocation())
        conduct(run)


def _minutes(run: Run, inventory: Inventory) -> int:
    """Generous, since a sick cluster is slow; but a job that asks for more than its partition allows never starts."""
    setup, partition = run.setup, slurm_section(inventory).partition
    wanted = HUNT_MINUTES
    if setup.suite:
        wanted = math.ceil(3 * Sweep(inventory, setup.suite, setup.engine).seconds / 60) + SPARE_MINUTES
    limits = slurm_client.nodes()[inventory.hosts[0]].partitions
    ours = (
        limit
        for name, limit in limits.items()
        if (name.rstrip("*") == partition if partition else "*" in name)
    )
    return min([wanted, *(slurm_client.minutes(limit) for limit in ours if limit[:1].isdigit())])


class Follower:
    """Shows a job's progress until it is over. Ctrl-C cancels it only for the command that `started` it."""

    def __init__(self, run: Run, started: bool) -> None:
        self._run = run
        self._started = started
        self._shown = 0
        self._reason = ""
        self._reason_since = time.monotonic()

    def follow(self) -> str | None:
        """Returns why we ended the job, if we did."""
        with Interruptions(self._run.cancel_file).listening() as interruptions:
            pause, next_question = ASK_S[0], time.monotonic() + ASK_S[0]
            while interruptions.signal is None and not self._run.state.reported:
                if time.monotonic() >= next_question:
                    job = self._ask()
                    if job.over or job.state == "COMPLETING":
                        break
                    why = self._while_pending(job) if job.state == "PENDING" else orphaned(self._run, job)
                    if why:
                        return self._end(why)
                    pause = min(pause * 1.5, ASK_S[1])
                    next_question = time.monotonic() + pause
                self._relay()
                time.sleep(LOOK_S)
            if interruptions.signal == signal.SIGHUP or (interruptions.signal and not self._started):
                raise Stopped(f"job {self._job_id} goes on. `busbw cancel` stops it")
            if interruptions.signal is not None:
                return self._end(REASONS[signal.Signals(interruptions.signal)])
            wait_to_leave(self._run)
            self._relay()
            return None

    @property
    def _job_id(self) -> str:
        return str(self._run.state.job)

    def _ask(self) -> slurm_client.Job:
        try:
            return slurm_client.job(self._job_id)
        except Stopped as error:
            raise Stopped(f"{error}\njob {self._job_id} goes on. Follow it with `busbw status`") from None

    def _while_pending(self, job: slurm_client.Job) -> str | None:
        if job.reason != self._reason:
            self._reason, self._reason_since = job.reason, time.monotonic()
            if job.reason != "None":
                say(f"job {job.id} waits: {job.reason}")
        if not (self._run.writable and self._run.is_ours):  # someone else's run
            return None
        state = self._run.state
        if unavailable(self._run.inventory).keys() - state.lost.keys():
            with self._run.lock(wait_s=LEAVE_S):
                if self._job_id == job.id:  # or another follower came first
                    slurm_client.ask("scancel", job.id)
                    submit(self._run)
            self._shown = 0
        elif (
            any(word in job.reason for word in HOPELESS)
            and time.monotonic() - self._reason_since > HOPELESS_S
        ):
            return f"job {job.id} cannot start: {job.reason}{_way_round(job.reason)}"
        return None

    def _end(self, why: str) -> str:
        say(f"{why}: cancelling job {self._job_id}")
        end(self._run)
        return why

    def _relay(self) -> None:
        with contextlib.suppress(FileNotFoundError), output_file(self._run).open("rb") as output:
            output.seek(self._shown)
            if text := output.read():
                self._shown += len(text)
                say(text.decode(errors="replace"), end="")


def _way_round(reason: str) -> str:
    if "Wall" in reason or "TimeLimit" in reason:
        return ". Set a shorter `launcher.time`; `busbw resume` goes on where a job ends"
    too_large = "PerJob" in reason or "NodeLimit" in reason
    return ". Test fewer nodes at a time with --nodes, or name another `qos` or `partition`" * too_large


def orphaned(run: Run, job: slurm_client.Job) -> str | None:
    """A job outlives the loss of any node, and would hold the others idle if that was the loop's."""
    node = (run.state.holder or "").rpartition(":")[0]
    if job.state == "RUNNING" and node and node not in job.hosts:
        return f"{node}, the node that ran the loop, failed"
    return None


def end(run: Run) -> None:
    slurm_client.ask("scancel", str(run.state.job))
    wait_to_leave(run)


def output_file(run: Run) -> Path:
    return run.job_folder / f"{run.state.job}.err"


def wait_to_leave(run: Run) -> None:
    """A job that has a dead node stays COMPLETING for minutes after our loop has ended."""
    deadline, pause = time.monotonic() + LEAVE_S, LOOK_S
    patience = time.monotonic() + 5
    while time.monotonic() < deadline and not (job := slurm_client.job(str(run.state.job))).over:
        if job.state == "COMPLETING" and time.monotonic() > patience and not run.locked:
            return
        time.sleep(pause)
        pause = min(pause * 1.5, 2)


def why_it_ended(run: Run) -> str:
    """For a job that ended without our loop saying why."""
    job = own(run)
    ending = slurm_client.ending(job)
    if not output_file(run).exists():
        return ending + f". It wrote nothing: the nodes must share {run.path}" * ("failed" in ending)
    last = output_file(run).read_text(errors="replace").strip().rpartition("\n")[2]
    if run.state.holder is not None:
        return ending + f". Its loop died: see {output_file(run)}" * (job.state == "FAILED")
    ending += f". Its last output: {last[:300]}" * bool(last)
    way_out = f". busbw never started in it: check the launcher's `setup`, `python` and `template`. {NEW_RUN}"
    return ending + way_out * (job.state in ("FAILED", "COMPLETED"))
