"""`discover`, `check` and the counters on NVL72, RoCE, EFA and AMD, through the real collector."""

import pytest

from orchestrator.config.loading import load_inventory
from orchestrator.launchers import slurm_client
from orchestrator.model import Finding, Verdict
from orchestrator.nodes import discover, saved, snapshot
from orchestrator.nodes.answers import Answers
from orchestrator.nodes.checks import judge
from orchestrator.nodes.checks.domains import judge_domains
from orchestrator.nodes.discover.slurm import survey_slurm
from orchestrator.nodes.discover.survey import Survey
from orchestrator.nodes.discover.writing import inventory_text
from orchestrator.nodes.evidence import with_evidence
from orchestrator.nodes.facts import Node
from orchestrator.nodes.inspection import Inspection
from orchestrator.nodes.pairing import pair
from orchestrator.nodes.peers import Peers
from orchestrator.store import Run, Setup
from tests.nodes import platforms
from tests.nodes.machine import NICS, inventory
from tests.nodes.platforms import EFA, HIP_ORDER, NO_RACK, RACK, clique, nvlink5

HOSTS = ("n1", "n2", "n3", "n4")
AMD_NICS = [NICS[slot] for slot in HIP_ORDER]
CLUSTERS = {
    "tray": {"gpu": "GB200", "fabric": {"nvlink_domains": [{"name": "r1", "hosts": "n[1-4]"}]}},
    "roce": {"fabric": {"kind": "roce"}},
    "efa": {"nics": EFA, "nic_gbps": 200, "fabric": {"kind": "efa"}},
    "amd": {"gpu": "MI300X", "nics": AMD_NICS},
}


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    def sections(machine):
        return Answers.of({"n": machine.output(tmp_path_factory.mktemp("node"))}, {}).sections["n"]

    return sections


@pytest.fixture(scope="module")
def good(told):
    return {name: told(getattr(platforms, name)()) for name in CLUSTERS}


@pytest.fixture
def discovered(tmp_path):
    def load(answers, silent=(), **more):
        asked = {host: {name: own[name] for name in discover.SECTIONS} for host, own in answers.items()}
        replies = Answers(asked, dict.fromkeys(silent, "busy"))
        text = inventory_text(
            Survey((*answers, *silent), ["a test"], {"kind": "slurm"}, answers=replies, **more)
        )
        (tmp_path / "c.yaml").write_text(text)
        return load_inventory(tmp_path / "c.yaml"), text

    return load


@pytest.fixture
def check(good):
    def verdict(platform, n3=None, rest=None, as_job=True, **changes):
        cluster = inventory(**CLUSTERS[platform] | changes)
        sections = dict.fromkeys(HOSTS, rest or good[platform]) | ({"n3": n3} if n3 else {})
        return Inspection(judge(cluster, sections, as_job), {}, judge_domains(cluster, sections)).verdict

    return verdict


def places(verdict):
    return [(each.host, each.cause, each.nic, each.gpu) for each in verdict.findings]


def in_clique(sections, *ids):
    return sections | {"clique": f"{clique(*ids)}\nexit 0"}


def racks(cluster):
    return {domain.name: " ".join(domain.hosts) for domain in cluster.fabric.nvlink_domains}


@pytest.mark.parametrize("platform", CLUSTERS)
def test_healthy_nodes_pass_with_the_inventory_that_discover_writes(platform, good, check, discovered):
    cluster, _ = discovered(dict.fromkeys(HOSTS, good[platform]))
    stated = inventory(**CLUSTERS[platform])
    assert [(kind.gpus, kind.nics, kind.nic_gpus) for kind in cluster.kinds] == [
        (4, stated.kinds[0].nics, ())
    ]
    assert (cluster.fabric.kind, bool(racks(cluster))) == (stated.fabric.kind, platform == "tray")
    verdict = check(platform)
    assert (verdict.status, [line for line in verdict.advice if "RAM" not in line]) == ("pass", [])


# Every port


