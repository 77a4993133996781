"""The `busbw` command. Commands import what they need when they run, so `--help` is instant."""

import io
import os
import sys
from typing import Annotated, Any, TextIO

import typer

from orchestrator.cli import diagnose, nodes, parse, report, rerun, run
from orchestrator.errors import BusbwError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in (run, diagnose, rerun, report, parse, nodes):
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


class _Outlet(io.FileIO):
    """A reader that leaves early, as `head` does, changes neither the work nor the exit code."""

    failed = False  # any other failure is raised once, and not again as Python exits

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.failed else super().write(data)
        except OSError as error:
            self.failed = True
            if not isinstance(error, BrokenPipeError):
                raise
            return len(data)


def _forgiving(stream: io.TextIOWrapper) -> TextIO:
    outlet = io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False))
    at_once = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(outlet, stream.encoding, "backslashreplace", line_buffering=at_once)


def main() -> None:
    # Exit code 1 means a faulty cluster, so no failure of our own may end with it.
    if sys.__stdout__ and sys.__stderr__:
        sys.stdout, sys.stderr = _forgiving(sys.__stdout__), _forgiving(sys.__stderr__)
    try:
        try:
            app(prog_name="busbw")
        finally:
            print(end="", flush=True)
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
