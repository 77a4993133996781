"""Generated scripts. To accept a change, run with UPDATE_GOLDEN=1 and read the diff."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from orchestrator.engines.nccl_tests import launch_of
from orchestrator.errors import InputError
from orchestrator.launchers import slurm_client
from orchestrator.launchers.sbatch import job_script, standalone_script
from orchestrator.plan.sweep import Sweep
from tests.builders import inventory, suite

GOLDEN = Path(__file__).with_name("golden")
SITE = {
    "partition": "gpu", "account": "r&d team", "qos": "high", "reservation": "maint", "time": "1:30:00",
    "mpi": "pmix", "directives": ["--constraint=h100", "#SBATCH --mem=900G"], "setup": ["module load nccl"],
    "args": "--network=x", "container": {"image": "/images/nccl tests.sqsh", "mounts": ["/a:/a", "/b:/b"]},
}  # fmt: skip
AWKWARD = {"NCCL_IB_HCA": "=mlx5_0,mlx5_1", "NOTE": 'it\'s $(date); `id` "x"'}


def job(**launcher):
    return job_script(inventory(launcher=launcher), Path("/runs/my run/job"), 20, "python -m work")


def standalone(nodes, **launcher):
    cluster = inventory(4, launcher=launcher, env=AWKWARD)
    (round_,) = Sweep(cluster, suite(nodes=nodes, gpus=2, gdr=False, sizes="1G"), "nccl-tests").rounds()
    return standalone_script(cluster, round_, [launch_of(trial, cluster, Path()) for trial in round_.trials])


SCRIPTS = {
    "job-plain": job,
    "job-site": lambda: job(**SITE),
    "standalone-alone": lambda: standalone(1),
    "standalone-site": lambda: standalone(2, **SITE),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_scripts_match_their_golden_files(name):
    path = GOLDEN / f"{name}.sbatch"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(SCRIPTS[name]())
    assert SCRIPTS[name]() == path.read_text()


@pytest.mark.skipif(not shutil.which("shellcheck") and not os.environ.get("CI"), reason="needs shellcheck")
@pytest.mark.parametrize("name", SCRIPTS)
def test_scripts_pass_shellcheck(name):
    # SC2016 remarks that $(...) in single quotes stays text, which is the point.
    done = subprocess.run(
        ["shellcheck", "-e", "SC2016", "-"], input=SCRIPTS[name](), text=True, capture_output=True
    )
    assert done.returncode == 0, done.stdout


def test_a_sites_template_gets_quoted_values_and_may_hold_bash_arrays(tmp_path):
    template = tmp_path / "site.j2"
    template.write_text('{% include "header.j2" %}echo "${#a[@]}" {{ "a b" }}\nexec {{ command }}\n')
    assert job(template=str(template)).endswith("""echo "${#a[@]}" 'a b'\nexec python -m work\n""")
    template.write_text("{{ comand }}")
    with pytest.raises(InputError, match=r"'comand' is undefined.*command"):
        job(template=str(template))


@pytest.mark.parametrize("folder", ["/runs/a\nreboot/job", "/runs/100%j/job"])
def test_a_path_that_slurm_would_misread_is_refused(folder):
    with pytest.raises(InputError):
        job_script(inventory(), Path(folder), 20, "true")


def test_slurm_times():
    times = {"30": 30, "30:00": 30, "0:01": 1, "1:30:00": 90, "2-0": 2880, "1-2:03": 1563, "1-2:03:04": 1564}
    assert {time: slurm_client.minutes(time) for time in times} == times


@pytest.mark.parametrize(
    ("state", "usable"),
    [("idle", True), ("idle~", True), ("allocated", True), ("mixed", True), ("idle*", False), ("drained", False),
     ("draining", False), ("down*", False), ("maint", False), ("inval", False)],
)  # fmt: skip
def test_which_nodes_a_job_may_name(state, usable):
    assert (slurm_client.Node(state, "none", True, {}).obstacle(False) is None) == usable
