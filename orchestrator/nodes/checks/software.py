"""Limits, versions and nccl-tests, and the advice on a node's build."""

from orchestrator.config.launcher import Slurm
from orchestrator.nodes.checks.notes import Note, Subject, advice, fault, ok, unchecked
from orchestrator.nodes.facts import Node

MEMLOCK_KIB = 2**20  # the usual defaults, 64 KiB to 64 MiB, are far below
SHM_FAULT_MIB = 256
SHM_ENOUGH_MIB = 1024  # where the collector stops counting
CORES_PER_GPU = 4


def locked_memory(subject: Subject) -> list[Note]:
    limit, kib = subject.node.system.get("memlock_kib"), subject.node.count("memlock_kib")
    if not subject.nics:
        return []
    if not subject.as_job or not limit:
        return [unchecked("a job's limit can be seen only inside a job")]
    if kib is None:
        return [ok(limit)]
    text = f"a job may lock only {kib:,} KiB"
    if kib >= MEMLOCK_KIB:
        return [advice(f"{text}; RDMA is safest with no limit", "memlock-limit")]
    if subject.node.count("may_lock_memory"):
        return [advice(f"{text}, unless it runs as root, as this check did", "memlock-limit")]
    action = "Make memlock unlimited for the daemon that starts jobs, slurmd or sshd"
    return [fault("memlock-limit", text, action)]


def shared_memory(subject: Subject) -> list[Note]:
    free = subject.node.count("shm_free_mib")
    if free is None:
        return [unchecked("its size cannot be read")]
    text = f"/dev/shm has {free} MiB free"
    if free < SHM_FAULT_MIB and subject.kind.gpus:
        return [fault("shm-too-small", text, "Enlarge it, or remove what crashed jobs left there")]
    return [advice(text, "shm-too-small") if free < SHM_ENOUGH_MIB else ok("1 GiB or more is free")]


def drift(subject: Subject) -> list[Note]:
    own = subject.node.versions(subject.nics)
    usual = subject.peers.usual(Node.versions, subject.nics)
    notes = [
        fault(
            "node-mismatch", f"{name} is {version}, and {like.value} on {like}", "Give like nodes one image"
        )
        for name, version in own.items()
        if (like := usual[name]).value != version
    ]
    if compared := [name for name in own if usual[name].of > 1]:
        return notes or [ok(", ".join(f"{name} {own[name]}" for name in compared))]
    return [unchecked("no like node answered")]


def nccl_tests(subject: Subject) -> list[Note]:
    inventory, found = subject.inventory, subject.node.programs
    if not inventory.nccl_tests or inventory.named_engine != "nccl-tests" or subject.node.absent("programs"):
        return []
    if isinstance(inventory.launcher, Slurm) and inventory.launcher.container:
        return [unchecked("it is inside the container")]
    if not subject.node.finished("programs"):
        return [unchecked(subject.node.why_not("programs", "its file system"), vital=True)]
    if "program" not in found:
        text = f"{inventory.nccl_tests} holds no all_reduce_perf"
        return [fault("nccl-tests-missing", text, "Install an MPI=1 build there, or correct `nccl_tests`")]
    if "mpi" not in found:
        return [unchecked(f"ldd cannot read {found['program']}")]
    notes = _missing_libraries(subject, found["missing"].split())
    if found["mpi"] == "0":
        text = f"{found['program']} was built without MPI"
        notes.append(fault("non-mpi-build", text, "Run `make clean`, then `make MPI=1`"))
    return notes or [ok(f"{found['program']} loads, and was built with MPI")]


def cores(subject: Subject) -> list[Note]:
    count, gpus = subject.node.count("cores"), subject.kind.gpus
    if not gpus or not count:
        return [unchecked("sysfs lists no cores")] if gpus else []
    if count < CORES_PER_GPU * gpus:
        return [
            advice(f"{count} cores for {gpus} GPUs; under {CORES_PER_GPU} each can starve NCCL's threads")
        ]
    return [ok(f"{count} for {gpus} GPUs")]


def memory(subject: Subject) -> list[Note]:
    ram = subject.node.count("memory_gib")
    on_gpus = round(sum(card.memory_mib or 0 for card in subject.cards) / 1024)
    if subject.kind.gpu and subject.kind.gpu.nvlink_domain:
        return []  # a tray's RAM is part of its CPUs' modules
    if not ram or not on_gpus:
        return [unchecked("its size is not told")] if subject.cards else subject.without_gpus("gpus")
    if ram < 2 * on_gpus:
        return [advice(f"RAM is under twice the GPUs' {on_gpus} GiB")]
    return [ok(f"twice the GPUs' {on_gpus} GiB, or more")]


def polling(subject: Subject) -> list[Note]:
    node = subject.node
    if not subject.cards:
        return subject.without_gpus("gpus")
    if not node.finished("processes"):
        return [unchecked(node.why_not("processes", "ps"))]
    if "nvidia-smi" in node.text("processes"):
        return [
            advice("something else was running nvidia-smi. Polling it slows NCCL; keep NVML open instead")
        ]
    return [ok("none at that moment")]


def _missing_libraries(subject: Subject, missing: list[str]) -> list[Note]:
    if not missing:
        return []
    text = f"{subject.node.programs['program']} cannot load {', '.join(missing)}"
    if subject.node.programs.get("setup_status") != "0":
        return [unchecked(f"{text}, but a `setup` line failed here", vital=True)]
    if not subject.as_job:
        return [unchecked(f"{text} over SSH, but a job may have another library path")]
    if subject.inventory.launcher.kind == "mpirun" and not subject.peers.usual(_loads)["nccl-tests"].best:
        return [unchecked(f"{text} over SSH, but mpirun may pass its own library path on", vital=True)]
    return [fault("missing-library", text, "Set LD_LIBRARY_PATH in `env`, or load a module in `setup`")]


def _loads(node: Node) -> dict[str, int]:
    return {"nccl-tests": int(node.programs.get("missing") == "")}
