"""`discover --fabric` with stand-ins for the tools. tests/cluster/test_ibsim.py has the real ones."""

import gzip
import os
import re
from pathlib import Path

import pytest

from orchestrator.config.loading import load_inventory
from orchestrator.errors import InputError
from orchestrator.nodes import discover as sources
from orchestrator.nodes.answers import Answers
from orchestrator.nodes.discover import Request, discover
from orchestrator.topology import Port, Topology
from tests.hunt.rehearsal import fat_tree
from tests.nodes.machine import NICS, Machine

TREE = fat_tree()
CABLES, ROUTES = (gzip.decompress(Path(path).read_bytes()).decode() for path in TREE.fabric.files.values())
REFUSAL = "echo 'ibwarn: [1] mad_rpc_open_port: cannot open UMAD port' >&2; exit 255"


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """Each prints its text and notes its arguments, or else is refused."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def install(**texts):
        for tool in ("ibnetdiscover", "dump_fts"):
            (tmp_path / tool).write_text(texts.get(tool, ""))
            works = f'echo {tool} "$@" >>{tmp_path}/calls; /bin/cat {tmp_path / tool}'
            (tmp_path / "bin" / tool).write_text(f"#!/bin/sh\n{works if tool in texts else REFUSAL}\n")
            (tmp_path / "bin" / tool).chmod(0o755)

    return install


@pytest.fixture
def discovered(tmp_path):
    def loaded(**options):
        text, messages = discover(Request(fabric=tmp_path / "a b", gpus=8, **options))
        (tmp_path / "c.yaml").write_text(text)
        return Topology(load_inventory(tmp_path / "c.yaml")), messages

    return loaded


def test_without_the_right_it_prints_the_commands_and_then_takes_the_admins_files(
    tmp_path, tools, discovered
):
    tools()
    with pytest.raises(InputError, match="cannot open UMAD port") as refusal:
        discovered()
    folder = tmp_path / "a b"
    assert str(refusal.value).splitlines()[1:] == [
        f"ibnetdiscover > '{folder}/ibnetdiscover.txt'",
        f"dump_fts > '{folder}/dump_fts.txt'",
    ]
    assert not list(folder.iterdir())
    (folder / "ibnetdiscover.txt").write_text(CABLES)
    (folder / "dump_fts.txt").write_text(ROUTES)
    topology, (message,) = discovered()
    assert topology.has_tables and topology.peer == Topology(TREE).peer
    assert "Using the files of" in message


def test_earlier_files_stay_a_pair_if_the_second_tool_fails(tools, discovered):
    tools(ibnetdiscover=CABLES, dump_fts=ROUTES)
    discovered()
    tools(ibnetdiscover=CABLES.replace("spine", "renamed"))
    topology, (message,) = discovered()
    assert "spine-0-0" in topology.tier and message.startswith("dump_fts failed")


def test_each_subnet_is_asked_through_its_own_device(tmp_path, tools, discovered):
    tools(ibnetdiscover=CABLES, dump_fts=ROUTES)
    discovered(fabric_via="mlx5_0,mlx5_4:2")
    assert (tmp_path / "calls").read_text().splitlines() == [
        f"{tool} {options}"
        for tool in ("ibnetdiscover", "dump_fts")
        for options in ("-C mlx5_0", "-C mlx5_4 -P 2")
    ]
    with pytest.raises(InputError, match="name a device"):
        discovered(fabric_via="--reset")


def test_tables_that_do_not_fit_the_cables_are_refused_at_once(tools, discovered):
    tools(ibnetdiscover=CABLES, dump_fts=ROUTES.replace(" 005 ", " 009 "))
    with pytest.raises(InputError, match=r"dump_fts.txt:\d+: .* port 9"):
        discovered()


def test_labels_are_told_or_translated(tools, discovered):
    tools(ibnetdiscover=CABLES.replace("mlx5_0", "HCA-1").replace("mlx5_1", "HCA-2"), dump_fts=ROUTES)
    assert "HCA-1, HCA-2" in discovered()[1][-1]
    assert discovered(nic_names="HCA-1=mlx5_0,HCA-2=mlx5_1")[0].plugged_into == Topology(TREE).plugged_into


def test_nameless_adapters_get_their_names_from_the_nodes(tmp_path, tools, discovered, monkeypatch):
    tree = fat_tree(2, nics=len(NICS), per_leaf=1)
    cables, routes = (
        gzip.decompress(Path(path).read_bytes()).decode() for path in tree.fabric.files.values()
    )
    machines = {host: Machine(serial=serial) for serial, host in enumerate(tree.hosts, 1)}
    with monkeypatch.context() as patch:
        patch.setenv("PATH", os.defpath)  # for the collector's own tools
        outputs = {host: machine.output(tmp_path / host) for host, machine in machines.items()}
    expected = {}
    for (host, nic), cable in Topology(tree).wiring.adapters.items():
        own = NICS[tree.kinds[0].nics.index(nic)]
        cables = cables.replace(f"({cable.far_guid:x})", f"({machines[host].guid(own)})")
        expected[Port(host, own)] = cable.near
    tools(ibnetdiscover=re.sub(r"n\d{4} mlx5_\d", "MT4129 ConnectX7", cables), dump_fts=routes)
    monkeypatch.setattr(sources, "ask", lambda *_: Answers.of(outputs, {}))
    topology, messages = discovered(hosts="n[0001-0002]")
    assert (topology.plugged_into, messages[1:]) == (expected, [])
