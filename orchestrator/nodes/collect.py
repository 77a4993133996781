"""Runs `collect.sh` on the nodes."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from orchestrator.config.inventory import Inventory
from orchestrator.launchers.base import Launcher
from orchestrator.nodes.answers import Answers

COLLECTOR = Path(__file__).with_name("collect.sh")
HARDWARE = (
    "system", "processes", "ports", "pci", "gpus", "clocks", "fabric", "remaps", "apps", "nvlinks", "topo",
    "cuda", "acs",
)  # fmt: skip
COUNTERS = ("counters", "nvlink_errors")
TOOLS_SHARE = 0.6  # of the time-out, so that a node with a hung tool still answers


def script(inventory: Inventory, sections: Sequence[str], timeout_s: float) -> str:
    settings = {
        "busbw_sections": " ".join(sections),
        "busbw_limit_s": str(max(int(timeout_s * TOOLS_SHARE), 1)),
        "busbw_nccl_tests": inventory.nccl_tests or "",
    }
    lines = [f"{name}={shlex.quote(value)}" for name, value in settings.items()]
    if libraries := inventory.env.get("LD_LIBRARY_PATH"):
        lines.append(f"export LD_LIBRARY_PATH={shlex.quote(libraries)}")
    return "\n".join([*lines, COLLECTOR.read_text(encoding="utf-8")])


def ask(launcher: Launcher, sections: Sequence[str], timeout_s: float) -> Answers:
    """Every node of the launcher's inventory at once. Empty where the launcher cannot run a script."""
    inventory = launcher.inventory
    replies = launcher.shell(inventory.hosts, script(inventory, sections, timeout_s), timeout_s)
    return Answers.of(replies.output, replies.failures)
