"""Things that go wrong in the middle of a sweep on real Slurm.

Each sweep has three rounds. The first is quick, the fault strikes during the second, and the
third is quick again. Whatever happens, the first survives and no rank is left behind.
"""

import csv
import json
import subprocess

import pytest

from tests.builders import verdict, write
from tests.cluster import fake_nccl_tests
from tests.cluster.harness import BUSBW, running_site, wait_until

RANKS = "^[^ ]*python[^ ]* .*all_reduce_perf"
PREEMPTION = (
    "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\nPartitionName=urgent Nodes=ALL PriorityTier=9"
)


class Sweep:
    def __init__(self, lab, folder, *prefix, patience=300, sleep=4):
        self.lab, self.out = lab, folder / "out"
        cluster = {
            "launcher": {"kind": "slurm", "mpi": "pmix", "start_timeout_s": patience},
            "nccl_tests": str(fake_nccl_tests.install(folder / "bin")),
            "nodes": [{"hosts": "node[01-03]", "gpus": 4}],
        }
        suite = {"nodes": "all", "gpus": 1, "sizes": "1M", "env": {"FAKE_SLEEP": [0, sleep, 0.01]}}
        files = [write(folder / "cluster.yaml", cluster), "--suite", write(folder / "suite.yaml", suite)]
        self.process = lab.start(
            *prefix, BUSBW, "run", *files, "--out", self.out, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        wait_until(lambda: (self.out / "rounds" / "0002").exists() and len(lab.pids(RANKS)) == 3)

    @property
    def job(self):
        return json.loads((self.out / "state.json").read_text())["job"]

    def signal(self, name, pids):
        assert pids
        self.lab.run("kill", f"-{name}", *pids).check_returncode()

    def command(self):
        return self.lab.pids("^[^ ]*python[^ ]* [^ ]*busbw run")

    def ranks_on(self, node):
        names = {
            pid: self.lab.run("nsenter", "-t", pid, "-u", "hostname", root=True).stdout
            for pid in self.lab.pids(RANKS)
        }
        return [pid for pid, name in names.items() if name.strip() == node]

    def outcome(self, *, said, unreachable=None):
        """Waits for the end, checks what must hold after every fault, and returns the verdict."""
        self.output = self.process.communicate(timeout=150)[0]
        assert said in self.output and "Traceback" not in self.output, self.output
        assert self.process.returncode in (1, 3), self.output
        assert verdict(self.out)["status"] != "pass"
        assert self.rounds_measured() >= 1
        wait_until(
            lambda: set(self.lab.pids(RANKS)) <= set(self.ranks_on(unreachable) if unreachable else ()), 10
        )
        wait_until(lambda: not any("RUNNING" in job for job in self.lab.jobs()), 10)
        return verdict(self.out)

    def rounds_measured(self):
        with (self.out / "results.csv").open() as file:
            return sum(bool(row["busbw"]) for row in csv.DictReader(file))

    def stopped_early(self, said, **options):
        """Nothing is blamed for a stop, and the report says that rounds are missing."""
        found = self.outcome(said=said, **options)
        assert (found["status"], found["findings"]) == ("inconclusive", [])
        assert said in (self.out / "report.md").read_text()

    def resumes(self):
        done = self.lab.busbw("resume", self.out)
        assert (done.returncode, self.rounds_measured()) == (0, 3), done.stdout + done.stderr
        assert "round 1/" not in done.stderr


@pytest.fixture
def lab():
    with running_site(3, LAB_CONF=f"SlurmdTimeout=10\nMessageTimeout=4\n{PREEMPTION}") as cluster:
        yield cluster


def blamed(found):
    return {(finding["cause"], finding.get("host")) for finding in found["findings"] if "host" in finding}


def test_a_stopped_rank_meets_the_watchdog(lab, tmp_path):
    sweep = Sweep(lab, tmp_path, patience=12)
    sweep.signal("STOP", sweep.ranks_on("node02"))
    assert not blamed(sweep.outcome(said="time limit")) - {("unresponsive", "node02")}
    assert sweep.rounds_measured() == 2


def test_a_killed_rank_ends_its_step_at_once(lab, tmp_path):
    sweep = Sweep(lab, tmp_path, sleep=300)
    sweep.signal("KILL", sweep.ranks_on("node02"))
    assert not blamed(sweep.outcome(said="exit code"))
    assert sweep.rounds_measured() == 2


def test_a_killed_slurmd_is_named(lab, tmp_path):
    sweep = Sweep(lab, tmp_path, patience=12)
    lab.admin("sh", "-c", "kill -KILL $(cat /run/lab/node03.slurmd)")
    assert blamed(sweep.outcome(said="node03")) == {("unresponsive", "node03")}


def test_a_partitioned_node_is_named_and_the_sweep_goes_on(lab, tmp_path):
    sweep = Sweep(lab, tmp_path, patience=12)
    lab.cut_off("node03")
    assert blamed(sweep.outcome(said="node03", unreachable="node03")) == {("unresponsive", "node03")}
    assert sweep.rounds_measured() == 2


def test_the_loss_of_the_node_that_runs_the_loop(lab, tmp_path):
    sweep = Sweep(lab, tmp_path)
    lab.cut_off("node01")
    sweep.signal("KILL", lab.pids("submitit.core._submit") + sweep.ranks_on("node01"))
    sweep.stopped_early("node01, the node that ran the loop, failed")

    done = lab.busbw("resume", sweep.out)
    assert "going on without node01" in done.stderr
    assert (done.returncode in (1, 3), sweep.rounds_measured()) == (True, 3)


def test_the_jobs_time_limit(lab, tmp_path):
    sweep = Sweep(lab, tmp_path, sleep=300)
    lab.admin("scontrol", "update", f"JobId={sweep.job}", "EndTime=now+1")
    sweep.stopped_early("reached its time limit")


def test_scancel(lab, tmp_path):
    sweep = Sweep(lab, tmp_path)
    lab.run("scancel", sweep.job)
    sweep.stopped_early("it was cancelled")
    sweep.resumes()


def test_preemption(lab, tmp_path):
    sweep = Sweep(lab, tmp_path, sleep=300)
    lab.run(
        "sbatch", "-p", "urgent", "-N3", "--exclusive", "-o", "/dev/null", "--wrap", "true"
    ).check_returncode()
    sweep.stopped_early("it was preempted")


@pytest.mark.parametrize("prefix", [(), ("salloc", "-N3", "--exclusive")], ids=["queued", "allocated"])
def test_ctrl_c(lab, tmp_path, prefix):
    sweep = Sweep(lab, tmp_path, *prefix)
    sweep.signal("INT", sweep.command())
    sweep.stopped_early("Ctrl-C")


def test_a_closed_terminal_leaves_the_job_to_finish(lab, tmp_path):
    sweep = Sweep(lab, tmp_path)
    sweep.signal("HUP", sweep.command())
    sweep.process.communicate(timeout=20)
    assert lab.busbw("status", "--wait", sweep.out).returncode == 0
    assert (sweep.rounds_measured(), lab.pids(RANKS)) == (3, [])


def test_kill_9_inside_an_allocation_leaves_no_step(lab, tmp_path):
    sweep = Sweep(
        lab, tmp_path, "salloc", "-N3", "--exclusive", "sh", "-c", '"$@"; sleep 300', "-", sleep=300
    )
    sweep.signal("KILL", sweep.command())
    wait_until(lambda: not lab.pids(RANKS), 10)
    assert "RUNNING" in lab.jobs()[0]
    status = lab.busbw("status", sweep.out)
    assert (status.returncode, "was killed" in status.stderr, sweep.rounds_measured()) == (3, True, 1)


def test_a_full_disk(lab, tmp_path):
    disk = tmp_path / "out"
    disk.mkdir()
    lab.admin("mount", "-t", "tmpfs", "-o", "size=8m", "small", disk)
    cluster = {
        "launcher": {"kind": "local"},
        "nccl_tests": str(fake_nccl_tests.install(tmp_path / "bin")),
        "nodes": [{"hosts": "here", "gpus": 2}],
    }
    suite = {"sizes": "1M", "env": {"FAKE_SLEEP": [0, 3]}}
    files = [write(tmp_path / "cluster.yaml", cluster), "--suite", write(tmp_path / "suite.yaml", suite)]
    run = lab.start(BUSBW, "run", *files, "--out", disk, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    wait_until(lambda: lab.run("test", "-e", disk / "rounds/0002/r2t1.log").returncode == 0)

    lab.run("dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k")

    output = run.communicate(timeout=60)[0]
    assert (run.returncode, "is full" in output, lab.pids(RANKS)) == (3, True, []), output
    assert "is full" in lab.run("cat", disk / "verdict.json").stdout
    lab.run("rm", disk / "filler")
    resumed = lab.busbw("resume", disk)
    assert (resumed.returncode, "round 1/" in resumed.stderr) == (0, False)


def test_a_full_disk_under_a_probe_is_not_taken_for_hung_ranks(lab, tmp_path):
    disk = tmp_path / "out"
    disk.mkdir()
    lab.admin("mount", "-t", "tmpfs", "-o", "size=8m", "small", disk)
    cluster = {"launcher": "mpirun", "engine": "probe-host", "nodes": [{"hosts": lab.nodes, "gpus": 0}]}
    suite = {"nodes": "all", "sizes": {"min": "8M", "max": "8M"}, "iters": 100}
    files = [write(tmp_path / "cluster.yaml", cluster), "--suite", write(tmp_path / "suite.yaml", suite)]
    run = lab.start(BUSBW, "run", *files, "--out", disk, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    wait_until(lambda: lab.run("grep", "-q", "ready", disk / "probe/0001.out").returncode == 0)

    lab.run("dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k")

    output = run.communicate(timeout=60)[0]
    assert (run.returncode, "is full" in output, "Traceback" in output) == (3, True, False), output
    assert json.loads(lab.run("cat", disk / "verdict.json").stdout)["findings"] == []
    assert lab.run("ls", disk / "probe").stdout == "0001.out\n"
