import re
from pathlib import Path

import pytest

from orchestrator.causes import IN_LOGS
from orchestrator.logs import fix_for, read_log
from orchestrator.logs.signatures import SIGNATURES

FAILURES = sorted((Path(__file__).parent / "data/failures").glob("*.log"))
RETRIES = (
    "NET/IB: Got completion from peer 192.0.2.11<40110> with status=12 opcode=0 len=0 vendor err 129 (Recv)"
)


def warn(text, host="gpu012", place="x.cc:1"):
    return f"{host}:1:2 [0] {place} NCCL WARN {text}\n"


def info(text, host="gpu012"):
    return f"{host}:1:2 [0] NCCL INFO {text}\n"


def causes(log):
    return [each.cause for each in log.causes]


def without_gdr(text, host=r"\w+"):
    return re.sub(rf"(?m)^({host}:.*)/GDRDMA", r"\1", text)


@pytest.fixture
def started(healthy):
    return healthy[: healthy.index("   268435456  ")]


@pytest.mark.parametrize("path", FAILURES, ids=lambda path: path.stem)
def test_each_cause_is_found_alone(path):
    log = read_log(path)
    assert causes(log) == ([] if path.stem.startswith("healthy") else [path.stem])
    assert log.first_error is None
    for each in log.causes:
        assert each.line == path.read_text().splitlines()[each.line_number - 1].strip()
        assert each.fix == fix_for(each.cause) != ""
        assert each.host in (None, "gpu011" if each.cause == "sharp-unavailable" else "gpu012")


def test_every_cause_has_a_fix_and_a_place_in_the_manual():
    assert {each.cause for each in SIGNATURES} - {None} <= set(IN_LOGS)
    manual = (Path(__file__).parents[2] / "docs/causes.md").read_text()
    assert set(re.findall(r"(?m)^\| `([a-z-]+)` \|", manual)) == set(IN_LOGS)


