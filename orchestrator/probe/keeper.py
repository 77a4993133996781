"""Each rank's parent, which says that the rank is alive, or how it ended.

It is a process and not a thread, so that it speaks whatever MPI or the GPU's driver is doing.
"""

import os
import signal
import time
from typing import NoReturn

from orchestrator.probe.wire import say

_SIGNALS = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
# mpirun's come first: inside a Slurm job its ranks inherit the batch script's SLURM_PROCID.
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")


def launched_rank() -> int:
    """Known before MPI starts, which it never does while a node is dead."""
    return next((int(os.environ[name]) for name in _RANK_VARIABLES if name in os.environ), 0)


def fork_worker(rank: int, beat_s: float) -> None:
    """Returns in the worker only."""
    say(rank, "alive")
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    if worker := os.fork():
        _keep(worker, rank, beat_s)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)


def _keep(worker: int, rank: int, beat_s: float) -> NoReturn:
    stopped = False
    try:
        while (caught := signal.sigtimedwait(_SIGNALS, beat_s)) is None or caught.si_signo == signal.SIGCHLD:
            changed, status = os.waitpid(worker, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if changed and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
                _report_end(rank, os.waitstatus_to_exitcode(status))
            stopped = os.WIFSTOPPED(status) if changed else stopped
            if not stopped:
                say(rank, "alive")
        say(rank, "ended")
    finally:  # also when the launcher has gone, and with it our output
        os.kill(worker, signal.SIGKILL)
        os._exit(128 + signal.SIGTERM)


def _report_end(rank: int, code: int) -> NoReturn:
    if code == -signal.SIGTERM:
        say(rank, "ended")
    elif code >= 0 or code == -signal.SIGALRM:
        say(rank, "left")
    else:
        time.sleep(0.1)  # a launcher that is killing every process gets to this one too
        say(rank, "died", -code)
    os._exit(code if code >= 0 else 128 - code)
