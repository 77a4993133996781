"""ssh_config, known_hosts and the fan-out, without a connection. Real sshd is in tests/cluster."""

import contextlib
import os
import shutil
import subprocess
import threading
import time

import pytest
from paramiko import HostKeys

from orchestrator.errors import InputError, Stopped
from orchestrator.launchers.ssh import fanout
from orchestrator.launchers.ssh.direct import add_host_keys
from orchestrator.launchers.ssh.refusals import SshError
from orchestrator.launchers.ssh.routes import Routes
from orchestrator.launchers.ssh.target import resolve
from orchestrator.launchers.ssh.visit import Errand, Visit

pytestmark = pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs the OpenSSH client")


def keygen(*arguments):
    subprocess.run(["ssh-keygen", "-q", *map(str, arguments)], check=True, capture_output=True)


def target(folder, config="", name="gpu1.lab"):
    (folder / "config").write_text(
        f"{config}\nHost *\nUserKnownHostsFile {folder}/known\nGlobalKnownHostsFile none"
    )
    return resolve(name, "-F", str(folder / "config"))


@pytest.fixture
def keys(tmp_path):
    for name in ("host", "other", "authority"):
        keygen("-t", "ed25519", "-N", "", "-f", tmp_path / name)
    return {name: (tmp_path / f"{name}.pub").read_text().strip() for name in ("host", "other", "authority")}


@pytest.fixture
def routes():
    with contextlib.closing(Routes()) as opened:
        yield opened


def plain_keys(folder, config=""):
    """Those that paramiko is told to accept."""
    found = HostKeys()
    assert add_host_keys(target(folder, config), found) == bool(found)
    return {key.get_base64() for host in found.values() for key in host.values()}


def test_settings_are_read_as_ssh_reads_them(tmp_path):
    (tmp_path / "more").write_text("Match host *.lab\n User ada\n ProxyJump first,bob@[fd00::1]:2022\n")

    found = target(tmp_path, f"Include {tmp_path}/more")

    jump = found.jump_host()
    assert found["user"] == "ada"
    assert [jump[key] for key in ("user", "hostname", "port", "proxyjump")] == [
        "bob",
        "fd00::1",
        "2022",
        "first",
    ]


def test_a_name_never_becomes_an_option(tmp_path):
    with pytest.raises(InputError, match="hostname contains invalid characters"):
        target(tmp_path, name="-oPort=2200")


def test_a_broken_ssh_config_is_named(tmp_path):
    with pytest.raises(InputError, match=r"config: line 1: Bad configuration option: prot"):
        target(tmp_path, "Prot 22")


@pytest.mark.parametrize("pattern", ["gpu1.lab", "a,gpu1.lab", "gpu*.lab,!gpu2.lab"])
def test_a_known_key_is_found_among_lines_that_paramiko_cannot_read(tmp_path, keys, pattern):
    lines = "@cert-authority * {authority}\n@revoked elsewhere {other}\nrubbish\n{pattern} {host}\n"
    (tmp_path / "known").write_text(lines.format(pattern=pattern, **keys))

    assert plain_keys(tmp_path) == {keys["host"].split()[1]}


def test_a_hashed_name_is_found(tmp_path, keys):
    (tmp_path / "known").write_text(f"gpu1.lab {keys['host']}\n")
    keygen("-H", "-f", tmp_path / "known")

    assert plain_keys(tmp_path) == {keys["host"].split()[1]}


@pytest.mark.parametrize(
    ("known_hosts", "config"),
    [
        ("elsewhere {host}", "StrictHostKeyChecking no"),
        ("gpu1.lab {host}", "Port 2200"),
        ("gpu1.lab {host}", "HostKeyAlias other"),
        ("@cert-authority * {authority}", ""),
        ("@revoked * {host}\ngpu1.lab {host}", ""),
    ],
)
def test_every_other_host_key_is_left_to_ssh(tmp_path, keys, known_hosts, config):
    (tmp_path / "known").write_text(known_hosts.format(**keys))

    assert plain_keys(tmp_path, config) == set()


def fan_out(monkeypatch, routes, hosts, visit, timeout_s=30):
    monkeypatch.setattr(Visit, "run", lambda self: visit(self.host))
    return fanout.Fanout(Errand("", timeout_s, False, routes, None), lambda: None).run(hosts)


def test_thousands_of_hosts_take_turns_and_none_fails_for_having_queued(monkeypatch, routes):
    hosts, release, at_once, most = [f"n{n}" for n in range(2000)], threading.Event(), set(), [0]

    def visit(host):
        at_once.add(host)
        most[0] = max(most[0], len(at_once))
        if host == "n7":
            release.wait()
        time.sleep(0.3)
        at_once.remove(host)
        if host == "n9":
            raise SshError("Connection refused")
        return host

    replies = fan_out(monkeypatch, routes, hosts, visit, timeout_s=2)
    release.set()

    assert replies.failures == {"n7": "no answer in 2 s", "n9": "Connection refused"}
    assert replies.output == {host: host for host in hosts if host not in replies.failures}
    assert 10 < most[0] <= fanout.AT_ONCE + 1


def test_a_host_that_paramiko_cannot_serve_goes_to_ssh_and_its_chatter_is_dropped(
    tmp_path, monkeypatch, routes
):
    unknown = target(tmp_path)
    monkeypatch.setattr("orchestrator.launchers.ssh.visit.resolve", lambda host: unknown)
    (tmp_path / "ssh").write_text(
        '#!/bin/bash\necho Welcome; echo to Kerberos >&2; eval "${*: -1}"; echo Bye'
    )
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    script = f"# {'long ' * 100_000}\nprintf '%s' \"it's {{ok}}\""

    assert Visit("gpu1", Errand(script, 30, False, routes, None)).run() == "it's {ok}"


def test_a_failure_on_our_side_is_not_held_against_a_host(monkeypatch, routes):
    def visit(host):
        raise Stopped("cannot log in to jump")

    with pytest.raises(Stopped, match="jump"):
        fan_out(monkeypatch, routes, ["a", "b"], visit)