@pytest.mark.parametrize(
    ("rows", "nics", "nic_gpus"),
    [
        (["SYS SYS PIX PIX", "PIX PIX SYS SYS"], "c d a b", ()),
        (["PXB PXB PXB PXB", "PXB PXB PXB PXB"], "a b c d", ()),
        (
            ["PIX PIX SYS SYS", "NODE NODE SYS SYS", "SYS SYS PIX PIX", "SYS SYS NODE NODE"],
            "a b c d",
            (0, 0, 2, 2),
        ),
        (["NODE SYS", "PIX SYS", "SYS NODE", "SYS PIX"], "a b", (1, 3)),
        (["PIX PIX NODE NODE", "NODE NODE PIX NODE", "NODE NODE NODE PIX"], "a c d", ()),
        (
            ["PIX PIX NODE NODE NODE", "NODE NODE PIX PIX NODE", "NODE NODE NODE NODE PIX"],
            "a b c d e",
            (0, 0, 1, 1, 2),
        ),
    ],
)
def test_every_port_is_kept_and_its_gpu_is_stated_where_order_does_not_tell(rows, nics, nic_gpus):
    names = "abcde"[: len(rows[0].split())]
    port = "device={}\tport=1\tstate=4: ACTIVE\trate=200\tlink_layer=Ethernet\tpath=pci0000:00/0000:01:00.0\n"
    topo = [" ".join([*(f"GPU{gpu}" for gpu in range(len(rows))), *names, "CPU Affinity"])]
    topo += [f"GPU{gpu} {'NV1 ' * len(rows)}{row}" for gpu, row in enumerate(rows)]
    node = Node({"ports": "".join(map(port.format, names)) + "exit 0", "topo": "\n".join([*topo, "exit 0"])})
    pairing = pair(Peers({node: 1}), len(rows))
    assert (" ".join(pairing.nics), pairing.nic_gpus) == (nics, nic_gpus)


def test_data_direct_places_a_nic_by_its_other_function_and_says_when_it_cannot(told, discovered):
    sections = told(platforms.data_direct())
    assert "0" * 30 not in sections["vpd"]
    (group,) = judge(inventory("n1", gpu="GB200", nics=[]), {"n1": sections})
    levels = {note.check: note.level for note in group.notes}
    assert (levels["GPU to NIC"], levels["ACS"]) == ("ok", "not-checked")
    assert discovered({"n1": sections})[0].kinds[0].nics == ("mlx5_3", "mlx5_2", "mlx5_1", "mlx5_0")
    cluster, text = discovered({"n1": told(platforms.data_direct(as_root=False))})
    assert len(cluster.kinds[0].nics) == 4
    assert "UNKNOWN: which GPU each reaches by Data Direct" in text


def test_a_manager_of_nvswitches_is_no_nic(good):
    assert "ibp115s0f0" in good["efa"]["ports"]
    assert list(Node(good["efa"]).ports) == EFA


def test_a_gpus_second_port_is_checked_too(told, check):
    machine = platforms.efa()
    machine.remove(f"sys/class/infiniband/{EFA[3]}")
    assert places(check("efa", told(machine))) == [("n3", "link-down", EFA[3], None)]
    swapped = [EFA[0], EFA[3], EFA[2], EFA[1], *EFA[4:]]
    assert sum("Check the order" in line for line in check("efa", nics=swapped).advice) == 2


def test_an_inventory_of_the_wrong_kind_gets_advice_and_efas_stated_rate_is_no_fault(check):
    verdict = check("efa", fabric={}, nic_gbps=400)
    assert verdict.status == "pass"
    assert "set `fabric.kind: efa`" in verdict.advice[0]


# NVLink domains


def test_cliques_become_domains_and_blocks_name_them_and_place_the_silent(good, discovered):
    other = in_clique(good["tray"], RACK, 8)
    answers = {
        "a1": good["tray"],
        "a2": good["tray"],
        "a3": in_clique(other, NO_RACK, 0),
        "b1": other,
        "b2": other,
    }
    cluster, text = discovered(answers)
    assert racks(cluster) == {"nvl1": "a1 a2", "nvl2": "b1 b2"}
    assert "UNKNOWN: the NVLink domains of a3" in text
    blocks = saved.Topology({}, {"nvl1": ("a1", "a2", "a3", "a4")})
    cluster, text = discovered(answers, ["a4"], topology=blocks, gpus=4)
    assert (racks(cluster), cluster.fabric.leaves) == ({"nvl1": "a1 a2 a3 a4", "nvl2": "b1 b2"}, ())
    assert "ODD: the GPUs of a3" in text


