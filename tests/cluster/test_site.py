"""A site's limits and habits, each on a test cluster that is set up for it."""

import json
import re
import subprocess
import sys

import pytest

from orchestrator.results import read_results
from orchestrator.store import Run
from tests.builders import NICS, verdict, write
from tests.cluster.harness import BUSBW, running_site, wait_until
from tests.cluster.launching import Driver
from tests.cluster.sweeps import files, table

ALLOCATION = ("salloc", "--quiet", "--nodes=4", "--exclusive")
HOLD_PORTS = """
import socket, subprocess, sys
held = []
for port in range(int(sys.argv[1]), 60032):
    try:
        held.append(socket.create_server(("", port)))
    except OSError:
        pass
sys.exit(subprocess.call(sys.argv[2:]))
"""


@pytest.fixture(scope="module")
def few_ports():
    with running_site(4, LAB_CONF="SrunPortRange=60001-60031") as lab:
        yield lab


def holding_ports(first):
    """Goes before a command: someone else on its machine has the ports from `first` on."""
    return sys.executable, "-c", HOLD_PORTS, str(first)


def test_a_hunt_with_more_trials_than_ports_takes_turns_and_blames_nothing(few_ports, tmp_path):
    nodes = [{"hosts": "node[01-04]", "gpus": 4, "nics": NICS}]

    done = few_ports.busbw("hunt", files(tmp_path, nodes=nodes)[0], "--quick", "--out", tmp_path / "out")

    assert verdict(tmp_path / "out")["findings"] == [], done.stdout + done.stderr
    assert "SrunPortRange has room for 6 steps" in done.stderr
    results = read_results(Run.open(tmp_path / "out"))
    assert {result.flaw for result in results} == {None}
    assert {(result.wave, result.overlapped) for result in results} >= {(0, False), (1, False)}


def test_steps_wait_for_ports_that_someone_else_holds(few_ports, tmp_path):
    driver = Driver(few_ports, tmp_path, {"kind": "slurm"}, (*ALLOCATION, *holding_ports(60014)))

    steps = driver.run(*(driver.launch(f"t{n}", few_ports.nodes[:2], "echo", "ran") for n in range(6)))

    assert [(step["exit_code"], step["not_started"]) for step in steps.values()] == [(0, None)] * 6
    assert [re.findall("ran|error", driver.log(name)) for name in steps] == [["ran", "ran"]] * 6


@pytest.mark.parametrize(
    "engine", [{}, {"engine": "probe-host", "nccl_tests": None}], ids=["nccl-tests", "probe"]
)
def test_with_no_port_at_all_a_hunt_stops_and_says_so(few_ports, tmp_path, engine):
    inventory = files(tmp_path, **engine)[0]

    done = few_ports.run(
        *ALLOCATION, *holding_ports(60001), BUSBW, "hunt", inventory, "--out", tmp_path / "out"
    )

    assert (done.returncode, verdict(tmp_path / "out")["findings"]) == (3, []), done.stderr
    assert re.search("stopped: .*ports in range.*SrunPortRange", done.stderr), done.stderr


@pytest.fixture(scope="module")
def rate_limited():
    with running_site(4, LAB_CONF="SlurmctldParameters=rl_enable,rl_bucket_size=4,rl_refill_rate=3") as lab:
        yield lab


def test_steps_that_start_slowly_still_run_together_and_get_their_whole_time(rate_limited, tmp_path):
    driver = Driver(rate_limited, tmp_path, {"kind": "slurm"}, ALLOCATION)
    # Starting them takes longer than their time limit, and each ends only once it has seen all the others.
    meet = 'touch "$0/up.$1"; until [ "$(ls "$0" | grep -c ^up)" = 12 ]; do sleep 0.1; done'
    launches = [driver.launch(f"t{n}", ["node02"], "sh", "-c", meet, tmp_path, n) for n in range(12)]

    steps = driver.run(*launches, timeout_s=5).values()

    assert [step["exit_code"] for step in steps] == [0] * 12
    assert all(step["started"] < step["ended"] for step in steps)


