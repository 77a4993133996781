"""The mpirun launcher over real sshd. The lab's login host plays the laptop, and node01 the head."""

import csv
import json
import subprocess
from contextlib import contextmanager

import pytest

from tests.cluster import fake_nccl_tests
from tests.cluster.harness import running_lab, wait_until
from tests.cluster.launching import Driver, python_with, rank_hosts, settings_seen

# Port 2222 is a second sshd on node01, on its loopback alone: with certificates, and tight limits.
# Port 2223 is a third, which wants a second factor: a key that ssh is given only by hand.
# Port 2224 is a jump host that runs no commands, and takes few logins at once.
SSH_CONFIG = """
Host behind-*
  HostName 127.0.0.1
  Port 2222
  HostKeyAlias inner.lab
  UserKnownHostsFile {keys}/authority_hosts
Host behind-one behind-command behind-guard
  IdentityFile {keys}/own
Host behind-one
  ProxyJump node01
Host behind-two
  ProxyJump root@node02:22,node01
  IdentityFile {keys}/signed
  CertificateFile {keys}/certificate
Host behind-command
  ProxyCommand ssh -W %h:%p node01
Host behind-guard
  ProxyJump guarded
Host guarded
  HostName node01
  Port 2223
  HostKeyAlias node01
  IdentityFile {keys}/own
  ControlMaster auto
  ControlPath /run/lab/master-%C
  RequestTTY force
  RemoteCommand tmux attach
Host bastion
  HostName node01
  Port 2224
  HostKeyAlias node01
  IdentityFile {keys}/own
Host via-nowhere
  HostName node02
  Port 9
Host via-*
  ProxyJump bastion
  HostName node02
Host changed revoked lax
  HostName node02
  HostKeyAlias other.lab
Host changed lax
  UserKnownHostsFile {keys}/changed_hosts
Host lax
  StrictHostKeyChecking no
Host newcomer
  HostName node02
  StrictHostKeyChecking accept-new
  UserKnownHostsFile /dev/null
Host revoked
  UserKnownHostsFile {keys}/revoked_hosts
Host stranger
  HostName node01
  UserKnownHostsFile {keys}/empty
Host keyless forwarding
  HostName node01
Host forwarding
  ForwardAgent yes
Host keyless locked
  IdentityFile {keys}/absent
Host locked
  HostName node03
Host nobody-here
  HostName node01
  User nobody-here
"""
PAIR = ["node03", "node02"]


def keygen(*arguments):
    subprocess.run(["ssh-keygen", "-q", *map(str, arguments)], check=True)


@pytest.fixture(scope="module")
def lab():
    with running_lab(4) as cluster:
        keys = cluster.folder / "home" / ".ssh"
        for name, kind in {
            "authority": "ed25519",
            "inner": "ecdsa",
            "own": "rsa",
            "signed": "ed25519",
        }.items():
            keygen("-t", kind, "-N", "", "-f", keys / name)
        keygen("-s", keys / "authority", "-I", "user", "-n", "root", keys / "signed.pub")
        (keys / "signed-cert.pub").rename(keys / "certificate")
        keygen("-s", keys / "authority", "-I", "inner", "-h", "-n", "inner.lab", keys / "inner.pub")
        authority = f"@cert-authority *.lab {(keys / 'authority.pub').read_text()}"
        (keys / "authority_hosts").write_text(authority)
        (keys / "known_hosts").write_text(authority + (keys / "known_hosts").read_text())
        (keys / "config").write_text(SSH_CONFIG.format(keys=keys))
        settings = {
            "HostKey": keys / "inner", "HostCertificate": keys / "inner-cert.pub", "PidFile": "none",
            "AuthorizedKeysFile": keys / "own.pub", "TrustedUserCAKeys": keys / "authority.pub",
            "ListenAddress": "127.0.0.1:2222", "StrictModes": "no", "MaxSessions": 2, "MaxStartups": "2:50:4",
        }  # fmt: skip
        host_key = (cluster.folder / "host_key.pub").read_text()
        (keys / "changed_hosts").write_text(f"other.lab {(keys / 'signed.pub').read_text()}")
        (keys / "revoked_hosts").write_text(f"other.lab {host_key}@revoked * {host_key}")
        guarded = {
            "HostKey": cluster.folder / "host_key", "PidFile": "none", "Port": 2223, "StrictModes": "no",
            "AuthorizedKeysFile": f"{keys}/own.pub {keys}/signed.pub", "MaxSessions": 2,
            "AuthenticationMethods": "publickey,publickey",
        }  # fmt: skip
        bastion = guarded | {"Port": 2224, "AuthenticationMethods": "any", "MaxSessions": 0, "MaxStartups": 1}
        for server in (settings, guarded, bastion):
            options = [f"-o{name}={value}" for name, value in server.items()]
            cluster.on("node01", "/usr/sbin/sshd", "-f", "/dev/null", *options).check_returncode()
        yield cluster


