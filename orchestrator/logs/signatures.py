"""The wordings that give a cause away. `causes.py` has a row for each cause.

To teach busbw a new wording, add a line to the table. The first pattern that matches a line wins.
"""

import re
from enum import IntEnum
from functools import cache, lru_cache
from typing import Any, NamedTuple

from orchestrator.causes import IN_LOGS


class Weight(IntEnum):
    """What a line is worth as an explanation, most first."""

    FATAL = 0  # stops a run; forgotten if the run finishes after all
    LASTING = 1  # counts even in a run that finishes
    DOUBTFUL = 2  # like FATAL, but a rank also says this when its peer has died of something else
    ERROR = 3  # a failure that we have no name for
    WEAK = 4  # often outlived, so it counts only where a run then fails for no better reason
    SUMMARY = 5  # says that something failed, and little about what
    MENTION = 6  # any other line that speaks of an error
    VICTIM = 7  # follows from a failure elsewhere
    HARMLESS = 8


class Signature(NamedTuple):
    cause: str | None
    weight: Weight
    pattern: str
    local: bool = True  # the host that prints the line is the one concerned


FATAL, LASTING, DOUBTFUL, ERROR, WEAK, SUMMARY, MENTION, VICTIM, HARMLESS = Weight

# "with error 12", then "status=12", then "status=IBV_WC_RETRY_EXC_ERR(12)". The hints that follow mislead.
_COMPLETION = r"Got completion.{{0,200}}?(?:error |status[= ](?:\w+ ?\()?)(?:{})\b".format
# The runtime's failures have only words, and the driver's a number before them.
_CUDA_IN = r"(?:{})\.\w+:\d+ .{{0,60}}(?:Cuda|HIP) failure ".format
_MODIFY_QP = r"ibv_modify_qp failed.{0,40}"
_REFUSED = r"(?:Bad address|Invalid argument|not supported|not permitted|Input/output error)"
_CONNECT = (
    r"(?:[Cc]onnect to \S+ (?:failed|returned)|[Ss]ocket\w*Connect\w*:? |Call to connect (?:returned|failed))"
)
_OFI = r"NET/OFI .{0,40}"
CRASH = (
    r"Segmentation fault|Bus error|Illegal instruction|Floating point exception|\bAborted\b(?! *by)|exited on signal"
    r"|Signal: \w|Caught signal \d|\bAssertion\b|terminate called|stack smashing|Memory access fault|HW Exception"
    r"|\b(?:free|malloc|realloc|munmap_chunk|malloc_consolidate)\(\): |double free or|corrupted (?:size|double)"
    r"|Node failure on|DUE TO NODE FAILURE"
)

