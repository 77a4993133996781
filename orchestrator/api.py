"""busbw from Python: load runs or logs, and get their findings and tables."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.config.fields import one_of
from orchestrator.config.loading import load_inventory
from orchestrator.errors import InputError
from orchestrator.model import COLLECTIVES, Finding, Verdict
from orchestrator.report import Report, destinations, exports, of_paths, write
from orchestrator.store import write_atomically

if TYPE_CHECKING:
    from orchestrator.report.comparing import Comparison

__all__ = ["Finding", "InputError", "Report", "Verdict", "compare", "load", "save"]

AnyPath = str | PathLike[str]


def load(
    *paths: AnyPath,
    inventory: AnyPath | None = None,
    collective: str | None = None,
    counters: AnyPath | Iterable[AnyPath] = (),
    counters_before: AnyPath | Iterable[AnyPath] = (),
) -> Report:
    """Run folders, logs, or folders and archives of either. `inventory` and `collective` describe loose logs.

    `counters` is the saved output of ibqueryerrors, perfquery or iblinkinfo, from after the run.
    """
    after, before = _paths(counters), _paths(counters_before)
    if before and not after:
        raise InputError("the counters from before the run need those from after it. Add --counters")
    if not paths:
        raise InputError("nothing to load. Give run folders, or logs")
    try:
        name = None if collective is None else one_of(*COLLECTIVES)(collective.removesuffix("_perf"))
    except ValueError as error:
        raise InputError(f"collective {collective!r}: {error}") from None
    cluster = load_inventory(_path(inventory)) if inventory else None
    return of_paths(_paths(paths), cluster, name, after, before)


def compare(old: Report | AnyPath, new: Report | AnyPath) -> "Comparison":
    """What changed beyond noise. Its `status` is "fail" for a regression."""
    from orchestrator.report import comparing

    return comparing.compare(*(side if isinstance(side, Report) else load(side) for side in (old, new)))


def save(
    report: Report,
    folder: AnyPath | None = None,
    *,
    junit: AnyPath | None = None,
    prometheus: AnyPath | None = None,
) -> None:
    """Writes the report's files into `folder`, and each export that is given a path."""
    forms = ((junit, exports.junit), (prometheus, exports.prometheus))
    files = [(_path(path), render) for path, render in forms if path]
    for path, _ in files:
        destinations.check_file(report, path)
        _require_no_archive(report, path)
    if folder:
        destinations.check_folder(report, _path(folder))
        write(report, _path(folder))
    for path, render in files:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, render(report))


def _require_no_archive(report: Report, path: Path) -> None:
    if path.is_file():
        read = [*map(Path, report.loose_files), *(run.path for run in report.runs)]
        if any(each.resolve().is_relative_to(path.resolve()) for each in read):
            raise InputError(f"{path} is an archive to report on. Choose another place")


def _paths(given: AnyPath | Iterable[AnyPath]) -> list[Path]:
    return [_path(given)] if isinstance(given, str | PathLike) else list(map(_path, given))


def _path(path: AnyPath) -> Path:
    return Path(path).expanduser()
