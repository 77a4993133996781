"""Ways to start ranks. Each loads on first use, because paramiko and submitit are slow to import."""

from importlib import import_module

from orchestrator.config.inventory import Inventory
from orchestrator.launchers.base import Launcher


def launcher_for(inventory: Inventory) -> Launcher:
    kind = inventory.launcher.kind
    launcher: type[Launcher] = getattr(import_module(f"{__name__}.{kind}"), f"{kind.title()}Launcher")
    return launcher(inventory)