@pytest.mark.parametrize(
    ("cause", "text"),
    [
        ("acs-iommu", "NET/IB : Got completion with error 4, opcode 1, len 0, vendor err 81"),
        (
            "acs-iommu",
            "NET/IB: Got completion from peer a<1> with status=IBV_WC_LOC_PROT_ERR(4) vendor_err=81",
        ),
        (
            "rdma-unreachable",
            "NET/IB: Got completion from peer a<1> with status=IBV_WC_RETRY_EXC_ERR(12) hca x",
        ),
        ("rdma-unreachable", RETRIES + " localGid ::ffff:192.0.2.12"),
        (
            "rdma-unreachable",
            "Call to ibv_modify_qp failed with 110 Connection timed out, local GID ::ffff:1.2.3.4",
        ),
        (
            "gid-index",
            "Call to ibv_modify_qp failed with 110 Connection timed out, local GID fe80::1, remote",
        ),
        ("gid-index", "Call to ibv_modify_qp failed with 61 No data available, on dev mlx5_0:1"),
        ("gid-index", RETRIES + " localGid fe80::1 remoteGidsfe80::2"),
        ("link-flap", "NET/IB : mlx5_3:1 Got non-fatal async event: port error(10)"),
        ("memlock-limit", "Call to ibv_create_cq failed with error Cannot allocate memory"),
        ("memlock-limit", "Call to ibv_reg_mr failed"),
        ("shm-too-small", "Call to posix_fallocate failed : No space left on device"),
        ("socket-interface", "Connect to 172.17.0.1<4000> failed : Connection refused"),
        (
            "socket-interface",
            "socketPollConnect: connect to a<1> returned No route to host, exceeded error retry",
        ),
        ("fabric-manager", "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152"),
        ("gpu-mapping", "Multiple Ranks are using the same GPU/Partition"),
        ("node-mismatch", "socketFinalizeAccept: wrong type 4 != 3"),
        ("node-mismatch", "Message truncated : received 1024 bytes instead of 256"),
        (
            "cuda-driver-mismatch",
            "Cuda failure 803 'system has unsupported display driver / cuda driver combination'",
        ),
        ("gpu-error", "Cuda failure 'uncorrectable NVLink error detected during the execution'"),
        ("gpu-error", "nvmlDeviceGetHandleByIndex(5) failed: Unknown Error"),
        ("gpu-unavailable", "nvmlInit_v2() failed: Driver Not Loaded"),
        ("gpu-unavailable", "Cuda failure 'CUDA-capable device(s) is/are busy or unavailable'"),
        ("gpu-arch", "Cuda failure 500 'named symbol not found'"),
        ("gpu-arch", "HIP failure 'invalid device function'"),
        ("gpu-arch", "cudaArch 1200 ncclMaxSharedMem 82240 exceeds device/fn maxSharedMem 79856"),
        ("out-of-memory", "Cuda failure 2 'out of memory'"),
        ("out-of-memory", "Failed to CUDA calloc 10485760 bytes"),
        ("bad-setting", "NCCL/NET (shim) mismatch enforced: NCCL_PROTO=LL (expected Simple)"),
        ("imex-unavailable", "MNNVL (cliqueSize 72) is available but not supported on this system."),
        ("peer-access", "hipIpcGetMemHandle failed : invalid argument"),
        ("peer-access", "failed to peer with device 3(=4000): 217 peer access is not supported"),
        ("peer-access", "P2P is disabled between NVLINK connected GPUs 1 and 0. This should not be"),
        ("process-limit", "[Service thread] Accept failed Too many open files"),
        (
            "shm-access",
            "Error while attaching to shared memory segment /dev/shm/nccl-a (size 9), error: No such",
        ),
        (
            "shm-access",
            "Error while creating shared memory segment /dev/shm/nccl-a, error: Permission denied",
        ),
        ("bad-topology", "XML Topology has wrong version 2, 1 needed"),
        ("bad-topology", "Could not find any local path from gpu 3 to net."),
        ("bad-setting", 'Unrecognized element token "rign" when parsing "rign"'),
        ("bad-setting", "No transport found for rank 0[1000] -> rank 1[2000]"),
        ("gdr-registration", "Call to ibv_reg_mr_iova2 failed with error Bad address"),
        ("gdr-registration", "Call to mlx5dv_reg_dmabuf_mr failed with error Unknown error 524"),
        ("nic-error", "NET/IB : mlx5_2:1 async fatal event: local catastrophic error"),
        ("nic-error", "Call to ibv_create_qp failed with error Operation not supported"),
        ("rdma-refused", "NET/IB: Got completion from peer a<1> with status=IBV_WC_REM_ACCESS_ERR(10) hca x"),
        ("node-mismatch", "NET/Socket : peer a<1> message truncated : receiving 64 bytes instead of 8."),
        ("node-mismatch", "NET/OFI Unexpected number of remote rails for dev 3. Expected 4 but got 2"),
        ("node-mismatch", "socketFinalizeAccept from a<1>: wrong type 3 != 4"),
        ("socket-interface", "ncclOsSocketPollConnect to a<1> failed with error No route to host"),
        ("socket-interface", "socketProgressOpt: Call to recv from a<1> failed : Connection timed out"),
        ("missing-library", "Failed to open libnvidia-ml.so.1: cannot open shared object file"),
        ("network-unavailable", "Error: network IB not found."),
        ("ofi-plugin", "Error: network AWS Libfabric not found."),
        (
            "ofi-plugin",
            "NET/OFI Couldn't open a fabric access domain. RC: -38, ERROR: Function not implemented",
        ),
        ("ofi-plugin", "NET/OFI Could not register memory on data rail 0 with flag 0"),
        ("ucx-plugin", "ucx_isend: unable to send message (Endpoint timeout)"),
        ("sharp-unavailable", "SHARP allreduce failed"),
        ("bad-setting", "No algorithm/protocol available for function AllGather. NCCL_ALGO was set to Tree."),
        ("bad-topology", "Error : value abc too long (max 255)"),
        ("gpu-arch", "HIP failure 'invalid kernel file'"),
        ("gpu-unavailable", "ARSMI_lib: 0000:19:00.0 device index not found"),
        ("nic-error", "NET/IB : mlx5_2:1 async fatal event on CQ (0x1) handle=3 cqe=9: CQ error"),
        ("nic-error", "NET/IB : Got async event : local work queue catastrophic error"),
        ("nic-error", "Call to ibv_modify_qp failed with error Protocol not supported"),
        ("nic-error", "Call to ibv_set_ece failed with error Invalid argument"),
        ("peer-access", "UDS: Sending data over socket /tmp/nccl-socket-1 failed : Connection refused (111)"),
        ("rdma-unreachable", "NET/IB: Got completion from peer a<1> with status=20 opcode=0"),
        ("socket-interface", "socketStartConnect: Connect to fe80::1<1> failed : Invalid argument"),
        ("socket-interface", "Net : Call to recv from a<1> failed : Network is unreachable"),
    ],
)
def test_old_and_new_wordings_name_the_host_and_not_its_victims(read, started, cause, text):
    log = read(started + warn("Connection closed by remote peer gpu012<1>", "gpu011") + warn(text))
    assert [(each.cause, each.hosts, each.fatal) for each in log.causes] == [(cause, ("gpu012",), True)]


