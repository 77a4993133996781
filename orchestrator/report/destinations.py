"""Where `busbw report` may write: never over what it read, and never into a run's own record."""

from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.report import work_order
from orchestrator.report.data import Report

FILES = ("results.csv", "verdict.json", "report.md", "report.html", *work_order.FILES)


def check_folder(report: Report, folder: Path) -> None:
    """An earlier report may be replaced. Someone else's files of the same names may not."""
    for name in FILES:
        check_file(report, folder / name)
    taken = [name for name in FILES if (folder / name).exists()]
    verdict = folder / "verdict.json"
    if taken and not (verdict.is_file() and b'"failed_trials"' in verdict.read_bytes()):
        raise InputError(
            f"{folder / taken[0]} exists, and is not from an earlier report. Choose another --out"
        )


def check_file(report: Report, path: Path) -> None:
    target = path.resolve()
    for run in (folder for folder in target.parents if (folder / "run.json").is_file()):
        on_top = target.parent == run and (target.name in FILES or target.suffix == ".json")
        if on_top or run / "rounds" in target.parents:
            raise InputError(f"{path} belongs to a run, which a report never alters. Choose another place")
    if target.exists() and any(Path(file).resolve() == target for file in report.loose_files):
        raise InputError(f"{path} is one of the logs to report on. Choose another place")
