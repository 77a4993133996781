import json
import shutil
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.nodes import collect
from orchestrator.nodes.answers import Answers
from orchestrator.nodes.checks import judge
from orchestrator.nodes.facts import Node
from tests.nodes.machine import NICS, Machine, bus_id, inventory


def node_of(output):
    return Node(Answers.of({"n1": output}, {}).sections["n1"])


def busbw(*argv):
    command = [sys.executable, "-m", "orchestrator", *map(str, argv)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_it_passes_shellcheck():
    subprocess.run(["shellcheck", collect.COLLECTOR], check=True)


def test_it_keeps_secrets_and_command_lines_to_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    machine = Machine()
    machine.tools["ps"] = "echo 'watch watch nvidia-smi --key hunter2'"
    machine.smi["apps"] = f"{bus_id(0)}, /home/hunter2/serve --token=a/hunter2"
    output = machine.output(tmp_path)
    assert "hunter2" not in output
    assert ", serve\n" in output


def test_a_hung_tool_costs_its_own_section_only(tmp_path):
    machine = Machine()
    machine.tools["nvidia-smi"] = "trap '' TERM; exec sleep 20"
    node = node_of(machine.output(tmp_path, timeout_s=3))
    assert node.why_not("gpus") == "nvidia-smi did not answer in time"
    assert set(NICS) < node.rates().keys()


def test_it_survives_a_strict_shell_and_a_chatty_login(tmp_path, healthy):
    script = collect.script(inventory(), collect.EVERYTHING + collect.COUNTERS, 60)
    script = f"set -euo pipefail; echo Welcome; {Machine().install(tmp_path)}\n{script}"
    output = subprocess.run(["bash", "-s"], input=script, capture_output=True, text=True).stdout
    assert Answers.of({"n1": output}, {}) == Answers.of({"n1": healthy}, {})


@pytest.mark.parametrize(
    ("program", "libraries", "setup", "level", "words"),
    [
        ("MPI_Init", "libc.so.6 => /lib/libc.so.6", "true", "ok", "loads, and was built with MPI"),
        ("main", "libc.so.6 => /lib/libc.so.6", "true", "fault", "without MPI"),
        ("MPI_Init", "libnccl.so.2 => not found", "true", "fault", "cannot load libnccl.so.2"),
        ("MPI_Init", "x: /lib/libc.so.6: version GLIBC_2.38 not found (required by x)", "true", "fault", "GLIBC_2.38"),
        ("MPI_Init", "libnccl.so.2 => not found", "module load nccl; false", "not-checked", "`setup` line failed"),
        (None, "", "true", "fault", "holds no all_reduce_perf"),
    ],
)  # fmt: skip
def test_nccl_tests_is_there_loads_and_has_mpi(tmp_path, program, libraries, setup, level, words):
    folder = tmp_path / "it's $(here)"
    folder.mkdir()
    if program:
        (folder / "all_reduce_perf").write_text(program)
        (folder / "all_reduce_perf").chmod(0o755)
    machine, cluster = Machine(), inventory(nccl_tests=str(folder), launcher={"setup": setup})
    machine.tools["ldd"] = f"echo '{libraries}'"
    (group,) = judge(cluster, Answers.of({"n1": machine.output(tmp_path / "n1", cluster)}, {}).sections)
    (note,) = (note for note in group.notes if note.check == "nccl-tests")
    assert note.level == level
    assert words in note.text


@pytest.mark.parametrize(
    ("name", "text"), [("libnccl.so.2.27.5", ""), ("libnccl.so.2", "NCCL version 2.27.5+cuda")]
)
def test_the_nccl_version_is_that_of_the_library_which_would_load(tmp_path, name, text):
    machine = Machine(files={f"lib/{name}": text})
    machine.tools |= {
        "all_reduce_perf": "MPI_Init",
        "ldd": f"echo 'libnccl.so.2 => {tmp_path}/lib/{name} (0x1)'",
    }
    assert node_of(machine.output(tmp_path)).versions(())["NCCL"] == "2.27.5"


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(data=st.data())
def test_a_garbled_answer_is_judged_without_a_crash(healthy, data):
    text = healthy
    for _ in range(8):
        start = data.draw(st.integers(0, len(text) - 40))
        junk = data.draw(st.sampled_from(["", "\n", "[N/A]", "\x1b[2J", "=", ", ", "²", "\t", "0x"]))
        text = text[:start] + junk + text[start + data.draw(st.integers(0, 30)) :]
    answers = Answers.of({"n1": healthy, "n2": text}, {})
    groups = judge(inventory(), answers.sections)
    assert sum(len(group.hosts) for group in groups) + len(answers.silent) == 2
    assert all(note.text.isprintable() for group in groups for note in group.notes)


def test_the_command_gives_the_contracts_exit_codes_and_json(tmp_path):
    def check(name, machine, *options):
        nodes = [{"hosts": "here", "gpus": 4, "nics": NICS, "nic_gbps": 400}]
        launcher = {"kind": "local", "setup": machine.install(tmp_path / name)}
        (tmp_path / "c.yaml").write_text(json.dumps({"launcher": launcher, "nodes": nodes}))
        return busbw("check", tmp_path / "c.yaml", *options)

    slow, blind = Machine(), Machine()
    slow.port("mlx5_3", {"rate": "100 Gb/sec (1X NDR)"})
    blind.tools["nvidia-smi"] = "exit 127"
    assert check("healthy", Machine()).returncode == 0
    assert check("blind", blind).returncode == 3
    done = check("slow", slow, "--format", "json")
    assert done.returncode == 1
    (finding,) = json.loads(done.stdout)["findings"]
    assert (finding["cause"], finding["host"], finding["nic"]) == ("slow-link", "here", "mlx5_3")


def test_a_launcher_that_cannot_run_scripts_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text("launcher: simulate\nnodes: {hosts: n1, gpus: 8}")
    done = busbw("check", tmp_path / "c.yaml")
    assert (done.returncode, done.stdout) == (2, "")
    assert "--ssh" in done.stderr
