"""A made-up GPU node for the real collector: a sysfs tree, and stand-ins for the tools that it calls."""

import os
import re
import subprocess
from dataclasses import dataclass, field

from orchestrator.config.inventory import Inventory
from orchestrator.nodes import collect

SMI = """#!/bin/bash
here=${0%/*}
case $* in
  *vbios*) name=gpus ;; *clocks_event*) name=clocks ;; *clocks_throttle*) name=old-clocks ;;
  *mig.mode*) name=mig ;; *cliqueId*) name=clique ;;
  *fabric.state*) name=fabric ;; *remapped*) name=remaps ;; *compute-apps*) name=apps ;;
  "nvlink -s") name=nvlinks ;; "nvlink -e") name=nvlink-errors ;; "topo -m") name=topo ;; -q*) name=cuda ;;
esac
[[ -e $here/$name.txt ]] || { echo 'Field is not a valid field to query.'; exit 2; }
printf '%s\\n' "$(<"$here/$name.txt")"
"""
FULL = {"current_link_speed": "32.0 GT/s PCIe", "current_link_width": "16"}
FULL |= {"max_link_speed": "32.0 GT/s PCIe", "max_link_width": "16"}
NICS = ["mlx5_3", "mlx5_0", "mlx5_10", "mlx5_2"]  # in GPU order; mlx5_1 is for storage
GPUS = range(4)


def chain(gpu, part):
    """The addresses from a root port, through a PCIe switch, to a GPU (part 0) or its NIC (part 1)."""
    bus = 0x10 * (gpu + 1)
    above = [f"0000:{bus:02x}:01.0", f"0000:{bus + 1:02x}:00.0", f"0000:{bus + 2:02x}:0{part}.0"]
    return [*above, f"0000:{bus + 3 + part:02x}:00.0"]


def bus_id(gpu):
    return "0000" + chain(gpu, 0)[-1].upper()


def inventory(hosts="n[1-4]", **changes):
    nodes = {"hosts": hosts, "gpu": "H100-SXM", "gpus": 4, "nics": NICS, "nic_gbps": 400}
    nodes |= {key: changes.pop(key) for key in list(changes) if key in nodes}
    return Inventory.model_validate({"nodes": [nodes], **changes})


def matrix(nics=NICS, between=lambda gpu, other: "NV18"):
    names = sorted([*NICS, "mlx5_1"])
    heading = [*(f"GPU{gpu}" for gpu in GPUS), *(f"NIC{index}" for index in range(len(names)))]
    lines = ["\t\x1b[4m" + "\t".join([*heading, "CPU Affinity", "NUMA Affinity"]) + "\x1b[0m"]
    for gpu in GPUS:
        paths = [" X " if other == gpu else between(*sorted((gpu, other))) for other in GPUS]
        paths += ["PIX" if name == nics[gpu] else "NODE" for name in names]
        lines.append("\t".join([f"GPU{gpu}", *paths, "0-15", "0"]))
    legend = [f"  NIC{index}: {name}" for index, name in enumerate(names)]
    return "\n".join([*lines, "", "Legend:", "  X    = Self", "", "NIC Legend:", *legend])


def nvlinks(up=(18, 18, 18, 18)):
    return "\n".join(
        f"GPU {gpu}: A GPU (UUID: GPU-{os.urandom(4).hex()})\n"
        + "\n".join(
            f"\t Link {link}: {'26.562 GB/s' if link < count else '<inactive>'}" for link in range(18)
        )
        for gpu, count in enumerate(up)
    )


def cards(name="NVIDIA H100 80GB HBM3", driver="570.86.15", ecc=(0, 0, 0, 0), gpus=GPUS):
    return "\n".join(f"{gpu}, {bus_id(gpu)}, 81559, {driver}, 96.00.74, {ecc[gpu]}, {name}" for gpu in gpus)


def bridges(redirecting=(), hidden=False):
    lines = []
    for address in sorted({address for gpu in GPUS for part in (0, 1) for address in chain(gpu, part)[:-1]}):
        flag = "+" if address in redirecting else "-"
        control = f"\t\tACSCtl:\tSrcValid{flag} TransBlk- ReqRedir{flag} CmpltRedir{flag} UpstreamFwd{flag}"
        lines += [f"{address} PCI bridge: A switch", "\tCapabilities: <access denied>" if hidden else control]
    return "\n".join(lines)


