"""Commands that plan, start, follow and stop measurements."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.errors import InputError

if TYPE_CHECKING:
    from orchestrator.config.inventory import Inventory
    from orchestrator.config.suite import Suite
    from orchestrator.report import Report
    from orchestrator.store import Run

commands = typer.Typer()
InventoryFile = Annotated[Path, typer.Argument(metavar="INVENTORY", help="The cluster's YAML file.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run or a hunt.")]
SuiteOption = Annotated[
    str,
    typer.Option(
        metavar="NAME_OR_FILE", help="smoke, standard, intra-node, tuning, roce, acceptance, or a file."
    ),
]
Nodes = Annotated[str | None, typer.Option(metavar="LIST", help="Only these nodes, such as gpu[001-016].")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder. Default: one under runs/.")]
Detach = Annotated[bool, typer.Option("--detach", help="Queue the Slurm job, print the folder and return.")]


@commands.command()
def run(
    inventory: Annotated[
        Path | None,
        typer.Argument(metavar="[INVENTORY]", help="The cluster's YAML file. Default: this machine."),
    ] = None,
    suite: SuiteOption = "standard",
    nodes: Nodes = None,
    out: Out = None,
    detach: Detach = False,
) -> None:
    """Run a suite, wait for it, and analyse it."""
    from orchestrator.runner.this_machine import this_machine

    if inventory is None and nodes is not None:
        raise InputError("--nodes chooses from an inventory, and none is given")
    cluster, matrices = _load(inventory, nodes, suite)
    _start(cluster or this_machine(), _source(inventory, nodes), out, detach, suite=matrices)


@commands.command()
def plan(
    inventory: InventoryFile,
    suite: SuiteOption = "standard",
    nodes: Nodes = None,
    scripts: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write standalone sbatch files.")
    ] = None,
) -> None:
    """Show what `run` would do, and how long it should take."""
    from orchestrator.engines.choice import likely_engine
    from orchestrator.plan.sweep import Sweep
    from orchestrator.runner import preview

    cluster, matrices = _load(inventory, nodes, suite)
    assert cluster
    _show_gaps(cluster)
    sweep = Sweep(cluster, matrices, likely_engine(cluster))
    written = preview.write_scripts(sweep, scripts) if scripts else []
    print("\n".join(preview.describe(sweep)))
    if written:
        print(f"wrote {len(written)} scripts to {scripts}", file=sys.stderr)


@commands.command()
def hunt(
    inventory: InventoryFile,
    nodes: Nodes = None,
    quick: Annotated[bool, typer.Option("--quick", help="Nodes and NICs only, not the fabric.")] = False,
    out: Out = None,
    detach: Detach = False,
) -> None:
    """Find the faulty NIC, GPU, node, leaf, uplink or routing."""
    from orchestrator.config.loading import load_inventory

    _start(load_inventory(inventory, nodes), _source(inventory, nodes), out, detach, quick=quick)


@commands.command()
def status(
    folder: Folder,
    wait: Annotated[bool, typer.Option("--wait", help="Follow it until it ends.")] = False,
) -> None:
    """Show how far a run or a hunt has come, or its verdict. Exits 3 while it is under way."""
    from orchestrator.runner import control
    from orchestrator.store import Run

    found = Run.open(folder)
    if not wait and (progress := control.under_way(found)):
        print(progress)
        raise typer.Exit(3)
    _finish(found, control.follow(found))


@commands.command()
def resume(
    folder: Folder,
    detach: Detach = False,
    yes: Annotated[
        bool, typer.Option("--yes", help="Run the commands of a folder that you did not start here.")
    ] = False,
) -> None:
    """Continue a run or a hunt that was stopped."""
    from orchestrator.runner import consent, control
    from orchestrator.store import Run

    found = Run.open(folder)
    _require_detachable(found.setup.inventory, detach)
    if consent.is_needed(found):
        opening = (
            f"You did not start {folder} here, or it has changed. A resume would run, under your account:"
        )
        print(opening, *consent.what_would_run(found), sep="\n", file=sys.stderr)
        if not (yes or (sys.stdin and sys.stdin.isatty() and _agrees())):
            raise InputError("nothing was run. If you trust all of this, add --yes")
        found.adopt()
    _finish(found, control.start(found, detach))


def _agrees() -> bool:
    print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@commands.command()
def cancel(folder: Folder) -> None:
    """Stop a run or a hunt. What it has measured is kept."""
    from orchestrator.runner import control
    from orchestrator.store import Run

    found = Run.open(folder)
    control.cancel(found)
    state = found.state
    print("it had already finished" if state.finished else f"stopped: {state.stopped}", file=sys.stderr)


@commands.command()
def schema(file: Annotated[str, typer.Argument(metavar="inventory|suite")]) -> None:
    """Print the JSON Schema of an inventory or a suite, for editors."""
    import json

    from orchestrator.config.inventory import Inventory
    from orchestrator.config.suite import Suite

    if file not in ("inventory", "suite"):
        raise InputError(f"no schema for {file!r}. Ask for inventory or suite")
    print(json.dumps((Inventory if file == "inventory" else Suite).model_json_schema(), indent=1))


def _load(inventory: Path | None, nodes: str | None, suite: str) -> tuple["Inventory | None", "Suite"]:
    """Both files are read before either's mistakes are shown, so that one attempt lists them all."""
    from orchestrator.config.loading import load_inventory, load_suite

    mistakes, cluster = [], None
    try:
        cluster = load_inventory(inventory, nodes) if inventory else None
    except InputError as error:
        mistakes.append(str(error))
    try:
        matrices = load_suite(suite)
    except InputError as error:
        mistakes.append(str(error))
    if mistakes:
        raise InputError("\n".join(mistakes))
    return cluster, matrices


