"""Runs `collect.sh` on the nodes."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from orchestrator.config.inventory import Inventory
from orchestrator.config.launcher import Slurm
from orchestrator.launchers.base import Launcher
from orchestrator.nodes.answers import Answers

COLLECTOR = Path(__file__).with_name("collect.sh")
HARDWARE = (
    "system", "processes", "ports", "pci", "gpus", "clocks", "mig", "fabric", "remaps", "apps", "nvlinks", "topo",
    "cuda", "acs", "vpd", "roce", "imex", "clique", "kfd", "amd",
)  # fmt: skip
COUNTERS = ("counters", "pauses", "nvlink_errors")
EVERYTHING = (*HARDWARE, "nvlink_health", "programs", "guids")
TOOLS_SHARE = 0.6  # of the time-out, so that a node with a hung tool still answers


def script(inventory: Inventory, sections: Sequence[str], timeout_s: float) -> str:
    settings = {
        "busbw_sections": " ".join(sections),
        "busbw_limit_s": str(max(int(timeout_s * TOOLS_SHARE), 1)),
        "busbw_nccl_tests": inventory.nccl_tests or "",
    }
    lines = [f"{name}={shlex.quote(value)}" for name, value in settings.items()]
    if "programs" in sections:
        lines += _library_path(inventory)
    return "\n".join([*lines, COLLECTOR.read_text(encoding="utf-8")])


def ask(launcher: Launcher, hosts: Sequence[str], sections: Sequence[str], timeout_s: float) -> Answers:
    """All the hosts at once. Empty where the launcher cannot run a script."""
    replies = launcher.shell(hosts, script(launcher.inventory, sections, timeout_s), timeout_s)
    return Answers.of(replies.output, replies.failures)


def _library_path(inventory: Inventory) -> list[str]:
    """nccl-tests must load as it would in a job. Slurm runs `setup` only in the job's script."""
    launcher = inventory.launcher
    setup = launcher.setup if isinstance(launcher, Slurm) else ()
    lines = [f"eval {shlex.quote(line)} || busbw_setup_status=$?" for line in setup]
    if path := inventory.env.get("LD_LIBRARY_PATH"):
        lines.append(f"export LD_LIBRARY_PATH={shlex.quote(path)}")
    return lines
