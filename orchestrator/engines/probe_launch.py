"""How a probe is started: alone for one trial, or as a pool of ranks that stays."""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.config.hardware import nic_gbs
from orchestrator.config.inventory import Inventory
from orchestrator.config.launcher import ProcessLauncher
from orchestrator.engines.environment import mpi_environment, nccl_environment, stray_variables
from orchestrator.launchers.base import Launch
from orchestrator.model import EngineName, Trial


class Shape(NamedTuple):
    """What a process cannot change once it runs. Trials of one shape can share a pool."""

    gpus: tuple[int, ...]
    env: tuple[tuple[str, str], ...]
    nics: tuple[str, ...] = ()  # that MPI is held to


def shape_of(trial: Trial, inventory: Inventory, engine: EngineName) -> Shape:
    if engine == "probe-host":
        env = inventory.env | dict(trial.settings.env)
        return Shape(trial.gpus, tuple(env.items()), trial.settings.nics if len(trial.hosts) > 1 else ())
    env = mpi_environment(inventory) | nccl_environment(trial, inventory)
    return Shape(trial.gpus, tuple(env.items()))


def pool_shape(trial: Trial, inventory: Inventory, engine: EngineName) -> Shape:
    """Each NIC's trials get a pool on that NIC's GPU alone. Other trials share a rank on every GPU."""
    shape = shape_of(trial, inventory, engine)
    if engine == "probe-host" or trial.settings.nics:
        return shape
    return shape._replace(gpus=tuple(range(min(inventory.kinds_by_host[host].gpus for host in trial.hosts))))


def link_gbs(trial: Trial, inventory: Inventory) -> float | None:
    gbps = inventory.kinds_by_host[trial.hosts[0]].nic_gbps
    return nic_gbs(gbps) if gbps and len(trial.hosts) > 1 else None


def nodes_python(inventory: Inventory) -> str:
    assert isinstance(inventory.launcher, ProcessLauncher)
    return inventory.launcher.python or sys.executable


def launch_alone(trial: Trial, inventory: Inventory, engine: EngineName, log: Path) -> Launch:
    """A launch of its own for one trial, whose output is the trial's log."""
    nameless = {"hosts": [""] * len(trial.hosts)}  # thousands of names would not fit in an argument
    settings = {"trial": trial.to_json() | nameless, "link_gbs": link_gbs(trial, inventory)}
    return launch(trial.id, trial.hosts, shape_of(trial, inventory, engine), inventory, engine, log, settings)


def launch(
    name: str, hosts: tuple[str, ...], shape: Shape, inventory: Inventory, engine: EngineName, log: Path,
    settings: dict[str, Any],
) -> Launch:  # fmt: skip
    per_host, env, on_gpus = len(shape.gpus), dict(shape.env), engine == "probe-gpu"
    common = {
        "engine": engine,
        "ranks": len(hosts) * per_host,
        "ranks_per_host": per_host,
        "nics": shape.nics,
        "new_paths": inventory.fabric.ecmp,
    }
    # -P: or files in the working directory would be imported in place of ours.
    argv = (nodes_python(inventory), "-P", "-m", "orchestrator.probe", json.dumps(common | settings))
    return Launch(name, hosts, shape.gpus, argv, env, log, stray_variables(env) if on_gpus else (), on_gpus)
