"""The local launcher, with real MPI on this machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.config.inventory import Inventory
from orchestrator.errors import InputError
from orchestrator.launchers import launcher_for
from orchestrator.launchers.base import Launch
from tests.cluster import fake_nccl_tests
from tests.cluster.launching import python_with, rank_hosts, settings_seen

needs_system_mpi = pytest.mark.skipif(
    not shutil.which("mpirun.openmpi") and not os.environ.get("CI"), reason="needs Debian's Open MPI"
)


def local(hosts="gpu[1-2]", nccl_tests=None, **section):
    nodes = [{"hosts": hosts, "gpus": 2}]
    launcher = {"kind": "local", **section}
    return launcher_for(
        Inventory.model_validate({"launcher": launcher, "nodes": nodes, "nccl_tests": nccl_tests})
    )


def launch(tmp_path, *argv, hosts=("gpu2", "gpu1"), gpus=(0,), name="t", **env):
    return Launch(name, hosts, gpus, tuple(map(str, argv)), env, tmp_path / f"{name}.log")


def output(launcher, launch):
    step = launcher.run([launch], 60)[launch.id]
    assert step.exit_code == 0, launch.log.read_text()
    return launch.log.read_text()


@pytest.mark.parametrize("mpi", [pytest.param("system", marks=needs_system_mpi), "mpich", "openmpi5"])
def test_the_mpi_that_mpi4py_loads_starts_one_world_even_inside_a_slurm_job(tmp_path, monkeypatch, mpi):
    for name, value in {"JOB_ID": "7", "JOBID": "7", "NODELIST": "localhost", "NNODES": "1"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    (tmp_path / "traps").mkdir()
    for name in ("srun", "ssh"):
        (tmp_path / "traps" / name).write_text(f"#!/bin/sh\ntouch {tmp_path}/trapped\n")
        (tmp_path / "traps" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/traps:{os.environ['PATH']}")
    program = fake_nccl_tests.install(tmp_path, python=python_with(mpi)) / "all_reduce_perf"

    log = output(local(python=python_with(mpi)), launch(tmp_path, program, gpus=(0, 1)))

    assert len(rank_hosts(log)) == 4
    assert settings_seen(log, "NCCL_HOSTID") == ["gpu2", "gpu2", "gpu1", "gpu1"]
    assert settings_seen(log, "NCCL_TESTS_DEVICE") == ["0", "1", "0", "1"]
    assert settings_seen(log, "NCCL_SOCKET_IFNAME") == ["lo"] * 4
    assert not (tmp_path / "trapped").exists()


def test_one_host_is_left_as_it_is(tmp_path):
    shown = output(local("gpu1", python=python_with("mpich")), launch(tmp_path, "env", hosts=("gpu1",)))

    assert "CUDA_DEVICE_ORDER=" in shown and "NCCL_HOSTID=" not in shown


@needs_system_mpi
def test_nccl_tests_get_the_systems_mpi_although_the_environment_has_its_own(tmp_path, monkeypatch):
    python = python_with("mpich")
    monkeypatch.setenv("PATH", f"{Path(python).parent}:{os.environ['PATH']}")

    assert "OMPI_COMM_WORLD_SIZE=2" in output(
        local(nccl_tests="/opt", python=python), launch(tmp_path, "env")
    )


@needs_system_mpi
def test_many_launches_start_together(tmp_path):
    launches = [launch(tmp_path, "true", hosts=("gpu1",), name=f"t{n}") for n in range(24)]

    assert [step.exit_code for step in local().run(launches, 100).values()] == [0] * 24


def test_more_ranks_than_cores(tmp_path):
    ranks = os.cpu_count() + 1
    many = launch(tmp_path, "echo", "here", hosts=("gpu1",), gpus=tuple(range(ranks)))

    assert output(local(), many).count("here") == ranks


def test_without_any_mpi_the_error_says_what_to_install(tmp_path, monkeypatch):
    for tool in ("bash", "env", "grep", "head"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(InputError, match=r"pip install 'busbw\[mpich\]'"):
        local(python=str(tmp_path / "python")).prepare()


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"mpirun": "/opt/no such/mpirun"}, "no program '/opt/no such/mpirun' on this machine"),
        ({"mpirun": sys.executable}, "neither Open MPI's mpirun nor MPICH's"),
        ({"setup": ["true", "modul load x"]}, r"(?s)modul: command not found.*setup failed: modul load x"),
        ({"setup": ["echo 'open"]}, "launcher.setup"),
    ],
)
def test_a_mistake_in_the_section_is_named(section, message):
    with pytest.raises(InputError, match=message):
        local(**section).prepare()


def test_a_script_runs_once_after_the_set_up_and_answers_for_every_host(tmp_path):
    launcher = local(setup=["echo loading", "false", "export SITE=here"])

    replies = launcher.shell(["gpu1", "gpu2"], f"echo $SITE | tee -a {tmp_path}/count; cat; exit 1", 30)

    assert replies.output == {"gpu1": "here\n", "gpu2": "here\n"}
    assert (tmp_path / "count").read_text() == "here\n"


def test_a_script_that_hangs_is_ended(tmp_path):
    replies = local().shell(["gpu1"], f"sleep 600 & echo $! >{tmp_path}/pid; wait", 0.5)

    assert replies.failures == {"gpu1": "no answer in 0.5 s"}
    state = subprocess.run(["ps", "-ostat=", (tmp_path / "pid").read_text().strip()], capture_output=True)
    assert state.stdout[:1] in (b"", b"Z")
