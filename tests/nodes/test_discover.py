import pytest
import yaml

from orchestrator.config.loading import load_inventory
from orchestrator.errors import InputError
from orchestrator.launchers import slurm_client
from orchestrator.nodes import saved
from orchestrator.nodes.answers import Answers
from orchestrator.nodes.discover import Request, discover
from orchestrator.nodes.discover.slurm import read_gres, survey_slurm
from orchestrator.nodes.discover.survey import Gres, Survey
from orchestrator.nodes.discover.writing import inventory_text
from orchestrator.nodes.facts import Node
from orchestrator.nodes.pairing import pair
from orchestrator.nodes.peers import Peers
from orchestrator.topology import Topology
from orchestrator.topology.ibnetdiscover import read_cables
from tests.nodes.machine import NICS, Machine, cards


@pytest.fixture
def load(tmp_path):
    def loaded(text):
        (tmp_path / "c.yaml").write_text(text)
        return load_inventory(tmp_path / "c.yaml")

    return loaded


def surveyed(outputs, silent=(), **more):
    answers = Answers.of(outputs, dict.fromkeys(silent, "busy with another job"))
    return inventory_text(Survey((*outputs, *silent), ["a test"], {"kind": "slurm"}, answers=answers, **more))


def paired(ports, rows):
    """Ports as `name rate layer`, and for each GPU its paths to them."""
    words = [port.split() for port in ports]
    listed = [
        f"device={name}\tport=1\tstate=4: ACTIVE\trate={rate} Gb/sec\tlink_layer={layer}"
        + ("\tpath=virtual/net" if "virtual" in rest else f"\tpath=pci0000:00/0000:0{index}:00.0")
        + "\tdefault_route=1" * ("default" in rest)
        for index, (name, rate, layer, *rest) in enumerate(words)
    ]
    gpus = [f"GPU{gpu}" for gpu in range(len(rows))]
    topo = [" ".join([*gpus, *(port[0] for port in words), "CPU Affinity"])]
    topo += [f"{gpu} {'NV1 ' * len(rows)}{row} 0-7" for gpu, row in zip(gpus, rows, strict=True)]
    node = Node({"ports": "\n".join([*listed, "exit 0"]), "topo": "\n".join([*topo, "exit 0"])})
    return " ".join(pair(Peers({node: 1}), len(rows)).nics)


@pytest.mark.parametrize(
    ("ports", "rows", "expected"),
    [
        (["a 200 InfiniBand", "b 200 InfiniBand"], ["SYS PXB", "SYS PXB", "PXB SYS", "PXB SYS"], "b a"),
        (["a 200 InfiniBand", "b 200 InfiniBand"], ["PXB PXB", "PXB PXB"], "a b"),
        (["a 400 InfiniBand", "b 400 InfiniBand"], ["NODE PIX", "NODE NODE"], "b"),
        (["a 400 InfiniBand", "b 100 InfiniBand", "c 100 InfiniBand"], ["NODE PIX SYS", "NODE SYS PIX"], "a"),
        (["a 25 Ethernet", "b 200 InfiniBand"], ["PIX NODE", "PIX NODE"], "b"),
        (["a 100 Ethernet default", "b 100 Ethernet"], ["NODE NODE", "NODE NODE"], "b"),
        (["a 400 Ethernet", "b 200 InfiniBand", "c 200 InfiniBand"], ["NODE PIX SYS", "NODE SYS PIX"], "b c"),
        (["a 400 InfiniBand", "b 200 InfiniBand"], ["PIX SYS", "SYS PIX"], "a b"),
        (["a 10 Ethernet virtual"], [], ""),
    ],
    ids=[
        "two GPUs a NIC", "two NICs on one switch", "storage beyond the switch", "far but fast", "management",
        "the default route", "fast storage", "one at half rate", "software RDMA",
    ],
)  # fmt: skip
def test_each_gpu_gets_its_nearest_compute_nic(ports, rows, expected):
    assert paired(ports, rows) == expected