def _show_gaps(inventory: "Inventory") -> None:
    from orchestrator.topology.wiring import checked_wiring

    for gap in checked_wiring(inventory).gaps:
        print(f"{inventory.fabric.ibnetdiscover}: {gap}", file=sys.stderr)


def _source(inventory: Path | None, nodes: str | None) -> tuple[str, ...]:
    return (str(inventory.absolute()), *(("--nodes", nodes) if nodes else ())) if inventory else ()


def _require_detachable(inventory: "Inventory", detach: bool) -> None:
    from orchestrator.launchers.slurm_client import current_allocation

    if detach and (inventory.launcher.kind != "slurm" or current_allocation()):
        raise InputError("--detach is for a new Slurm job. Here the command does the work itself: use nohup")


def _start(
    inventory: "Inventory",
    source: tuple[str, ...],
    out: Path | None,
    detach: bool,
    suite: "Suite | None" = None,
    quick: bool = False,
) -> None:
    from orchestrator import runner
    from orchestrator.runner import control

    _require_detachable(inventory, detach)
    _show_gaps(inventory)
    created = runner.create(inventory, out, suite, quick, source)
    print(f"folder: {created.path}", file=sys.stderr)
    try:
        outcome = control.start(created, detach)
    except InputError:
        created.discard_if_unused()
        raise
    _finish(created, outcome)


def _finish(folder: "Run", outcome: "Report | None") -> None:
    path = shlex.quote(str(folder.path))
    if outcome is None:
        print(folder.path)
        print(f"follow it with `busbw status {path}`", file=sys.stderr)
        return
    from orchestrator import report
    from orchestrator.model import EXIT_CODES
    from orchestrator.runner import consent

    state = folder.state
    if state.refused:
        raise InputError(state.stopped)
    report.show(outcome)
    if not state.finished:
        print(f"stopped: {state.stopped}", file=sys.stderr)
        if not consent.is_needed(folder):
            print(f"continue with `busbw resume {path}`", file=sys.stderr)
    raise typer.Exit(EXIT_CODES[outcome.verdict.status])