def test_neither_blocks_nor_fabric_ids_make_a_domain_of_hgx_boards(good, discovered):
    boards = dict.fromkeys(HOSTS, in_clique(good["roce"]))
    cluster, _ = discovered(boards, ["n5"], topology=saved.Topology({}, {"b": (*HOSTS, "n5")}), gpus=4)
    assert (racks(cluster), cluster.fabric.leaves) == ({}, ())
    assert judge_domains(cluster, boards) == ()


def test_slurm_gives_both_its_tree_and_its_blocks(monkeypatch):
    replies = {
        "topoconf": "- {topology: nvl, block: {a: b}}\n- {topology: ib, tree: {a: b}}",
        "nvl": "BlockName=r1 BlockIndex=0 Nodes=n[1-2] BlockSize=2",
        "ib": "SwitchName=s1 Level=0 Nodes=n[1-2]",
        "config": "",
    }
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.setattr(slurm_client, "ask", lambda *argv, **_: replies.get(argv[-1], "n1|p|idle|gpu:4"))
    assert survey_slurm(None, None).topology == saved.Topology({"s1": ("n1", "n2")}, {"r1": ("n1", "n2")})


@pytest.mark.parametrize("ids", [(RACK, 8), (NO_RACK, 0)])
def test_a_tray_that_has_left_its_clique_is_named(good, check, ids):
    assert places(check("tray", in_clique(good["tray"], *ids))) == [("n3", "nvlink-unused", None, None)]


def test_domains_that_differ_from_the_inventorys_blame_no_node(good, check):
    split = dict.fromkeys(HOSTS, good["tray"]) | dict.fromkeys(HOSTS[2:], in_clique(good["tray"], RACK, 8))
    (note,) = judge_domains(inventory(**CLUSTERS["tray"]), split)
    assert (note.level, note.vital) == ("not-checked", True)
    assert check("tray", rest=in_clique(good["tray"], NO_RACK, 0)).status == "inconclusive"
    assert "Add them to `fabric.nvlink_domains`" in check("tray", fabric={}).advice[0]
    halves = [{"name": "a", "hosts": "n[1-2]"}, {"name": "b", "hosts": "n[3-4]"}]
    assert "a and b are one clique" in check("tray", fabric={"nvlink_domains": halves}).advice[0]


def test_missing_imex_is_a_fault_only_where_a_job_would_lack_what_its_like_have(told, check):
    machine = platforms.tray()
    machine.remove("dev/nvidia-caps")
    machine.tools["systemctl"] = "echo inactive; exit 3"
    without = told(machine)
    verdict = check("tray", without)
    assert (places(verdict), len(verdict.findings[0].evidence)) == (
        [("n3", "imex-unavailable", None, None)],
        1,
    )
    for verdict in (check("tray", rest=without), check("tray", without, as_job=False)):
        assert (verdict.status, len(verdict.advice)) == ("pass", 2)


def test_only_a_failed_recovery_among_nvlinks_counters_is_a_fault(told, check):
    machine = platforms.tray()
    machine.smi["nvlink-errors"] = nvlink5({"Symbol Errors": 3})
    verdict = check("tray", told(machine))
    assert (verdict.status, verdict.advice) == ("pass", ("n3: GPU 2 counts Symbol Errors 3",))
    machine.smi["nvlink-errors"] = nvlink5({"Link recovery failed events": 1})
    assert places(check("tray", told(machine))) == [("n3", "slow-nvlink", None, 2)]


# RoCE


def test_roce_ports_that_differ_where_it_matters_are_named(told, check):
    machine = platforms.roce()
    for index in (2, 3):
        machine.remove(f"sys/class/infiniband/mlx5_0/ports/1/gid_attrs/types/{index}")
    machine.files |= {"sys/class/net/eth_mlx5_2/mtu": "1500", "sys/class/net/eth_mlx5_10/mtu": "4200"}
    machine.files["sys/class/infiniband/mlx5_3/tc/1/traffic_class"] = ""
    odd = told(machine)
    assert {each.nic: (each.cause, each.summary) for each in check("roce", odd).findings} == {
        "mlx5_0": (
            "gid-index",
            "the GID of mlx5_0 is RoCE v2 link-local, and RoCE v2 IPv4 on 3 of 4 like nodes",
        ),
        "mlx5_2": ("node-mismatch", "the RoCE MTU of mlx5_2 is 1024, and 4096 on 3 of 4 like nodes"),
        "mlx5_3": ("node-mismatch", "the traffic class of mlx5_3 is 0, and 106 on 3 of 4 like nodes"),
    }
    verdict = check("roce", odd, env={"NCCL_IB_TC": "106", "NCCL_IB_GID_INDEX": "3"})
    assert [each.nic for each in verdict.findings] == ["mlx5_0", "mlx5_2"]
    assert "no GID at index 3" in verdict.findings[0].summary


