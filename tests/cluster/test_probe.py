"""The resident probe on real Slurm, SSH and shaped links. Each scenario runs as this module, inside the lab."""

import os
import signal as signals
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from orchestrator.config.inventory import Inventory
from orchestrator.errors import Stopped
from orchestrator.model import Settings
from tests.cluster.harness import CUT_OFF
from tests.cluster.launching import ROOT, python_with
from tests.probe.rig import running, trial

NODES = [f"node{number:02}" for number in range(1, 9)]
PAIRS = list(zip(NODES[::2], NODES[1::2], strict=True))
LINK_GBS = 0.0125
MIB = 2**20


def inventory(launcher, **nodes):
    nodes = [{"hosts": NODES, "gpus": 0, "nic_gbps": 0.1} | nodes]
    return Inventory.model_validate({"launcher": launcher, "engine": "probe-host", "nodes": nodes})


def on(node, *argv):
    pid = Path("/run/lab", node).read_text().strip()
    subprocess.run(["nsenter", "-t", pid, "-m", "-u", "-i", "-n", *argv], check=True)


def best_shares(rig, collective, groups, **more):
    """Of the link's rate. The best of a few rounds, because a busy machine can only take away."""
    best = [0] * len(groups)
    for _ in range(4):
        results = rig.measure(*(trial(collective, hosts, size=MIB, iters=2, **more) for hosts in groups))
        rows = [result.rows[0] for result in results]
        best = [
            max(old, row.busbw / LINK_GBS, row.in_place_busbw / LINK_GBS)
            for old, row in zip(best, rows, strict=True)
        ]
        if min(best) > 0.9:
            break
    return best


def reads_true(folder):
    with running(folder, inventory("slurm", nics=["eth0"], nic_gbps=None)) as rig:
        for collective, groups in (("all_reduce", PAIRS), ("all_reduce", [NODES]), ("broadcast", PAIRS)):
            assert best_shares(rig, collective, groups) == pytest.approx([1] * len(groups), abs=0.1)
        assert rig.launches == 1
        (pinned,) = rig.measure(trial("broadcast", PAIRS[0], size=MIB, settings=Settings(nics=("eth0",))))
        assert (pinned.status, pinned.log.labels) == ("ok", {"engine": "probe-host"})
        assert pinned.log.runs[0].hosts == list(PAIRS[0])


def crawls(folder):
    """The transfer takes longer than it takes to call a silent host dead."""
    with running(folder, inventory("slurm")) as rig:
        results = rig.measure(*(trial("all_reduce", pair, size=MIB, iters=1, warmup=0) for pair in PAIRS))
    assert [result.status for result in results] == ["ok"] * 4
    assert results[1].rows[0].busbw == pytest.approx(LINK_GBS / 50, rel=0.25)


def loses_a_node(folder, launcher, node, moment):
    def cut():
        on(node, "/usr/sbin/nft", CUT_OFF)

    trials = [trial("broadcast", pair, size=MIB, iters=8) for pair in PAIRS]
    with running(folder, inventory(launcher)) as rig:
        if moment == "start":
            cut()
        else:
            rig.measure(trial("sendrecv", NODES))
            threading.Timer(0.3, cut).start()
        results = rig.measure(*trials)
        assert [result.step.unreachable for result in results] == [(node,) * (node in pair) for pair in PAIRS]
        assert [result.status == "ok" for result in results] == [node not in pair for pair in PAIRS]
        (rest,) = rig.measure(trial("all_reduce", [each for each in NODES if each != node]))
        assert rest.status == "ok"


def loses_a_rank(folder, signal, times):
    """Each time, the rank on node04 is hit as soon as it has an order."""
    done = threading.Event()

    def hit():
        for number in range(1, int(times) + 1):
            log = folder / "probe" / f"{number:04}.out"
            while not (log.exists() and b"@busbw 2 ready" in log.read_bytes()):
                if done.wait(0.02):
                    return
            os.kill(worker_on("node04"), getattr(signals, signal))

    with running(folder, inventory("slurm")) as rig:
        threading.Thread(target=hit).start()
        try:
            results = rig.measure(*(trial("broadcast", pair, size=MIB, iters=8) for pair in PAIRS[:3]))
        finally:
            done.set()
    lost = ("node04",) * (times == "2")
    assert [result.step.unreachable for result in results] == [(), lost, ()]
    assert [result.status for result in results] == ["ok", "failed" if lost else "ok", "ok"]
    assert rig.launches == int(times) + 1


def worker_on(node):
    """The newest of the probe's processes there, since its keeper comes first."""
    pids = subprocess.run(["pgrep", "-f", "^[^ ]* -P -m orchestrator.probe"], capture_output=True, text=True)
    mark = f"SLURMD_NODENAME={node}".encode()
    return max(int(pid) for pid in pids.stdout.split() if mark in Path("/proc", pid, "environ").read_bytes())


def wrong_mpi(folder, mpi, python, words):
    launcher = {"kind": "slurm", "mpi": mpi, "python": python}
    here = inventory(launcher).changed(env={"PYTHONPATH": str(ROOT)})
    with running(folder, here) as rig, pytest.raises(Stopped, match=rf"{words}.*launcher\.mpi"):
        rig.measure(trial("all_reduce", PAIRS[0]))


def play(lab, folder, scenario, *arguments):
    salloc = () if "mpirun" in arguments else ("salloc", "--quiet", "--nodes=8", "--exclusive", "--no-kill")
    command = (sys.executable, "-m", "tests.cluster.test_probe", scenario.__name__, folder, *arguments)
    done = lab.run(*salloc, *command, cwd=ROOT, root=scenario is loses_a_node)  # it cuts the node off
    assert done.returncode == 0, done.stderr


def test_it_reads_the_shaped_rate_both_ways_at_once_and_proves_the_nic(lab, tmp_path):
    play(lab, tmp_path, reads_true)


def test_a_link_at_a_fiftieth_of_its_rate_is_slow_and_not_hung(lab, tmp_path):
    lab.control("throttle", "node03", "2mbit")
    play(lab, tmp_path, crawls)


@pytest.mark.parametrize(
    ("launcher", "node", "moment"),
    [("slurm", "node01", "round"), ("mpirun", "node06", "start")],
)
def test_a_node_that_is_cut_off_is_named_and_the_other_trials_are_measured(
    lab, tmp_path, launcher, node, moment
):
    play(lab, tmp_path, loses_a_node, launcher, node, moment)


@pytest.mark.parametrize("signal", ["SIGKILL", "SIGSTOP"])
def test_one_killed_or_paused_rank_is_retested_and_condemns_nobody(lab, tmp_path, signal):
    play(lab, tmp_path, loses_a_rank, signal, 1)


def test_a_node_that_loses_its_rank_again_is_named_and_the_other_trials_are_measured(lab, tmp_path):
    play(lab, tmp_path, loses_a_rank, "SIGKILL", 2)


def test_ranks_that_mpi_does_not_join_stop_the_run_with_the_way_out(lab, tmp_path):
    play(lab, tmp_path / "aborts", wrong_mpi, "pmi2", sys.executable, "did not join")
    play(lab, tmp_path / "lone-ranks", wrong_mpi, "none", python_with("mpich"), "joined 1 of the 2 ranks")


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
