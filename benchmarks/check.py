"""`busbw check` against a bare parallel ssh of the same script, and its judging at larger sizes."""

import json
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from orchestrator.config.loading import load_inventory
from orchestrator.model import Verdict
from orchestrator.nodes import collect
from orchestrator.nodes.answers import Answers
from orchestrator.nodes.checks import judge
from orchestrator.nodes.discover.survey import Survey
from orchestrator.nodes.discover.writing import inventory_text
from orchestrator.nodes.evidence import with_evidence
from orchestrator.nodes.inspection import Inspection
from orchestrator.store import Run, Setup
from tests.cluster.harness import running_lab, why_unavailable
from tests.nodes.machine import Machine, inventory

NODES = 32
REPEATS = 5
TIMEOUT_S = 10
SIZES = (4, 128, 1024, 10_000)
BARE = 'for host; do ssh -o BatchMode=yes "$host" bash -s <"$0" & done; wait'


def timed(work):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def on_the_test_cluster(folder):
    """The nodes have no GPUs, so the script is at its quickest and busbw's own cost at its largest share."""
    with running_lab(NODES) as lab:
        paths = {kind: folder / f"{kind}.yaml" for kind in ("mpirun", "slurm")}
        for kind, path in paths.items():
            path.write_text(json.dumps({"launcher": kind, "nodes": {"hosts": lab.nodes, "gpus": 0}}))
        (folder / "script").write_text(
            collect.script(load_inventory(paths["mpirun"]), collect.EVERYTHING, 30)
        )

        def bare():
            assert lab.run("bash", "-c", BARE, folder / "script", *lab.nodes).stdout.count("@@ end") == NODES

        def check(kind, *options):
            return lab.busbw("check", paths[kind], "--format", "json", *options)

        def whole(kind):
            check(kind).check_returncode()

        ways = {
            "bare parallel ssh": bare,
            "check over SSH": partial(whole, "mpirun"),
            "check over srun": partial(whole, "slurm"),
        }
        turns = [[timed(way)[0] for way in ways.values()] for _ in range(REPEATS)]
        medians = [statistics.median(column) for column in zip(*turns, strict=True)]
        print(f"| {NODES} nodes, median of {REPEATS} | seconds | ratio to bare ssh |\n| --- | --- | --- |")
        for name, seconds in zip(ways, medians, strict=True):
            print(f"| {name} | {seconds:.2f} | {seconds / medians[0]:.2f} |")
        lab.cut_off("node07")
        print(f"\n| one node cut off, time-out {TIMEOUT_S} s | seconds | time-outs | nodes reported |")
        print("| --- | --- | --- | --- |")
        for name, kind in (("check over SSH", "mpirun"), ("check over srun", "slurm")):
            seconds, done = timed(partial(check, kind, "--timeout", TIMEOUT_S))
            hosts = ",".join(group["hosts"] for group in json.loads(done.stdout)["groups"])
            print(f"| {name} | {seconds:.1f} | {seconds / TIMEOUT_S:.2f} | {hosts or 'none'} |")


def at_size(count, healthy, slow, folder):
    """One node in a hundred has a slow NIC, and every node has counters of its own."""
    cluster = inventory(f"n[1-{count}]")

    def outputs(wait):
        return {
            host: (healthy if index % 100 else slow).replace(
                "link_downed=2", f"port_xmit_wait={wait + index}"
            )
            for index, host in enumerate(cluster.hosts)
        }

    before, after = outputs(10**9), outputs(2 * 10**9)
    run = Run.create(folder / str(count), Setup(kind="hunt", inventory=cluster, engine="probe-gpu"))
    Answers.of(after, {}).save(run.nodes_file("after"))
    works = (
        lambda: list(Inspection(judge(cluster, Answers.of(before, {}).sections)).lines()),
        lambda: inventory_text(Survey(cluster.hosts, [], answers=Answers.of(before, {}))),
        lambda: Answers.of(before, {}).save(run.nodes_file("before")),
        lambda: with_evidence(Verdict(), run),
    )
    return [min(timed(work)[0] for _ in range(3)) for work in works], run.nodes_file("before").stat().st_size


def without_a_cluster(folder):
    machine = Machine()
    machine.port("mlx5_3", {"rate": "200 Gb/sec"})
    healthy, slow = Machine().output(folder / "healthy"), machine.output(folder / "slow")
    print(
        "\n| nodes | check, s | discover, s | record, s | evidence, s | record, kB | time / size, to the row above |"
    )
    print("| --- | --- | --- | --- | --- | --- | --- |")
    last = None
    for count in SIZES:
        seconds, size = at_size(count, healthy, slow, folder)
        each = sum(seconds) / count
        cells = [
            count,
            *(f"{value:.3f}" for value in seconds),
            size // 1000,
            f"{each / last:.2f}" if last else "",
        ]
        print("| " + " | ".join(map(str, cells)) + " |")
        last = each


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="busbw-") as scratch:
        if reason := why_unavailable():
            print(f"Not compared with ssh: {reason}.")
        else:
            on_the_test_cluster(Path(scratch))
        without_a_cluster(Path(scratch))
