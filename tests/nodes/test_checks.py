"""Plant a fault in one of four nodes, run the real collector there, and read the verdict."""

from pathlib import Path

import pytest

from orchestrator.nodes.answers import Answers
from orchestrator.nodes.checks import CHECKS, judge
from orchestrator.nodes.inspection import Inspection
from tests.nodes.machine import NICS, Machine, bridges, bus_id, cards, chain, inventory, matrix, nvlinks

DATA = Path(__file__).with_name("data")
DOWN = {"state": "1: DOWN", "phys_state": "2: Polling", "rate": "400 Gb/sec (4X NDR)"}


def inspect(outputs, cluster=None, as_job=True):
    answers = Answers.of({f"n{number}": text for number, text in enumerate(outputs, 1)}, {})
    return Inspection(judge(cluster or inventory(), answers.sections, as_job), answers.silent)


def changed(folder, change):
    machine = Machine(serial=3)
    change(machine)
    return machine.output(folder)


def notes(inspection, host, check):
    group = next(group for group in inspection.groups if host in group.hosts)
    return [(note.level, note.text) for note in group.notes if note.check == check]


def smi(**replies):
    return lambda machine: machine.smi.update(replies)


def files(contents):
    return lambda machine: machine.files.update(contents)


def together(*changes):
    return lambda machine: [change(machine) for change in changes]


def narrow(addresses):
    return lambda machine: machine.pci(addresses, current_link_width="8")


def slow(addresses):
    return lambda machine: machine.pci(addresses, current_link_speed="2.5 GT/s PCIe")


def translating(machine):
    machine.pci(chain(0, 0), **{"iommu_group/type": "DMA-FQ"})


def no_peermem(machine):
    machine.remove("sys/module")


