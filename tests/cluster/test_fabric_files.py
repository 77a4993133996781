"""Only the run folder's copy of the fabric's files has to reach a job."""

import shutil

from orchestrator.simulator.fat_tree import FatTree
from tests.builders import verdict, write

SUITE = {"collectives": ["all_reduce"], "sizes": {"min": "256K", "max": "256K"}, "nodes": [2], "iters": 2}


def test_a_slurm_job_needs_no_originals(lab, tmp_path):
    launcher = {"kind": "slurm", "mpi": "pmix"}
    files = FatTree(lab.nodes[:4], ["mlx5_0"], per_leaf=2, spines=1).write(tmp_path / "site")
    cluster = {"launcher": launcher, "engine": "probe-host", "nodes": [{"hosts": lab.nodes[:4], "gpus": 0}]}
    inventory = write(tmp_path / "site" / "c.yaml", cluster | {"fabric": files})
    suite, run = write(tmp_path / "suite.yaml", SUITE), tmp_path / "run"
    started = lab.busbw("run", inventory, "--suite", suite, "--out", run, "--detach")
    shutil.rmtree(tmp_path / "site")
    done = lab.busbw("status", run, "--wait")
    assert verdict(run)["finished"], started.stderr + done.stderr
    assert verdict(run)["coverage"]["leaves"]["exercised"] == 2
