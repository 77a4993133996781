"""Every cause that a finding can have: whose fault it is, its words, and what to do about it."""

from typing import Literal, NamedTuple

HUNT = "Run `busbw hunt` to name the part."
REPLACE_CABLE = (
    "Leave the nodes in service. Confirm it by the rate and the error counters of both ports; "
    "then disable the port and replace the cable."
)

# host:   a host whose log shows it has the fault.
# path:   it lies between hosts, so the host that reports it may be the healthy end.
# fabric: it lies in what the hosts share, and is no reason to drain one.
Scope = Literal["host", "path", "fabric"]


class Cause(NamedTuple):
    scope: Scope
    text: str  # completes "gpu07 ..."
    action: str
    setup: bool = False  # on every node, it is a mistake in the launch and says nothing of the cluster
    hard: bool = False  # seen once, it stands, whatever later trials show


# Those that a log shows by itself. `logs/signatures.py` has their wordings.
IN_LOGS = {
    "acs-iommu": Cause(
        "host",
        "had protection errors between NIC and GPU",
        "Turn ACS off on the PCIe bridges at every boot, and boot with iommu=pt. "
        "A virtual machine needs ATS on the NIC.",
    ),
    "gdr-unavailable": Cause(
        "host",
        "did not use GPUDirect RDMA",
        "Load nvidia-peermem, or use a driver and kernel with DMA-BUF. "
        "If it is loaded, update NCCL and check that each GPU shares a PCIe switch with a NIC.",
    ),
    "socket-fallback": Cause(
        "host",
        "fell back to TCP sockets",
        "Install rdma-core or the network plugin, and check that the RDMA ports are up "
        "and that /dev/infiniband is visible to the job.",
    ),
    "socket-interface": Cause(
        "path",
        "could not open NCCL's own connections",
        "Set NCCL_SOCKET_IFNAME to an interface that every node has and can reach, "
        "and open the firewall on it.",
    ),
    "memlock-limit": Cause(
        "host",
        "could not pin memory for RDMA",
        "Make the locked-memory limit unlimited, also for the daemon that starts the job. "
        "Check `ulimit -l` inside a job.",
    ),
    "shm-too-small": Cause(
        "host",
        "ran out of room in /dev/shm",
        "Enlarge /dev/shm (in Docker, --shm-size), and remove files that crashed jobs left there.",
    ),
    "fabric-manager": Cause(
        "host",
        "had no working NVSwitch fabric",
        "Start nvidia-fabricmanager in the driver's version. "
        "If it was restarted, stop it, reset the GPUs and start it again. "
        "In an NVL72 rack it runs on the switch trays.",
    ),
    "gid-index": Cause(
        "host",
        "had no usable RoCE GID",
        "With NCCL 2.21 or later, unset NCCL_IB_GID_INDEX. "
        "Otherwise set it to a RoCE v2 entry that every node has.",
    ),
    "rdma-unreachable": Cause(
        "path",
        "could not exchange RDMA packets",
        "Check the path between this host and its peer: cabling, routes, MTU and partition key. "
        "If the rails are separate, set NCCL_CROSS_NIC=0.",
    ),
    "link-flap": Cause(
        "host",
        "lost a link during the test",
        "Clean, reseat or replace the cable and transceivers of the port that went down.",
        hard=True,
    ),
    "non-mpi-build": Cause(
        "path",
        "ran each rank as a job of its own",
        "Rebuild nccl-tests with `make clean && make MPI=1`, and use a launcher that matches its MPI library.",
        setup=True,
    ),
    "gpu-mapping": Cause(
        "path",
        "had ranks without a GPU of their own",
        "Let every task see all GPUs of its node (no GPU binding), "
        "and start no more ranks on a node than it has GPUs.",
        setup=True,
    ),
    "mpi-launch": Cause(
        "path",
        "could not start MPI",
        "Get a small MPI program running the same way first. "
        "Check srun's --mpi type and resources, that MPI's PMIx suits Slurm's, the container image, "
        "SSH without a password, the program's path and MPI's TCP interface.",
        setup=True,
    ),
    "missing-library": Cause(
        "host",
        "lacked a library",
        "Install the library on every node, in the version of the build, or pass "
        "LD_LIBRARY_PATH on to the ranks.",
        setup=True,
    ),
    "cuda-driver-mismatch": Cause(
        "host",
        "had a driver too old for the build",
        "Update the driver, or build against a CUDA version that it supports.",
        setup=True,
    ),
    "node-mismatch": Cause(
        "path",
        "differed from the others in software or NICs",
        "Give all nodes the same NCCL, network plugin, settings and working NICs.",
    ),
    "sharp-unavailable": Cause(
        "path",
        "could not set up SHARP",
        "Check the SHARP aggregation manager and its quotas, or set NCCL_COLLNET_ENABLE=0.",
    ),
    "data-corruption": Cause(
        "path",
        "gave wrong values",
        "Repeat on other nodes. If the wrong values follow a node, drain it; "
        "if they follow a size, update NCCL.",
        hard=True,
    ),
    "gpu-error": Cause(
        "host",
        "had a GPU error",
        "Drain the host, look for Xid messages in its kernel log, and reset or replace the GPU.",
        hard=True,
    ),
    "imex-unavailable": Cause(
        "host",
        "could not use NVLink to other nodes",
        "Check that nvidia-imex runs with the same list on every node (`nvidia-imex-ctl -N`), and that the job "
        "can open a channel in /dev/nvidia-caps-imex-channels. NCCL_MNNVL_ENABLE=0 uses the NICs meanwhile.",
    ),
    "gpu-arch": Cause(
        "path",
        "ran a build without code for its GPUs",
        "Use an NCCL release that knows this GPU, and rebuild it and nccl-tests with NVCC_GENCODE for it "
        "(GPU_TARGETS for RCCL).",
        setup=True,
    ),
    "gpu-unavailable": Cause(
        "host",
        "could not open its GPUs",
        "Check with nvidia-smi or amd-smi, inside a job, that the driver is loaded, that no other process holds "
        "a GPU in exclusive mode, and that no stale MPS daemon runs.",
        setup=True,
    ),
    "out-of-memory": Cause(
        "host",
        "ran out of GPU or host memory",
        "End any process that still holds GPU memory. If none does, lower the largest size, "
        "or give the job more host memory.",
        setup=True,
    ),
    "peer-access": Cause(
        "host",
        "had GPUs that could not map each other's memory",
        "Boot with iommu=pt, and let the ranks see all GPUs and share their IPC and network namespaces. Check "
        "`nvidia-smi topo -p2p r` and the NVLinks; on AMD, the amdgpu driver and HSA_ENABLE_IPC_MODE_LEGACY. "
        "NCCL_P2P_DISABLE=1 confirms it.",
    ),
    "process-limit": Cause(
        "host",
        "ran out of open files or threads",
        "Raise `ulimit -n` and `ulimit -u` inside the job, and a container's limit on processes.",
        setup=True,
    ),
    "shm-access": Cause(
        "host",
        "had ranks that could not share host memory",
        "Give a node's ranks one writable /dev/shm, and set RemoveIPC=no in logind.conf. "
        "In a container or virtual machine without NUMA, set NCCL_CUMEM_HOST_ENABLE=0.",
    ),
    "bad-topology": Cause(
        "host",
        "had a PCI topology that NCCL could not use",
        "Check that NCCL_TOPO_FILE and NCCL_GRAPH_FILE suit this machine, or unset them, and that the job sees "
        "the host's /sys. Otherwise update NCCL.",
        setup=True,
    ),
    "bad-setting": Cause(
        "path",
        "had a setting that NCCL refused",
        "Correct the setting that the quoted line speaks of, in the environment or in /etc/nccl.conf. "
        "Leave at least one of P2P, shared memory and the network enabled.",
        setup=True,
    ),
    "gdr-registration": Cause(
        "host",
        "could not register GPU memory for RDMA",
        "Use a GPU driver, kernel and OFED that support DMA-BUF, or reinstall nvidia-peermem after OFED and set "
        "NCCL_DMABUF_ENABLE=0. NCCL_NET_GDR_LEVEL=LOC confirms it.",
    ),
    "nic-error": Cause(
        "host",
        "had an RDMA device that failed",
        "Read the NIC's messages in the kernel log. Check that the job may open /dev/infiniband, that rdma-core "
        "suits the driver, and the firmware; leave unsuitable devices out with NCCL_IB_HCA.",
    ),
    "rdma-refused": Cause(
        "path",
        "had RDMA requests refused",
        "Look for an earlier error on the peer. If there is none, check ACS, the IOMMU and nvidia-peermem there, "
        "and that both ends have the same MTU.",
    ),
    "network-unavailable": Cause(
        "host",
        "lacked the network that NCCL was told to use",
        "Check the name in NCCL_NET, that its plugin is on LD_LIBRARY_PATH and suits this NCCL, "
        "and that the job sees the NICs.",
        setup=True,
    ),
    "ofi-plugin": Cause(
        "host",
        "had an error in the libfabric plugin",
        "Check that `fi_info` lists every NIC inside the job, that locked memory is unlimited, and that the "
        "plugin, libfabric and the NIC's driver suit each other. If requests fail, check the peer and, on EFA, "
        "that the security group allows all traffic to and from itself.",
    ),
    "ucx-plugin": Cause(
        "path",
        "had an error in the UCX plugin",
        "Check UCX_TLS and UCX_NET_DEVICES against `ucx_info -d`, or set NCCL_PLUGIN_P2P=ib.",
    ),
}

