"""python -m orchestrator.probe SETTINGS, one for each rank. SETTINGS is JSON.

With a `trial` in it, the ranks measure that trial and print its log. Otherwise they stay and take orders.
"""

import json
import os
import sys
from typing import TYPE_CHECKING, Any

from orchestrator.errors import BusbwError, Stopped
from orchestrator.probe import keeper, nics
from orchestrator.probe.wire import MATCH_MPI, say

if TYPE_CHECKING:
    from orchestrator.probe.backend import Backend


def main(settings: dict[str, Any]) -> int:
    rank, resident = keeper.launched_rank(), "trial" not in settings
    if resident:
        keeper.fork_worker(rank, settings["beat_s"])
    try:
        nics.pin(settings.get("nics", ()))
        _start_mpi(settings["ranks"])
        backend = _backend(settings)
    except Stopped as error:
        if resident:
            say(rank, "refused", str(error))
        print(f"{os.uname().nodename}: error: {error}", file=sys.stderr)
        return error.exit_code
    return _run(settings, backend)


def _start_mpi(ranks: int) -> None:
    import mpi4py

    mpi4py.rc.thread_level = "funneled"  # locks slow MPI down, or rule out UCX
    try:
        from mpi4py import MPI
    except (RuntimeError, ImportError) as error:
        raise Stopped(
            f"mpi4py cannot load an MPI library ({str(error).splitlines()[0]}). Load the cluster's MPI in "
            "`launcher.setup`, or name it in MPI4PY_LIBMPI; where there is none, `pip install 'busbw[mpich]'`"
        ) from None
    if MPI.COMM_WORLD.size != ranks:
        library = " ".join(MPI.Get_library_version().split()[:3]).strip(",\0")
        raise Stopped(
            f"MPI joined {MPI.COMM_WORLD.size} of the {ranks} ranks: the launcher does not match {library}. "
            + MATCH_MPI
        )


def _backend(settings: dict[str, Any]) -> "Backend":
    if settings["engine"] == "probe-host":
        from orchestrator.probe.host import HostMemory

        return HostMemory()
    from orchestrator.probe.readiness import missing_software

    if missing := missing_software():
        raise Stopped(missing)
    from orchestrator.probe.gpu import GpuMemory

    return GpuMemory(settings["ranks_per_host"], settings.get("new_paths", False))


def _run(settings: dict[str, Any], backend: "Backend") -> int:
    from mpi4py import MPI

    from orchestrator.model import Trial
    from orchestrator.probe import serve
    from orchestrator.probe.failures import TrialError

    code = 0
    if "trial" not in settings:
        serve.Server(settings["engine"], backend).serve()
    else:
        trial = Trial.from_json(settings["trial"])
        try:
            code = serve.measure_once(settings["engine"], backend, trial, settings["link_gbs"])
        except TrialError as error:
            print(error, flush=True)
            return BusbwError.exit_code
    MPI.Finalize()
    return code


if __name__ == "__main__":
    try:
        status = main(json.loads(sys.argv[1]))
    except BaseException:
        sys.excepthook(*sys.exc_info())
        status = 1
    # Python's own exit would wait in MPI_Finalize for ranks that wait for this one, and tear NCCL down.
    os._exit(status)