VIRTUAL = files({"proc/cpuinfo": "flags\t: fpu hypervisor"})
NO_FABRIC_STATE = smi(fabric="0, N/A, N/A")
FAULTS = {
    "lost GPU": (
        smi(gpus="Unable to determine the device handle for GPU3: Unknown Error\n" + cards(gpus=range(3))),
        ("gpu-missing", None, None), "3 of 4 GPUs",
    ),
    "dead driver": (
        lambda machine: machine.tools.update({"nvidia-smi": "echo NVIDIA-SMI has failed; exit 9"}),
        ("gpu-missing", None, None), "NVIDIA-SMI has failed",
    ),
    "other model": (smi(gpus=cards("NVIDIA H200")), ("node-mismatch", None, None), "inventory says H100-SXM"),
    "MIG": (smi(mig="0, Enabled", nvlinks=nvlinks((0, 18, 18, 18))), ("gpu-mig", None, None), "GPU 0 in MIG"),
    "NVLinks down": (smi(nvlinks=nvlinks((18, 18, 16, 18))), ("slow-nvlink", None, 2), "16 of 18"),
    "NVLink slow": (
        smi(nvlinks=nvlinks().replace("26.562", "13.281", 1)), ("slow-nvlink", None, 0), "13.281 GB/s",
    ),
    "pair without NVLink": (
        smi(topo=matrix(between=lambda *pair: "SYS" if pair == (1, 3) else "NV18")),
        ("slow-nvlink", None, None), "GPUs 1 and 3 are joined by SYS",
    ),
    "fabric not joined": (smi(fabric="0, In Progress, N/A"), ("fabric-manager", None, None), "In Progress"),
    "service failed": (
        together(NO_FABRIC_STATE, lambda machine: machine.tools.update(systemctl="echo failed; exit 3")),
        ("fabric-manager", None, None), "is failed",
    ),
    "ECC": (smi(gpus=cards(ecc=(0, 5, 0, 0))), ("gpu-ecc", None, 1), "5 uncorrected"),
    "remap failed": (smi(remaps=f"{bus_id(2)}, No, Yes"), ("gpu-ecc", None, 2), "could not be remapped"),
    "hot": (smi(clocks="3, 0, 0x0000000000000048"), ("gpu-throttled", None, 3), "heat"),
    "hot, on an old driver": (
        together(lambda machine: machine.smi.pop("clocks"), smi(**{"old-clocks": "1, 0, 0x0000000000000040"})),
        ("gpu-throttled", None, 1), "heat",
    ),
    "in use": (smi(apps=f"{bus_id(1)}, /usr/bin/python3"), ("gpu-busy", None, 1), "by python3"),
    "NIC down": (lambda machine: machine.port("mlx5_10", DOWN), ("link-down", "mlx5_10", None), "Polling"),
    "no subnet manager": (
        lambda machine: machine.port("mlx5_0", {"state": "2: INIT"}), ("link-down", "mlx5_0", None), "INIT",
    ),
    "NIC gone": (
        lambda machine: machine.remove("sys/class/infiniband/mlx5_2"), ("link-down", "mlx5_2", None), "missing",
    ),
    "half rate": (
        lambda machine: machine.port("mlx5_3", {"rate": "200 Gb/sec (2X NDR)"}),
        ("slow-link", "mlx5_3", None), "200 Gb/s, not 400",
    ),
    "NIC's slot narrow": (narrow(chain(1, 1)), ("slow-link", "mlx5_0", None), "x8, not x16"),
    "NIC's slot slow": (slow(chain(1, 1)), ("slow-link", "mlx5_0", None), "2.5 GT/s, not 32"),
    "GPU's slot narrow": (narrow(chain(2, 0)), ("slow-pcie", None, 2), "x8, not x16"),
    "busy GPU's slot slow": (
        together(slow(chain(2, 0)), smi(clocks="2, 99, 0x0")), ("slow-pcie", None, 2), "2.5 GT/s",
    ),
    "NIC in another slot": (
        smi(topo=matrix(["mlx5_1", *NICS[1:]])), ("nic-distance", "mlx5_3", 0), "by NODE, and by PIX on 3 of 4",
    ),
    "ACS": (lambda machine: machine.lspci(bridges([chain(0, 1)[2]])), ("acs-iommu", None, None), "0000:12:01.0"),
    "IOMMU": (translating, ("acs-iommu", None, None), "translates"),
    "no GDR": (no_peermem, ("gdr-unavailable", None, None), "nvidia-peermem is not loaded"),
    "memlock": (lambda machine: setattr(machine, "memlock", "8192"), ("memlock-limit", None, None), "8,192 KiB"),
    "shm": (lambda machine: machine.tools.update(stat="echo 16384 4096"), ("shm-too-small", None, None), "64 MiB"),
    "driver": (smi(gpus=cards(driver="535.1")), ("node-mismatch", None, None), "570.86.15 on 3 of 4"),
    "CUDA": (smi(cuda="CUDA Version : 12.2"), ("node-mismatch", None, None), "CUDA is 12.2"),
    "kernel": (files({"proc/sys/kernel/osrelease": "6.11.0"}), ("node-mismatch", None, None), "kernel is 6.11.0"),
    "firmware": (files({"sys/class/infiniband/mlx5_0/fw_ver": "28.1"}), ("node-mismatch", None, None), "28.1"),
}  # fmt: skip
NO_FAULTS = {
    "idle GPU slows its link": (slow(chain(2, 0)), "PCIe", "not-checked"),
    "slot that can do less": (
        together(narrow(chain(1, 0)), lambda machine: machine.pci(chain(1, 0)[:-1], max_link_width="8")),
        "PCIe", "ok",
    ),
    "slot too small for its NIC": (
        lambda machine: machine.pci(chain(1, 1), current_link_width="8", max_link_width="8"), "PCIe", "advice",
    ),
    "storage NIC down": (lambda machine: machine.port("mlx5_1", DOWN), "NICs", "ok"),
    "NVLinks in new words": (smi(nvlinks=nvlinks().replace("GB/s", "Gbps")), "NVLinks", "not-checked"),
    "power cap": (smi(clocks="0, 100, 0x0000000000000004"), "throttling", "ok"),
    "ECC off": (smi(gpus=cards(ecc=["[N/A]"] * 4)), "ECC", "not-checked"),
    "lspci without root": (lambda machine: machine.lspci(bridges(hidden=True)), "ACS", "not-checked"),
    "ACS on a root port": (lambda machine: machine.lspci(bridges([chain(0, 0)[0]])), "ACS", "ok"),
    "ACS in a VM": (together(VIRTUAL, lambda m: m.lspci(bridges([chain(0, 1)[2]]))), "ACS", "not-checked"),
    "IOMMU in a VM": (together(VIRTUAL, translating), "IOMMU", "not-checked"),
    "made-up bridge in a VM": (together(VIRTUAL, narrow(chain(0, 0)[:2])), "PCIe", "ok"),
    "IOMMU passing": (lambda m: m.pci(chain(0, 0), **{"iommu_group/type": "identity"}), "IOMMU", "ok"),
    "IOMMU on an old kernel": (lambda m: m.pci(chain(0, 0), **{"iommu_group/name": ""}), "IOMMU", "not-checked"),
    "DMA-BUF": (
        together(no_peermem, files({"proc/driver/nvidia/version": "NVIDIA UNIX Open Kernel Module"})), "GDR", "ok",
    ),
    "fabric manager in a container": (
        together(NO_FABRIC_STATE, lambda m: m.tools.update(systemctl="echo inactive", ps="echo nv-fabricmanage")),
        "fabric manager", "ok",
    ),
    "no systemd": (
        together(NO_FABRIC_STATE, lambda m: m.tools.update(systemctl="exit 127")), "fabric manager", "not-checked",
    ),
    "root ignores memlock": (
        together(lambda m: setattr(m, "memlock", "64"), files({"proc/self/status": "CapEff:\t000001ffffffffff"})),
        "locked memory", "advice",
    ),
    "few cores": (lambda machine: machine.remove("sys/devices/system/cpu/cpu1"), "cores", "advice"),
    "little RAM": (files({"proc/meminfo": "MemTotal: 528000000 kB"}), "RAM", "advice"),
    "polling": (lambda m: m.tools.update(ps="echo watch watch -n1 nvidia-smi"), "polling", "advice"),
}  # fmt: skip


