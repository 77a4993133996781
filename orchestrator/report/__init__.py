"""One report as plain data, and the forms that it is drawn in."""

import threading
from importlib import import_module
from pathlib import Path

from orchestrator.report.building import of_paths, of_run, origin_of
from orchestrator.report.data import Report
from orchestrator.report.results import write_results
from orchestrator.report.verdict import write_verdict
from orchestrator.report.work_order import write_work_order

__all__ = ["Report", "of_paths", "of_run", "origin_of", "show", "warm_up", "write"]


def write(report: Report, folder: Path) -> None:
    """The verdict comes before the drawing, which is slower and which no script waits for."""
    folder.mkdir(parents=True, exist_ok=True)
    write_results(report.measurements, folder / "results.csv")
    write_verdict(report, folder / "verdict.json")
    write_work_order(report, folder)
    from orchestrator.report.pages import write_pages

    write_pages(report, folder)


def show(report: Report) -> None:
    from orchestrator.report.terminal import print_report

    print_report(report)


def warm_up() -> None:
    """Imports matplotlib in the background, for a caller that is about to wait for ranks."""
    threading.Thread(target=import_module, args=["orchestrator.report.pages"]).start()