@pytest.fixture
def driver(lab, tmp_path):
    def make(head=None, mpi="system", launcher=None, **options):
        section = {"kind": "mpirun", "head": head, "python": python_with(mpi), **(launcher or {})}
        return Driver(lab, tmp_path, section, **options)

    return make


@contextmanager
def cut_off(lab, node):
    lab.cut_off(node)
    try:
        yield
    finally:
        lab.on(node, "/usr/sbin/nft", "flush", "ruleset").check_returncode()


@contextmanager
def logged_in_by_hand(lab):
    """The user's master connection to the head that wants a second factor."""
    second = lab.folder / "home/.ssh/signed"
    lab.run(
        "sh", "-c", 'ssh -fN -oRemoteCommand=none -i "$0" guarded >/dev/null 2>&1', second
    ).check_returncode()
    try:
        yield
    finally:
        still_there = lab.run("ssh", "-Oexit", "guarded")
    assert still_there.returncode == 0


def hanging(driver):
    """A launch under way, whose ranks ignore SIGTERM and have each left a child in a session of its own."""
    before = f'trap "" TERM; setsid sleep {driver.seconds} </dev/null >/dev/null 2>&1 & '
    call = driver.start("run", launches=[driver.sleeper("hung", PAIR, before)], timeout_s=100)
    wait_until(lambda: len(driver.sleepers()) == 4)
    return call


def where_ranks_run(driver, hosts=PAIR):
    steps = driver.run(driver.launch("t", hosts, "hostname"))
    assert steps.get("t", {}).get("exit_code") == 0, steps
    return sorted(driver.log("t").split())


@pytest.mark.parametrize(("mpi", "head"), [("system", "node01"), ("mpich", None), ("openmpi5", "node01")])
def test_each_mpi_keeps_the_order_passes_on_the_set_up_and_needs_no_shared_folder(
    driver, tmp_path, mpi, head
):
    folder = fake_nccl_tests.install(tmp_path / "bin", python=python_with(mpi))
    # /run/node is each host's own, so the working and temporary folders are on one host alone.
    setup = [
        f'export PATH="$PATH:{folder}" FAKE_MODULE="a, b"',
        "mkdir -p /run/node/here",
        "cd /run/node/here",
        "export TMPDIR=$PWD",
    ]
    driver = driver(head, mpi, {"setup": setup, "args": "--bind-to none"})
    hosts = ["node03", head or "login", "node02"]  # mpirun would put its own host first

    steps = driver.run(driver.launch("t", hosts, "all_reduce_perf", gpus=[0, 1]))

    log = driver.log("t")
    assert steps["t"]["exit_code"] == 0, log
    assert rank_hosts(log) == [host for host in hosts for _ in range(2)]
    assert settings_seen(log, "FAKE_MODULE") == ["a, b"] * 6


@pytest.mark.parametrize("head", ["behind-two", "behind-command"])
def test_a_head_with_a_host_certificate_behind_jump_hosts(driver, head):
    assert where_ranks_run(driver(head, "mpich")) == sorted(PAIR)


def test_more_launches_than_sshd_takes_sessions_all_start_over_the_users_master(driver, lab):
    driver = driver("guarded", "mpich")
    meet = 'touch "$0/$1"; until [ "$(ls "$0" | wc -l)" = 16 ]; do sleep 0.2; done'
    (room := driver.folder / "room").mkdir()
    launches = [driver.launch(f"t{n}", ["node02"], "sh", "-c", meet, room, n) for n in range(16)]

    with logged_in_by_hand(lab):
        steps = driver.run(*launches)

    assert [step["exit_code"] for step in steps.values()] == [0] * 16