def test_healthy_nodes_pass_every_check_and_show_once(healthy, tmp_path):
    inspection = inspect([healthy, healthy, healthy, Machine(serial=9).output(tmp_path)])
    (group,) = inspection.groups
    assert {note.check: note.level for note in group.notes} == dict.fromkeys(
        CHECKS.keys() - {"nccl-tests", "IMEX", "NVLink errors", "xGMI", "NUMA balancing", "RoCE"}, "ok"
    )
    assert list(inspection.lines())[-1] == "PASS: no fault found"


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_named_on_its_node_alone(case, healthy, tmp_path):
    change, place, words = FAULTS[case]
    verdict = inspect([healthy, healthy, changed(tmp_path, change), healthy]).verdict
    assert [(f.host, f.cause, f.nic, f.gpu) for f in verdict.findings] == [("n3", *place)]
    assert words in verdict.findings[0].summary


@pytest.mark.parametrize("case", NO_FAULTS)
def test_a_look_alike_is_no_fault(case, healthy, tmp_path):
    change, check, level = NO_FAULTS[case]
    inspection = inspect([healthy, healthy, changed(tmp_path, change), healthy])
    assert inspection.verdict.status == "pass"
    assert notes(inspection, "n3", check)[-1][0] == level


def test_a_narrow_link_above_a_switch_is_found_for_both_of_its_devices(healthy, tmp_path):
    verdict = inspect([healthy, changed(tmp_path, narrow(chain(0, 0)[:2]))]).verdict
    assert [(f.host, f.nic, f.gpu) for f in verdict.findings] == [("n2", None, 0), ("n2", "mlx5_3", None)]
    assert "at 0000:11:00.0 trained at x8" in verdict.findings[0].summary


def test_a_slot_that_is_narrow_on_every_like_node_was_built_so(tmp_path):
    built = changed(tmp_path, narrow(chain(2, 0)))
    verdict = inspect(
        [built, built, built, built.replace("current_link_width=8", "current_link_width=4")]
    ).verdict
    assert [finding.host for finding in verdict.findings] == ["n4"]
    assert verdict.advice == ("n[1-3]: the slot of GPU 2 trained at x8, not x16, as on its like nodes",)


def test_a_lone_board_without_nvlink_between_two_gpus_is_a_fault(tmp_path):
    verdict = inspect([changed(tmp_path, FAULTS["pair without NVLink"][0])]).verdict
    assert [finding.summary for finding in verdict.findings] == ["GPUs 1 and 3 are joined by SYS, not NVLink"]


def test_bridged_cards_leave_links_inactive_and_are_held_against_their_like(tmp_path):
    def bridged(name, up):
        return changed(tmp_path / name, smi(gpus=cards("NVIDIA H100 PCIe"), nvlinks=nvlinks(up)))

    usual, odd = bridged("usual", (12, 12, 0, 0)), bridged("odd", (8, 12, 0, 0))
    verdict = inspect([usual, usual, odd], inventory(gpu="H100-PCIe")).verdict
    assert [(f.host, f.summary) for f in verdict.findings] == [("n3", "GPU 0 has 8 of 12 NVLinks up")]