def test_a_diagnosis_has_the_nic_and_the_peer(data):
    (found,) = read_log(data / "failures/rdma-unreachable.log").causes
    assert (found.nic, found.peer) == ("mlx5_4", "192.0.2.11")


@pytest.mark.parametrize(
    "cuda", ["'an illegal memory access was encountered'", "'unspecified launch failure'"]
)
def test_peers_of_a_crashed_rank_do_not_blame_the_network(read, started, cuda):
    crash = f"gpu012: Test CUDA failure common.cu:1 {cuda}"
    log = read(
        f"{started}{crash}\n" + warn(RETRIES, "gpu011") + warn("Connect to a<1> failed : Connection refused")
    )
    assert (causes(log), log.first_error, log.first_error_host) == ([], crash, "gpu012")


@pytest.mark.parametrize(
    "text",
    [
        warn("Call to ibv_dereg_mr failed with error Bad address"),
        warn("NET/IB: Got completion from peer a<1> with status=129 opcode=4"),
        warn("Cuda failure 700 'an illegal memory access was encountered'", place="transport/nvls.cc:1"),
        warn("Cuda failure 'unspecified launch failure'", place="transport/p2p.cc:1"),
    ],
)
def test_a_look_alike_is_an_unknown_failure(read, started, text):
    log = read(started + warn("Failed to open libibverbs.so[.1]") + text)
    assert (causes(log), log.first_error) == ([], text.strip())


def test_errors_that_a_run_outlives_are_harmless_but_a_flap_is_not(read, healthy, started):
    rest = healthy.removeprefix(started)
    before = "WARNING: Open MPI failed to TCP connect to a peer MPI process.\nerror: no such module\n"
    log = read(before + started + warn(RETRIES) + rest + warn("[Service thread] Accept failed") + warn("bye"))
    assert (causes(log), log.first_error) == ([], None)
    (flap,) = read(started + warn("NET/IB : mlx5_3:1 Got async event : port error") + rest).causes
    assert (flap.cause, flap.nic, flap.fatal) == ("link-flap", "mlx5_3", False)


def test_the_cause_of_a_crash_comes_before_that_of_slowness(read, started):
    log = read(without_gdr(started) + warn("Call to ibv_reg_mr failed"))
    assert causes(log) == ["memlock-limit", "gdr-unavailable"]


def test_only_the_hosts_without_gdr_are_named(read, healthy):
    log = read(without_gdr(healthy, "gpu012"))
    assert [(each.cause, each.hosts) for each in log.causes] == [("gdr-unavailable", ("gpu012",))]
    assert {host: each.gdr for host, each in log.transports.items()} == {"gpu011": True, "gpu012": False}


@pytest.mark.parametrize(
    "reason",
    [
        info("NCCL_NET_GDR_LEVEL set by environment to LOC"),
        info("NCCL_NET_GDR_LEVEL set by environment to 0."),
        "".join(
            info("NET/IB : GPU Direct RDMA Enabled for HCA 0 'mlx5_0'", host) for host in ("gpu011", "gpu012")
        ),
    ],
)
def test_gdr_that_is_off_on_purpose_or_by_distance_is_no_fault(read, healthy, reason):
    assert causes(read(without_gdr(healthy) + reason)) == []


