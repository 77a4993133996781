"""The relay on the head node, with a shell in place of ssh. Real sshd is in tests/cluster."""

import contextlib
import errno
import random
import subprocess
import time
from importlib.resources import files
from pathlib import Path
from subprocess import PIPE

import pytest

from orchestrator.errors import Stopped
from orchestrator.launchers.ssh.head import connect
from tests.cluster.harness import wait_until


@pytest.fixture
def head():
    ssh = ["sh", "-c", 'printf "Welcome"; exec sh -c "exec $0"']
    with contextlib.closing(connect("login1", ssh, lambda: None)) as connected:
        yield connected


def start(head, log, script, data=b""):
    return head.start(["bash", "-c", script], data, log.open("ab", 0))


def code_of(job):
    wait_until(lambda: job.poll() is not None)
    return job.poll()


def is_gone(pid):
    try:
        return ") Z" in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


def test_jobs_side_by_side_keep_every_byte_in_order_and_their_exit_codes(head, tmp_path):
    data = [random.Random(number).randbytes(150_000) + b"\\c%s\0" for number in range(8)]
    jobs = [start(head, tmp_path / str(n), f"head -c {len(data[n])}; exit {n}") for n in range(8)]

    for offset in range(0, len(data[0]), 40_000):
        for job, whole in zip(jobs, data, strict=True):
            job.send(whole[offset : offset + 40_000])

    assert list(map(code_of, jobs)) == list(range(8))
    assert [(tmp_path / str(n)).read_bytes() for n in range(8)] == data


def test_a_job_that_does_not_read_holds_up_no_other_and_can_be_ended(head, tmp_path):
    deaf = start(head, tmp_path / "deaf", "sleep 600 & echo $!; wait", b"x" * 200_000)
    pid = wait_until((tmp_path / "deaf").read_text).strip()

    assert code_of(start(head, tmp_path / "other", "exit 3")) == 3
    deaf.terminate()
    assert code_of(deaf) == 143
    wait_until(lambda: is_gone(pid))


def test_a_job_that_is_ended_as_it_starts_is_heard_of(head, tmp_path):
    jobs = []
    for _ in range(20):
        jobs.append(start(head, tmp_path / "log", "cat; exit 1"))
        jobs[-1].terminate()

    assert set(map(code_of, jobs)) <= {1, 143}


def test_a_daemon_that_keeps_the_output_open_does_not_keep_the_job_running(head, tmp_path):
    daemon = f"touch {tmp_path}/up; until [ -e {tmp_path}/end ]; do sleep 0.1; done"
    script = f"setsid sh -c '{daemon}' & until [ -e {tmp_path}/up ]; do sleep 0.05; done; echo done"
    try:
        assert code_of(start(head, tmp_path / "log", script)) == 0
    finally:
        (tmp_path / "end").touch()
    assert (tmp_path / "log").read_text() == "done\n"


def test_jobs_that_end_with_the_relay_have_no_result(head, tmp_path):
    job = start(head, tmp_path / "log", "echo $$; exec sleep 600")
    pid = wait_until((tmp_path / "log").read_text).strip()

    head.close()

    with pytest.raises(Stopped, match="lost the SSH connection to login1"):
        job.reap(time.monotonic())
    wait_until(lambda: is_gone(pid))


def test_the_relay_gives_a_silent_laptop_up_even_when_its_output_is_not_taken(tmp_path):
    relay = files("orchestrator.launchers.ssh").joinpath("relay.sh").read_text()
    command = f"sh -c 'echo $$ >{tmp_path}/pid; exec yes'"

    with subprocess.Popen(
        ["bash", "-c", f"silence_s=1\n{relay}"], stdin=PIPE, stdout=PIPE, bufsize=0
    ) as bash:
        bash.stdin.write(f"start 0 {len(command)}\n{command}".encode())
        pid = wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()).strip()

        wait_until(lambda: is_gone(pid))
        assert b"0 exit" not in bash.stdout.readall()


def test_a_full_disk_is_not_taken_for_a_lost_connection(head):
    job = start(head, Path("/dev/full"), "echo hello; exec cat")

    with pytest.raises(OSError) as raised:
        code_of(job)

    assert raised.value.errno == errno.ENOSPC
    head.require_steady()
