"""Records the nodes' facts and counters before the first round and after the last, never between."""

import contextlib
from typing import Literal

from orchestrator.errors import BusbwError
from orchestrator.launchers.base import Launcher
from orchestrator.nodes.answers import Answers
from orchestrator.nodes.collect import COUNTERS, HARDWARE, ask
from orchestrator.nodes.facts import like_nodes
from orchestrator.store import Run

TIMEOUT_S = 15.0
SECTIONS = {"before": (*HARDWARE, *COUNTERS), "after": ("ports", "gpus", "clocks", "kfd", "amd", *COUNTERS)}


def record(run: Run, launcher: Launcher, moment: Literal["before", "after"]) -> None:
    """Nodes that cannot be asked are noted, and never stop the run."""
    hosts = list(launcher.inventory.hosts) if moment == "before" else _worth_asking_again(run)
    try:
        answers = ask(launcher, hosts, SECTIONS[moment], TIMEOUT_S) if hosts else Answers()
    except (BusbwError, OSError) as error:  # if it was a cancel, the next checkpoint says so again
        answers = Answers.of({}, dict.fromkeys(hosts, str(error)))
    if answers.sections or answers.silent:
        answers.save(run.nodes_file(moment))


def _worth_asking_again(run: Run) -> list[str]:
    """Those with a port or a GPU that could have changed. A dead node would cost a whole time-out."""
    with contextlib.suppress(ValueError):
        nodes = like_nodes(Answers.load(run.nodes_file("before")).sections)
        hosts = [host for node, hosts in nodes.items() if node.ports or node.cards for host in hosts]
        steps = (step for _, steps in run.finished_rounds() for step in steps.values()) if hosts else ()
        dead = {host for step in steps for host in step.unreachable} | set(run.state.lost)
        return [host for host in hosts if host not in dead]
    return []