@pytest.mark.parametrize("head", ["guarded", "behind-guard"])
def test_a_second_factor_at_the_head_or_a_jump_host_needs_the_users_master(driver, lab, head):
    refused = driver(head).shell(PAIR)
    with logged_in_by_hand(lab):
        replies = driver(head).shell(PAIR)

    assert refused["raised"] == "InputError"
    assert "cannot log in to guarded" in refused["message"] and "ControlMaster" in refused["message"]
    assert replies["output"] == {host: f"{host}\n" for host in PAIR}


def test_more_nodes_than_a_jump_host_takes_logins_all_answer_and_leave_no_connection(driver, lab):
    hosts = [f"via-2-{number}" for number in range(12)]

    replies = driver().shell([*hosts, "via-nowhere"])

    assert replies.get("output") == dict.fromkeys(hosts, "node02\n"), replies
    assert replies["failures"] == {"via-nowhere": "the jump host cannot reach it"}
    wait_until(lambda: not lab.pids("^ssh[: ]"), timeout=10)


def test_a_jump_host_that_goes_away_is_not_held_against_the_nodes_behind_it(driver, lab):
    driver = driver()
    call = driver.start("shell", hosts=["via-2"], script=f"exec sleep {driver.seconds}", timeout_s=60)
    wait_until(driver.sleepers)

    reject = "add table inet t; add chain inet t i { type filter hook input priority 0; }; "
    lab.on("node01", "/usr/sbin/nft", f"{reject}add rule inet t i tcp dport 2224 reject").check_returncode()
    try:
        lab.run("kill", *lab.pids("^ssh: .*/jump")).check_returncode()
        answer = driver.answer(call)
    finally:
        lab.on("node01", "/usr/sbin/nft", "flush", "ruleset").check_returncode()

    assert answer["raised"] == "Stopped" and "cannot log in to bastion" in answer["message"]


def test_plain_logins_to_nodes_need_no_ssh_but_for_its_settings(driver, tmp_path):
    (tmp_path / "ssh").write_text('#!/bin/sh\n[ "$1" = -G ] && exec /usr/bin/ssh "$@"\n')
    (tmp_path / "ssh").chmod(0o755)

    replies = driver(environ={"PATH": f"{tmp_path}:/usr/bin"}).shell(PAIR)

    assert replies["output"] == {host: f"{host}\n" for host in PAIR}


def test_a_host_key_that_has_changed_or_is_revoked_is_refused_whatever_new_keys_are_accepted(driver):
    replies = driver().shell(["changed", "lax", "revoked", "newcomer"])

    assert replies["output"] == {"newcomer": "node02\n"}
    assert "`ssh-keygen -R 'other.lab'`" in replies["failures"]["changed"]
    assert "has changed" in replies["failures"]["lax"]
    assert replies["failures"]["revoked"] == "the host key is revoked"


def test_the_agent_logs_in_and_is_forwarded_to_a_head_without_a_key(driver, lab):
    with_agent = ("ssh-agent", "sh", "-c", 'ssh-add -q && exec "$@"', "sh")

    refused = driver("keyless").shell(["node02"])
    unforwarded = driver("keyless", prefix=with_agent).shell(["node02", "locked"])
    forwarded = driver("forwarding", prefix=with_agent).shell(["locked"])

    assert refused["raised"] == "InputError" and "ssh-add" in refused["message"]
    assert unforwarded["output"] == {"node02": "node02\n"}
    assert "must work without a password" in unforwarded["failures"]["locked"]
    assert forwarded["output"] == {"locked": "node03\n"}


def test_an_unknown_head_is_refused_with_the_way_out(driver, lab):
    driver = driver("stranger")

    answer = driver.run(driver.launch("t", PAIR, "touch", driver.folder / "ran"))

    assert answer["raised"] == "InputError"
    assert "host key is unknown" in answer["message"] and "`ssh stranger`" in answer["message"]
    assert not (driver.folder / "ran").exists() and not (lab.folder / "home/.ssh/empty").exists()


