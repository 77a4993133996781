"""Output of real tools on other people's machines."""

import re

import pytest

from orchestrator.config.loading import load_inventory
from orchestrator.nodes import devices, nvidia, saved
from orchestrator.nodes.answers import Answers
from orchestrator.nodes.cabling import with_hosts
from orchestrator.nodes.check import check_cabling
from orchestrator.nodes.discover import Request, discover
from orchestrator.nodes.discover.slurm import read_gres
from orchestrator.nodes.discover.survey import Gres
from orchestrator.nodes.facts import Node
from orchestrator.nodes.pairing import pair
from orchestrator.nodes.peers import Peers
from orchestrator.topology import Port, Topology
from orchestrator.topology.ibnetdiscover import read_cables
from tests.nodes.machine import Machine


def collected(tmp_path, **replies):
    """The node as busbw sees it, after the collector's own filters."""
    machine = Machine()
    machine.smi |= replies
    return Answers.of({"n1": machine.output(tmp_path)}, {}).sections["n1"]


@pytest.mark.parametrize(
    ("name", "gpus", "between", "nics"),
    [
        ("topo_ansi_8gpu_nics.txt", 8, "NV18", [3, 5, 4, 0, 7, 9, 8, 6]),
        ("topo_b200_8nic_spaces.txt", 8, "NV18", [0, 1, 2, 3, 4, 5, 6, 7]),
        ("topo_2gpu_no_nics.txt", 2, "PHB", []),
    ],
)
def test_topology_matrices(samples, tmp_path, name, gpus, between, nics):
    sections = collected(tmp_path, topo=(samples / name).read_text())
    names = sorted({nic for _, nic in Node(sections).matrix if isinstance(nic, str)})
    port = (
        "device={}\tport=1\tstate=4: ACTIVE\trate=400\tlink_layer=InfiniBand\tpath=pci0000:00/0000:01:00.0\n"
    )
    node = Node(sections | {"ports": "".join(map(port.format, names)) + "exit 0"})
    assert list(node.gpu_paths().values()) == [between] * (gpus * (gpus - 1) // 2)
    assert pair(Peers({node: 1}), gpus).nics == tuple(f"mlx5_{number}" for number in nics)


@pytest.mark.parametrize(
    ("name", "gpus", "rate"),
    [("nvlink_s_a100_8gpu.txt", 8, 25), ("nvlink_s_h100_pcie_inactive.txt", 2, 26.562)],
)
def test_nvlink_status(samples, tmp_path, name, gpus, rate):
    node = Node(collected(tmp_path, nvlinks=(samples / name).read_text()))
    assert node.nvlinks == {gpu: [rate] * 12 for gpu in range(gpus)}


def test_nvlink_errors(samples):
    errors = nvidia.read_nvlink_errors((samples / "nvlink_e_h100_excerpt.txt").read_text())
    assert {gpu: dict(counts) for gpu, counts in errors.items()} == {
        0: {f"NVLink {kind} Errors": 0 for kind in ("Replay", "Recovery", "CRC")}
    }


@pytest.mark.parametrize(
    ("name", "functions"), [("lspci_h100_switch_gpu_nic.txt", 6), ("lspci_width_downgraded.txt", 3)]
)
def test_lspci_shows_no_redirection(samples, name, functions):
    text = (samples / name).read_text()
    assert list(devices.read_acs(text).values()) == [False] * functions
    assert any(devices.read_acs(text.replace("ReqRedir-", "ReqRedir+")).values())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("scontrol_node_a100.txt", [Gres(8, ("a100",))]),
        ("scontrol_node_gres_socket_excerpt.txt", [Gres(8, ("l4",))]),
        ("slurm_nodes_tabs.conf", [Gres(8), Gres(8), Gres(10), Gres(4), Gres(8)]),
        ("sinfo_pipe_all_fields.txt", [Gres(8, ("gen",))] * 3 + [Gres(2, ("gen",))]),
    ],
)
def test_gres_as_slurm_prints_it(samples, name, expected):
    assert list(map(read_gres, re.findall(r"gpu:[^\s|]+", (samples / name).read_text()))) == expected


def test_hostfiles(samples):
    assert saved.read_hostfile(samples / "hostfile_ips.txt") == ("192.168.50.2", "192.168.50.3")
    assert (
        saved.read_hostfile(samples / "hostfile_dns_names.txt")[1] == "rocm-workload-1.rocm-workload-headless"
    )


@pytest.mark.parametrize(
    ("name", "hosts", "leaves"),
    [
        ("topology_block_generated.conf", 72, [18] * 4),
        ("topology_tree_block_flat.yaml", 4, [2, 2]),
        ("topology_tree_ranges.conf", 79, [18, 18, 17, 1, 18, 7]),  # one host is on two switches
        ("topology_tree_slurm_tests.conf", 40, [8] * 5),
        ("ibnetdiscover_ports_format.txt", 3, [2, 1]),
    ],
)
def test_saved_files_become_inventories(samples, tmp_path, name, hosts, leaves):
    option = "topology" if name.startswith("topology") else "ibnetdiscover"
    (tmp_path / "c.yaml").write_text(discover(Request(**{option: samples / name}))[0])
    cluster = load_inventory(tmp_path / "c.yaml")
    groups = cluster.fabric.nvlink_domains if name.startswith("topology_block") else cluster.fabric.leaves
    assert (len(cluster.hosts), [len(group.hosts) for group in groups]) == (hosts, leaves)


def test_a_real_fat_tree(samples, tmp_path):
    path = samples / "ibnetdiscover_ndr_fat_tree.txt"
    cabling = with_hosts(read_cables(path))
    assert (len(cabling.uplinks), len(cabling.leaves), len(cabling.by_host)) == (40, 31, 121)
    verdict = check_cabling(path).verdict
    assert [f.host for f in verdict.findings if f.cause != "bad-uplink"] == ["b08-p1-dgx-08-c01"] * 2
    assert len([f for f in verdict.findings if f.cause == "bad-uplink"]) == 12
    assert "no cable for HCA-5 of a05-" in verdict.doubts[0]
    names = "HCA-1=mlx5_0,HCA-2=mlx5_1,HCA-5=mlx5_4,HCA-6=mlx5_5"
    for options, leaves in (({}, 13), ({"nic_names": names}, 31)):
        (tmp_path / "c.yaml").write_text(discover(Request(ibnetdiscover=path, **options))[0])
        cluster = load_inventory(tmp_path / "c.yaml")
        assert len(cluster.fabric.leaves) == leaves
        topology = Topology(cluster)
        assert topology.switches[topology.leaf_of[Port("a08-p1-dgx-04-c01", "mlx5_5")]].uplinks == 16


@pytest.mark.parametrize("name", ["ibnetdiscover.txt", "ibnetdiscover-ports.txt"])
def test_the_faults_planted_in_a_simulated_fabric(ib_samples, name):
    slow, uplink = check_cabling(ib_samples / name).verdict.findings
    assert (slow.host, slow.nic, "1xHDR" in slow.summary) == ("node03", "mlx5_0", True)
    assert uplink.summary.startswith("leaf2 port 7 to spine2 port 3 runs at 4xEDR")
