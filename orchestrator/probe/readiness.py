"""python -m orchestrator.probe.readiness: whether probe-gpu can run on this node. Starts no MPI."""

from orchestrator.probe.failures import TrialError

READY = "probe-gpu can run"
INSTALL = "Install it for the nodes' Python with `pip install 'busbw[gpu]'`, or set `engine: probe-host`"


def missing_software() -> str | None:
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