def test_links_that_are_down_on_every_node_are_held_against_the_model(tmp_path):
    verdict = inspect([changed(tmp_path, smi(nvlinks=nvlinks((0, 0, 0, 0))))] * 2).verdict
    assert len(verdict.findings) == 8


@pytest.mark.parametrize(
    "change",
    [
        lambda machine: machine.tools.update({"nvidia-smi": "exit 127"}),
        lambda machine: machine.tools.update({"nvidia-smi": "echo Insufficient Permissions; exit 4"}),
        together(smi(gpus=cards(gpus=[0])), lambda machine: machine.links.update({"dev/nvidia9": "denied"})),
    ],
    ids=["no tool", "no privilege", "a cgroup hides GPUs"],
)
def test_gpus_that_cannot_be_seen_neither_pass_nor_fail(change, healthy, tmp_path):
    inspection = inspect([healthy, changed(tmp_path, change)])
    assert (inspection.verdict.status, inspection.verdict.undecided) == ("inconclusive", ("n2",))
    for check in ("GPUs", "NVLinks", "topology", "ECC", "throttling", "GPU processes", "GPU to NIC", "RAM"):
        assert [level for level, _ in notes(inspection, "n2", check)] == ["not-checked"]


def test_an_inventory_without_nics_is_judged_by_those_of_the_like_nodes(healthy, tmp_path):
    odd = changed(tmp_path, lambda machine: machine.port("mlx5_10", DOWN))
    verdict = inspect([healthy, healthy, odd], inventory(nics=[], nic_gbps=None)).verdict
    assert [(f.host, f.cause, f.nic) for f in verdict.findings] == [("n3", "link-down", "mlx5_10")]


def test_nics_listed_out_of_gpu_order_are_pointed_out(healthy):
    verdict = inspect([healthy] * 2, inventory(nics=sorted(NICS))).verdict
    assert verdict.status == "pass"
    assert "GPU 0 reaches mlx5_0 by NODE, and mlx5_3 by PIX. Check the order" in verdict.advice[0]


def test_the_limit_of_an_ssh_session_says_nothing_of_a_slurm_job(healthy):
    inspection = inspect([healthy.replace("=unlimited", "=64")], as_job=False)
    assert notes(inspection, "n1", "locked memory")[0][0] == "not-checked"


def test_an_answer_that_breaks_off_never_passes(healthy):
    inspection = inspect([healthy, healthy[:2000], "This account is not available."])
    assert inspection.verdict.status == "inconclusive"
    assert inspection.silent == {
        "n2": "its answer broke off",
        "n3": "it said 'This account is not available.'",
    }


def test_the_odd_node_is_shown_apart_with_only_what_differs(healthy, tmp_path):
    odd = changed(tmp_path, FAULTS["half rate"][0])
    text = "\n".join(inspect([healthy, odd, healthy, healthy]).lines())
    assert text.startswith("n[1,3-4]: 3 nodes, 4 x H100-SXM, 4 x 400 Gb/s\n")
    apart = text.split("\n\n")[1].splitlines()
    assert apart[0] == "n2: 1 node, as above but for"
    assert apart[1].split() == ["FAULT", "NICs", "mlx5_3", "runs", "at", "200", "Gb/s,", "not", "400"]
    assert len(apart) == 3


def test_a_real_h200_passes_when_idle_and_is_in_use_when_busy():
    """The collector's output on a virtual machine with one H200: as root, and as nobody under load."""
    cluster = inventory("n1", gpu="H200-SXM", gpus=1, nics=[], nic_gbps=None)
    idle, busy = (inspect([(DATA / f"h200-{state}.txt").read_text()], cluster) for state in ("idle", "busy"))
    assert idle.verdict.status == "pass"
    assert notes(idle, "n1", "GPUs") == [("ok", "1 x NVIDIA H200")]
    assert notes(idle, "n1", "PCIe")[0][0] == "ok"
    assert idle.verdict.advice == ("n1: RAM is under twice the GPUs' 140 GiB",)
    assert [finding.summary for finding in busy.verdict.findings] == ["GPU 0 is in use by python"]
