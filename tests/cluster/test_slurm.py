"""Sweeps through real sbatch, srun and MPI."""

import csv
import re

import pytest

from orchestrator.logs import read_log
from orchestrator.results import read_results
from orchestrator.store import Run
from tests.builders import verdict, write
from tests.cluster import fake_nccl_tests
from tests.cluster.harness import BUSBW, running_lab, wait_until

SMALL = {"sizes": {"min": "256M", "max": "1G"}, "gpus": [1], "nodes": [2]}


@pytest.fixture(scope="module")
def shared_lab():
    with running_lab(4, LAB_LEAF_SIZE="2") as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    yield shared_lab
    left = shared_lab.jobs()
    shared_lab.run("scancel", "--user=root")
    shared_lab.control("heal")
    assert left == []


def files(folder, suite=SMALL, suffix="", **changes):
    """The arguments that name an inventory and a suite, in a folder with a space in its name."""
    cluster = {
        "launcher": {"kind": "slurm", "partition": "gpu", "mpi": "pmix"},
        "nccl_tests": str(fake_nccl_tests.install(folder / "nccl tests", suffix)),
        "nodes": [{"hosts": "node[01-04]", "gpus": 4}],
    } | changes
    return write(folder / "cluster.yaml", cluster), "--suite", write(folder / "suite.yaml", suite)


def table(out):
    with (out / "results.csv").open() as file:
        return list(csv.DictReader(file))


def test_every_setting_reaches_every_rank_in_one_job(lab, tmp_path):
    awkward = "a,b 'c' $(d)"
    leaves = [{"name": "even", "hosts": "node04,node02"}, {"name": "odd", "hosts": "node01,node03"}]
    suite = SMALL | {"nodes": [1, 2, "all"], "gpus": [2], "gdr": ["on", "off"]}
    launcher = {"kind": "slurm", "setup": ["export FAKE_MODULE=loaded NCCL_TESTS_SPLIT='MOD 2'"]}
    launcher["template"] = "site.j2"
    (tmp_path / "site.j2").write_text('{% include "header.j2" %}\nexec {{ command }}\n')
    given = files(tmp_path, suite, launcher=launcher, env={"FAKE_TEXT": awkward}, fabric={"leaves": leaves})
    out = tmp_path / "my run"

    done = lab.busbw("run", *given, "--out", out)

    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"round 5/5: .* left", done.stderr)
    cells = {(row["nodes"], row["gdr"]) for row in table(out)}
    assert cells == {("1", ""), ("2", "on"), ("2", "off"), ("4", "on"), ("4", "off")}
    assert len(list((out / "job").glob("*_submission.sh"))) == 1
    results = read_results(Run.open(out))
    assert results[-1].log.runs[0].hosts == ["node01", "node03", "node02", "node04"]
    for result in results:
        text, ranks = Run(out).log_file(result.trial.id).read_text(), result.trial.ranks
        assert text.count(f"FAKE_TEXT set by environment to {awkward}\n") == ranks
        assert text.count("FAKE_MODULE set by environment to loaded") == ranks
        assert text.count("NCCL_ALGO set by environment to Ring") == ranks
        assert text.count("NCCL_NET_GDR_LEVEL set") == ranks * (result.trial.settings.gdr is False)
        assert "NCCL_TESTS_SPLIT" not in text

    again = lab.run("bash", Run(out).script_file(results[-1].trial.id))
    (tmp_path / "again.log").write_text(again.stdout)
    assert read_log(tmp_path / "again.log").runs[0].hosts == results[-1].log.runs[0].hosts
    wait_until(lambda: not lab.jobs())


def test_probe_host_reads_the_shaped_link_rate(lab, tmp_path):
    suite = {
        "nodes": [1, 2, "all"],
        "gdr": ["on", "off"],
        "sizes": {"min": "1M", "max": "2M"},
        "iters": 3,
        "warmup": 1,
    }
    nodes = [{"hosts": "node[01-04]", "gpus": 4, "nic_gbps": 0.1}]
    given = files(tmp_path, suite, nccl_tests=None, engine="probe-host", nodes=nodes)

    done = lab.busbw("run", *given, "--out", tmp_path / "out")

    assert done.returncode == 0, done.stdout + done.stderr
    assert "host" in done.stdout.lower() and "memory" in done.stdout.lower()
    rows = [row for row in table(tmp_path / "out") if row["size_bytes"] == str(2**21)]
    assert {(row["nodes"], row["gdr"]) for row in rows} == {("1", ""), ("2", ""), ("4", "")}
    assert [float(row["busbw"]) for row in rows if row["nodes"] != "1"] == pytest.approx(
        [0.0125] * 2, rel=0.1
    )


