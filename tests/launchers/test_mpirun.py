"""The mpirun launcher's scripts, given to a stand-in for mpirun. Real launches are in tests/cluster."""

import shutil
import subprocess
from itertools import pairwise

import pytest
from pydantic import ValidationError

from orchestrator.config.inventory import Inventory
from orchestrator.launchers import launcher_for
from orchestrator.launchers.base import Launch
from orchestrator.launchers.mpirun import MpirunLauncher

STAND_IN = """#!/bin/bash
[[ $1 == --version ]] && echo '{version}' && exit
printf '%s\\n' "$@" >{folder}/words
while [[ $1 != --hostfile && $1 != -f ]]; do shift; done
cp "$2" {folder}/hosts
"""
VERSIONS = ["mpirun (Open MPI) 4.1.8", "mpirun (Open MPI) 5.0.10", "HYDRA build details:"]


@pytest.fixture(autouse=True)
def no_name_is_looked_up(monkeypatch):
    monkeypatch.setattr(MpirunLauncher, "_a_remote_host", lambda self: None)


def inventory(**section):
    nodes = [{"hosts": "localhost", "gpus": 8}]
    return Inventory.model_validate({"launcher": {"kind": "mpirun", **section}, "nodes": nodes})


def launcher(folder, version=VERSIONS[0], **section):
    (program := folder / "mpirun").write_text(STAND_IN.format(version=version, folder=folder))
    program.chmod(0o755)
    return launcher_for(inventory(mpirun=str(program), **section))


def launch(folder, hosts=("localhost",)):
    return Launch("t", hosts, tuple(range(8)), ("all_reduce_perf", "-b", "8"), {"A": "$b"}, folder / "t.log")


@pytest.mark.parametrize("version", VERSIONS)
def test_the_command_stays_short_for_80_000_ranks(tmp_path, version):
    hosts = tuple(f"gpu{number:05}.invalid" for number in range(10_000, 0, -1))
    (script := tmp_path / "t.sh").write_text(launcher(tmp_path, version).script(launch(tmp_path, hosts), 60))

    subprocess.run(["bash", script], check=True)

    assert (tmp_path / "hosts").read_text().split() == [host for host in hosts for _ in range(8)]
    words = (tmp_path / "words").read_text()
    assert "-n\n80000\n" in words and len(words) < 2000


def test_ranks_get_what_the_set_up_changed_and_what_they_need_but_no_other_variable(tmp_path, monkeypatch):
    for name in ("NCCL_IB_TC", "UCX_TLS", "LD_LIBRARY_PATH", "API_TOKEN", "SITE_CHANGED"):
        monkeypatch.setenv(name, "secret")
    setup = ["export SITE_NEW=secret SITE_CHANGED=other", "echo loaded; cd /"]

    assert launcher(tmp_path, setup=setup).run([launch(tmp_path)], 30)["t"].exit_code == 0

    words = (tmp_path / "words").read_text().splitlines()
    passed = {name for option, name in pairwise(words) if option == "-x"}
    assert passed >= {"PATH", "LD_LIBRARY_PATH", "NCCL_IB_TC", "UCX_TLS", "SITE_NEW", "SITE_CHANGED"}
    assert not passed & {"API_TOKEN", "HOME", "PWD", "OLDPWD"}
    assert not any("secret" in word for word in words)  # every user can read a command line


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
@pytest.mark.parametrize("version", VERSIONS)
def test_scripts_pass_shellcheck(tmp_path, version):
    script = launcher(tmp_path, version, setup=["true"]).script(launch(tmp_path, ("a", "b")), 60)

    checked = subprocess.run(["shellcheck", "-"], input=script, text=True, capture_output=True)

    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize(
    "head", ["login1", "ada@login1.example", "ada@corp@login1", "fd00::1", "ada@fd00::1"]
)
def test_a_head_is_named_as_for_ssh(head):
    assert inventory(head=head).launcher.head == head


@pytest.mark.parametrize("head", ["login1:2222", "-p 22 login1", "ssh login1", "", "a;b"])
def test_anything_else_is_refused(head):
    with pytest.raises(ValidationError, match=r"~/\.ssh/config"):
        inventory(head=head)
