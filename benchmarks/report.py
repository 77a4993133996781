"""The report of a standard sweep on simulated clusters, against reading the sweep's logs.

Run from the repository root: python benchmarks/report.py [NODES ...]
Times are CPU seconds. The first three are taken in one process, with pandas and matplotlib imported.
The last is the whole `busbw report` command, which also starts Python and imports them.
"""

import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from pathlib import Path
from typing import TypeVar

from orchestrator import report, runner
from orchestrator.config.inventory import Inventory
from orchestrator.config.loading import load_suite
from orchestrator.report.pages import write_pages
from orchestrator.report.results import write_results
from orchestrator.report.verdict import write_verdict
from orchestrator.results import read_results
from orchestrator.runner import control

NICS = [f"mlx5_{index}" for index in range(8)]
PER_LEAF = 32
T = TypeVar("T")


def cluster(nodes: int) -> Inventory:
    """Rail-optimised H100 nodes, one of which has a slow NIC."""
    spans = [
        f"gpu[{first:05}-{min(first + PER_LEAF - 1, nodes):05}]" for first in range(1, nodes + 1, PER_LEAF)
    ]
    leaves = [
        {"name": f"leaf-{unit}-{rail}", "hosts": hosts, "nics": [nic], "uplinks": PER_LEAF}
        for unit, hosts in enumerate(spans)
        for rail, nic in enumerate(NICS)
    ]
    fault = {"cause": "slow-link", "host": "gpu00003", "nic": NICS[0], "share": 0.5}
    return Inventory.model_validate(
        {
            "launcher": {"kind": "simulate", "faults": [fault]},
            "nodes": [{"hosts": spans, "gpu": "H100-SXM", "gpus": 8, "nics": NICS, "nic_gbps": 400}],
            "fabric": {"adaptive_routing": True, "leaves": leaves},
        }
    )


def timed(work: Callable[[], T]) -> tuple[float, T]:
    began = time.process_time()
    result = work()
    return time.process_time() - began, result


def whole_command(run: Path, out: Path) -> float:
    began = sum(os.times()[2:4])
    command = [sys.executable, "-m", "orchestrator", "report", str(run), "--out", str(out)]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode != 1:
        sys.exit(f"the planted fault was not found: {done.stdout}{done.stderr}")
    return sum(os.times()[2:4]) - began


def row(nodes: int, folder: Path) -> str:
    run = runner.create(cluster(nodes), folder / "run", load_suite("standard"))
    with redirect_stderr(io.StringIO()):  # the sweep's progress
        control.start(run)
    reading, results = timed(lambda: read_results(run))

    def judge() -> report.Report:
        outcome = report.of_run(run, results)
        write_results(outcome.measurements, folder / "results.csv")
        write_verdict(outcome, folder / "verdict.json")
        return outcome

    judging, outcome = timed(judge)
    drawing, _ = timed(lambda: write_pages(outcome, folder))
    megabytes = (folder / "report.html").stat().st_size / 1e6
    return (
        f"| {nodes:,} | {len(results):,} | {reading:.2f} | {judging:.2f} | {drawing:.2f} "
        f"| {(judging + drawing) / reading:.2f} | {whole_command(run.path, folder / 'out'):.1f} | {megabytes:.2f} |"
    )


def main() -> None:
    print(
        "| Nodes | Trials | Reading logs | Verdict and CSV | Pages | Both / reading | Command | report.html, MB |"
    )
    print("| ---: " * 8 + "|")
    for nodes in map(int, sys.argv[1:] or (4, 128, 1024)):
        with tempfile.TemporaryDirectory() as folder:
            print(row(nodes, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
