"""What a round costs beyond its bare srun commands, on the test cluster. Needs root."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from orchestrator import runner
from orchestrator.config.inventory import Inventory
from orchestrator.config.suite import Suite
from orchestrator.engines.nccl_tests import launch_of
from orchestrator.launchers import srun
from orchestrator.runner import control, progress
from tests.cluster.harness import running_lab

NODES, ROUNDS = 16, 12
# Prints a whole log at once, so that the launch is all there is to time.
PROGRAM = """#!/bin/sh
[ "$SLURM_PROCID" = 0 ] || exit 0
echo '#       size         count      type   redop    root     time   algbw   busbw #wrong'
echo '  1073741824     268435456     float     sum      -1  22463.2   47.80   47.80      0'
echo '# Avg bus bandwidth    : 47.8'
"""


def inside_the_allocation(folder):
    program = folder / "all_reduce_perf"
    program.write_text(PROGRAM)
    program.chmod(0o755)
    leaves = [{"name": f"leaf{i}", "hosts": f"node[{i:02}-{i + 3:02}]"} for i in range(1, NODES, 4)]
    inventory = Inventory(
        launcher={"mpi": "pmix"},
        nccl_tests=str(folder),
        nodes=[{"hosts": f"node[01-{NODES}]", "gpus": 4}],
        fabric={"leaves": leaves},
    )
    print("| Round | Bare srun, s | busbw, s | Extra, s | Ratio |\n| --- | --- | --- | --- | --- |")
    for name, nodes in (("8 pairs", 2), (f"one ring of {NODES}", NODES)):
        ours, bare = time_rounds(inventory, nodes, folder)
        print(f"| {name} | {bare:.3f} | {ours:.3f} | {ours - bare:+.3f} | {ours / bare:.2f} |")


def time_rounds(inventory, nodes, folder):
    """Alternates: before each of the loop's rounds, the same commands are timed bare."""
    ours, bare, began = [], [], []

    def between_rounds(upcoming):
        if began:
            ours.append(time.perf_counter() - began.pop())
        bare.append(time_bare(inventory, upcoming.round, folder))
        began.append(time.perf_counter())

    progress.announce = between_rounds
    suite = Suite.model_validate({"nodes": nodes, "gpus": 1, "sizes": "1G", "repeats": ROUNDS + 1})
    control.start(runner.create(inventory, folder / f"run{nodes}", suite))
    return statistics.median(ours), statistics.median(bare)


def time_bare(inventory, round_, folder):
    env = {name: value for name, value in os.environ.items() if name not in srun.INHERITED}
    commands = []
    for trial in round_.trials:
        launch, hostfile = launch_of(trial, inventory, Path()), folder / trial.id
        hostfile.write_text(srun.hostfile_text(trial.hosts, 1))
        argv = ["srun", *srun.step_options(launch, inventory, None), *launch.rank_command()]
        commands.append((argv, env | {"SLURM_HOSTFILE": str(hostfile)}))
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    began = time.perf_counter()
    codes = [step.wait() for step in [subprocess.Popen(argv, env=env, **quiet) for argv, env in commands]]
    assert not any(codes)
    return time.perf_counter() - began


if __name__ == "__main__":
    if "SLURM_JOB_ID" in os.environ:
        inside_the_allocation(Path(sys.argv[1]))
    else:
        with running_lab(NODES) as lab, tempfile.TemporaryDirectory() as scratch:
            done = lab.run("salloc", f"-N{NODES}", "--exclusive", sys.executable, __file__, scratch)
            print(done.stdout or done.stderr)