def test_like_nodes_are_one_entry_even_with_a_dead_or_slow_nic(healthy, tmp_path, load):
    sick = Machine()
    sick.port("mlx5_0", {"state": "1: DOWN"})
    sick.port("mlx5_3", {"rate": "100 Gb/sec"})
    text = surveyed({"n1": sick.output(tmp_path / "n1"), "n2": healthy, "n3": healthy})
    (kind,) = load(text).kinds
    assert (kind.hosts, kind.model, kind.gpus) == (("n1", "n2", "n3"), "H100-SXM", 4)
    assert (list(kind.nics), kind.nic_gbps) == (NICS, 400)
    assert "left out: mlx5_1 (200 Gb/s InfiniBand)" in text
    assert "engine" not in yaml.safe_load(text)


def test_other_builds_and_silent_nodes_get_entries_of_their_own(healthy, load):
    slower = healthy.replace("400 Gb/sec", "200 Gb/sec")
    other = healthy.replace("NVIDIA H100 80GB HBM3", "Zeta: #9 'X'")
    outputs = {"a1": healthy, "a2": healthy, "a3": healthy, "b1": slower, "b2": slower, "c1": other}
    text = surveyed(outputs, ["d1"], gres={"d1": Gres(4, ("h200",))})
    assert {kind.hosts[0]: (kind.model, kind.nic_gbps, len(kind.nics)) for kind in load(text).kinds} == {
        "a1": ("H100-SXM", 400, 4),
        "b1": ("H100-SXM", 200, 4),
        "c1": ("Zeta: #9 'X'", 400, 4),
        "d1": (None, None, 0),
    }
    assert "busy with another job" in text
    assert "UNKNOWN: Slurm calls it h200" in text


def test_slurms_count_keeps_a_node_with_a_lost_gpu_among_its_like(healthy, tmp_path, load):
    sick = Machine()
    sick.smi["gpus"] = cards(gpus=range(3))
    outputs = {"n1": healthy, "n2": sick.output(tmp_path / "n2")}
    assert [kind.gpus for kind in load(surveyed(outputs, gres=dict.fromkeys(outputs, Gres(4)))).kinds] == [4]
    assert [kind.gpus for kind in load(surveyed(outputs)).kinds] == [4, 3]


@pytest.mark.parametrize(("content", "found"), [("MPI_Init", True), ("main", False)])
def test_only_an_mpi_build_of_nccl_tests_becomes_the_engine(tmp_path, load, content, found):
    machine = Machine()
    machine.tools |= {"all_reduce_perf": content, "ldd": "true"}
    cluster = load(surveyed({"n1": machine.output(tmp_path / "n1")}))
    assert (cluster.engine, cluster.nccl_tests) == (
        ("nccl-tests", f"{tmp_path}/n1/bin") if found else (None, None)
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gpu:8", Gres(8)), ("(null)", Gres()), ("gpu:a100:8(S:0,1),shard:a100:64", Gres(8, ("a100",))),
        ("gpu:t4:2,gpu:v100:2", Gres(4, ("t4", "v100"))), ("gpu:3090:no_consume:4", Gres(4, ("3090",))),
        ("gpu:1g.10gb:7", Gres(0, ("1g.10gb",))), ("gpumem:80G", Gres()),
    ],
)  # fmt: skip
def test_gres(text, expected):
    assert read_gres(text) == expected


@pytest.fixture
def slurm(monkeypatch):
    listing = (
        "c1|cpu*|idle|(null)\ng1|big|idle|gpu:8\ng2|big|idle~|gpu:8\ng1|dev|idle|gpu:8\ns1|old|mixed|gpu:2"
    )
    replies = {"sinfo": listing, "config": "ClusterName    = atlas", "topology": "", "topoconf": ""}
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.setattr(slurm_client, "ask", lambda *argv, **_: replies.get(argv[0]) or replies[argv[-1]])


def test_slurms_partition_with_the_most_gpus_is_taken_and_no_cloud_node_is_woken(slurm):
    survey = survey_slurm(None, None)
    assert (survey.name, survey.launcher["partition"], survey.hosts) == ("atlas", "big", ("g1", "g2"))
    assert survey.answers.silent == {"g2": "powered down"}
    assert survey.remarks[0].endswith("--partition: old.")
    assert survey_slurm(None, {"s1"}).launcher["partition"] == "old"
    with pytest.raises(InputError, match='Did you mean "big"'):
        survey_slurm("bigg", None)


