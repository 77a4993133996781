"""Sweeps through real sbatch, srun and MPI."""

import re

import pytest

from orchestrator.logs import read_log
from orchestrator.results import read_results
from orchestrator.store import Run
from tests.builders import verdict, write
from tests.cluster.harness import BUSBW, running_site, wait_until
from tests.cluster.sweeps import SMALL, files, table


@pytest.fixture(scope="module")
def shared_lab():
    with running_site(4, LAB_LEAF_SIZE="2", LAB_CONF="PartitionName=debug Nodes=node01") as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    yield shared_lab
    left = shared_lab.jobs()
    shared_lab.run("scancel", "--me")
    shared_lab.control("heal")
    assert left == []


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

    together = lab.busbw("rerun", out, "r1t[1-2]")
    assert together.returncode == 0, together.stdout + together.stderr
    assert together.stderr.count("asking Slurm") == 1
    logs = [log.read_text() for log in out.glob("reruns/*/rounds/0001/*.log")]
    assert [text.count("FAKE_MODULE set by environment to loaded") for text in logs] == [2, 2]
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
    lab.admin("scontrol", "update", "NodeName=node02", "State=DRAIN", "Reason=bad fan")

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

    lab.admin("scontrol", "update", "NodeName=node04", "State=DRAIN", "Reason=later")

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


@pytest.mark.parametrize(
    ("job", "said"),
    [(["--gres=gpu:4"], "1 CPU for 4 ranks"), (["--ntasks-per-node=4", "--gres=gpu:2"], "2 of 4 GPUs")],
)
def test_too_small_an_allocation_is_refused_before_any_round(lab, tmp_path, job, said):
    done = lab.run("salloc", "-N4", *job, BUSBW, "run", *files(tmp_path), "--out", tmp_path / "out")
    assert (done.returncode, said in done.stderr, "round 1" in done.stderr) == (2, True, False), done.stderr
    wait_until(lambda: not lab.jobs())


def test_a_program_without_its_run_bit_stops_the_first_round_that_needs_it(lab, tmp_path):
    given = files(tmp_path, SMALL | {"collectives": ["all_reduce", "all_gather", "alltoall"]})
    (tmp_path / "nccl tests" / "all_gather_perf").chmod(0o644)

    done = lab.busbw("run", *given, "--out", tmp_path / "out")

    assert (done.returncode, "round 3" in done.stderr) == (2, False), done.stderr
    assert re.search("cannot run all_gather_perf.*run bit", done.stderr)
    assert verdict(tmp_path / "out")["findings"] == []


def test_steps_that_slurm_refuses_stop_a_hunt_with_its_words_and_blame_nothing(lab, tmp_path):
    inventory = files(tmp_path, launcher={"args": "--gres=gpu:9"})[0]

    done = lab.busbw("hunt", inventory, "--quick", "--out", tmp_path / "out")

    assert (done.returncode, verdict(tmp_path / "out")["findings"]) == (3, []), done.stderr
    assert re.search("stopped: .*did not start: Unable to create step", done.stderr), done.stderr
    assert Run.open(tmp_path / "out").rounds_done == 0


def test_the_login_shells_limits_and_sbatch_variables_stay_behind(lab, tmp_path):
    given, out = files(tmp_path), tmp_path / "out"
    shell = "ulimit -Sl 64; export SBATCH_PARTITION=debug SBATCH_GRES=gpu:1 SBATCH_WCKEY=ours SLURM_HINT=nomultithread"

    done = lab.run("bash", "-c", f'{shell}; exec "$@"', "-", BUSBW, "run", *given, "--out", out)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "#SBATCH --wckey=ours" in next((out / "job").glob("*_submission.sh")).read_text()
    nodes_own = lab.on("node01", "bash", "-c", "ulimit -l").stdout.strip()
    assert set(re.findall(r"memlock_kib=(\w+)", (out / "nodes-before.json").read_text())) == {nodes_own}


def test_check_sees_the_nodes_limit_on_locked_memory_and_not_the_login_shells(lab, tmp_path):
    nodes = [{"hosts": "node01", "gpus": 0, "nics": ["mlx5_0"]}]
    inventory = write(tmp_path / "cluster.yaml", {"launcher": "slurm", "nodes": nodes})
    done = lab.run("bash", "-c", 'ulimit -Sl 64; exec "$@"', "-", BUSBW, "check", inventory)
    assert "locked memory" in done.stdout and "only 64 KiB" not in done.stdout, done.stdout + done.stderr


def test_a_login_node_of_another_architecture_is_told_to_name_the_nodes_python(lab, tmp_path):
    done = lab.run("setarch", "linux32", BUSBW, "run", *files(tmp_path), "--out", tmp_path / "out")
    assert (done.returncode, "launcher.python" in done.stderr, lab.jobs()) == (2, True, []), done.stderr


def test_each_run_has_a_container_of_its_own_that_no_step_joins(lab, tmp_path):
    # The test cluster has no pyxis, so its options and enroot's are only written down.
    stand_ins = {
        "srun": 'for word; do shift; [[ $word != --container-* ]] && set -- "$@" "$word" || echo "$word" >>"$CALLS"; '
        'done; exec /usr/bin/srun "$@"',
        "enroot": 'echo "$SLURMD_NODENAME $*" >>"$CALLS"',
    }
    for name, code in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{code}\n")
        (tmp_path / name).chmod(0o755)
    given, names = files(tmp_path, launcher={"container": {"image": "nccl:latest"}}), []

    for out in (tmp_path / "old", tmp_path / "new"):
        env = [f"PATH={tmp_path}:/usr/bin", f"CALLS={out}.calls"]
        done = lab.run("env", *env, BUSBW, "run", *given, "--out", out)
        assert done.returncode == 0, done.stdout + done.stderr
        calls = out.with_suffix(".calls").read_text()
        (name,) = set(re.findall(r"--container-name=(.*)", calls))
        assert name.endswith(":no_exec")
        assert (
            sorted(re.findall(rf"(\w+) remove --force pyxis_{name.partition(':')[0]}\n", calls)) == lab.nodes
        )
        names.append(name)

    assert names[0] != names[1]
