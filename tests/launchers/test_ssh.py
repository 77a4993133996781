"""ssh_config, known_hosts and the fan-out, without a connection. Real sshd is in tests/cluster."""

import contextlib
import os
import shutil
import subprocess
import threading
import time
from pathlib import Path

import pytest
from paramiko import PKey

from orchestrator.errors import InputError, Stopped
from orchestrator.launchers.ssh import fanout
from orchestrator.launchers.ssh.dialer import Dialer
from orchestrator.launchers.ssh.target import LoginRefusedError, RefusedError, SshError, resolve
from orchestrator.launchers.ssh.trust import KnownKeys
from orchestrator.launchers.ssh.visit import Errand, Visit

pytestmark = pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs the OpenSSH client")


def keygen(*arguments):
    subprocess.run(["ssh-keygen", "-q", *map(str, arguments)], check=True, capture_output=True)


def target(folder, config="", name="gpu1.lab"):
    (folder / "config").write_text(
        f"{config}\nHost *\nUserKnownHostsFile {folder}/known\nGlobalKnownHostsFile none"
    )
    return resolve("-F", str(folder / "config"), name)


@pytest.fixture
def keys(tmp_path):
    for name in ("host", "other", "authority"):
        keygen("-t", "ed25519", "-N", "", "-f", tmp_path / name)
    return {name: (tmp_path / f"{name}.pub").read_text().strip() for name in ("host", "other", "authority")}


def check(folder, known_hosts, config=""):
    (folder / "known").write_text(known_hosts)
    KnownKeys.of(target(folder, config)).check(PKey.from_path(folder / "host"))


def test_settings_are_read_as_ssh_reads_them(tmp_path):
    (tmp_path / "more").write_text(
        'Match host *.lab\n User ada\n Port 2200\n IdentityFile "~/%r at %h"\n'
        " ProxyJump first,bob@[fd00::1]:2022\n"
    )

    found = target(tmp_path, f"Include {tmp_path}/more")

    assert (found.user, found.port, found.known_as) == ("ada", 2200, "[gpu1.lab]:2200")
    assert found.keys == (Path.home() / "ada at gpu1.lab",)
    assert found.jump == ("-J", "first", "-p", "2022", "bob@fd00::1")


def test_a_broken_ssh_config_is_named(tmp_path):
    with pytest.raises(InputError, match=r"config: line 1: Bad configuration option: prot"):
        target(tmp_path, "Prot 22")


@pytest.mark.parametrize("pattern", ["gpu1.lab", "a,gpu1.lab", "gpu*.lab,!gpu2.lab"])
def test_a_known_key_is_found_among_lines_that_paramiko_cannot_read(tmp_path, keys, pattern):
    lines = f"@cert-authority * {keys['authority']}\n@revoked * {keys['other']}\nrubbish\n{pattern} {keys['host']}\n"

    check(tmp_path, lines)
    with pytest.raises(RefusedError):
        check(tmp_path, lines.replace(f"\n{pattern} ", "\nelsewhere "))


def test_a_hashed_name_is_found(tmp_path, keys):
    (tmp_path / "known").write_text(f"gpu1.lab {keys['host']}\n")
    keygen("-H", "-f", tmp_path / "known")

    assert KnownKeys.of(target(tmp_path)).keys == {" ".join(keys["host"].split()[:2])}


@pytest.mark.parametrize(
    ("known_hosts", "config", "message"),
    [
        ("", "", "is unknown. Run `ssh gpu1.lab`"),
        ("gpu1.lab {host}", "Port 2200", "is unknown"),
        ("gpu1.lab {other}", "", "ssh-keygen -R 'gpu1.lab'"),
        ("gpu1.lab {other}", "StrictHostKeyChecking no", "not the one in known_hosts"),
        ("gpu1.lab {host}\n@revoked * {host}", "", "@revoked"),
    ],
)
def test_other_keys_are_refused(tmp_path, keys, known_hosts, config, message):
    with pytest.raises(RefusedError, match=message):
        check(tmp_path, known_hosts.format(**keys), config)


def test_the_users_own_choice_to_accept_new_keys_is_kept(tmp_path, keys):
    check(tmp_path, "", "StrictHostKeyChecking accept-new")

    assert (tmp_path / "known").read_text() == ""


@pytest.mark.parametrize(
    ("signer", "options", "revoked", "trusted"),
    [
        ("authority", "-h -n gpu1.lab", "other", True),
        ("authority", "-h -n gpu2.lab", "other", False),
        ("authority", "-h -n gpu1.lab -V -2d:-1d", "other", False),
        ("authority", "-n gpu1.lab", "other", False),
        ("authority", "-h -n gpu1.lab", "authority", False),
        ("host", "-h -n gpu1.lab", "other", False),
    ],
    ids=["sound", "another host's", "expired", "a user's", "revoked authority", "self-signed"],
)
def test_a_certificate_is_checked_in_full(tmp_path, keys, signer, options, revoked, trusted):
    keygen("-s", tmp_path / signer, "-I", "id", *options.split(), tmp_path / "host.pub")
    known_hosts = f"@cert-authority *.lab {keys['authority']}\n@revoked * {keys[revoked]}\n"

    with contextlib.nullcontext() if trusted else pytest.raises(RefusedError):
        check(tmp_path, known_hosts)


def test_we_ask_for_the_type_of_key_that_we_know(tmp_path):
    offered = ["ssh-ed25519", "rsa-sha2-512", "ssh-ed25519-cert-v01@openssh.com"]

    known = KnownKeys(target(tmp_path), keys={"ssh-rsa AAAA"})

    assert known.checkable_first(offered) == ("rsa-sha2-512", "ssh-ed25519")


def fan_out(monkeypatch, hosts, visit, timeout_s=30, checkpoint=lambda: None):
    monkeypatch.setattr(Visit, "run", lambda self: visit(self.host))
    return fanout.Fanout(Errand("", timeout_s, False, Dialer(), None), checkpoint).run(hosts)


def test_thousands_of_hosts_take_turns_and_none_fails_for_having_queued(monkeypatch):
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

    replies = fan_out(monkeypatch, hosts, visit, timeout_s=2)
    release.set()

    assert replies.failures == {"n7": "no answer in 2 s", "n9": "Connection refused"}
    assert replies.output == {host: host for host in hosts if host not in replies.failures}
    assert 10 < most[0] <= fanout.AT_ONCE + 1


def test_a_host_that_refuses_paramiko_is_tried_with_ssh_and_its_chatter_is_dropped(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise LoginRefusedError

    monkeypatch.setattr(Dialer, "connect", refuse)
    monkeypatch.setattr("orchestrator.launchers.ssh.visit.resolve", str)
    (tmp_path / "ssh").write_text(
        '#!/bin/bash\necho Welcome; echo to Kerberos >&2; eval "${*: -1}"; echo Bye'
    )
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    script = f"# {'long ' * 100_000}\nprintf '%s' \"it's {{ok}}\""

    assert Visit("gpu1", Errand(script, 30, False, Dialer(), None)).run() == "it's {ok}"


def test_a_failure_on_our_side_is_not_held_against_a_host(monkeypatch):
    def visit(host):
        raise Stopped("cannot log in to jump")

    with pytest.raises(Stopped, match="jump"):
        fan_out(monkeypatch, ["a", "b"], visit)
