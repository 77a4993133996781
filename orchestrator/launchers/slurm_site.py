"""What an inventory leaves open, filled in from the site's Slurm. Jobs, steps and scripts all use it."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.config.inventory import Inventory
from orchestrator.errors import Stopped
from orchestrator.launchers import slurm_client
from orchestrator.launchers.srun import ACCOUNT_OPTIONS, Resolved, slurm_section

# Of sbatch's variables, those that a site may need. The others would change what is measured.
SHELL_DEFAULTS = ("constraint", "wckey", "network")
SEGMENTS_SINCE, SEGMENTS_WITH_NODELIST_SINCE = (24, 5), (25, 11)


def resolved(inventory: Inventory, settings: Mapping[str, str]) -> Inventory:
    slurm, nodes = slurm_section(inventory), slurm_client.nodes()
    source = "SLURM_JOB_" if slurm_client.current_allocation() else "SBATCH_"
    account = {
        name: getattr(slurm, name) or os.environ.get(source + name.upper()) or None
        for name in ACCOUNT_OPTIONS
    }
    defaults = [
        f"--{name}={shlex.quote(value)}"
        for name in SHELL_DEFAULTS
        if (value := os.environ.get(f"SBATCH_{name.upper()}"))
    ]
    # Or Slurm refuses a set of nodes that spans more blocks than its size needs.
    release = tuple(map(int, re.findall(r"\d+", settings.get("SLURM_VERSION", ""))[:2]))
    segment = ["--segment=1"] if release >= SEGMENTS_SINCE and _places_by_blocks(settings) else []
    found: dict[str, Any] = {
        "gres": slurm.gres and any(nodes[host].has_gres for host in inventory.hosts if host in nodes),
        "mpi": slurm.mpi or os.environ.get("SLURM_MPI_TYPE") or _mpi(settings),
        "directives": (*defaults, *segment, *slurm.directives),  # the later one wins
        "to_exclude": tuple(nodes) if segment and release < SEGMENTS_WITH_NODELIST_SINCE else (),
    }
    return inventory.changed(launcher=Resolved.model_construct(**{**dict(slurm), **account, **found}))


def resolved_if_here(inventory: Inventory) -> Inventory | None:
    """None unless this machine is a login node of the inventory's cluster."""
    with contextlib.suppress(Stopped):
        if _is_configured() and slurm_client.nodes().keys() >= set(inventory.hosts):
            return resolved(inventory, slurm_client.settings())
    return None


def _mpi(settings: Mapping[str, str]) -> str | None:
    if settings.get("MpiDefault") not in (None, "none", "(null)"):
        return None
    return "pmix" if "pmix" in slurm_client.ask("srun", "--mpi=list") else None


def _places_by_blocks(settings: Mapping[str, str]) -> bool:
    kinds = {settings.get("TopologyPlugin", "").rpartition("/")[2], *slurm_client.topologies().values()}
    return bool(kinds & {"block", "ring"})


def _is_configured() -> bool:
    """A client without a configuration would search DNS for a controller."""
    if not (sinfo := shutil.which("sinfo")):
        return False
    folders = ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf", Path(sinfo).resolve().parents[1] / "etc")
    named = "SLURM_CONF" in os.environ or "SLURM_CONF_SERVER" in os.environ
    return named or any(Path(folder, "slurm.conf").exists() for folder in folders)
