"""The made-up node of `machine.py`, rebuilt as each of the other platforms."""

from tests.nodes.machine import GPUS, NICS, Machine, cards, chain

RACK = "7b2c1e52-55aa-4a51-9c37-0e1f2a3b4c5d"
NO_RACK = "00000000-0000-0000-0000-000000000000"
EFA = [f"rdmap{16 * (gpu + 1) + 4 + part}s0" for gpu in GPUS for part in (0, 1)]
HIP_ORDER = (2, 0, 3, 1)  # the slot of each of HIP's GPUs
GIDS = ["fe80:0000:0000:0000:0202:c9ff:fe00:0001"] * 2 + ["0000:0000:0000:0000:0000:ffff:0a00:0001"] * 2


def clique(uuid=RACK, number=7):
    return "\n".join(f"{gpu}, {uuid}, {number}" for gpu in GPUS)


def nvlink5(counts=()):
    """`counts` are those of one link of GPU 2."""
    healthy = {"Tx packets": 99, "Symbol Errors": 0, "Link recovery failed events": 0, "Raw Errors": 412}
    healthy |= {"FEC Errors - 0": 36_000_000_000, "Tx discards": 0}
    return "\n".join(
        f"GPU {gpu}: NVIDIA GB200 (UUID: GPU-{gpu})\n"
        + "\n".join(
            f"\t Link 0: {name}: {n}" for name, n in (healthy | dict(counts if gpu == 2 else ())).items()
        )
        for gpu in GPUS
    )


def tray():
    machine = Machine()
    machine.remove("proc/driver/nvidia-nvswitch")
    machine.files["dev/nvidia-caps-imex-channels/channel0"] = ""
    machine.smi |= {"gpus": cards("NVIDIA GB200"), "clique": clique(), "nvlink-errors": nvlink5()}
    return machine


def data_direct(as_root=True):
    """The ports hang off the CPU. NIC n reaches GPU 3 - n through a function below that GPU's switch."""
    machine = tray()
    machine.remove("sys/class/infiniband")
    del machine.smi["topo"]
    for gpu in GPUS:
        nic, serial = f"mlx5_{3 - gpu}", f"SN\x04MT23V3 {gpu:032x}VA\x03MLX"
        machine.add_nic(nic, [f"000{4 - gpu}:00:00.0", f"000{4 - gpu}:01:00.0"], 800)
        machine.plug(chain(gpu, 1))
        machine.pci(chain(gpu, 1), vendor="0x15b3", device="0x2100", **{"vpd": serial} if as_root else {})
        machine.pci([f"000{4 - gpu}:00:00.0", f"000{4 - gpu}:01:00.0"], **{"vpd": serial} if as_root else {})
    return machine


def roce():
    machine = Machine()
    for nic in NICS:
        machine.port(nic, {"link_layer": "Ethernet", "gid_attrs/ndevs/0": f"eth_{nic}"})
        for index, gid in enumerate(GIDS):
            machine.port(
                nic, {f"gids/{index}": gid, f"gid_attrs/types/{index}": ("IB/RoCE v1", "RoCE v2")[index % 2]}
            )
        machine.files[f"sys/class/net/eth_{nic}/mtu"] = "9000"
        machine.files[f"sys/class/infiniband/{nic}/tc/1/traffic_class"] = "Global tclass=106"
    pauses(machine, 0)
    return machine


def pauses(machine, count):
    machine.tools["ethtool"] = (
        f"echo 'NIC statistics:'; echo '     rx_bytes: 5'; n=0; [ $2 = eth_mlx5_3 ] && n={count}\n"
        'echo "     tx_prio3_pause: $n"; echo "     tx_prio3_pause_duration: $n"'
    )


def efa():
    """Two devices beside each GPU, which nvidia-smi does not list, and one that manages the NVSwitches."""
    machine = Machine()
    machine.remove("sys/class/infiniband")
    machine.remove("sys/module")
    machine.files["sys/bus/pci/drivers/efa/bind"] = ""
    for index, name in enumerate(EFA):
        *above, own = chain(index // 2, 1)
        machine.add_nic(name, [*above, f"{own[:-1]}{index % 2}"], 200)
        machine.port(name, {"link_layer": "Unknown"})
        machine.links[f"sys/class/infiniband/{name}/device/driver"] = "sys/bus/pci/drivers/efa"
    machine.add_nic("ibp115s0f0", ["0000:80:01.0", "0000:81:00.0"], 100)
    machine.pci(["0000:80:01.0", "0000:81:00.0"], vpd="VA\x20MLX:MN=MLNX:SMDL=SW_MNG")
    return machine


def amd(tool="amd-smi", ecc=(0, 0, 0, 0), cut_off=None):
    """nvidia-smi is in its image, and finds no driver. `ecc` goes by slot, and `cut_off` by HIP's number."""
    machine = Machine()
    machine.remove("proc/driver")
    machine.remove("sys/module")
    machine.tools["nvidia-smi"] = "echo 'NVIDIA-SMI has failed'; exit 9"
    nodes = "sys/class/kfd/kfd/topology/nodes"
    machine.files[f"{nodes}/0/properties"] = "cpu_cores_count 16\nsimd_count 0\nlocation_id 0\ndomain 0"
    for gpu, slot in enumerate(HIP_ORDER):
        machine.pci(chain(slot, 0), vendor="0x1002", **{"class": "0x120000"})
        place = int(chain(slot, 0)[-1][5:7], 16) << 8
        machine.files[f"{nodes}/{gpu + 1}/properties"] = f"simd_count 1216\nlocation_id {place}\ndomain 0"
        for other in GPUS:
            kind = 2 if other == gpu or cut_off in (gpu, other) else 11
            machine.files[f"{nodes}/{gpu + 1}/io_links/{other}/properties"] = f"type {kind}\nnode_to {other}"
    static = "".join(
        f"GPU: {slot}\n    ASIC:\n        MARKET_NAME: AMD Instinct MI300X\n        ASIC_SERIAL: 0xFEED{slot}\n"
        f"    BUS:\n        BDF: {chain(slot, 0)[-1]}\n        PCIE_INTERFACE_VERSION: Gen 5\n"
        "    DRIVER:\n        VERSION: 6.10.5\n    VRAM:\n        SIZE: 196592 MB\n\n"
        for slot in GPUS
    )
    errors = "".join(
        f"GPU: {slot}\n    ECC:\n        TOTAL_UNCORRECTABLE_COUNT: {ecc[slot]}\n" for slot in GPUS
    )
    older = "Driver version: 6.10.5\n" + "".join(
        f"GPU[{slot}]\t\t: Card series: \t\tAMD Instinct MI300X\nGPU[{slot}]\t\t: PCI Bus: {chain(slot, 0)[-1]}\n"
        f"GPU[{slot}]\t\t: VRAM Total Memory (B): 206141652992\n"
        for slot in GPUS
    )
    machine.tools[tool] = (
        f"case $1 in static) echo '{static}';; metric) echo '{errors}';; *) echo '{older}';; esac"
    )
    return machine
