"""What every launcher promises, tried on real Slurm, sshd and MPI."""

import os
import re
import sys

import pytest

from tests.cluster import fake_nccl_tests
from tests.cluster.harness import running_site, wait_until
from tests.cluster.launching import Driver, python_with, rank_hosts, settings_seen

# A site's program for the `command` launcher, as the contract describes one.
SITE_PROGRAM = """
import json, os, subprocess, sys, tempfile
request, running = json.load(sys.stdin), {}
with tempfile.TemporaryDirectory() as scratch:
    for trial in request["trials"]:
        env = trial["env"] | {"CUDA_VISIBLE_DEVICES": ",".join(map(str, trial["gpus"]))}
        hosts = ",".join(f"{host}:{len(trial['gpus'])}" for host in trial["hosts"])
        command = ["timeout", str(request["timeout_s"]), "mpirun.openmpi", "--bind-to", "none", "-H", hosts]
        command += ["env", *map("=".join, env.items()), *trial["argv"]]
        log, own = open(trial["log"], "a"), os.environ | {"TMPDIR": tempfile.mkdtemp(dir=scratch)}
        running[trial["id"]] = subprocess.Popen(command, stdout=log, stderr=log, env=own)
    print(json.dumps({name: process.wait() for name, process in running.items()}))
"""
ALLOCATION = ("salloc", "--quiet", "--nodes=4", "--exclusive", "--gres=gpu:4")
LAUNCHERS = {
    "slurm": {"kind": "slurm", "mpi": "pmix"},
    "mpirun": {"kind": "mpirun"},
    "mpirun-mpich-laptop": {"kind": "mpirun", "head": "node01"},
    "local": {"kind": "local"},
    "command": {"kind": "command", "command": [sys.executable, "-c", f"exec({SITE_PROGRAM!r})"]},
}
AWKWARD = {
    "NCCL_IB_HCA": "=mlx5_0:1,mlx5_1:1",
    "FAKE_QUOTES": """it's "so"  \\n""",
    "FAKE_CODE": "$(touch ran) `touch ran`; $HOME * : --mca -x",
    "FAKE_EMPTY": "",
}


@pytest.fixture(scope="module")
def lab():
    with running_site(4) as cluster:
        yield cluster


@pytest.fixture(params=LAUNCHERS)
def name(request):
    return request.param


@pytest.fixture
def driver(name, lab, tmp_path):
    launcher = LAUNCHERS[name] | ({"python": python_with("mpich")} if "mpich" in name else {})
    return Driver(lab, tmp_path, launcher, ALLOCATION if name == "slurm" else (), cwd=str(tmp_path))


@pytest.fixture
def benchmark(name, tmp_path):
    python = python_with("mpich" if "mpich" in name else "system")
    return fake_nccl_tests.install(tmp_path / "nccl tests", python=python) / "all_reduce_perf"


def places(name, log):
    """The host of each rank. The local launcher's ranks are all here, and only NCCL is told otherwise."""
    return settings_seen(log, "NCCL_HOSTID") if name == "local" else rank_hosts(log)


def test_ranks_get_their_hosts_in_order_their_gpus_and_every_setting_as_text(name, driver, benchmark):
    hosts = ["node04", "node01", "node03"]
    launch = driver.launch("t", hosts, benchmark, gpus=[1, 3], env=AWKWARD, unset=["NCCL_ALGO"])

    steps = driver.run(launch, environ={} if name == "command" else {"NCCL_ALGO": "Tree"})

    log = driver.log("t")
    assert steps["t"]["exit_code"] == 0, log
    assert places(name, log) == ["node04", "node04", "node01", "node01", "node03", "node03"]
    assert settings_seen(log, "CUDA_VISIBLE_DEVICES") == ["1,3"] * 6
    for variable, value in AWKWARD.items():
        assert settings_seen(log, variable) == [value] * 6
    assert settings_seen(log, "NCCL_ALGO") == []
    assert not (driver.folder / "ran").exists()


def test_the_script_repeats_a_launch_and_ranks_are_not_pinned(name, driver, benchmark):
    # Two ranks, because that is when Open MPI would pin each to one core.
    launch = driver.launch("t", ["node03", "node02"], benchmark, gpus=[2], env=AWKWARD)
    script = driver.folder / "t.sh"
    script.write_text(driver.call("script", launches=[launch]))

    again = driver.lab.run("bash", script, cwd=driver.folder)

    assert again.returncode == 0, again.stdout + again.stderr
    assert places(name, again.stdout) == ["node03", "node02"]
    assert settings_seen(again.stdout, "FAKE_CODE") == [AWKWARD["FAKE_CODE"]] * 2
    assert settings_seen(again.stdout, "CUDA_VISIBLE_DEVICES") == ["2"] * 2
    assert re.findall(r"may run on (\d+) cores", again.stdout) == [str(len(os.sched_getaffinity(0)))] * 2


def test_launches_run_side_by_side_and_keep_their_own_output_and_exit_code(driver):
    # Each ends only once it has seen the other start, in the working directory.
    meet = 'touch "$0"; until [ -e "$1" ]; do sleep 0.05; done; echo "$0 out"; echo "$0 err" >&2; exit $2'
    left = driver.launch("left", ["node02"], "sh", "-c", meet, "left", "right", 0)
    right = driver.launch("right", ["node03"], "sh", "-c", meet, "right", "left", 3)

    steps = driver.run(left, right, timeout_s=30)

    assert {name: step["exit_code"] for name, step in steps.items()} == {"left": 0, "right": 3}
    for side in steps:
        assert sorted(re.findall(r"^\w+ (?:out|err)$", driver.log(side), re.M)) == [
            f"{side} err",
            f"{side} out",
        ]


def test_a_time_out_leaves_no_rank_and_spares_a_bystander(name, driver):
    lookalike = f"sleep {driver.seconds} </dev/null >/dev/null 2>&1 & echo $!"
    bystander = driver.lab.on("node02", "sh", "-c", lookalike).stdout.strip()
    hung = driver.sleeper("hung", ["node02", "node03"])

    # Slurm's clock waits for the ranks by itself.
    limits = {"command": {"timeout_s": 3}, "slurm": {"timeout_s": 2, "clock_waits_for": 0}}
    steps = driver.run(hung, **{"timeout_s": 0.1, "clock_waits_for": 2} | limits.get(name, {}))

    assert steps["hung"]["exit_code"] == 124
    assert len(list(driver.folder.glob("up.*"))) == 2
    wait_until(lambda: driver.sleepers() == [bystander], timeout=5)


@pytest.mark.parametrize("name", [name for name in LAUNCHERS if name != "command"])
def test_rank_0_answers_each_line_while_it_runs(driver):
    listen = "import sys\nfor line in sys.stdin: print('heard', len(line), flush=True)\n"
    stay = f"{listen}__import__('time').sleep(600)"
    launch = driver.launch("t", ["node03", "node02"], sys.executable, "-Ic", stay)

    answer = driver.call("converse", launches=[launch], lines=[["a", 1], ["b", 300_000], ["c", 2]])

    assert answer == {"running": True}
    assert re.findall(r"heard (\d+)", driver.log("t")) == ["2", "300001", "3"]
