"""The `busbw` command. Commands import what they need when they run, so `--help` is instant."""

import os
import sys
from typing import Annotated

import typer

from orchestrator.cli import diagnose, nodes, parse, report, run
from orchestrator.errors import BusbwError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in (run, diagnose, report, parse, nodes):
    app.add_typer(module.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("busbw", version("busbw"))
        raise typer.Exit


@app.callback()
def busbw(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run nccl-tests across a GPU cluster, and name the part that is slow.

    Exit codes: 0 pass, 1 a fault was found, 2 bad usage or input, 3 inconclusive.
    """


def main() -> None:
    # Exit code 1 means a faulty cluster, so no failure of our own may end with it.
    try:
        app(prog_name="busbw")
    except BusbwError as error:
        print(f"busbw: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        print(f"busbw: {place}{error.strerror or error}", file=sys.stderr)
        wrong_path = FileNotFoundError | NotADirectoryError | IsADirectoryError | PermissionError
        sys.exit(2 if isinstance(error, wrong_path | FileExistsError) else 3)
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(3)
