"""Which engine measures: the one that the inventory names, or else the best that can run."""

import shlex
import sys
from importlib.util import find_spec

from orchestrator.config.inventory import Inventory, Kind
from orchestrator.engines.base import Engine
from orchestrator.engines.nccl_tests import NcclTests
from orchestrator.engines.probe import Probe
from orchestrator.engines.probe_launch import nodes_python
from orchestrator.launchers.base import Launcher, ProcessLauncher
from orchestrator.model import EngineName
from orchestrator.probe.readiness import INSTALL, NEEDS_NVIDIA, READY
from orchestrator.store import Run

ASKED_OF_A_KIND = 3  # so that one sick node does not decide for all
ANSWER_S = 60


def likely_engine(inventory: Inventory) -> EngineName:
    """Without asking the nodes."""
    return inventory.named_engine or ("probe-host" if _plain_obstacle(inventory) else "probe-gpu")


def best_engine(launcher: Launcher) -> EngineName:
    inventory = launcher.inventory
    if inventory.named_engine:
        return inventory.named_engine
    obstacle = _plain_obstacle(inventory) or _obstacle_on_nodes(launcher)
    if obstacle and any(kind.gpus for kind in inventory.kinds):
        print(f"The GPUs will not be measured, only host memory, because {obstacle}", file=sys.stderr)
    return "probe-host" if obstacle else "probe-gpu"


def engine_for(run: Run, launcher: Launcher) -> Engine:
    if run.setup.engine == "nccl-tests":
        return NcclTests(run, launcher)
    assert isinstance(launcher, ProcessLauncher)
    return Probe(run, launcher, run.setup.engine)


def _plain_obstacle(inventory: Inventory) -> str | None:
    if not all(kind.gpus for kind in inventory.kinds):
        return "some nodes have no GPUs. Choose the others with --nodes"
    if any(kind.gpu and kind.gpu.amd for kind in inventory.kinds):
        return NEEDS_NVIDIA
    if nodes_python(inventory) == sys.executable and not find_spec("nccl"):
        return f"the NCCL binding is missing. {INSTALL}"
    return None


def _obstacle_on_nodes(launcher: Launcher) -> str | None:
    inventory = launcher.inventory
    env = (f"{name}={value}" for name, value in inventory.env.items())
    command = ["env", *env, nodes_python(inventory), "-P", "-m", "orchestrator.probe.readiness"]
    hosts = [host for kind in inventory.kinds for host in _spread(kind)]
    output = launcher.shell(hosts, f"{shlex.join(command)} 2>&1", ANSWER_S).output
    for kind in inventory.kinds:
        said = {host: output[host].strip().rpartition("\n")[2] for host in _spread(kind) if host in output}
        if said and not any(READY in output[host] for host in said):
            return "on {}: {!r}".format(*next(iter(said.items())))
    return None


def _spread(kind: Kind) -> tuple[str, ...]:
    return kind.hosts[:: max(len(kind.hosts) // ASKED_OF_A_KIND, 1)][:ASKED_OF_A_KIND]