def test_a_topology_file_as_people_save_it(tmp_path, load):
    lines = [
        "\ufeff# racks", "switchname=no nodes=010,null,on  # YAML would misread all of these",
        'SwitchName="a: [b" Nodes=r[1-2]n[1-2],\\', "x1", "SwitchName=top Switches=no Nodes=010", "BlockSizes=2",
    ]  # fmt: skip
    (tmp_path / "t.conf").write_text("\r\n".join(lines))
    text, _ = discover(Request(topology=tmp_path / "t.conf"))
    cluster = load(text)
    assert {leaf.name: set(leaf.hosts) for leaf in cluster.fabric.leaves} == {
        "no": {"010", "null", "on"},
        "a: [b": {"r1n1", "r1n2", "r2n1", "r2n2", "x1"},
    }
    assert (cluster.kinds[0].gpus, "gpus: 0  # UNKNOWN" in text) == (0, True)
    chosen = load(discover(Request(topology=tmp_path / "t.conf", gpus=8, nodes="r1n[1-2]"))[0])
    assert (chosen.hosts, chosen.kinds[0].gpus, len(chosen.fabric.leaves)) == (("r1n1", "r1n2"), 8, 1)


@pytest.mark.parametrize(
    "text",
    [
        "SwitchName=top Switches=p[1-2],l5,gone\nSwitchName=p1 Switches=l[1-2]\nSwitchName=p2 Switches=l3,l4\n"
        + "".join(f"SwitchName=l{n} Nodes=n{n}\n" for n in range(1, 6)),
        "SwitchName=top Level=2 LinkSpeed=1 Nodes=n[1-5] Switches=p[1-2],l5\n"
        "SwitchName=p1 Level=1 Nodes=n[1-2] Switches=l[1-2]\nSwitchName=p2 Level=1 Nodes=n[3-4] Switches=l[3-4]\n"
        + "".join(f"SwitchName=l{n} Level=0 Nodes=n{n} Switches=(null)\n" for n in range(1, 6)),
        "- tree:\n    switches:\n    - {switch: top, children: 'p[1-2],l5'}\n"
        "    - {switch: p1, children: 'l[1-2]'}\n    - {switch: p2, children: [l3, l4]}\n"
        + "".join(f"    - {{switch: l{n}, nodes: n{n}}}\n" for n in range(1, 6)),
    ],
)
def test_slurms_tree_keeps_its_levels(tmp_path, load, text):
    (tmp_path / "t").write_text(text)
    topology = Topology(load(discover(Request(topology=tmp_path / "t"))[0]))
    assert topology.levels == [{"l1": "p1", "l2": "p1", "l3": "p2", "l4": "p2", "l5": "l5"}]
    assert [topology.tier[switch] for switch in ("l5", "p2", "top")] == [1, 2, 3]
    narrowed = load(discover(Request(topology=tmp_path / "t", nodes="n[1-2]"))[0])
    assert [(each.name, each.children) for each in narrowed.fabric.switches] == [
        ("p1", ("l1", "l2")),
        ("top", ("p1",)),
    ]


def test_the_default_topology_of_a_yaml_file_is_taken(tmp_path):
    (tmp_path / "t").write_text(
        "---\n- {topology: a, block: {blocks: [{block: b1, nodes: n1}]}}\n"
        "- {topology: b, cluster_default: true, block: {blocks: [{block: b2, nodes: 'n[1-2]'}]}}\n"
    )
    assert saved.read_topology_file(tmp_path / "t") == saved.Topology({}, blocks={"b2": ("n1", "n2")})


def test_hostfiles_of_both_mpis(tmp_path):
    (tmp_path / "h").write_text("# ours\nb slots=8 max_slots = 8\r\na:4\nb\nfd77::1\nc[1-2] d\n")
    assert saved.read_hostfile(tmp_path / "h") == ("b", "a", "fd77::1", "c1", "c2", "d")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "n1 8\nn2\t8",
        "n1,8\nn2;8",
        "n1: 8\nn2:8 ifhn=x",
        "n1:8 n2:8",
        "n1 8 n2 8",
        "  8 n1\n  8 n2",
        "n[1, 2] 8",
        "n1 slots=8,n2 slots=8",
        "n1 slots 8\nn2 slots:8 max-slots=8",
        "n1 : 8\nn2:8:mlx5_0",
    ],
)
def test_a_count_of_slots_is_no_host(tmp_path, text, encoding):
    (tmp_path / "h").write_text(text, encoding=encoding)
    assert saved.read_hostfile(tmp_path / "h") == ("n1", "n2")


