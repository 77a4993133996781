"""python -m orchestrator.probe.readiness: whether probe-gpu can run on this node. Starts no MPI."""

from pathlib import Path

from orchestrator.probe import nics
from orchestrator.probe.failures import TrialError

READY = "probe-gpu can run"
INSTALL = "Install it for the nodes' Python with `pip install 'busbw[gpu]'`, or set `engine: probe-host`"
NEEDS_NVIDIA = "probe-gpu needs NVIDIA GPUs. For AMD's, set `nccl_tests` to an MPI=1 build of rccl-tests"


def missing_software() -> str | None:
    drivers = Path(nics.SYSFS).parent / "module"
    if (drivers / "amdgpu").exists() and not (drivers / "nvidia").exists():
        return NEEDS_NVIDIA
    try:
        from orchestrator.probe import communicators, device  # noqa: F401
    except ImportError as error:
        return f"the NCCL binding is missing ({error}). {INSTALL}"
    try:
        communicators.load_library()
    except (RuntimeError, OSError):
        return (
            "libnccl.so.2 cannot be loaded. Load the cluster's NCCL in `launcher.setup`, "
            "or install the nvidia-nccl wheel for your CUDA version"
        )
    return None


def obstacle() -> str | None:
    if missing := missing_software():
        return missing
    from orchestrator.probe.device import count_gpus

    try:
        count_gpus()
    except TrialError as error:
        return str(error)
    return None


if __name__ == "__main__":
    print(obstacle() or READY)