_TABLE: list[tuple[Any, ...]] = [
    (None, HARMLESS, r"Failed to open libibverbs|NET/(?:Plugin|OFI).*(?:[Uu]sing internal|Only EFA)"),
    (None, HARMLESS, r"NET/IB ?: (?:No device found|Unable to (?:open|query))|Could not find: libnccl"),
    (None, HARMLESS, r"Got .{0,20}event.*(?:client rereg|port active|GID table|communication establ)"),
    (None, HARMLESS, r"\(shim\) mismatch recommended"),
    (None, HARMLESS, r"NUMA auto balancing|Missing \"(?:\w*iommu=|HSA_FORCE_FINE)|, retrying|GID table changed"),
    (None, HARMLESS, r"NCCL INFO |# error: |error initializing an OpenFabrics|to see all help / error"),
    (None, HARMLESS, r"NET/OFI CUDA flush enabled"),
    (None, HARMLESS, r"Got .{0,20}event.*SM change|relaxed order memory access requested|rocprofiler-register"),
    (None, HARMLESS, r"Invalid NCCL_\w*NTHREADS|Resiliency is enabled on|old driver, disabling|OsDlsym failed"),
    # The program and the driver
    ("missing-library", FATAL, r"error while loading shared libraries|symbol lookup error: "),
    ("missing-library", FATAL, r"version [`'][\w.]+' not found \(required by|Failed to open libnvidia-ml"),
    ("missing-library", FATAL, r"NCCL library is (?:too old|not backwards)|compiled with too old version of"),
    ("missing-library", WEAK, r"Failed to (?:find|load) (?:CUDA|ROCm|ROCr) (?:[Rr]untime|library|missing)"),
    ("cuda-driver-mismatch", FATAL, r"driver version is insufficient|[Dd]river/library version mismatch"),
    ("cuda-driver-mismatch", FATAL, r"unsupported display driver / cuda driver|forward compatibility was"),
    ("cuda-driver-mismatch", FATAL, r"PTX was compiled with an unsupported|requires a newer CUDA driver"),
    ("cuda-driver-mismatch", FATAL, r"CUDA driver is a stub library|Cuda failure (?:35|803|804)\b"),
    ("cuda-driver-mismatch", FATAL, r"not supported in the installed CUDA driver|requires CUDA driver \d"),
    ("cuda-driver-mismatch", FATAL, r"installed CUDA driver (?:is older|< R)|CUMEM (?:Host is )?not supported prior"),
    ("cuda-driver-mismatch", WEAK, r"Driver version found is \d|PFN functions not found|Retrieve cu\w+ .*failed"),
    ("gpu-arch", FATAL, r"no kernel image is available|invalid device function|named symbol not found"),
    ("gpu-arch", FATAL, r"device kernel image is invalid|hipError(?:NoBinaryForGpu|InvalidDeviceFunction)"),
    ("gpu-arch", FATAL, r"Unable to find code object|exceeds device/fn maxSharedMem|PTX JIT compil"),
    ("gpu-arch", FATAL, r"failure .{0,200}'invalid kernel file'"),
    ("gpu-arch", WEAK, r"Failed to get kernel attributes"),
    # The GPUs
    ("gpu-error", FATAL, r"uncorrectable (?:ECC|NVLink) error|fallen off the bus|GPU is lost"),
    ("gpu-error", FATAL, r"GPU requires reset|Invalid access of peer GPU memory over nvlink"),
    ("gpu-error", FATAL, r"nvmlDeviceGetHandleBy\w+\(\d*\) failed: Unknown Error"),
    ("gpu-unavailable", FATAL, r"busy or unavailable|nvmlInit\w*\(\) failed|MPS (?:client failed|server is not)"),
    ("gpu-unavailable", FATAL, r"failure .{0,200}'initialization error'|ROCm SMI init failure"),
    ("gpu-unavailable", FATAL, r"(?:rocm_smi|ARSMI)_lib: \S+ device index not found"),
    ("gpu-unavailable", WEAK, r"nvmlDevice\w+\(\S*\) failed|Failed to open topo/nodes|ARSMI failure"),
    ("gpu-unavailable", WEAK, r"Failed to create CUDA context|hsa_system_get_info failed|read node # \d"),
    ("out-of-memory", FATAL, r"failure .{0,200}'(?:out of memory|hipErrorOutOfMemory)'|CUDA error 2 'out of"),
    ("out-of-memory", DOUBTFUL, r"Failed to (?:CUDA )?(?:[mc]alloc|host alloc)|malloc\(size=\d+\) returned null"),
    ("out-of-memory", FATAL, r"oom.kill|tasks? [\d,-]+: Out Of Memory|std::bad_alloc"),
    # Whether these are IMEX's depends on the hardware too: see signs.py.
    ("imex-unavailable", FATAL, r"MNNVL .{0,30}is (?:available but not|not supported on)"),
    ("imex-unavailable", FATAL, _CUDA_IN("nvls|p2p|alloc|allocator") + r"800\b"),
    ("imex-unavailable", FATAL, _CUDA_IN("nvls") + r"801\b|Failed to bind NVLink SHARP.*CUDA error 80[01]\b"),
    ("fabric-manager", FATAL, r"system not yet initialized|Cuda failure 802\b|Failed to bind NVLink SHARP"),
    ("fabric-manager", FATAL, _CUDA_IN("nvls") + r"(?!2 |.*(?:illegal|launch failure))"),
    ("gpu-mapping", FATAL, r"invalid device ordinal|Duplicate GPU detected|Invalid number of GPUs"),
    ("gpu-mapping", FATAL, r"Multiple [Rr]anks .{0,10}using the same|no (?:CUDA|ROCm)-capable device is"),
    ("gpu-mapping", FATAL, r"should be a diviser of the number of ranks"),
    ("gpu-mapping", FATAL, r"hipError(?:Invalid|No)Device\b|multiple ranks using the same NVML device"),
    ("peer-access", FATAL, r"(?:cuda|hip)Ipc\w+Handle failed|failed to (?:open|get) CUDA IPC handle"),
    ("peer-access", FATAL, r"failed to peer with device|peer access is not supported|peer mapping resources"),
    ("peer-access", FATAL, r"mapping of buffer object failed|P2P is disabled between NVLINK|Multi-GPU CC Off"),
    ("peer-access", FATAL, _CUDA_IN("p2p") + r"(?:\d+ )?'(?:invalid|operation not|OS call|unknown error)"),
    ("peer-access", DOUBTFUL, r"UDS: Sending data over socket \S+ failed : (?:Connection refused|No such file)"),
    # The host
    ("process-limit", FATAL, r"Too many open files|Thread creation failed|pthread_create failed"),
    ("shm-access", FATAL, r"(?:shared memory (?:segment|file)|shm_open).*(?:Permission denied|Read-only)"),
    ("shm-too-small", FATAL, r"Error while creating shared memory segment|failed to extend /dev/shm"),
    ("shm-too-small", FATAL, r"(?:posix_fallocate|/dev/shm/nccl).{0,80}No space left on device"),
    ("shm-access", FATAL, _CUDA_IN("shm|shmutils") + r"(?:\d+ )?'(?:invalid|operation not)"),
    ("shm-access", DOUBTFUL, r"Error while attaching to shared memory|(?:shm_open|to open) .*/?nccl-.*No such"),
    ("shm-access", DOUBTFUL, r"Call to shm_open failed|failed to create shared memory file|Could not map /dev/shm"),
    ("bad-topology", FATAL, r"XML (?:Parse|Mismatch|parser is limited|(?:Topology|Graph) has wrong|Import Chan)"),
    ("bad-topology", FATAL, r"Could not open XML graph|too many (?:XML|Topo|DEV|nodes of type)|Attribute \w+ of node"),
    ("bad-topology", FATAL, r"Could not find (?:any local path|NET with id|net id|NIC for rank|intermediate GPU)"),
    ("bad-topology", FATAL, r"could not find CPU (?:close|numa)|Add \w+ (?:Link )?error :|ring \d+ does not "),
    ("bad-topology", FATAL, r"No path computed|Failed to find reverse path|Could not find (?:rev link|node of type)"),
    ("bad-topology", FATAL, r"system node not found in XML|list of system hostHashes|Could not find gpu rank"),
    ("bad-topology", FATAL, r"Error : (?:value|name) .* too long \(max|Can't find busId of child"),
    ("bad-topology", WEAK, r"Could not (?:find real path of|open XML topology file|find a path for pattern)"),
    ("bad-setting", FATAL, r"\(shim\) mismatch enforced"),
    ("bad-setting", FATAL, r"Unrecognized \w+ token|entries except the first must have|Invalid NCCL_COMM_ID"),
    ("bad-setting", FATAL, r"NCCL_NET_FORCE_MERGE|merge too many NICs|fused NIC .* too many|OOO RQ is force"),
    ("bad-setting", FATAL, r"Only matched \d+ devices|Fusing NET devices from|Invali[dg] config .*attribute"),
    ("bad-setting", FATAL, r"No transport found|HSA_NO_SCRATCH_RECLAIM=1 must|part of specified UCX_TLS"),
    ("bad-setting", FATAL, r"FP8 reduction support begins|Invalid value for \w+|NIC_DUP_CONNS set on"),
    ("bad-setting", FATAL, r"_FIFO_DEPTH=\d+' is too small|Conflicted configuration of|Number of forced rails"),
    ("bad-setting", FATAL, r"Net : No valid \S+ pair found|NCCL_\w+=\d+ is out of range|Unknown netDevs policy"),
    ("bad-setting", FATAL, r"[Nn]o algorithm/protocol available|allocate any more virtual devices|for policy MAX"),
    # RDMA
    ("gdr-registration", FATAL, r"(?:ibv|mlx5dv)_reg_dmabuf_mr failed|ibv_reg_mr.{0,200}failed.{0,20}" + _REFUSED),
    ("gdr-registration", WEAK, r"gdr_(?:pin_buffer|map)\w*(?:\(.*\))? failed|GDRCOPY failure|Peermem is not supp"),
    ("gdr-registration", WEAK, r"gdr_pin_buffer_v2 not available"),
    ("nic-error", FATAL, r"(?:ibv|mlx5dv)_create_(?:cq|qp)\w* failed.{0,40}" + _REFUSED),
    ("memlock-limit", FATAL, r"(?:ibv|mlx5dv)_(?:reg_mr|create_cq|create_qp)\w* failed"),
    ("memlock-limit", FATAL, r"ibv_\w+\(.{0,200}failed.{0,100}max locked memory"),
    ("link-flap", LASTING, r"async\w* (?:\w+ )?event.{0,80}port error|IBV_EVENT_PORT_ERR"),
    ("nic-error", FATAL, r"async\w* (?:\w+ )?event ?: (?:local catastrophic|device fatal)|IBV_EVENT_DEVICE_FATAL"),
    ("nic-error", FATAL, r"Call to ibv_alloc_pd failed|" + _COMPLETION("2|19")),
    ("nic-error", WEAK, r"Call to ibv_(?:open_device|query_device|query_port|get_device_list) failed"),
    ("nic-error", WEAK, r"Call to mlx5dv_query_device failed|Error in mlx5dv_get_data_direct"),
    ("acs-iommu", FATAL, _COMPLETION("4") + r"|Got completion.{0,200}local protection error"),
    ("gid-index", FATAL, _MODIFY_QP + r"(?:No such device|Invalid argument|No data|Cannot assign)"),
    ("gid-index", FATAL, _MODIFY_QP + r".*local GID (?:fe80:|::(?:,|\s|$))|ibv_query_gid\w* failed"),
    ("gid-index", DOUBTFUL, _COMPLETION("12") + r".*localGid fe80:"),
    ("gid-index", WEAK, r"failed in ncclIbRoceGetVersionNum"),
    ("rdma-unreachable", DOUBTFUL, _MODIFY_QP + r"(?:timed out|unreachable|No route)|" + _COMPLETION("12|20")),
    ("rdma-unreachable", LASTING, r"NET/IB.{0,60}Device \d+ marked as failed"),
    ("rdma-unreachable", WEAK, r"remote FLID configured as zero"),
    ("rdma-refused", DOUBTFUL, _COMPLETION("1|7|8|9|10|11") + r"|event.{0,200}(?:access violation|invalid request)"),
    # Whatever else the device refuses, or says of a queue.
    ("nic-error", DOUBTFUL, r"Call to ibv_(?:modify_qp|set_ece|query_ece) failed|" + _COMPLETION("21")),
    ("nic-error", DOUBTFUL, r"async\w* (?:\w+ )?event.{0,200}(?:work queue catastrophic|CQ error)"),
    ("node-mismatch", FATAL, r"Mismatched NCCL version|NCCL version mismatch|FinalizeAccept.{0,80}: wrong type"),
    ("node-mismatch", FATAL, r"[Mm]essage truncated : receiv|collective mismatch error|Mismatched collective"),
    ("node-mismatch", FATAL, r"to (?:connect|merge) incompatible devices|device is incompatible with the"),
    ("node-mismatch", FATAL, r"devices .{0,20}with different link_layer|Unexpected number of remote .{0,8}rails"),
    ("node-mismatch", FATAL, r"Bootstrap Root : (?:mismatch in|rank .* already checked in)"),
    ("node-mismatch", LASTING, r"Detected mixed local (?:Coll)?Net device counts", False),
    ("node-mismatch", WEAK, r"has a different number of devices="),
    # Sockets
    ("socket-interface", FATAL, r"[Nn]o socket interface found|NET/Socket : no interface found"),
    ("socket-interface", FATAL, r"No usable listening interface|neither AF_INET\(\d+\) nor AF_INET6"),
    ("socket-interface", FATAL, r"No IP interface found|No interface found in the same|verify NCCL_OOB_NET_IFNAME"),
    ("socket-interface", FATAL, r"when getting address info|Socket creation failed|Call to (?:bind|listen) failed"),
    ("socket-interface", DOUBTFUL, _CONNECT + r".*(?:refused|timed out|No route|unreachable|abort|exceeded)"),
    ("socket-interface", DOUBTFUL, _CONNECT + r".*(?:Cannot assign|not permitted|Invalid argument|is down|denied)"),
    ("socket-interface", DOUBTFUL, r"Call to (?:recv|send)\b.{0,80}failed ?: (?:Connection timed|No route|Network is)"),
    # Plugins
    ("sharp-unavailable", LASTING, r"Cannot initialize CollNet|SHARP coll init error|Cannot create SHARP"),
    ("sharp-unavailable", LASTING, r"sharp_(?:create_job|get_job_data_len|coll_\w*init|coll_caps_query) failed"),
    ("sharp-unavailable", LASTING, r"SHARP group create|CollNet (?:is not supported or|currently only supports)"),
    ("sharp-unavailable", FATAL, r"SHARP (?:regmr|[Aa]ll\w+|reduce_\w+) failed"),
    ("ofi-plugin", FATAL, _OFI + r"(?:Unable to (?:register|bind MR|enable MR)|Could(?: not|n't) register)"),
    ("ofi-plugin", FATAL, _OFI + r"(?:Couldn't (?:open|create|allocate|enable|bind)|fi_mr_\w+ .*failed)"),
    ("ofi-plugin", FATAL, _OFI + r"GDR support reported to|network (?:\w+ )?(?:Libfabric|OFI) not found"),
    ("ofi-plugin", DOUBTFUL, _OFI + r"completed with error", False),
    ("ofi-plugin", WEAK, _OFI + r"(?:[Ii]nitiali[sz]|protocol that worked|fi_getinfo|_init: |plugin init|topolog)"),
    ("ofi-plugin", WEAK, _OFI + r"(?:[Pp]rovider|Insufficient Libfabric|GDR disabled on|EMULATED_WRITE|CUDA)"),
    ("network-unavailable", FATAL, r"Error: network .{1,40} not found|Failed to initialize any NET plugin"),
    ("network-unavailable", FATAL, r"Network returned 0 device|plugin has incompatible version"),
    # The launch
    ("mpi-launch", FATAL, r"error occurred in MPI_Init|[Ff]atal error in (?:P?MPI|internal)_Init"),
    ("mpi-launch", FATAL, r"MPI_INIT (?:has )?failed|not built with SLURM's PMI|PMI[2x]?_Init (?:fail|return)"),
    ("mpi-launch", FATAL, r"unable to (?:launch the specified app|find the specified exec|reliably start)"),
    ("mpi-launch", FATAL, r"not enough slots available|has detected an attempt to run as root|already filled"),
    ("mpi-launch", FATAL, r"(?:orted|prted|mpirun|hydra_pmi_proxy|srun): (?:command )?not found"),
    ("mpi-launch", FATAL, r"[Ii]nvalid MPI (?:plugin name|type)|[Cc]annot create .{0,8}context for mpi/|execve\(\): "),
    ("mpi-launch", FATAL, r"unable to complete a TCP connection|HYDU_create_process.*execvp error"),
    ("mpi-launch", FATAL, r"OPAL ERROR: \w[\w ]* in file (?:ext|pmix)\w*_client\.c|(?:srun|mpirun): unrecognized"),
    ("mpi-launch", FATAL, r"looks like (?:pmix|orte|opal|prte)_init failed|No components were able to be opened"),
    ("mpi-launch", FATAL, r"plugin name for mpi/|cannot find mpi plugin|can ?not load PMIx library"),
    ("mpi-launch", FATAL, r"error: Unable to (?:create (?:job )?step|allocate resources|confirm allocation)"),
    ("mpi-launch", FATAL, r"all ports in range \(\d+, \d+\) exhausted"),
    ("mpi-launch", FATAL, r"error: (?:Task launch for|Application launch|task \d+ launch|Batch job subm).*failed"),
    ("mpi-launch", FATAL, r"pyxis: (?:couldn't start|failed to|container start failed)|spank: required plugin"),
    ("mpi-launch", FATAL, r"Unable to satisfy cpu bind|CPU binding outside of job step|Invalid generic resource"),
    ("mpi-launch", FATAL, r"srun: fatal: |error: (?:invalid partition|Only allocated \d+ nodes|Slurm job \d+ has exp)"),
    ("mpi-launch", FATAL, r"timeout waiting for task launch|error: (?:Task)?Prolog fail|Nodes \S+ are still not ready"),
    ("mpi-launch", FATAL, r"PMK_KVS_Barrier duplicate|RTE daemon has unexpectedly failed|requested component was not"),
    ("mpi-launch", FATAL, r"request was made to bind .*would result|more processes than the ppr|no available cpus"),
    ("mpi-launch", FATAL, r"_perf\w*: (?:No such file|(?:command )?not found|Permission denied|cannot execute)"),
    ("mpi-launch", DOUBTFUL, r"Open MPI failed to TCP connect|MPI processes are unable to reach each other"),
    ("mpi-launch", DOUBTFUL, r"Host key verification failed|Permission denied \(publickey"),
    ("mpi-launch", DOUBTFUL, r"ssh: (?:connect to host|Could not resolve)|unexpected process identifier"),
    ("mpi-launch", WEAK, r"error: .{0,100}(?:mpi/pmi|pmixp_)|PMIX ERROR: |No PMIx server was reachable"),
    ("mpi-launch", WEAK, r"[OP]RTE (?:has lost communication|does not know how)|pml_ucx\.c.{0,20}Error"),
    # No cause
    (None, VICTIM, r"Connection (?:closed|reset) by|Broken pipe|remote process exited|" + _COMPLETION("5|13")),
    (None, VICTIM, r"\[(?:Proxy \w+|Service thread|Rem Allocator)[^]]*\]|Proxy Call to rank|while polling for"),
    (None, ERROR, CRASH),
    (None, VICTIM, r"pid \d+: Test failure|(?:srun|slurmstepd\S*): error: .*(?:Terminated|Killed|Exited)"),
    (None, VICTIM, r"\bNode: \S+\s*$|CANCELLED AT|exited with non-zero status|BAD TERMINATION"),
    (None, VICTIM, r"before the previous operation returned|is in abort state|comm(?:Reclaim|DestroySync): "),
    (None, SUMMARY, r"NCCL failure \S+:\d+|Test NCCL failure|Got CQE with error|encountered a fatal error \("),
    (None, HARMLESS, r"NCCL WARN .*(?:[Ii]gnor(?:ing|ed)|falling back|[Ll]imiting|setting (?:it )?to|cap it|deprecat)"),
    (None, HARMLESS, r"NCCL WARN .*(?:MSCCL\+\+|NPK[iI]|not dumping|without profiler|dlv?sym failed|wrong magic)"),
    (None, HARMLESS, r"NCCL WARN .*(?:libgdrapi|Datatypes not supported|No NVML device handle|using default)"),
    (None, HARMLESS, r"NCCL WARN .*(?:set (?:it|both) to|setting NCCL_\w+ to|Unsetting|defaulting to)"),
    # All else that these plugins say is of a request that failed, perhaps because its peer had died.
    ("ofi-plugin", DOUBTFUL, r"NCCL WARN NET/OFI ", False),
    ("ucx-plugin", DOUBTFUL, r"NCCL WARN (?:NET.UCX|Failed: UCX|ucx_\w+[: ])|ucx_\w+\.c:\d+ NCCL WARN"),
    (None, ERROR, r"NCCL WARN |Test (?:CUDA|HIP) failure|Cuda failure|Test timeout|invalid option|command not found"),
    (None, MENTION, r"(?i:\berror:(?!:)|\bfatal\b)|\bERROR\b|No such file or directory|Permission denied"),
]  # fmt: skip
SIGNATURES = [Signature(*entry) for entry in _TABLE]


def fix_for(cause: str) -> str:
    """The usual fix; empty for a cause that logs do not show."""
    return IN_LOGS[cause].action if cause in IN_LOGS else ""


@cache
def _compiled() -> list[tuple[re.Pattern[str], Signature]]:
    return [(re.compile(signature.pattern), signature) for signature in SIGNATURES]


@lru_cache(maxsize=4096)
def signature_of(message: str) -> Signature | None:
    return next((signature for pattern, signature in _compiled() if pattern.search(message)), None)
