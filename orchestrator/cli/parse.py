"""`busbw parse`: logs as data."""

import io
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.errors import InputError

if TYPE_CHECKING:
    from orchestrator.logs import Log

commands = typer.Typer()
_UNREAD_SHOWN = 5


class Format(StrEnum):
    json = "json"
    csv = "csv"


@commands.command()
def parse(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...", help="Logs (text, .gz or -J JSON), folders, or - for standard input."
        ),
    ],
    format_: Annotated[
        Format,
        typer.Option("--format", case_sensitive=False, help="JSON has everything; CSV has the table rows."),
    ] = Format.json,
) -> None:
    """Print nccl-tests logs as data, with the cause of each failure."""
    from orchestrator.logs import find_logs
    from orchestrator.logs.export import write_csv, write_json

    files = find_logs(paths)
    refused: list[Path] = []
    write = write_csv if format_ is Format.csv else write_json
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name need not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    write(_read(files, refused), sys.stdout)
    if refused:
        raise typer.Exit(InputError.exit_code)


def _read(files: list[Path], refused: list[Path]) -> Iterator["Log"]:
    """One bad file does not cost the others."""
    from orchestrator.logs import read_log

    for file in files:
        try:
            log = read_log(file)
        except InputError as error:
            refused.append(file)
            _say(str(error))
        else:
            for remark in _remarks(log):
                _say(log.file + remark)
            yield log


def _remarks(log: "Log") -> Iterator[str]:
    """What rows alone would not tell."""
    for each in log.causes:
        yield f":{each.line_number}: {each.cause}{f' on {each.host}' if each.host else ''}. {each.fix}"
    if log.first_error:
        yield f": failed: {log.first_error}"
    for number, text in log.unread[:_UNREAD_SHOWN]:
        yield f":{number}: could not read: {text}"
    if len(log.unread) > _UNREAD_SHOWN:
        yield f": could not read {len(log.unread) - _UNREAD_SHOWN} more lines; the JSON lists them"
    if unfinished := sum(not run.complete for run in log.runs):
        yield f": runs that stop before their footer: {unfinished} of {len(log.runs)}"
    if not (log.runs or log.causes or log.first_error):
        yield ": holds no output of nccl-tests"


def _say(message: str) -> None:
    print("busbw:", "".join(c if c.isprintable() else "?" for c in message), file=sys.stderr)
