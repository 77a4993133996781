"""The `command` launcher's side of its protocol. The contract suite runs it on the test cluster."""

import json
import subprocess
import sys

import pytest

from orchestrator.errors import InputError, Stopped
from orchestrator.launchers import command, launcher_for
from orchestrator.launchers.base import Launch
from tests.builders import inventory

ECHO = """
import json, pathlib, sys
request = json.load(sys.stdin)
for trial in request["trials"]:
    pathlib.Path(trial["log"]).write_text(json.dumps({"timeout_s": request["timeout_s"], **trial}))
print(json.dumps({trial["id"]: 124 for trial in request["trials"]}))
"""


def launcher(*program):
    return launcher_for(inventory(launcher={"kind": "command", "command": program}))


@pytest.fixture
def launch(tmp_path):
    return Launch(
        "t1", ("gpu02", "gpu01"), (3,), ("/opt/x", "-b", "1G"), {"A": "it's $(b)"}, tmp_path / "t 1.log"
    )


@pytest.fixture
def echo(tmp_path):
    (tmp_path / "echo.py").write_text(ECHO)
    return launcher(sys.executable, str(tmp_path / "echo.py"))


def test_the_program_gets_the_contracts_request(echo, launch):
    assert echo.run([launch], 90)["t1"].timed_out
    assert json.loads(launch.log.read_text()) == {
        "timeout_s": 90, "id": "t1", "hosts": ["gpu02", "gpu01"], "gpus": [3],
        "argv": ["/opt/x", "-b", "1G"], "env": {"A": "it's $(b)"}, "log": str(launch.log),
    }  # fmt: skip


def test_the_script_repeats_a_trial_without_touching_its_log(echo, launch):
    launch.log.write_text("evidence")
    again = subprocess.run(["bash", "-c", echo.script(launch, 90)], capture_output=True, check=True)
    assert json.loads(again.stdout)["env"] == launch.env
    assert launch.log.read_text() == "evidence"


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("echo broken >&2; exit 7", "exit code 7: broken"),
        ("echo hello", "printed 'hello'"),
        ("echo {}", "for each trial"),
    ],
)
def test_a_program_that_breaks_the_protocol_stops_the_run(launch, code, said):
    with pytest.raises(Stopped, match=said):
        launcher("sh", "-c", code).run([launch], 5)


def test_a_program_that_never_answers_meets_a_deadline(launch, monkeypatch):
    monkeypatch.setattr(command, "GRACE_S", 0.2)
    with pytest.raises(Stopped, match="no answer"):
        launcher("sleep", "60").run([launch], 0.1)


def test_a_missing_program_is_the_users_mistake(launch):
    with pytest.raises(InputError, match="cannot start /not/there"):
        launcher("/not/there").run([launch], 5)
