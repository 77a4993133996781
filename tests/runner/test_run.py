"""`busbw run`, `status`, `cancel` and `resume`, where no scheduler is needed."""

import json
import signal
import subprocess
import sys

import pytest

from orchestrator import runner
from orchestrator.errors import InputError
from orchestrator.results import read_results
from orchestrator.runner import control
from orchestrator.store import Run
from tests.builders import busbw, cluster, inventory, suite, verdict, write
from tests.cluster.harness import wait_until

SIMULATE = {"kind": "simulate"}
# A `command` launcher that answers from the simulator. It has only NAME_perf_mpi, and waits while `hold` exists.
PROGRAM = """
import json, pathlib, sys, time
from orchestrator.launchers import launcher_for
from orchestrator.launchers.base import Launch
from orchestrator.config.inventory import Inventory
folder, request = pathlib.Path(__file__).parent, json.load(sys.stdin)
simulator = launcher_for(Inventory(**json.loads((folder / "model.json").read_text())))
launches = [Launch(t["id"], tuple(t["hosts"]), tuple(t["gpus"]), tuple(t["argv"]), t["env"], pathlib.Path(t["log"]))
            for t in request["trials"]]
if not launches[0].argv[0].endswith("_mpi"):
    for launch in launches:
        launch.log.write_text(f"execve(): {launch.argv[0]}: No such file or directory")
    sys.exit(print(json.dumps({launch.id: 127 for launch in launches})))
while launches[0].id.startswith("r2") and (folder / "hold").exists():
    (folder / "waiting").touch()
    time.sleep(0.05)
print(json.dumps({name: step.exit_code for name, step in simulator.run(launches, request["timeout_s"]).items()}))
"""


def test_a_run_leaves_every_log_beside_its_command_and_opens_after_a_move(tmp_path):
    done = busbw(
        "run", write(tmp_path / "c.yaml", cluster(4, launcher=SIMULATE)), "--suite", "smoke", cwd=tmp_path
    )

    assert done.returncode == 0, done.stdout + done.stderr
    (out,) = (tmp_path / "runs").iterdir()
    assert {"verdict.json", "results.csv", "report.md", "report.html"} <= {
        path.name for path in out.iterdir()
    }
    assert len([log for log in out.glob("rounds/*/*.log") if log.with_suffix(".sh").exists()]) == 5
    moved = out.rename(tmp_path / "moved away")
    assert [result.status for result in read_results(Run.open(moved))] == ["ok"] * 5
    assert busbw("status", moved).returncode == 0


def test_a_folder_that_holds_anything_is_never_overwritten(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="never overwritten"):
        runner.create(inventory(launcher=SIMULATE), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("text", "said"), [('{"format": 2}', "Upgrade busbw"), ("{", "damaged"), ("[]", "damaged")]
)
def test_a_newer_or_damaged_folder_is_refused_clearly(tmp_path, text, said):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(InputError, match=said):
        Run.open(tmp_path)


def test_a_sweep_goes_on_without_a_node_that_hangs(tmp_path):
    launcher = SIMULATE | {"faults": [{"cause": "unresponsive", "host": "gpu03"}]}
    run = runner.create(
        inventory(4, launcher=launcher), tmp_path / "out", suite(nodes=[1, "all"], sizes="4G")
    )

    found = control.start(run).verdict

    assert [(finding.cause, finding.host) for finding in found.findings] == [("unresponsive", "gpu03")]
    last = read_results(run)[-1]
    assert (last.trial.hosts, last.status) == (("gpu01", "gpu02", "gpu04"), "ok")


@pytest.mark.parametrize(
    ("stop", "said"),
    [(signal.SIGINT, "Ctrl-C"), (signal.SIGHUP, "terminal was closed"), (None, "busbw cancel")],
)
def test_a_stopped_run_says_why_never_passes_and_resumes(tmp_path, stop, said):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "hold").touch()
    write(tmp_path / "model.json", cluster(2, launcher=SIMULATE))
    launcher = {"kind": "command", "command": [sys.executable, "program.py"]}
    out = tmp_path / "out"
    given = [write(tmp_path / "c.yaml", cluster(2, launcher=launcher)), "--suite", "smoke", "--out", out]
    running = subprocess.Popen([sys.executable, "-m", "orchestrator", "run", *given], cwd=tmp_path)
    wait_until((tmp_path / "waiting").exists)

    assert "1 of 2 rounds done" in control.under_way(Run.open(out))
    with pytest.raises(InputError, match="in use by"):
        control.start(Run.open(out))
    if stop:
        running.send_signal(stop)
    else:
        assert busbw("cancel", out).returncode == 0

    assert running.wait(60) == 3
    assert verdict(out)["status"] == "inconclusive"
    assert said in json.dumps(verdict(out))
    (tmp_path / "hold").unlink()
    assert busbw("resume", out).returncode == 0  # from another folder, though the command's path is relative


def test_help_imports_nothing_heavy():
    code = "import sys, orchestrator.cli; print(*{'pandas', 'pydantic', 'paramiko', 'jinja2'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "\n"
