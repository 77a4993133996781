"""A finding's `rerun`, run on the simulator."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from orchestrator import api
from orchestrator.cli import app
from orchestrator.errors import InputError
from tests.builders import verdict
from tests.hunt.rehearsal import cluster, fat_tree
from tests.report.hunts import bad_cable, hunt

HEALTHY = 45  # GB/s, a little under a link's rate


def lost_uplinks():
    shape = {"per_leaf": 8, "nodes": 32, "nics": 1, "routes": "balanced"}
    leaves = [leaf.model_dump(mode="json", exclude_unset=True) for leaf in cluster(**shape).fabric.leaves]
    leaves[1]["uplinks"] = 2
    return cluster(leaves=leaves, **shape)


def rerun(*words):
    return CliRunner().invoke(app, ["rerun", *map(str, words)], catch_exceptions=False)


def rates_now(folder, trials, out):
    done = rerun(folder, trials, "--out", out)
    assert done.exit_code == 0 and "simulated" in done.stdout
    return [float(line.split()[-1]) for line in done.stdout.splitlines() if re.match(r" *r\d+t", line)]


def repair(folder):
    setup = json.loads((folder / "run.json").read_text())
    setup["inventory"]["launcher"] |= {"faults": [], "leaves": None}
    (folder / "run.json").write_text(json.dumps(setup))


@pytest.mark.parametrize(
    ("inventory", "needs_load"),
    [
        (lambda: cluster(nics=4, rails=False, faults=[{"cause": "adaptive-routing-off"}]), True),
        (lost_uplinks, True),
        (lambda: fat_tree(faults=[{"cause": "adaptive-routing-off"}]), False),
        (lambda: fat_tree(faults=[bad_cable("leaf-0-1:6", "spine-0-0:4")]), False),
        (lambda: fat_tree(faults=[{"cause": "slow-switch", "switch": "spine-0-1", "share": 0.5}]), False),
    ],
    ids=["rings that load each other", "lost uplinks", "collisions by the tables", "cable", "spine"],
)
def test_it_shows_the_fault_until_that_is_repaired(tmp_path, inventory, needs_load):
    folder = tmp_path / "my hunt"
    hunt(folder, inventory())
    (finding,) = verdict(folder)["findings"]
    words = shlex.split(finding["rerun"])
    # A simulated trial's script only prints its log, so the one trial that it stands for is run instead.
    trials = Path(words[1]).stem if words[0] == "bash" else words[3]
    assert words[0] == "bash" or words[:3] == ["busbw", "rerun", str(folder)]
    slowest = min(rates_now(folder, trials, tmp_path / "again"))
    assert slowest < 0.6 * HEALTHY
    if needs_load:
        assert rates_now(folder, finding["trials"][0], tmp_path / "alone")[0] > 1.4 * slowest
    repair(folder)
    assert min(rates_now(folder, trials, tmp_path / "repaired")) > HEALTHY


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("hunt")
    hunt(path, cluster(8, faults=[{"cause": "unresponsive", "host": "n0001"}]))
    return path


def test_new_logs_stay_apart_from_the_runs_own_and_a_failure_shows(folder):
    was = api.load(folder)
    done = rerun(folder, "r1t[1-2]")
    assert done.exit_code == 3 and "r1t1: it was still running" in done.stdout
    assert len(list(folder.glob("reruns/*/rounds/0001/*.log"))) == 2
    now = api.load(folder)
    assert (now.verdict, len(now.measurements)) == (was.verdict, len(was.measurements))


@pytest.mark.parametrize(
    ("words", "message"),
    [(["r1t99"], "has no trial r1t99"), (["r1t1", "r2t1"], "rounds 1 and 2"), (["r1t["], "names no trials")],
)
def test_trials_that_cannot_run_together_are_refused(folder, words, message):
    with pytest.raises(InputError, match=message):
        rerun(folder, *words)


def test_someone_elses_commands_run_only_with_yes(folder, tmp_path):
    theirs, mark = tmp_path / "theirs", tmp_path / "ran"
    shutil.copytree(folder, theirs, ignore=shutil.ignore_patterns("reruns"))
    setup = json.loads((theirs / "run.json").read_text())
    program = ["sh", "-c", f"""touch {mark}; echo '{{"r1t2": 1}}'"""]
    setup["inventory"]["launcher"] = {"kind": "command", "command": program}
    (theirs / "run.json").write_text(json.dumps(setup))
    with pytest.raises(InputError, match="nothing was run"):
        rerun(theirs, "r1t2")
    assert not mark.exists()
    assert rerun(theirs, "r1t2", "--yes").exit_code == 3 and mark.exists()