def test_debug_lines_that_run_into_each_other_add_no_host_and_no_fault(read, healthy, started):
    channel = "Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0"
    broken = (
        info(channel, "u012") + info(channel, "Treesgpu012") + info(channel)[:-1] + info(channel + "/GDRDMA")
    )
    log = read(started + broken + healthy.removeprefix(started))
    assert (log.transports, log.causes, log.unread) == (read(healthy).transports, [], [])
    assert len(log.runs[0].rows) == 3


def test_one_runs_settings_do_not_excuse_the_next(read, healthy):
    on_purpose = without_gdr(healthy) + info("NCCL_NET_GDR_LEVEL set by environment to LOC")
    assert causes(read(on_purpose + healthy)) == []
    assert causes(read(on_purpose + without_gdr(healthy))) == ["gdr-unavailable"]


@pytest.mark.parametrize(
    "setting", ["NCCL_IB_DISABLE set by environment to 1.", "NCCL_NET set by environment to Socket"]
)
def test_sockets_on_purpose_are_no_fault(read, data, setting):
    assert causes(read((data / "failures/socket-fallback.log").read_text() + info(setting))) == []


def test_one_host_needs_no_rdma(read, data):
    assert causes(read(info("NET/IB : No device found.") + info("Using network Socket"))) == []
    assert causes(read_log(data / "gpu-runs/debug_info_labelled.log")) == []


def test_a_silent_hang_between_different_networks(read):
    networks = {"a": "IB", "b": "Socket", "c": "IB"}
    log = read("".join(info(f"Using network {network}", host) for host, network in networks.items()))
    assert [(each.cause, each.hosts) for each in log.causes] == [
        ("node-mismatch", ("b",)),
        ("socket-fallback", ("b",)),
    ]


def test_the_host_that_lacks_a_nic_is_named_and_not_the_one_that_says_so(read, healthy):
    log = read(
        healthy
        + info("Detected mixed local Net device counts across ranks (min 1, max 2).", "gpu011")
        + info("NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [RO]; OOB eth0:192.0.2.11<0>", "gpu011")
        + info("NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB eth0:192.0.2.12<0>")
    )
    assert [(each.cause, each.hosts, each.fatal) for each in log.causes] == [
        ("node-mismatch", ("gpu012",), False)
    ]


def test_transport_evidence(read):
    lines = [
        "NCCL_ALGO set by environment to Ring",
        "NET/IB : Using [0]mlx5_0:1/RoCE [1]mlx5_4:1/RoCE [RO]; OOB eth0:192.0.2.12<0>",
        "Channel 00/0 : 0[0] -> 1[1] via P2P/MNNVL",
        "Channel 00 : 0[1b000] -> 1[3d000] via direct shared memory",
        "Channel 00/0 : 8[0] -> 0[0] [receive] via NET/AWS Libfabric/1/GDRDMA(PCI)/Shared",
        "Ring 00 : 0[0] -> 8[0] [send] via NET/AWS Libfabric/1(5)",
        "CollNet 00/0 : 0 [send] via COLLNET/SHARP/0/GDRDMA",
    ]
    log = read("".join(map(info, lines)))
    found = log.transports["gpu012"]
    assert found.p2p and found.shm and found.mnnvl and found.collnet and found.gdr and found.gdr_mixed
    assert (found.networks, found.settings) == ({"AWS Libfabric"}, {"NCCL_ALGO": "Ring"})
    assert (found.nics, found.nics_used, log.causes) == (["mlx5_0", "mlx5_4"], ["mlx5_4"], [])


def test_a_quoted_line_holds_no_secret(read):
    log = read(
        "error: HF_TOKEN=hush api_key='hush hush' NCCL_X_TOKEN=hush NCCL_IB_PKEY=3 status=12 \x07failed\n"
    )
    assert (
        log.first_error == "error: HF_TOKEN=... api_key=... NCCL_X_TOKEN=... NCCL_IB_PKEY=3 status=12 failed"
    )


