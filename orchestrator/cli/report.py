"""`busbw report` and `busbw compare`."""

import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.errors import InputError

if TYPE_CHECKING:
    from orchestrator.report import Report

commands = typer.Typer()

InventoryFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The hardware that loose logs ran on, above all its NICs.")
]
Collective = Annotated[
    str | None, typer.Option(metavar="NAME", help="The collective of loose logs that do not name theirs.")
]


@commands.command()
def report(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Run folders, logs, or folders and archives of either."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the report's files and the work order here."),
    ] = None,
    inventory: InventoryFile = None,
    collective: Collective = None,
    counters: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Output of ibqueryerrors, perfquery or iblinkinfo. May be repeated."
        ),
    ] = None,
    counters_before: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="The same from before the run, which tells the new errors."),
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    prometheus: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a Prometheus textfile.")
    ] = None,
) -> None:
    """Analyse run folders, or logs that someone else launched: is this normal, and if not, why?"""
    from orchestrator import api
    from orchestrator.model import EXIT_CODES
    from orchestrator.report import show

    outcome = _load(paths, inventory, collective, counters or (), counters_before or ())
    given = {inventory: "the inventory"} | dict.fromkeys(
        [*(counters or ()), *(counters_before or ())], "an input"
    )
    for file, what in given.items():
        if file and any(path and path.exists() and path.samefile(file) for path in (junit, prometheus)):
            raise InputError(f"{file} is {what}. Choose another place for the output")
    api.save(outcome, out, junit=junit, prometheus=prometheus)
    show(outcome)
    print(
        f"full report: {out / 'report.html'}" if out else "for the full report, add --out DIR",
        file=sys.stderr,
    )
    raise typer.Exit(EXIT_CODES[outcome.verdict.status])


@commands.command()
def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A run folder, a log, or a folder of logs.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The same, measured later.")],
    inventory: InventoryFile = None,
    collective: Collective = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure, as JSON.")] = False,
) -> None:
    """Show what changed beyond noise between two runs. Exits 1 on a regression."""
    import json

    from orchestrator import api
    from orchestrator.model import EXIT_CODES
    from orchestrator.report.comparing import print_comparison

    comparison = api.compare(*(_load([path], inventory, collective) for path in (old, new)))
    if as_json:
        print(json.dumps(comparison.to_json(), indent=1))
    else:
        print_comparison(comparison)
    raise typer.Exit(EXIT_CODES[comparison.status])


def _load(
    paths: list[Path],
    inventory: Path | None,
    collective: str | None,
    counters: Sequence[Path] = (),
    counters_before: Sequence[Path] = (),
) -> "Report":
    from orchestrator import api

    gc.disable()  # every row lives until the command ends, so searching them for garbage only costs time
    return api.load(
        *paths, inventory=inventory, collective=collective, counters=counters, counters_before=counters_before
    )
