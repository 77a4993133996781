"""Questions to Slurm's controller. None needs accounting, and each has a deadline."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import yaml

from orchestrator.config import hostlist
from orchestrator.errors import InputError, Stopped

ANSWER_S = 60
FINAL_STATES = {
    "COMPLETED": "it ended",
    "FAILED": "it failed",
    "CANCELLED": "it was cancelled",
    "TIMEOUT": "it reached its time limit",
    "NODE_FAIL": "a node that it needed failed",
    "OUT_OF_MEMORY": "it ran out of memory",
    "BOOT_FAIL": "a node failed to boot",
    "DEADLINE": "it did not start within `queue_hours`",
    "PREEMPTED": "it was preempted",
}


def ask(*argv: str, timeout_s: float = ANSWER_S, answer: str | None = None) -> str:
    """Output that holds `answer` counts whatever the exit code."""
    # A user's default filters and formats would change the answers.
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SINFO_", "SCANCEL_"))
    }
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace",
            timeout=timeout_s, env=env, start_new_session=True,
        )  # fmt: skip
    except FileNotFoundError:
        raise InputError(
            f"{argv[0]} is not on PATH. Run this on a Slurm login node, or use another launcher"
        ) from None
    except subprocess.TimeoutExpired:
        raise Stopped(f"Slurm's controller did not answer {argv[0]} within {timeout_s} s") from None
    if done.returncode and not (answer and answer in done.stdout):
        raise Stopped(f"{argv[0]} failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout or done.stderr


@dataclass(frozen=True)
class Node:
    state: str  # as sinfo prints it: "idle", "drained", "down*"
    reason: str
    has_gres: bool
    partitions: dict[str, str]  # name -> time limit; the default partition's name ends in "*"

    @property
    def dead(self) -> bool:
        return self.state.startswith("down") or "*" in self.state

    def obstacle(self, reserved_for_us: bool) -> str | None:
        """Why a job that names this node would never start."""
        closed = (
            "drain",
            "fail",
            "inval",
            "future",
            "unknown",
            *(() if reserved_for_us else ("maint", "reserved")),
        )
        if not self.dead and not self.state.startswith(closed):
            return None
        state = self.state.replace("*", ", not responding")
        return state if self.reason in ("none", "Not responding") else f"{state} ({self.reason})"


def nodes() -> dict[str, Node]:
    found: dict[str, Node] = {}
    for line in ask("sinfo", "--all", "--Node", "--noheader", "--format=%N|%P|%l|%T|%G|%E").splitlines():
        if line.count("|") >= 5:
            name, partition, limit, state, gres, reason = line.split("|", 5)
            found.setdefault(name, Node(state, reason, "gpu" in gres, {})).partitions[partition] = limit
    return found


@dataclass(frozen=True)
class Job:
    id: str
    state: str
    reason: str = ""
    nodelist: str = ""
    script: str = ""

    @property
    def over(self) -> bool:
        """Any state that we do not know, such as SUSPENDED, is a live one."""
        return self.state in FINAL_STATES or self.state == "FORGOTTEN"

    @property
    def hosts(self) -> tuple[str, ...]:
        return hostlist.expand(self.nodelist) if self.nodelist else ()


def job(job_id: str) -> Job:
    try:
        line = ask("squeue", "--noheader", "--states=all", f"--jobs={job_id}", "--format=%T|%N|%r|%o").strip()
    except Stopped as error:
        if "Invalid job id" not in str(error):
            raise
        line = ""
    if not line:  # the controller drops a job some minutes after its end
        return Job(job_id, "FORGOTTEN")
    state, nodelist, reason, script = line.splitlines()[0].split("|", 3)
    return Job(job_id, state, reason, nodelist, script)


def ending(ended: Job) -> str:
    """Why a job is over or on its way out. While it is COMPLETING, only scontrol has the final state."""
    state = "TIMEOUT" if ended.reason == "TimeLimit" else ended.state
    if state == "COMPLETING":
        details = ask("scontrol", "show", "job", ended.id)
        state = "PREEMPTED" if re.search(r"\bPreemptTime=\d", details) else "CANCELLED"
    return f"Slurm ended job {ended.id}: {FINAL_STATES.get(state, 'it is no longer in the queue')}"


class Share(NamedTuple):
    """What a job holds of one node."""

    cpus: int
    gpus: int


def shares(job_id: str) -> dict[str, Share]:
    found: dict[str, Share] = {}
    details = ask("scontrol", "--details", "show", "job", job_id)
    for hosts, ids, gres in re.findall(r"^ +Nodes=(\S+) CPU_IDs=([\d,-]+) .*GRES\S*?=(\S*)", details, re.M):
        spans = [list(map(int, span.split("-"))) for span in ids.split(",")]
        share = Share(sum(span[-1] - span[0] + 1 for span in spans), gpus_in(gres)[0])
        found |= dict.fromkeys(hostlist.expand(hosts), share)
    return found


def gpus_in(gres: str) -> tuple[int, tuple[str, ...]]:
    """The count and types in `gpu:8`, `gpu:a100:8(S:0-1)`, or several. Shards and MIG slices are not GPUs."""
    gpus, types = 0, []
    for entry in re.sub(r"\([^)]*\)", "", gres).split(","):
        name, *parts = (part for part in entry.strip().split(":") if part != "no_consume")
        count = int(parts.pop()) if parts and parts[-1].isdecimal() else 1
        if name == "gpu":
            types += parts
            gpus += 0 if re.search(r"\dg\.\d+gb", entry) else count
    return gpus, tuple(dict.fromkeys(types))


def architectures(hosts: Iterable[str]) -> set[str]:
    return set(re.findall(r"\bArch=(\w+)", ask("scontrol", "show", "node", hostlist.fold(hosts))))


def current_allocation() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def settings() -> dict[str, str]:
    # It ends with a ping, and calls a controller down that only asks it to slow down.
    config = ask("scontrol", "show", "config", answer="ClusterName")
    return dict(re.findall(r"^(\w+)(?:\[\d+\])? += (.*)$", config, re.MULTILINE))


def topologies() -> dict[str, str]:
    """The name and kind of each in topology.yaml, the default first. Empty before Slurm 25.05."""
    with contextlib.suppress(Stopped, yaml.YAMLError):
        listed = yaml.load(ask("scontrol", "show", "topoconf"), yaml.BaseLoader)
        entries = [entry for entry in listed or () if isinstance(entry, dict)]
        entries.sort(key=lambda entry: entry.get("cluster_default") != "true")
        kinds = ("tree", "block", "ring")
        return {entry["topology"]: kind for entry in entries for kind in kinds if entry.get(kind)}
    return {}


def minutes(time: str) -> int:
    """Slurm's M, M:S, H:M:S, D-H, D-H:M and D-H:M:S, rounded up."""
    days, _, clock = time.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    hours, mins, seconds = [*parts, 0, 0][:3] if days or len(parts) == 3 else [0, *parts, 0][:3]
    return (int(days or 0) * 24 + hours) * 60 + mins + -(-seconds // 60)