# Those that take a trial's plan, or several trials, to show.
DIAGNOSED = {
    "unresponsive": Cause(
        "host",
        "did not respond",
        "Drain the node, look at its console and kernel log, and restart it.",
        hard=True,
    ),
    "hang": Cause("path", "hung until the time limit", HUNT, setup=True),
    "crash": Cause("path", "failed", "Read the log of the first trial, and run it again.", setup=True),
    "link-down": Cause(
        "host",
        "carried nothing",
        "Check the port's state (`ibstat`), then its cable, transceivers and switch port. "
        "If it has another name, mend the inventory.",
    ),
    "nvlink-unused": Cause(
        "host",
        "did not use NVLink where it should",
        "Check `nvidia-smi nvlink -s`, the fabric manager, and /etc/nccl.conf for a stray P2P or cuMem setting. "
        "Between nodes, `nvidia-smi -q` must show the fabric as Completed, with the same clique id as its peers.",
    ),
    "slow-link": Cause(
        "host",
        "is slow on the network",
        "Check the port's rate and error counters, and the PCIe link width of the NIC and its GPU. "
        "Reseat or replace the cable, then the NIC.",
    ),
    "slow-nvlink": Cause(
        "host",
        "is slow inside the node",
        "Compare `nvidia-smi nvlink -s` (on AMD, `amd-smi xgmi`) and the PCIe link widths with a healthy node's. "
        "Reset the GPU; if that fails, reseat or replace it.",
    ),
    "slow-nvswitch": Cause(
        "fabric",
        "is slow over NVLink as a whole",
        "Leave the nodes in service. Check the domain's NVSwitch trays and its fabric manager, "
        "and compare `nvidia-smi nvlink -s` with a healthy domain's.",
    ),
    "slow-node": Cause(
        "host",
        "is slow inside the node",
        "Compare the node's PCIe link widths and BIOS settings with a healthy node's.",
    ),
    "slow-group": Cause("path", "are slow together", HUNT),
    "bandwidth-collapse": Cause(
        "path",
        "slow down as messages grow",
        "Consistent with packet loss: check the ports' retry counters and, on RoCE, PFC and ECN.",
    ),
    "slow-network": Cause(
        "fabric",
        "are all slow on the network",
        "Check `nic_gbps`, the ports' rates, the PCIe links and the CPU cores that a rank gets.",
    ),
    "slow-at-scale": Cause(
        "fabric",
        "are slow in large jobs only",
        "If the uplinks are oversubscribed by design, state them in the inventory.",
    ),
    "slow-switch": Cause(
        "fabric",
        "slows all that passes through it",
        "Leave the nodes in service. Check the switch's port rates, error counters, temperature and firmware.",
    ),
    "bad-uplink": Cause(
        "fabric",
        "has a bad uplink",
        "Leave the nodes in service. Read the rate and the error counters of each uplink of the leaf "
        "(`iblinkinfo`, `ibqueryerrors`), which would confirm it; disable the bad port and replace its cable.",
    ),
    "adaptive-routing-fault": Cause(
        "fabric",
        "is slower with adaptive routing than without",
        "Leave the nodes in service. Run jobs on static routes (NCCL_IB_ADAPTIVE_ROUTING=0, or a static service "
        "level) meanwhile, and give the fabric's vendor these trials; `ibdiagnet` and switch counters confirm it.",
    ),
    "adaptive-routing-off": Cause(
        "fabric",
        "collides as if adaptive routing were absent",
        "Check that the subnet manager uses an adaptive routing engine and enables it on the service level that "
        "jobs use (NCCL_IB_SL); `ibdiagnet` would confirm it. Name the levels in `fabric.service_levels`.",
    ),
}

CAUSES = IN_LOGS | DIAGNOSED
