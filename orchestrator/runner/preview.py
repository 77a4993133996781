"""`busbw plan`: what a run would do, as text and as standalone sbatch files."""

from collections.abc import Iterator
from pathlib import Path

from orchestrator.config.hostlist import fold
from orchestrator.config.launcher import Slurm
from orchestrator.engines.nccl_tests import launch_of, visible_suffix
from orchestrator.errors import InputError
from orchestrator.launchers.sbatch import standalone_script
from orchestrator.launchers.slurm_site import resolved_if_here
from orchestrator.plan.sweep import Sweep
from orchestrator.runner.progress import duration, say
from orchestrator.wording import counted

UNASKED = (
    "This is not a login node of that cluster, so the scripts have only what the inventory says. "
    "The site may need `launcher.mpi`, `gres: off` or `directives: [--segment=1]`"
)


def describe(sweep: Sweep) -> Iterator[str]:
    inventory = sweep.inventory
    simulated = " (SIMULATED)" * inventory.simulated
    yield f"{inventory.name}: {sweep.engine} through the {inventory.launcher.kind} launcher{simulated}"
    yield from (f"  {fold(kind.hosts)}: {kind}" for kind in inventory.kinds)
    unit = "ranks" if sweep.engine == "probe-host" else "gpus"
    rows: list[tuple[str, ...]] = [
        ("round", "collective", "nodes", unit, "sizes", "trials", "time", "settings")
    ]
    total = 0
    for number, slot in enumerate(sweep.slots, 1):
        cell = slot.cells[0]
        trials = sum(len(sweep.node_sets(each)) * len(each.gpu_sets) for each in slot.cells)
        total += trials
        settings = slot.purpose.removeprefix(cell.shape_text(sweep.engine)).strip()
        row = (number, cell.collective, cell.nodes, cell.ranks_text, cell.sizes_text, trials)
        rows.append((*map(str, row), duration(slot.seconds), settings))
    yield ""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    if sweep.left_out:
        yield "\nLeft out:"
        yield from (f"  {counted(count, 'cell')}: {why}" for why, count in sweep.left_out.most_common())
    if len(inventory.kinds) > 1:
        yield "\nUnlike nodes never share a trial: `all` means all of one kind."
    amount = f"{counted(len(sweep.slots), 'round')}, {counted(total, 'trial')}"
    yield f"\n{amount}, about {duration(sweep.seconds)} once it has the nodes."


def write_scripts(sweep: Sweep, folder: Path) -> list[Path]:
    """One for each round. They ask for their nodes exclusively, and queue one after another."""
    inventory = sweep.inventory
    if sweep.engine != "nccl-tests" or not inventory.nccl_tests:
        raise InputError("standalone scripts run nccl-tests. Set `nccl_tests` in the inventory")
    if not isinstance(inventory.launcher, Slurm):
        inventory = inventory.changed(launcher=Slurm())
    if here := resolved_if_here(inventory):
        inventory = here
    else:
        say(UNASKED)
    if any(folder.glob("round*.sbatch")):
        raise InputError(
            f"{folder} already holds scripts, which are never overwritten. Choose another folder"
        )
    folder.mkdir(parents=True, exist_ok=True)
    suffix, paths = visible_suffix(inventory), []
    for round_ in sweep.rounds():
        launches = [launch_of(trial, inventory, Path(), suffix) for trial in round_.trials]
        paths.append(folder / f"round{round_.number:04}.sbatch")
        paths[-1].write_text(standalone_script(inventory, round_, launches), encoding="utf-8")
    return paths