SWITCH = b'Switch 4 "S-01" # "a"\n'
SHARP_ENGINE = b'[9] "H-09"[1](9) # "Mellanox Technologies Aggregation Node" lid 9 4xHDR\n'
LOOP = b'[3] "S-01"[4] # "a" lid 1 4xHDR\n[4] "S-01"[3] # "a" lid 1 4xHDR\n'


@pytest.mark.parametrize("heading", ['Switch 4 "S-02" #\xa0"b"', '\x1b[32mSwitch 4 "S-02" # "b"\x1b[0m'])
def test_a_pasted_heading_loses_no_switch(tmp_path, heading):
    ports = [f'[1] "H-0{n}"[1]({n}) # "n{n} mlx5_0" lid {n} 4xHDR\n' for n in (3, 4)]
    (tmp_path / "f").write_bytes(SWITCH + f"{ports[0]}{heading}\n{ports[1]}".encode())
    cables = read_cables(tmp_path / "f")
    assert [(cable.switch, cable.far_name) for cable in cables] == [("a", "n3 mlx5_0"), ("b", "n4 mlx5_0")]


def test_a_cable_from_a_switch_to_itself_is_no_uplink(tmp_path, load):
    others = b'[1] "H-03"[1](3) # "n1 mlx5_0" lid 3 4xHDR\n[2] "S-02"[1] # "spine" lid 2 4xHDR\n'
    (tmp_path / "f").write_bytes(SWITCH + others + LOOP)
    (leaf,) = load(discover(Request(ibnetdiscover=tmp_path / "f", gpus=8))[0]).fabric.leaves
    assert (leaf.name, leaf.uplinks) == ("a", 1)


@pytest.mark.parametrize(
    ("option", "content", "words"),
    [
        ("topology", b"SwitchName=a Nodes=n1\nSwitchName=b Nodes=n[3-", r"f:2: 'n\[3-'.*brackets"),
        ("topology", b"- tree:\n    switches:\n      - switch: a\n        nodes: n[1-999999]", "f:4.*limit"),
        ("topology", b"Include more.conf", "f:1: Include"),
        ("topology", b"- flat: true", "no switch or block"),
        ("topology", b"\x1f\x8b\x08\x00\x00", "compressed file is cut short"),
        ("topology", b"\x7fELF\x02\x01\x01\x00\x00", "not text"),
        ("ibnetdiscover", SWITCH + SHARP_ENGINE, "f: no switch with a cable"),
        ("ibnetdiscover", SWITCH + LOOP, "f: no switch with a cable"),
        ("ibnetdiscover", b"ibwarn: can't open UMAD port", "no switch"),
        ("ibnetdiscover", b'Switch 4 "S-01" # "a"\n[1] "H-02"[1', "f:2: cannot read"),
        ("ibnetdiscover", SWITCH + LOOP + b'Switch 4 "S-02" # "b', "f:4: cannot read"),
        ("ibnetdiscover", LOOP + SWITCH, "f:1: cannot read"),
        ("ibnetdiscover", b"SW 1 2 0x01 4x HDR - CA 3 1 0x03 ( 'a' - 'n1 ml", "f:1: cannot read"),
        ("hostfile", b"n1\n-oProxyCommand", "f:2.*not a host name"),
        ("hostfile", b"n1\nn2 8 gpus", "f:2: cannot tell which words"),
        ("hostfile", b"192.0.2.1 n1", "f:1: cannot tell which words"),
        ("hostfile", b"# none", "names no host"),
    ],
)
def test_a_bad_file_gets_its_line_and_the_way_out(tmp_path, monkeypatch, option, content, words):
    monkeypatch.setenv("PATH", "")  # a fall through to Slurm would end in another error
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(InputError, match=words):
        discover(Request(**{option: tmp_path / "f"}))
