"""kill -9 before every write of a sweep and of a hunt, and then `resume`."""

import json
import os
import sys

import pytest

from orchestrator import report, runner
from orchestrator.config.inventory import Inventory
from orchestrator.report import pages
from orchestrator.runner import control
from orchestrator.store import Run
from tests.builders import suite, verdict

KILLED = 137
FAULT = {"cause": "slow-link", "host": "gpu02", "nic": "mlx5_0", "share": 0.5}


def start(kind, out):
    nodes = [{"hosts": "gpu[01-04]", "gpu": "H100-SXM", "gpus": 8, "nics": ["mlx5_0"], "nic_gbps": 400}]
    cluster = Inventory(launcher={"kind": "simulate", "faults": [FAULT]}, nodes=nodes)
    matrix = suite(nodes=[2, 4], sizes={"min": "1G", "max": "2G"}) if kind == "run" else None
    control.start(runner.create(cluster, out, matrix))


def start_and_die(kind, out, writes_allowed):
    """In a forked child, which ends without any clean-up just before a write to the run folder."""

    def count_write(event, args):
        nonlocal writes_allowed
        opens_to_write = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
        if (opens_to_write or event in ("os.rename", "os.mkdir", "os.remove")) and str(out) in str(args[0]):
            if not writes_allowed:
                os._exit(KILLED)
            writes_allowed -= 1

    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        sys.addaudithook(count_write)
        start(kind, out)
        os._exit(0)
    finally:
        os._exit(1)


def logs(out):
    return {path.name: path.read_text() for path in out.glob("rounds/*/*.log")}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("kind", ["run", "hunt"])
def test_resume_after_a_kill_at_any_write_repeats_at_most_one_round(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "warm_up", lambda: None)  # a thread does not survive a fork
    monkeypatch.setattr(pages, "sections", lambda _: [])  # drawing them a hundred times is slow
    start(kind, tmp_path / "whole")
    wanted = verdict(tmp_path / "whole")
    assert wanted["status"] == "fail"

    for writes in range(10_000):
        out = tmp_path / f"killed{writes}"
        if (code := start_and_die(kind, out, writes)) == 0:
            break
        assert code == KILLED
        if (out / "verdict.json").exists():
            assert json.loads((out / "state.json").read_text())["finished"]
        if (out / "run.json").exists():
            control.start(Run.open(out))
        else:
            start(kind, out)
        assert logs(out) == logs(tmp_path / "whole")
        assert [each["summary"] for each in verdict(out)["findings"]] == [
            each["summary"] for each in wanted["findings"]
        ]
        assert len(list(out.glob("interrupted/*"))) <= 1
        assert (out / "report.html").stat().st_size
    assert writes > 30