def test_drained_nodes_are_named_and_left_out(lab, tmp_path):
    lab.run("scontrol", "update", "NodeName=node02", "State=DRAIN", "Reason=bad fan").check_returncode()

    done = lab.busbw("run", *files(tmp_path, SMALL | {"nodes": "all"}, "_mpi"), "--out", tmp_path / "out")

    assert "node02: drained (bad fan)" in done.stderr
    assert {row["nodes"] for row in table(tmp_path / "out")} == {"3"}
    assert "node02" in (tmp_path / "out" / "verdict.json").read_text()


def test_a_node_drained_while_the_job_waits_does_not_hold_it_for_ever(lab, tmp_path):
    blocker = lab.run(
        "sbatch", "--parsable", "-w", "node04", "-o", "/dev/null", "--wrap", "sleep 300"
    ).stdout.strip()
    wait_until(lambda: lab.jobs() == [f"{blocker} RUNNING"])
    run = lab.start(BUSBW, "run", *files(tmp_path, SMALL | {"nodes": "all"}), "--out", tmp_path / "out")
    wait_until(lambda: len(lab.jobs()) == 2)

    lab.run("scontrol", "update", "NodeName=node04", "State=DRAIN", "Reason=later").check_returncode()

    assert run.wait(60) == 0
    assert {row["nodes"] for row in table(tmp_path / "out")} == {"3"}
    lab.run("scancel", blocker)
    wait_until(lambda: not lab.jobs())


def test_the_current_allocation_is_used(lab, tmp_path):
    given = files(tmp_path, SMALL | {"nodes": "all"})
    job = ["salloc", "-w", "node[02-03]", "--ntasks=16", "--gres=gpu:4"]

    done = lab.run(*job, BUSBW, "run", *given, "--out", tmp_path / "out")

    assert done.returncode == 0, done.stdout + done.stderr
    assert "node[01,04]: not in this allocation" in done.stderr
    assert not (tmp_path / "out" / "job").exists()
    wait_until(lambda: not lab.jobs())


def test_detach_status_and_cancel(lab, tmp_path):
    out = tmp_path / "out"
    detached = lab.busbw("run", *files(tmp_path, env={"FAKE_SLEEP": 300}), "--out", out, "--detach")
    assert (detached.returncode, detached.stdout) == (0, f"{out}\n")
    wait_until(lambda: lab.pids("^[^ ]*python.*all_reduce_perf"))

    status = lab.busbw("status", out)
    assert (status.returncode, "0 of 1 rounds done" in status.stdout) == (3, True)
    second = lab.busbw("resume", out)
    assert (second.returncode, "in use by" in second.stderr) == (2, True)

    assert lab.busbw("cancel", out).returncode == 0
    assert lab.pids("all_reduce_perf") == []
    assert verdict(out)["status"] == "inconclusive"
    assert "busbw cancel" in lab.busbw("status", out).stderr


def test_a_build_without_mpi_is_recognised_at_once(lab, tmp_path):
    given = files(tmp_path, SMALL | {"nodes": [2, 4]}, env={"FAKE_NO_MPI": 1})

    done = lab.busbw("run", *given, "--out", tmp_path / "out")

    assert done.returncode in (1, 3)
    assert "MPI=1" in done.stderr and "round 2" not in done.stderr
    assert not any(row["busbw"] for row in table(tmp_path / "out"))
    assert not any("host" in finding for finding in verdict(tmp_path / "out")["findings"])


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"launcher": {"partition": "nowhere"}}, "invalid partition"),
        ({"nodes": [{"hosts": "node[03-05]", "gpus": 4}]}, "no node node05"),
        ({"nccl_tests": "/not/there"}, "holds no all_reduce_perf"),
    ],
)
def test_mistakes_that_only_the_cluster_shows_exit_2(lab, tmp_path, changes, said):
    done = lab.busbw("run", *files(tmp_path, **changes), "--out", tmp_path / "out")
    assert (done.returncode, said in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr


def test_a_job_that_ends_before_the_loop_starts_says_what_to_check(lab, tmp_path):
    done = lab.busbw("run", *files(tmp_path, launcher={"setup": "exit 1"}), "--out", tmp_path / "out")
    assert (done.returncode, "check the launcher's `setup`" in done.stderr) == (3, True), done.stderr


def test_standalone_scripts_give_logs_that_report_reads(lab, tmp_path):
    given = files(tmp_path, SMALL | {"gdr": ["on", "off"]})
    lab.busbw("plan", *given, "--scripts", tmp_path / "scripts").check_returncode()

    for script in (tmp_path / "scripts").iterdir():
        lab.run("sbatch", script, cwd=tmp_path).check_returncode()
    wait_until(lambda: not lab.jobs())

    done = lab.busbw("report", tmp_path / "busbw-logs", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stdout + done.stderr
    cells = {(row["collective"], row["nodes"], row["gdr"]) for row in table(tmp_path / "out")}
    assert cells == {("all_reduce", "2", "on"), ("all_reduce", "2", "off")}