@pytest.mark.parametrize("mpi", ["system", "mpich", "openmpi5"])
def test_an_unknown_node_is_a_mistake_of_the_set_up_and_no_result(driver, mpi):
    driver = driver(mpi=mpi)

    answer = driver.run(driver.launch("t", ["node02", "stranger"], "true"), timeout_s=20)

    assert answer.get("raised") == "InputError", driver.log("t")
    assert "host key is unknown" in answer["message"] and "`ssh stranger`" in answer["message"]


def test_a_full_temporary_folder_on_the_head_is_no_result(driver, lab):
    fill = "mkdir $0 && mount -t tmpfs -o size=4k small $0 && head -c 4K /dev/zero >$0/filler"
    lab.on("node01", "sh", "-c", fill, "/run/node/full").check_returncode()
    driver = driver("node01", launcher={"setup": "export TMPDIR=/run/node/full"})

    answer = driver.run(driver.launch("t", PAIR, "true"))

    assert answer["raised"] == "Stopped" and "/run/node/full on node01 is full" in answer["message"]


@pytest.mark.parametrize(("head", "signal"), [("node01", "INT"), ("guarded", "KILL"), (None, "KILL")])
def test_ctrl_c_or_kill_9_leaves_no_rank(driver, lab, head, signal):
    driver = driver(head, "mpich" if signal == "KILL" and head else "system")
    with logged_in_by_hand(lab):  # which outlives busbw
        call = hanging(driver)

        lab.run("kill", f"-{signal}", driver.pid()).check_returncode()

        if signal == "INT":
            assert driver.answer(call)["raised"] == "KeyboardInterrupt"
            assert driver.sleepers() == []
        else:
            call.communicate()
            wait_until(lambda: not driver.sleepers(), timeout=20)


def test_a_dropped_connection_stops_the_run_and_its_ranks(driver, lab):
    driver = driver("behind-command", "mpich")
    call = hanging(driver)

    lab.run("kill", *lab.pids("^ssh -W 127.0.0.1:2222 node01$")).check_returncode()

    answer = driver.answer(call)
    assert answer["raised"] == "Stopped" and "lost the SSH connection to behind-command" in answer["message"]
    wait_until(lambda: not driver.sleepers(), timeout=20)


def test_what_follows_a_stall_of_the_connection_is_not_believed(driver, lab):
    driver = driver("behind-command", "mpich")
    call = driver.start("run and ask", launches=[driver.sleeper("t", PAIR)], timeout_s=100)
    wait_until(lambda: len(driver.sleepers()) == 2)

    stall = 'kill -STOP "$0"; kill "$@"; sleep 6.5; kill -CONT "$0"'
    lab.run("sh", "-c", stall, lab.pids("^ssh -W 127.0.0.1:2222 node01$")[0], *driver.sleepers())

    assert driver.answer(call)["message"] == "the SSH connection to behind-command stalled while ranks ran"


def test_when_the_laptop_goes_silent_both_sides_give_up(driver, lab):
    driver = driver("guarded", "mpich", silence_s=4)
    with logged_in_by_hand(lab):
        call = hanging(driver)

        lab.run("ip", "route", "add", "blackhole", "10.77.0.1").check_returncode()
        try:
            assert driver.answer(call)["raised"] == "Stopped"
            wait_until(lambda: not driver.sleepers(), timeout=20)
        finally:
            lab.run("ip", "route", "del", "blackhole", "10.77.0.1")


def test_a_node_cut_off_in_mid_launch_is_named_and_its_partner_is_cleared(driver, lab):
    driver = driver("node01")
    launch = driver.sleeper("hung", ["node02", "node04"])
    call = driver.start("run", launches=[launch], timeout_s=0.1, clock_waits_for=3)
    wait_until(lambda: len(driver.sleepers()) == 2)

    with cut_off(lab, "node04"):
        (driver.folder / "up.go").touch()
        step = driver.answer(call)["hung"]
        dead = driver.call("roll call", hosts=launch["hosts"])
        survivors = [lab.run("nsenter", "-t", pid, "-u", "hostname").stdout for pid in driver.sleepers()]

    assert (step["exit_code"], list(dead)) == (124, ["node04"])
    assert set(survivors) <= {"node04\n"}