# AMD


def test_amd_gpus_are_numbered_as_hip_numbers_them(told, good, check):
    assert "FEED" not in good["amd"]["amd"]
    assert places(check("amd", told(platforms.amd(ecc=(0, 0, 0, 5))))) == [("n3", "gpu-ecc", None, 2)]
    cut = told(platforms.amd(cut_off=1))
    assert places(check("amd", cut)) == [("n3", "slow-nvlink", None, 1)]
    assert len(check("amd", rest=cut, hardware={"MI300X": {"nvlinks": 3}}).findings) == len(HOSTS)


def test_rocm_smi_tells_the_same_and_a_broken_tool_blames_no_gpu(told, good, check):
    def facts(sections):
        return [(card.address, card.name, card.memory_mib, card.driver) for card in Node(sections).cards]

    assert facts(told(platforms.amd("rocm-smi"))) == facts(good["amd"])
    assert facts(good["amd"])[0] == ("0000:33:00.0", "AMD Instinct MI300X", 196592, "6.10.5")
    verdict = check("amd", good["amd"] | {"amd": "ImportError: no amdsmi\nexit 1"})
    assert (verdict.status, verdict.undecided) == ("inconclusive", ("n3",))


# Counters


@pytest.fixture
def evidence(good, told, tmp_path):
    def of(platform, machine, *findings, rest=None):
        cluster = inventory(**CLUSTERS[platform])
        run = Run.create(tmp_path / "run", Setup(kind="hunt", inventory=cluster, engine="probe-gpu"))
        before = dict.fromkeys(HOSTS, good[platform])
        after = dict.fromkeys(HOSTS, rest or good[platform]) | {"n3": told(machine)}
        for moment, answers in (("before", before), ("after", after)):
            kept = {
                host: {name: own[name] for name in snapshot.SECTIONS[moment]} for host, own in answers.items()
            }
            Answers(kept).save(run.nodes_file(moment))
        verdict = Verdict(tuple(Finding(cause, "", "", **place) for cause, place in findings))
        return [list(finding.evidence) for finding in with_evidence(verdict, run).findings]

    return of


def test_congestion_is_evidence_on_a_nic_only_where_it_stands_out(told, evidence):
    machine = platforms.roce()
    for nic in NICS:
        machine.port(nic, {"hw_counters/np_cnp_sent": "100", "hw_counters/rp_cnp_handled": "10"})
    rest = told(machine)
    machine.port("mlx5_3", {"hw_counters/rp_cnp_handled": "900", "hw_counters/roce_adp_retrans_to": "4"})
    platforms.pauses(machine, 5000)
    findings = ("slow-link", {"host": "n3", "nic": "mlx5_3"}), ("slow-network", {})
    nic, fabric = evidence("roce", machine, *findings, rest=rest)
    assert nic == [
        "mlx5_3: roce_adp_retrans_to rose by 4 during the run",
        "mlx5_3: rp_cnp_handled rose by 900 during the run, and by 10 on the median NIC",
        "mlx5_3: tx_prio3_pause rose by 5,000 during the run, and by 0 on the median NIC",
    ]
    assert "all NICs: np_cnp_sent rose by 1,600 during the run" in fabric


def test_on_efa_a_slow_gpu_gets_the_counters_of_its_own_devices(evidence):
    machine = platforms.efa()
    for device in (EFA[0], EFA[3]):
        machine.port(device, {"hw_counters/retrans_timeout_events": "12"})
    place = {"host": "n3", "gpu": 1}
    assert evidence("efa", machine, ("slow-link", place), ("slow-nvlink", place)) == [
        [f"{EFA[3]}: retrans_timeout_events rose by 12 during the run"],
        [],
    ]


def test_a_slow_domain_gets_the_sum_of_its_nvlink_counters(evidence):
    machine = platforms.tray()
    machine.smi["nvlink-errors"] = nvlink5({"Tx discards": 6, "Raw Errors": 900})
    assert evidence("tray", machine, ("slow-nvswitch", {"domain": "r1"})) == [
        ["the GPUs of r1: NVLink Tx discards rose by 6 during the run"]
    ]
