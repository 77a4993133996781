"""Slurm: each launch is an srun step of the allocation that the loop runs in."""

import base64
import contextlib
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import count
from pathlib import Path

from orchestrator.config.inventory import Inventory
from orchestrator.errors import Stopped
from orchestrator.launchers import slurm_client, srun
from orchestrator.launchers.base import Launch, Process, ProcessLauncher, Replies, bash_script
from orchestrator.launchers.child import Child
from orchestrator.model import Step
from orchestrator.store import this_process

STARTS_PER_S = 250  # after a first burst of as many, so as not to flood the controller
SELF_END_S = 5
SIGNAL_S = 1  # scancel reaches the live nodes at once, and then waits long for a dead one
SPARE_STEPS = 10
IMAGE_IMPORT_S = 1800
MAX_SINGLE_RETRIES = 1024
# base64, because srun labels every piece of a long line anew; the dot tells a whole reply from a cut one.
REPLY = 'bash -c "$0" 2>/dev/null </dev/null | base64; echo .'


class SlurmLauncher(ProcessLauncher):
    def __init__(self, inventory: Inventory) -> None:
        super().__init__(inventory)
        self._job = slurm_client.current_allocation()
        self._scratch = tempfile.TemporaryDirectory(prefix="busbw-")
        self._step_name = f"busbw@{this_process()}"
        self._numbers = count(1)
        self._names: dict[Process, str] = {}
        self._steps_started = 0
        self._next_start = 0.0
        self._env = {name: value for name, value in os.environ.items() if name not in srun.INHERITED}

    def prepare(self) -> None:
        """Imports the container image on each node."""
        if options := srun.container_options(self._resolved):
            hosts, log = self.inventory.hosts, self._scratch_file()
            argv = [*srun.placement_options(hosts, 1, 0), "--mpi=none", *options, "true"]
            steps = self.watch([("image", partial(self._srun, argv, hosts, 1, log))], IMAGE_IMPORT_S)
            if steps["image"].exit_code:
                said = log.read_text(errors="replace").strip()[-500:]
                raise Stopped(f"the container did not start: {said}")

    def run(self, launches: Sequence[Launch], timeout_s: float) -> dict[str, Step]:
        limit = int(self._settings.get("MaxStepCount", 40_000)) - SPARE_STEPS
        if self._steps_started + len(launches) > limit:
            way_out = (
                "A resume goes on in a new job" if len(launches) <= limit else "Use a probe, or fewer nodes"
            )
            raise Stopped(f"the next round would pass Slurm's MaxStepCount. {way_out}")
        # Slurm's signals go through slurmd. Where that is dead, each rank must end by itself.
        latest = timeout_s + len(launches) / STARTS_PER_S + SELF_END_S
        fuse = ("timeout", "--foreground", "--signal=KILL", f"{latest:.0f}")
        return self.watch([(each.id, partial(self._step, each, fuse)) for each in launches], timeout_s)

    def start(self, launch: Launch, interactive: bool = False) -> Process:
        return self._step(launch, (), interactive)

    def script(self, launch: Launch, timeout_s: float) -> str:
        slurm = srun.slurm_section(self._resolved)
        limit = f"--time={int(timeout_s // 60) + 2}"
        command = ["srun", *srun.account_options(slurm), limit, *srun.step_options(launch, self._resolved)]
        return bash_script(*slurm.setup, ["unset", *srun.INHERITED], *srun.shell_lines(launch, command))

    def stop(self, processes: Iterable[Process], grace_s: float | None = None) -> None:
        ending = list(processes)
        super().stop(ending, grace_s)
        # A step outlives an srun that had to be killed.
        names = {self._names[process] for process in ending if process.poll() in (None, 137)}
        if names and self._job:
            with contextlib.suppress(Stopped):
                listed = slurm_client.ask(
                    "squeue", "--steps", "--noheader", f"--jobs={self._job}", "--format=%i %j"
                )
                steps = (line.partition(" ") for line in listed.splitlines())
                if ours := [step for step, _, name in steps if name in names]:
                    slurm_client.ask("scancel", "--signal=KILL", *ours, timeout_s=SIGNAL_S)

    def require_service(self) -> None:
        if self._job and (job := slurm_client.job(self._job)).state != "RUNNING":
            raise Stopped(slurm_client.ending(job))

    def shell(self, hosts: Sequence[str], script: str, timeout_s: float) -> Replies:
        nodes = slurm_client.nodes()
        replies = Replies(failures={host: why for host in hosts if (why := self._closed(nodes.get(host)))})
        groups: dict[int, list[str]] = {}
        for host in hosts:
            if host not in replies.failures:
                groups.setdefault(self._gres_gpus(host, nodes[host]), []).append(host)
        self._ask(list(groups.items()), script, timeout_s, replies)
        # One bad node can hold up or spoil a whole step, so several silent ones are asked singly.
        silent = [
            (gpus, [host]) for gpus, group in groups.items() for host in group if host in replies.failures
        ]
        if 1 < len(silent) <= MAX_SINGLE_RETRIES:
            self._ask(silent, script, timeout_s, replies)
        return replies

    def close(self) -> None:
        self._scratch.cleanup()

    @cached_property
    def _settings(self) -> dict[str, str]:
        return slurm_client.settings()

    @cached_property
    def _resolved(self) -> Inventory:
        """The inventory, with what it leaves to us filled in from the site's Slurm."""
        slurm, nodes = srun.slurm_section(self.inventory), slurm_client.nodes()
        gres = slurm.gres and any(nodes[host].has_gres for host in self.inventory.hosts if host in nodes)
        mpi = slurm.mpi or os.environ.get("SLURM_MPI_TYPE")
        if not mpi and self._settings.get("MpiDefault") in (None, "none", "(null)"):
            mpi = "pmix" if "pmix" in slurm_client.ask("srun", "--mpi=list") else None
        return self.inventory.changed(launcher=slurm.model_copy(update={"gres": gres, "mpi": mpi}))

    def _closed(self, node: slurm_client.Node | None) -> str | None:
        if node is None:
            return "Slurm has no such node"
        if self._job:  # a drained node still serves the job that it has
            return node.obstacle(True) if node.dead else None
        reserved = bool(srun.slurm_section(self.inventory).reservation)
        if "~" in node.state:  # asking would boot it
            return "powered down"
        busy = node.state.startswith(("alloc", "mix"))
        return node.obstacle(reserved) or ("busy with another job" if busy else None)

    def _gres_gpus(self, host: str, node: slurm_client.Node) -> int:
        kind = self.inventory.kinds_by_host.get(host)
        return kind.gpus if kind and node.has_gres and srun.slurm_section(self.inventory).gres else 0

    def _ask(
        self, groups: list[tuple[int, list[str]]], script: str, timeout_s: float, replies: Replies
    ) -> None:
        own_job = [
            *srun.account_options(srun.slurm_section(self.inventory)),
            f"--immediate={max(int(timeout_s), 1)}", f"--time={int(timeout_s // 60) + 2}",
        ]  # fmt: skip
        options = [
            "--label",
            "--mpi=none",
            "--kill-on-bad-exit=0",
            "--wait=0",
            *(() if self._job else own_job),
        ]
        logs = [self._scratch_file() for _ in groups]

        def starter(gpus: int, hosts: list[str], log: Path) -> Process:
            return self._srun(
                [*srun.placement_options(hosts, 1, gpus), *options, "bash", "-c", REPLY, script],
                hosts,
                1,
                log,
            )

        starts = [(log.name, partial(starter, *group, log)) for group, log in zip(groups, logs, strict=True)]
        steps = self.watch(starts, timeout_s, grace_s=1)
        for (_, hosts), log in zip(groups, logs, strict=True):
            silence = f"no answer within {timeout_s:.0f} s" if steps[log.name].timed_out else None
            _read_replies(log.read_text(errors="replace"), hosts, silence, replies)

    def _step(self, launch: Launch, wrapper: Sequence[str], interactive: bool = False) -> Process:
        argv = [*srun.step_options(launch, self._resolved), *wrapper, *launch.rank_command()]
        return self._srun(argv, launch.hosts, len(launch.gpus), launch.log, interactive)

    def _srun(
        self,
        argv: Sequence[str],
        hosts: Sequence[str],
        ranks_per_host: int,
        log: Path,
        interactive: bool = False,
    ) -> Process:
        self._pace()
        env = self._env
        if len(hosts) > 1:
            hostfile = self._scratch_file()
            hostfile.write_text(srun.hostfile_text(hosts, ranks_per_host))
            env = env | {"SLURM_HOSTFILE": str(hostfile)}
        name = f"{self._step_name}#{self._steps_started}"
        command = ["srun", f"--job-name={name}", f"--input={0 if interactive else 'none'}", *argv]
        child = Child(command, log, env, subprocess.PIPE if interactive else subprocess.DEVNULL)
        self._names[child] = name
        return child

    def _pace(self) -> None:
        self._steps_started += 1
        now = time.monotonic()
        self._next_start = max(self._next_start, now - 1) + 1 / STARTS_PER_S
        time.sleep(max(self._next_start - now, 0))

    def _scratch_file(self) -> Path:
        return Path(self._scratch.name, str(next(self._numbers)))


def _read_replies(output: str, hosts: Sequence[str], silence: str | None, replies: Replies) -> None:
    pieces: dict[int, list[str]] = {}
    for task, piece in re.findall(r"^ *(\d+): ([A-Za-z0-9+/=.]+)$", output, re.MULTILINE):
        pieces.setdefault(int(task), []).append(piece)
    errors = re.findall(r"^srun: (?:error|fatal): (.*)$", output, re.MULTILINE)
    for task, host in enumerate(hosts):
        if (reply := "".join(pieces.get(task, ()))).endswith("."):
            replies.output[host] = base64.b64decode(reply[:-1]).decode(errors="replace")
            replies.failures.pop(host, None)
        else:
            own = (error for error in errors if host in error)
            replies.failures[host] = next(own, None) or silence or next(iter(errors), "no answer")
