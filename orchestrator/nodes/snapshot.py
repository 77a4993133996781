"""Records the nodes' facts and counters before the first round and after the last, never between."""

from typing import Literal

from orchestrator.errors import BusbwError
from orchestrator.launchers.base import Launcher
from orchestrator.nodes.answers import Answers
from orchestrator.nodes.collect import COUNTERS, HARDWARE, ask
from orchestrator.store import Run

TIMEOUT_S = 15.0
SECTIONS = {"before": (*HARDWARE, *COUNTERS), "after": ("ports", "gpus", "clocks", *COUNTERS)}


def record(run: Run, launcher: Launcher, moment: Literal["before", "after"]) -> None:
    """Nodes that cannot be asked are noted, and never stop the run."""
    path = run.nodes_file(moment)
    if moment == "before" and path.exists():
        return  # a resumed run counts from its first start
    try:
        answers = ask(launcher, SECTIONS[moment], TIMEOUT_S)
    except (BusbwError, OSError) as error:
        launcher.checkpoint()  # a cancelled run must still stop
        answers = Answers.of({}, dict.fromkeys(launcher.inventory.hosts, str(error)))
    if answers.sections or answers.silent:
        answers.save(path)
