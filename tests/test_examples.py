"""The examples, run as their README says."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator import api
from tests import builders
from tests.analysis.samples import simulated, sweep
from tests.cluster import fake_nccl_tests

EXAMPLES = builders.ROOT / "examples"
CLUSTER = EXAMPLES / "cluster.yaml"
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def example(name, *arguments, **env):
    program = [sys.executable] * name.endswith(".py") + [EXAMPLES / name]
    env = os.environ | {"PATH": PATH} | env
    return subprocess.run([*program, *arguments], env=env, capture_output=True, text=True, timeout=200)


def faulty(tmp_path, fault):
    path = tmp_path / "faulty.yaml"
    path.write_text(CLUSTER.read_text().replace("{kind: simulate}", f"{{kind: simulate, faults: [{fault}]}}"))
    return path


def test_accepting_a_cluster(tmp_path):
    done = example("accept_cluster.sh", CLUSTER, tmp_path)
    assert (done.returncode, done.stdout.split()[0]) == (0, "PASS"), done.stdout + done.stderr
    assert builders.verdict(tmp_path / "report")["nodes"]["good"] == "gpu[01-08]"
    assert 'failures="0"' in (tmp_path / "report/junit.xml").read_text()


def test_nvlink_on_one_box(tmp_path):
    lines = example("nvlink_on_one_box.py", CLUSTER, "gpu01", tmp_path).stdout.splitlines()
    assert lines[0].startswith("SIMULATED")
    assert {row.split()[0]: float(row.split()[-1]) > 5 for row in lines[-3:]} == dict.fromkeys("248", True)


def test_the_nightly_comparison_catches_what_a_sweep_alone_passes(tmp_path):
    nights = tmp_path / "nights"
    assert example("nightly.sh", CLUSTER, nights).returncode == 0
    slower = faulty(tmp_path, "{cause: slow-link, host: gpu03, nic: mlx5_0, share: 0.92}")
    done = example("nightly.sh", slower, nights)
    assert (done.returncode, done.stdout.split()[0]) == (1, "PASS")
    assert "REGRESSED" in done.stdout and "gpu[03-04]" in done.stdout
    assert "busbw_bandwidth_bytes_per_second" in (nights / "busbw.prom").read_text()


def test_the_check_before_training_leaves_out_the_bad_node(tmp_path):
    inventory = faulty(tmp_path, "{cause: slow-link, host: gpu03, nic: mlx5_0}")
    done = example("before_training.sh", inventory, tmp_path / "check", SLURM_JOB_NODELIST="gpu[01-06]")
    assert (done.returncode, done.stdout) == (0, "gpu[01-02,04-06]\n"), done.stderr


@pytest.mark.skipif(
    not (shutil.which("ompi_info") or os.environ.get("CI")), reason="Open MPI is not installed"
)
def test_the_command_launcher_starts_real_ranks(tmp_path):
    inventory = {
        "launcher": {"kind": "command", "command": [sys.executable, str(EXAMPLES / "command_launcher.py")]},
        "nccl_tests": str(fake_nccl_tests.install(tmp_path / "bin")),
        "nodes": [{"hosts": "localhost", "gpus": 2}],
    }
    open_mpi = Path(shutil.which("ompi_info")).parent
    env = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "OMPI_MCA_btl": "self,vader"}
    env |= {"OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_plm": "isolated", "PATH": f"{open_mpi}:{PATH}"}
    env |= {"MPI4PY_LIBMPI": "libmpi.so.40"}  # and not the MPICH wheel, if that is installed
    cluster = builders.write(tmp_path / "cluster.yaml", inventory)
    done = builders.busbw("run", cluster, "--suite", "smoke", "--out", tmp_path / "run", env=os.environ | env)
    assert done.returncode == 0, done.stdout + done.stderr
    results = api.load(tmp_path / "run").results
    assert (set(results["ranks"]), set(results["status"])) == ({2}, {"ok"})
    assert "NCCL_ALGO set by environment to Ring" in next(tmp_path.glob("run/rounds/*/*.log")).read_text()


def test_the_api_pages_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sweep(tmp_path / "runs/sweep", simulated(nodes=2), "smoke")
    page = (builders.ROOT / "docs/api.md").read_text()
    exec(page.partition("```python")[2].partition("```")[0], {})
    assert capsys.readouterr().out.startswith("pass []")
    assert (tmp_path / "for-the-vendor/report.html").is_file()