@dataclass
class Machine:
    """Healthy, until a test changes its `files` (by path under /), `smi` replies or `tools`."""

    serial: int = 0
    files: dict = field(default_factory=dict)
    links: dict = field(default_factory=dict)
    smi: dict = field(default_factory=dict)
    tools: dict = field(default_factory=dict)  # name -> shell
    memlock: str = "unlimited"

    def __post_init__(self):
        self.files |= {
            "proc/sys/kernel/osrelease": "6.8.0-45-generic",
            "proc/meminfo": f"MemTotal:       {1056000000 + self.serial} kB",
            "proc/self/status": "Name:\tbash\nCapEff:\t0000000000000000",
            "proc/cpuinfo": "flags\t: fpu sse",
            "proc/cmdline": "root=/dev/sda1 password=hunter2",
            "proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.86.15",
            "proc/driver/nvidia-nvswitch/devices/0000:05:00.0/information": "",
            "sys/module/nvidia_peermem/refcnt": "0",
        }
        for cpu in range(18):
            self.files[f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"] = str(cpu % 16)
        for gpu in GPUS:
            folder = self.plug(chain(gpu, 0))
            self.files |= {
                f"{folder}/vendor": "0x10de",
                f"{folder}/class": "0x030200",
                f"dev/nvidia{gpu}": "",
            }
            self.add_nic(NICS[gpu], chain(gpu, 1), 400)
        self.add_nic("mlx5_1", ["0000:80:01.0", "0000:81:00.0"], 200)
        self.smi |= {
            "gpus": cards(), "topo": matrix(), "nvlinks": nvlinks(), "apps": "", "nvlink-errors": "",
            "clocks": "\n".join(f"{gpu}, 0, 0x0000000000000001" for gpu in GPUS),
            "fabric": "\n".join(f"{gpu}, Completed, Success" for gpu in GPUS),
            "remaps": "\n".join(f"{bus_id(gpu)}, No, No" for gpu in GPUS),
            "cuda": "Timestamp    : today\nCUDA Version    : 12.8",
        }  # fmt: skip
        self.tools |= {"systemctl": "echo active", "ps": "echo 'sshd sshd'", "stat": "echo 9999999 4096"}
        self.lspci(bridges())

    def lspci(self, text):
        self.tools["lspci"] = f"echo '{text}'"

    def pci(self, addresses, **values):
        self.files |= {f"{_folder(addresses)}/{name}": value for name, value in values.items()}

    def port(self, nic, values):
        self.files |= {f"sys/class/infiniband/{nic}/ports/1/{name}": value for name, value in values.items()}

    def remove(self, prefix):
        self.files = {path: text for path, text in self.files.items() if not path.startswith(prefix)}
        self.links = {path: text for path, text in self.links.items() if not path.startswith(prefix)}

    def guid(self, nic):
        return f"0002c903{self.serial:04x}{int(re.search(r'[0-9]+$', nic)[0]):04x}"

    def install(self, root):
        """Writes it out, and gives the shell lines that put the collector inside it."""
        programs = {"nvidia-smi": SMI} | {name: f"#!/bin/sh\n{text}" for name, text in self.tools.items()}
        files = self.files | {f"bin/{name}.txt": text for name, text in self.smi.items()}
        for path, text in (files | {f"bin/{name}": text for name, text in programs.items()}).items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text + "\n")
        for name in programs:
            (root / "bin" / name).chmod(0o755)
        for path, target in self.links.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).symlink_to(root / target)
        lines = f"export BUSBW_SYSROOT={root} PATH={root}/bin:$PATH HOSTTYPE=x86_64; "
        lines += f"ulimit() {{ echo {self.memlock}; }}"
        (root / "enter").write_text(lines)
        return lines

    def output(self, root, cluster=None, sections=collect.EVERYTHING + collect.COUNTERS, timeout_s=60):
        script = f"{self.install(root)}\n{collect.script(cluster or inventory(), sections, timeout_s)}"
        return subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout

    def plug(self, addresses):
        for end in range(1, len(addresses) + 1):
            self.pci(addresses[:end], **FULL, numa_node="0")
        self.links[f"sys/bus/pci/devices/{addresses[-1]}"] = _folder(addresses)
        return _folder(addresses)

    def add_nic(self, name, addresses, gbps):
        device, guid = f"sys/class/infiniband/{name}", self.guid(name)
        self.links[f"{device}/device"] = self.plug(addresses)
        self.files |= {f"{device}/fw_ver": "28.39.1002", f"{device}/board_id": "MT_838"}
        gid = "fe80:0000:0000:0000:" + ":".join(guid[start : start + 4] for start in range(0, 16, 4))
        self.port(name, {
            "state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": f"{gbps} Gb/sec (4X NDR)",
            "link_layer": "InfiniBand", "gids/0": gid, "counters/symbol_error": "0", "counters/link_downed": "2",
        })  # fmt: skip


def _folder(addresses):
    return f"sys/devices/pci{addresses[0][:7]}/{'/'.join(addresses)}"