FAILED = "gpu012: Test NCCL failure common.cu:1 'unhandled system error'\n"
NO_PLUGIN = warn("NET/OFI Failed to initialize sendrecv protocol") + warn(
    "NET/OFI Initializing plugin failed"
)


def listed(gpu="NVIDIA H100"):
    ranks = (f"#  Rank {n} Group 0 Pid {n + 1} on gpu01{n + 1} device 0 [0x19] {gpu}\n" for n in range(2))
    return "# nThread 1 nGpus 1\n" + "".join(ranks)


@pytest.mark.parametrize(
    ("place", "code", "in_a_rack", "elsewhere"),
    [
        ("transport/nvls.cc:9", "801 'operation not supported'", "imex-unavailable", "fabric-manager"),
        ("transport/p2p.cc:9", "801 'operation not supported'", "imex-unavailable", "peer-access"),
        ("transport/p2p.cc:9 (import)", "800 'operation not permitted'", "imex-unavailable", "peer-access"),
        ("transport/p2p.cc:9", "101 'invalid device ordinal'", "imex-unavailable", "gpu-mapping"),
        ("transport/nvls.cc:9", "802 'system not yet initialized'", "fabric-manager", "fabric-manager"),
        ("transport/nvls.cc:9", "2 'out of memory'", "out-of-memory", "out-of-memory"),
    ],
)
def test_the_hardware_tells_imex_from_its_look_alikes(read, place, code, in_a_rack, elsewhere):
    line = warn(f"Cuda failure {code}", place=place)
    assert causes(read(listed("NVIDIA GB300") + line)) == [in_a_rack]
    assert causes(read(listed() + info("MNNVL 1 cliqueId 7 cliqueSize 2") + line)) == [in_a_rack]
    assert causes(read(listed() + line)) == [elsewhere]


def test_an_imex_fault_is_never_told_to_start_the_fabric_manager(read):
    log = read(
        warn("Cuda failure 1 'invalid argument'", "gpu011", "transport/nvls.cc:9")
        + warn("MNNVL (cliqueSize 8) is available but not working on this system.")
    )
    assert [(each.cause, each.hosts) for each in log.causes] == [("imex-unavailable", ("gpu012",))]
    assert "fabric" not in log.causes[0].fix


@pytest.mark.parametrize(
    ("then", "found"),
    [
        (FAILED, ["ofi-plugin"]),
        (warn("Failed to initialize any NET plugin") + FAILED, ["ofi-plugin"]),
        (info("Using network IB") + FAILED, []),
        (warn("Call to ibv_reg_mr failed") + FAILED, ["memlock-limit"]),
        (warn("something new") + FAILED, []),
        (info("Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0/GDRDMA"), []),
        (warn("NET/OFI Failed to group NICs") + info("Using network IB") + FAILED, []),
    ],
    ids=["alone", "asked for", "another network", "another cause", "another error", "a hang", "any wording"],
)
def test_a_plugin_that_does_not_start_counts_only_if_nothing_took_its_place(read, then, found):
    assert causes(read(listed() + NO_PLUGIN + then)) == found


def test_a_warning_that_nccl_often_outlives(read, healthy, started):
    line = warn("Could not find real path of /sys/class/pci_bus/0000:19")
    assert causes(read(listed() + line + FAILED)) == ["bad-topology"]
    assert (
        causes(read(started + line)) == causes(read(healthy.partition("# Out of")[0] + line + FAILED)) == []
    )


def test_a_libfabric_request_that_fails_may_be_the_peers_fault(read, started):
    failed = warn("NET/OFI Request 0x1 completed with error. RC: 103. Error: 4126 (Unresponsive receiver)")
    (found,) = read(started + failed + warn("NET/OFI Context progress failed: -5")).causes
    assert (found.cause, found.hosts, found.line) == ("ofi-plugin", (), failed.strip())
    assert causes(read(started + "[gpu011:7] Signal: Aborted (6)\n" + failed)) == []


