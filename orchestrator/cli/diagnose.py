"""Commands that act on a verdict, and that show what one looks like."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.run import Folder, Out
from orchestrator.errors import InputError, Stopped

commands = typer.Typer()
DEMO = Path(__file__).with_name("demo")


@commands.command()
def drain(
    folder: Folder,
    yes: Annotated[
        bool, typer.Option("--yes", help="Run the commands. Without it, nothing changes.")
    ] = False,
) -> None:
    """Print the Slurm commands that drain the nodes which a verdict blames."""
    from orchestrator.launchers import drain

    verdict = drain.SavedVerdict.read(folder)
    reasons = verdict.reasons()
    if yes and verdict.simulated:
        raise InputError(f"{folder} holds a simulated verdict, which never drains a node")
    for finding in verdict.findings:
        if finding.host is None:
            print(f"{finding} is no one node's fault, so it drains none", file=sys.stderr)
    if not reasons:
        print("no node to drain", file=sys.stderr)
    elif yes:
        for line in drain.drain(reasons):
            print(line, flush=True)
    else:
        # As comments, a simulated verdict's commands are harmless in a pipe to a shell.
        for command in drain.commands(reasons):
            print("# SIMULATED: " * verdict.simulated + shlex.join(command))
        print("nothing was changed" + ". Add --yes to run these" * (not verdict.simulated), file=sys.stderr)


@commands.command()
def demo(out: Out = None) -> None:
    """Show a sweep and a hunt on 64 simulated nodes, with planted faults. Needs no cluster."""
    import shutil
    from tempfile import TemporaryDirectory

    from orchestrator import report, runner
    from orchestrator.config.document import Document
    from orchestrator.config.inventory import Inventory
    from orchestrator.config.loading import load_inventory, load_suite
    from orchestrator.runner import control
    from orchestrator.simulator.fat_tree import FatTree

    (kind,) = Inventory.model_validate(Document(DEMO / "cluster.yaml").data).kinds
    with TemporaryDirectory() as scratch:  # each run keeps its own copy of the fabric
        FatTree(kind.hosts, kind.nics, per_leaf=8, spines=4, rails=False).write(Path(scratch, "fabric"))
        inventory = load_inventory(Path(shutil.copy(DEMO / "cluster.yaml", scratch)))
        sweep = runner.create(inventory, out and out / "sweep", load_suite(str(DEMO / "suite.yaml")))
        hunt = runner.create(inventory, out and out / "hunt")
    planted = shutil.copyfile(DEMO / "cluster.yaml", hunt.path / "cluster.yaml")
    print(f"SIMULATED: 64 nodes, with the faults that {planted} plants", file=sys.stderr)
    runs = {"A sweep shows that something is wrong": sweep, "A hunt names the parts": hunt}
    for title, run in runs.items():
        print(f"\n== {title} ==", flush=True)
        outcome = control.start(run)
        if not outcome or not run.state.finished:
            raise Stopped(f"the demo stopped: {run.state.stopped}")
        report.show(outcome)
        print(f"Report: {run.path / 'report.html'}")
