"""A script on each node, through srun. A host is called silent only if Slurm did ask it."""

import base64
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import partial

from orchestrator.config.inventory import Inventory
from orchestrator.errors import Stopped
from orchestrator.launchers import slurm_client, srun
from orchestrator.launchers.base import ProcessLauncher, Replies
from orchestrator.launchers.slurm_steps import SAY_STARTED, Request, Srun, Sruns, errors_in, why_not_started

MAX_SINGLE_RETRIES = 1024
PATIENCE_S = 300  # for the controller to grant a step, and for a node's Prolog
# base64, because srun labels every piece of a long line anew; the dot tells a whole reply from a cut one.
REPLY = f'{SAY_STARTED}; bash -c "$0" 2>/dev/null </dev/null | base64; echo .'
Group = tuple[int, list[str]]  # the GPUs to ask for, and the hosts


class Visits:
    def __init__(
        self, launcher: ProcessLauncher, sruns: Sruns, inventory: Inventory, settings: Mapping[str, str]
    ) -> None:
        self._launcher, self._sruns, self._slurm = launcher, sruns, srun.slurm_section(inventory)
        self._job = slurm_client.current_allocation()
        self.gpus = {host: kind.gpus * self._slurm.gres for host, kind in inventory.kinds_by_host.items()}
        # The hosts that may have yet to run the site's Prolog.
        self.cold = set(inventory.hosts) if settings.get("Prolog", "(null)") != "(null)" else set()

    def ask(self, hosts: Sequence[str], script: str, timeout_s: float) -> Replies:
        nodes = slurm_client.nodes()
        replies = Replies(failures={host: why for host in hosts if (why := self._closed(nodes.get(host)))})
        groups: dict[int, list[str]] = {}
        for host in hosts:
            if host not in replies.failures:
                groups.setdefault(self.gpus.get(host, 0) * nodes[host].has_gres, []).append(host)
        self._visit(list(groups.items()), script, timeout_s, replies)
        # One bad node can hold up or spoil a whole step, so several silent ones are asked singly.
        silent = [
            (gpus, [host]) for gpus, group in groups.items() for host in group if host in replies.failures
        ]
        if 1 < len(silent) <= MAX_SINGLE_RETRIES:
            self._visit(silent, script, timeout_s, replies)
        if self._job:  # every new job runs the Prolog again
            self.cold -= set(hosts)
        return replies

    def _closed(self, node: slurm_client.Node | None) -> str | None:
        if node is None:
            return "Slurm has no such node"
        if self._job:  # a drained node still serves the job that it has
            return node.obstacle(True) if node.dead else None
        if "~" in node.state:  # asking would boot it
            return "powered down"
        busy = node.state.startswith(("alloc", "mix"))
        return node.obstacle(bool(self._slurm.reservation)) or ("busy with another job" if busy else None)

    def _visit(self, groups: Sequence[Group], script: str, timeout_s: float, replies: Replies) -> None:
        requests = {self._request(*group, script, timeout_s): group for group in groups}
        refused: dict[Request, str] = {}
        for wave in self._sruns.waves(list(requests), Srun.created, 2 * PATIENCE_S + timeout_s):
            starts = [(step.name, partial(_itself, step)) for step in wave]
            ends = self._launcher.watch(starts, timeout_s, grace_s=1)
            for step in wave:
                output, hosts = step.output(), step.request.hosts
                if self._job and not step.created():
                    refused[step.request] = why_not_started(output) or "the controller granted none in time"
                    continue
                silence = f"no answer within {timeout_s:.0f} s" if ends[step.name].timed_out else None
                _read_replies(output, hosts, silence, replies)
        if refused:
            rest = self._without_the_lost({each: requests[each] for each in refused}, refused, replies)
            self._visit(rest, script, timeout_s, replies)

    def _without_the_lost(
        self, groups: Mapping[Request, Group], reasons: Mapping[Request, str], replies: Replies
    ) -> list[Group]:
        """Slurm refuses a step on a node that the job lacks. Any other refusal says nothing of a node."""
        self._launcher.require_service()
        ours, nodes, rest = set(slurm_client.job(str(self._job)).hosts), slurm_client.nodes(), []
        for request, (gpus, hosts) in groups.items():
            lost = {
                host: self._closed(nodes[host]) or f"not in this allocation (job {self._job})"
                for host in hosts
                if host not in ours or nodes[host].dead
            }
            if not lost:
                raise Stopped(f"Slurm starts no step in job {self._job}: {reasons[request]}")
            replies.failures.update(lost)
            if others := [host for host in hosts if host not in lost]:
                rest.append((gpus, others))
        return rest

    def _request(self, gpus: int, hosts: list[str], script: str, timeout_s: float) -> Request:
        place, cold = srun.one_on_each(hosts, gpus), not self.cold.isdisjoint(hosts)
        minutes = math.ceil((timeout_s + PATIENCE_S * cold) / 60) + 1
        own_job = [
            *srun.node_options(self._slurm, hosts), "--ntasks-per-node=1", *[f"--gres=gpu:{gpus}"] * bool(gpus),
            *srun.admission_options(self._slurm), f"--immediate={max(int(timeout_s), 1)}", f"--time={minutes}",
        ]  # fmt: skip
        options = [*place, "--verbose", "--label", "--input=none", "--kill-on-bad-exit=0", "--wait=0"]
        return Request(
            [*options, "bash", "-c", REPLY, script],
            hosts,
            self._sruns.scratch_file(),
            salloc=() if self._job else own_job,
            wrapper=_after_prolog(place) if cold else (),
        )


def _after_prolog(place: Sequence[str]) -> list[str]:
    """A node runs its Prolog at a job's first step, and srun gives that step up if it takes long."""
    first = shlex.join(["srun", *place, "true"])
    slow = f'[[ $({first} 2>&1) == *"Socket timed out"* ]] && ((SECONDS < {PATIENCE_S}))'
    return ["bash", "-c", f'while {slow}; do sleep 1; done; exec "$@"', "busbw"]


def _itself(step: Srun) -> Srun:
    return step


def _read_replies(output: str, hosts: Sequence[str], silence: str | None, replies: Replies) -> None:
    tasks = {host: task for task, host in re.findall(r"^ *(\d+): # started on (\S+)$", output, re.MULTILINE)}
    pieces: dict[str | None, list[str]] = {}
    for task, piece in re.findall(r"^ *(\d+): ([A-Za-z0-9+/=.]+)$", output, re.MULTILINE):
        pieces.setdefault(task, []).append(piece)
    errors = errors_in(output)
    for host in hosts:
        if (reply := "".join(pieces.get(tasks.get(host), ()))).endswith("."):
            replies.output[host] = base64.b64decode(reply[:-1]).decode(errors="replace")
            replies.failures.pop(host, None)
        else:
            own = (error for error in errors if host in error)
            replies.failures[host] = next(own, None) or silence or next(iter(errors), "no answer")