@pytest.mark.parametrize(
    ("line", "host"),
    [
        ("srun: error: Unable to create step for job 7: Requested node configuration is not available", None),
        ("srun: error: Task launch for StepId=7.0 failed on node n4: Invalid job credential", "n4"),
        ("srun: error: Couldn't find the specified plugin name for mpi/pmix looking at all files", None),
        ("slurmstepd-n4: error: pyxis: couldn't start container", "n4"),
        ("slurmstepd: error:  mpi/pmix_v5: pmixp_p2p_send: n4 [3]: pmixp_utils.c:4: send failed", "n4"),
        ("slurmstepd: error: n4 [0] pmixp_coll.c:2 [pmixp_coll_log] mpi/pmix: ERROR: Dumping state", "n4"),
        ("[n4:123] PMIX ERROR: NOT-FOUND in file pmix_client.c at line 5", "n4"),
        ("No PMIx server was reachable, but a PMI1/2 was detected.", None),
        ("ORTE has lost communication with a remote daemon.", None),
        ("No components were able to be opened in the pml framework.", None),
        ("srun: fatal: SLURM_MEM_PER_CPU and SLURM_MEM_PER_NODE are mutually exclusive.", None),
        ("srun: error: timeout waiting for task launch, started 8 of 16 tasks", None),
        ("slurmstepd-n4: error: TaskProlog failed status=1", "n4"),
        ("bash: ./build/all_reduce_perf: No such file or directory", None),
        ("bash: line 1: all_gather_perf: command not found", None),
        ("A requested component was not found, or was unable to be opened.", None),
        ("A request was made to bind to that would result in binding more", None),
        ("Your job has requested more processes than the ppr for", None),
        ("While computing bindings, we found no available cpus on", None),
    ],
)
def test_a_launch_that_fails(read, line, host):
    assert [(each.cause, each.host) for each in read(line + "\n").causes] == [("mpi-launch", host)]


def test_pmix_complaints_around_a_working_launch_are_no_cause(read):
    line = (
        "slurmstepd: error:  mpi/pmix_v4: _errhandler: n4 [0]: pmixp_client_v2.c:2: Error handler invoked\n"
    )
    assert causes(read(line + listed() + FAILED + line)) == []


@pytest.mark.parametrize(
    ("lines", "quoted"),
    [
        (
            "double free or corruption (out)\n[gpu012:2] Signal: Aborted (6)",
            "(out) ... [gpu012:2] Signal: Aborted",
        ),
        ("srun: error: gpu011: task 0: Killed\nsrun: error: gpu012: task 1: Illegal instruction", "Illegal"),
        ("mpirun noticed that process rank 1 with PID 2 on node gpu012 exited on signal 9.", "signal 9"),
        ("[gpu012:2    :0:2] Caught signal 11 (Segmentation fault: address not mapped)", "signal 11"),
        ("1: Memory access fault by GPU node-2 on address 0x1. Reason: Unknown.", "access fault"),
        ("[1,1]<stderr>:terminate called after throwing an instance of 'x'", "terminate"),
        ("srun: error: Node failure on gpu012", "Node failure"),
    ],
)
def test_a_crash_without_a_cause_is_quoted_with_its_host(read, lines, quoted):
    noise = warn("NCCL_WORK_FIFO_BYTES=9 is being ignored because it is not a power of 2.", "gpu011")
    log = read(listed() + noise + lines + "\n" + warn("Connection closed by remote peer a<1>", "gpu011"))
    assert (causes(log), log.first_error_host) == ([], "gpu012")
    assert quoted in log.first_error


@pytest.mark.parametrize(
    "text",
    [
        "NET/IB : mlx5_0:1 Got non-fatal async event: SM change(13)",
        "NET/IB: PCI relaxed order memory access requested but not supported",
        "Invalid NCCL_NTHREADS 33 (must be a multiple of 32)",
    ],
)
def test_a_warning_after_which_nccl_goes_on_does_not_hide_the_error(read, text):
    assert read(listed() + warn(text) + FAILED).first_error == FAILED.strip()
