"""`busbw rerun`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.run import Folder
from orchestrator.errors import InputError

if TYPE_CHECKING:
    from orchestrator.diagnosis import Observation

commands = typer.Typer()


@commands.command()
def rerun(
    folder: Folder,
    trials: Annotated[list[str], typer.Argument(metavar="TRIAL...", help="Of one round, such as r3t[1-4].")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For the new logs. Default: one under DIR/reruns/.")
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Run the commands of a folder that you did not start here.")
    ] = False,
) -> None:
    """Run some trials again, all at once, and print their rates then and now. Exits 3 if one gave none."""
    from orchestrator.config.hostlist import expand, fold
    from orchestrator.runner import consent
    from orchestrator.runner.again import Rerun
    from orchestrator.store import Run

    try:
        names = expand(trials)
    except ValueError:
        raise InputError(f"{' '.join(trials)!r} names no trials. Write them as r3t1 or r3t[1-4]") from None
    run = Run.open(folder)
    again = Rerun(run, names)
    before, logs = again.before(), again.new_folder(out)
    if not (yes or run.is_ours or again.inventory.simulated):
        opening = f"You did not start {folder} here, or it has changed. This would run, under your account:"
        print(opening, *consent.what_would_run(run), sep="\n", file=sys.stderr)
        raise InputError("nothing was run. If you trust all of this, add --yes")
    itself = [
        sys.executable,
        "-P",
        "-m",
        "orchestrator",
        "rerun",
        str(run.path),
        fold(names),
        f"--out={logs}",
        "--yes",
    ]
    if command := again.in_allocation(itself):
        print(f"asking Slurm for {fold(again.inventory.hosts)}", file=sys.stderr, flush=True)
        os.execvp(command[0], command)
    now = again.measure(logs)
    _print_rates(before, now)
    print(f"logs: {logs}", file=sys.stderr)
    raise typer.Exit(3 if any(seen.result.flaw for seen in now) else 0)


def _print_rates(before: Sequence["Observation"], now: Sequence["Observation"]) -> None:
    from orchestrator.report.summary import Table, describe
    from orchestrator.report.terminal import print_all, table_parts
    from orchestrator.wording import figure, hostlist

    def rate(seen: "Observation") -> str:
        return "failed" if seen.result.flaw else figure(seen.rate)

    rows = [
        (
            old.id,
            hostlist(old.hosts),
            " ".join(filter(None, old.nics)),
            str(old.measurement.expected),
            rate(old),
            rate(new),
        )
        for old, new in zip(before, now, strict=True)
    ]
    failures = (f"{seen.id}: {seen.result.flaw.text}" for seen in now if seen.result.flaw)
    caption = f"Bus bandwidth in GB/s ({describe(now[0].cell)})"
    header = ("trial", "nodes", "NICs", "expected", "then", "now")
    print_all(table_parts(Table(caption, header, rows, "\n".join(failures))))