def test_the_wait_for_the_controller_is_not_counted_against_a_node(tmp_path):
    conf = "SlurmctldParameters=rl_enable,rl_bucket_size=1,rl_refill_rate=1,rl_refill_period=2"
    with running_site(4, LAB_CONF=conf) as lab:
        lab.run("salloc", "--no-shell", "-N4", "--exclusive").check_returncode()
        driver = Driver(lab, tmp_path, {"kind": "slurm"}, environ={"SLURM_JOB_ID": "1"})
        replies = driver.shell(lab.nodes, timeout_s=1.5)
    assert (replies["output"], replies["failures"]) == ({node: f"{node}\n" for node in lab.nodes}, {})


def test_without_gres_the_job_and_the_scripts_ask_for_none_and_scripts_name_the_mpi(tmp_path):
    given = files(tmp_path, launcher="slurm")
    with running_site(4, LAB_GPUS="0") as lab:
        done = lab.busbw("run", *given, "--out", tmp_path / "run")
        assert done.returncode == 0, done.stdout + done.stderr
        lab.busbw("plan", *given, "--scripts", tmp_path / "scripts").check_returncode()
        lab.run("sbatch", tmp_path / "scripts/round0001.sbatch", cwd=tmp_path).check_returncode()
        wait_until(lambda: not lab.jobs())
        done = lab.busbw("report", tmp_path / "busbw-logs", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stdout + done.stderr
    assert {row["nodes"] for row in table(tmp_path / "out")} == {"2"}


@pytest.mark.parametrize(
    "conf",
    ["MessageTimeout=2\nBatchStartTimeout=1", "PrologFlags=Alloc"],
    ids=["longer than srun waits", "alloc"],
)
def test_check_waits_for_a_prolog_that_outlasts_its_time_limit(tmp_path, conf):
    (tmp_path / "prolog").write_text("#!/bin/sh\nsleep 8\n")
    (tmp_path / "prolog").chmod(0o755)
    inventory = write(
        tmp_path / "c.yaml", {"launcher": "slurm", "nodes": [{"hosts": "node[01-02]", "gpus": 0}]}
    )
    with running_site(2, LAB_CONF=f"Prolog={tmp_path}/prolog\n{conf}") as lab:
        done = lab.busbw("check", inventory, "--timeout", 3, "--format", "json")
        assert json.loads(done.stdout)["silent"] == {}
        wait_until(lambda: not lab.jobs(), 5)

        interrupted = lab.start(BUSBW, "check", inventory, stderr=subprocess.DEVNULL)
        wait_until(lambda: lab.pids("^sleep 8"))
        lab.run("kill", "-INT", *lab.pids("^[^ ]*python[^ ]* [^ ]*busbw check")).check_returncode()
        interrupted.wait(30)
        assert not any("RUNNING" in job for job in lab.jobs())


def test_any_set_of_nodes_can_be_had_under_block_topology(tmp_path):
    blocks = "BlockName=a Nodes=node[01-02]\nBlockName=b Nodes=node[03-04]\nBlockSizes=2"
    switch = (
        'echo "$0" >topology.conf; sed -i s,topology/tree,topology/block, slurm.conf; scontrol reconfigure'
    )
    given, across = files(tmp_path), ("--nodes", "node02,node03")
    with running_site(4) as lab:
        lab.admin("sh", "-c", f"cd /etc/slurm; {switch}", blocks)
        wait_until(lambda: "BlockName" in lab.run("scontrol", "show", "topology").stdout)
        checked = lab.busbw("check", given[0], *across, "--format", "json")
        done = lab.busbw("run", *given, *across, "--out", tmp_path / "out")
        assert done.returncode == 0, done.stdout + done.stderr
        jobs = lab.run("squeue", "--noheader", "--states=all", "--format=%N").stdout.split()
    assert (json.loads(checked.stdout)["silent"], jobs) == ({}, ["node[02-03]"] * 2)
