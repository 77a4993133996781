"""Which engine measures: the one that the inventory names, or else the best that can run."""

from orchestrator.config.inventory import Inventory
from orchestrator.engines.base import Engine
from orchestrator.engines.nccl_tests import NcclTests
from orchestrator.engines.probe import Probe
from orchestrator.launchers.base import Launcher, ProcessLauncher
from orchestrator.model import EngineName
from orchestrator.store import Run


def likely_engine(inventory: Inventory) -> EngineName:
    """Without asking the nodes."""
    return inventory.named_engine or "probe-host"


def best_engine(launcher: Launcher) -> EngineName:
    return likely_engine(launcher.inventory)


def engine_for(run: Run, launcher: Launcher) -> Engine:
    if run.setup.engine == "nccl-tests":
        return NcclTests(run, launcher)
    assert isinstance(launcher, ProcessLauncher)
    return Probe(run, launcher, run.setup.engine)
