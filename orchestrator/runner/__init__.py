"""Starting, following, continuing and stopping a run or a hunt."""

import os
import re
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from orchestrator.config.inventory import Inventory
from orchestrator.config.suite import Suite
from orchestrator.engines.choice import likely_engine
from orchestrator.plan.sweep import Sweep
from orchestrator.simulator.subnet import subnet_of
from orchestrator.store import Run, Setup
from orchestrator.topology.wiring import checked_wiring


def create(
    inventory: Inventory,
    out: Path | None,
    suite: Suite | None = None,
    quick: bool = False,
    source: tuple[str, ...] = (),
) -> Run:
    """A new folder for a sweep of `suite`, or else for a hunt. `runner.control.start` sets it going."""
    engine = likely_engine(inventory)
    # These refuse a suite that cannot run, and fabric files that disagree, before there is a folder.
    if suite:
        Sweep(inventory, suite, engine)
    checked_wiring(inventory)
    subnet_of(inventory)  # and a simulated fault on a part that is not there
    now = datetime.now().astimezone()
    setup = Setup(
        kind="run" if suite else "hunt",
        inventory=inventory,
        engine=engine,
        suite=suite,
        quick=quick,
        controls=suite is None,
        created=now.isoformat(timespec="seconds"),
        workdir=str(Path.cwd()),
        source=source,
        versions={"busbw": version("busbw")},
    )
    name = re.sub(r"[^\w-]+", "-", inventory.name, flags=re.ASCII).strip("-")[:60]
    return Run.create(out or Path("runs", f"{name}-{setup.kind}-{now:%Y%m%d-%H%M%S}-{os.getpid()}"), setup)