@pytest.mark.parametrize("head", [None, "node01"])
def test_a_script_reaches_all_hosts_and_the_silent_cost_one_time_out_together(driver, lab, head):
    driver = driver(head)
    script = (
        f'[ "$HOSTNAME" != node03 ] || sleep {driver.seconds}; echo noise >&2; printf "$HOSTNAME é"; exit 4'
    )

    with cut_off(lab, "node04"):
        replies = driver.shell([*lab.nodes, "stranger", "nobody-here"], script, timeout_s=4)

    assert replies["output"] == {"node01": "node01 é", "node02": "node02 é"}
    assert replies["failures"]["node03"] == "no answer in 4 s"
    assert replies["failures"]["node04"]
    assert "`ssh stranger`" in replies["failures"]["stranger"]
    assert "login is refused" in replies["failures"]["nobody-here"]
    assert replies["seconds"] < 2 * 4
    wait_until(lambda: not driver.sleepers(), timeout=5)


def write_inventory(lab, tmp_path, head="behind-one", **more):
    inventory = {
        "launcher": {"kind": "mpirun", "head": head},
        "nodes": [{"hosts": lab.nodes, "gpus": 1}],
    }
    (path := tmp_path / "cluster.yaml").write_text(json.dumps(inventory | more))
    return path


def test_run_from_a_laptop_over_the_users_master(lab, tmp_path):
    inventory = write_inventory(
        lab, tmp_path, "guarded", nccl_tests=str(fake_nccl_tests.install(tmp_path / "bin"))
    )
    (suite := tmp_path / "suite.yaml").write_text(
        "{collectives: [all_reduce], sizes: {min: 1G, max: 1G}, nodes: [all], gdr: [on, off]}"
    )

    with logged_in_by_hand(lab):
        done = lab.busbw("run", inventory, "--suite", suite, "--out", tmp_path / "run")

    assert done.returncode == 0, done.stdout + done.stderr
    rows = csv.DictReader((tmp_path / "run" / "results.csv").read_text().splitlines())
    assert {(row["nodes"], row["gdr"], round(float(row["busbw"]))) for row in rows} == {
        ("4", "on", 47), ("4", "off", 20),
    }  # fmt: skip


def test_hunt_from_a_laptop_names_the_slow_node(lab, tmp_path):
    nodes = [{"hosts": lab.nodes, "gpus": 0, "nic_gbps": 0.1}]
    inventory = write_inventory(lab, tmp_path, engine="probe-host", nodes=nodes)
    lab.control("throttle", "node03", "30mbit")
    try:
        done = lab.busbw("hunt", inventory, "--quick", "--out", tmp_path / "hunt")
    finally:
        lab.control("throttle", "node03", "100mbit")

    assert done.returncode == 1, done.stdout + done.stderr
    findings = json.loads((tmp_path / "hunt" / "verdict.json").read_text())["findings"]
    assert [(finding["cause"], finding["host"]) for finding in findings] == [("slow-link", "node03")]


@pytest.fixture(scope="module")
def ipv6_lab():
    with running_lab(3, LAB_IPV6="1") as cluster:
        yield cluster


@pytest.mark.parametrize("mpi", ["system", "mpich", "openmpi5"])
def test_an_ipv6_only_network(ipv6_lab, tmp_path, mpi):
    program = fake_nccl_tests.install(tmp_path / "bin", python=python_with(mpi)) / "all_reduce_perf"
    driver = Driver(ipv6_lab, tmp_path, {"kind": "mpirun", "head": "node01", "python": python_with(mpi)})

    steps = driver.run(driver.launch("t", PAIR, program))

    assert steps["t"]["exit_code"] == 0, driver.log("t")
    assert rank_hosts(driver.log("t")) == PAIR


def test_a_script_reaches_ipv6_only_hosts(ipv6_lab, tmp_path):
    replies = Driver(ipv6_lab, tmp_path, {"kind": "mpirun"}).shell(PAIR)

    assert replies["output"] == {host: f"{host}\n" for host in PAIR}
