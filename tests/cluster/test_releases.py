"""The oldest and the newest Slurm. The other tests of Slurm run on 24.11."""

import re

import pytest
import yaml

from orchestrator.logs import read_log
from orchestrator.results import read_results
from orchestrator.store import Run
from tests.builders import verdict, write
from tests.cluster.harness import BUSBW, running_site, wait_until
from tests.cluster.launching import python_with
from tests.cluster.sweeps import SMALL, files

TOPOLOGIES = """
- topology: nvlink
  cluster_default: true
  block:
    block_sizes: [2]
    blocks: [{block: rack1, nodes: "node[01-02]"}, {block: rack2, nodes: "node[03-04]"}]
- topology: infiniband
  cluster_default: false
  tree:
    switches:
      - {switch: odd, nodes: "node01,node03"}
      - {switch: even, nodes: "node02,node04"}
      - {switch: spine, children: "odd,even"}
"""


@pytest.fixture(scope="module")
def racks():
    """Slurm 26.05, which places jobs by NVLink domain and also knows the switches."""
    with running_site(4, "26.05") as lab:
        lab.admin("sh", "-c", 'echo "$0" >/etc/slurm/topology.yaml; scontrol reconfigure', TOPOLOGIES)
        wait_until(lambda: "BlockName" in lab.run("scontrol", "show", "topology").stdout)
        yield lab


def test_discover_takes_the_switches_for_leaves_and_not_the_blocks(racks):
    found = yaml.safe_load(racks.busbw("discover").stdout)
    assert found["fabric"]["leaves"] == [
        {"name": "odd", "hosts": "node[01,03]"},
        {"name": "even", "hosts": "node[02,04]"},
    ]


def test_a_run_and_its_repeat_script_span_blocks_on_26_05(racks, tmp_path):
    # These packages have no pmix plugin.
    launcher = {"mpi": "pmi2", "directives": ["--comment='a repeat'", "--open-mode=append"]}
    launcher["setup"] = "scontrol show job $SLURM_JOB_ID | grep -o -e 'Comment=.*' -e 'OverSubscribe=NO' >&2"
    given, out = files(tmp_path, launcher=launcher, python=python_with("mpich")), tmp_path / "out"

    done = racks.busbw("run", *given, "--nodes", "node02,node03", "--out", out)

    assert done.returncode == 0, done.stdout + done.stderr
    wait_until(lambda: not racks.jobs())
    (result,) = read_results(Run.open(out))
    again = racks.run("bash", Run(out).script_file(result.trial.id))
    assert again.returncode == 0, again.stderr
    assert "Comment=a repeat" in again.stderr and "OverSubscribe=NO" in again.stderr
    (tmp_path / "again.log").write_text(again.stdout)
    assert read_log(tmp_path / "again.log").runs[0].hosts == ["node02", "node03"]


def test_check_across_blocks_is_one_job(racks, tmp_path):
    def jobs():
        return set(racks.run("squeue", "--noheader", "--states=all", "--format=%i").stdout.split())

    wait_until(lambda: not racks.jobs())
    before = jobs()
    cluster = {"launcher": "slurm", "nodes": [{"hosts": "node02,node03", "gpus": 0}]}

    done = racks.busbw("check", write(tmp_path / "cluster.yaml", cluster))

    assert re.match(r"node\[02-03\]: 2 nodes", done.stdout), done.stdout + done.stderr
    assert len(jobs() - before) == 1


def test_a_run_in_an_allocation_on_22_05(tmp_path):
    given = files(tmp_path, SMALL | {"nodes": [1, "all"]}, nodes=[{"hosts": "node[01-02]", "gpus": 4}])
    with running_site(2, "22.05") as lab:
        assert "22.05" in lab.run("srun", "--version").stdout
        done = lab.run("salloc", "-N2", "--exclusive", BUSBW, "run", *given, "--out", tmp_path / "out")
    assert (done.returncode, verdict(tmp_path / "out")["status"]) == (0, "pass"), done.stdout + done.stderr
