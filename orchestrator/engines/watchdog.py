"""Tells a dead or hung host from a slow one, and from the hosts that merely wait for it."""

import signal
import time
from collections.abc import Collection, Mapping, Sequence
from itertools import islice

from orchestrator.config.hostlist import fold
from orchestrator.engines.pool import Pool
from orchestrator.engines.probe_launch import nodes_python
from orchestrator.errors import Stopped
from orchestrator.launchers.base import POLL_S, ProcessLauncher
from orchestrator.model import Trial

SUSPECT_BEATS = 5  # missed in a row, before the host is asked whether it is there
HUNG_BEATS = 10  # and before a rank on a host that answers is called hung
MUTE_BEATS = 40  # before a whole pool on hosts that answer is given up
SLOW_START_S = 6.0
START_S, START_S_PER_RANK = 90.0, 0.02
ANSWER_S, ANSWER_S_PER_HOST = 5.0, 0.02
WITNESSES = 3


class Interrupted(Exception):
    """A pool is of no more use. It may be nobody's fault."""

    def __init__(
        self, pool: Pool, lost: Mapping[str, str] | None = None, crashed: Mapping[str, int] | None = None
    ) -> None:
        self.pool = pool
        self.lost = lost or {}  # host -> how it shows
        self.crashed = crashed or {}  # host -> signal


def unanswering(
    launcher: ProcessLauncher, hosts: Sequence[str], lost: Collection[str] = ()
) -> dict[str, str]:
    """Asks some other hosts too: silence counts against a host only where another can be heard."""
    asked = set(hosts)
    others = (host for host in launcher.inventory.hosts if host not in asked and host not in lost)
    everyone = [*hosts, *islice(others, WITNESSES)]
    replies = launcher.shell(everyone, "echo here", ANSWER_S + ANSWER_S_PER_HOST * len(everyone))
    if replies.failures and not replies.output:
        launcher.require_service()
        raise Stopped(f"none of {fold(everyone)} can be reached: {next(iter(replies.failures.values()))}")
    return {host: f"it cannot be reached: {why}" for host, why in replies.failures.items() if host in asked}


class Watchdog:
    """Watches the pools of one attempt at a round. Raises `Interrupted` or `Stopped`."""

    def __init__(
        self, launcher: ProcessLauncher, work: Mapping[Pool, Sequence[Trial]], lost: Collection[str]
    ) -> None:
        self._launcher, self._lost = launcher, lost
        # Rank 0 passes the orders on. Other hosts matter only in a trial.
        self._needed = {
            pool: {pool.hosts[0], *(host for trial in trials for host in trial.hosts)}
            for pool, trials in work.items()
        }
        self._answered: set[str] = set()
        self._next_look = 0.0

    def check(self) -> None:
        self._launcher.checkpoint()
        for pool in self._needed:
            pool.listen()
            if pool.refusal or pool.died or pool.process.poll() is not None:
                raise self._post_mortem(pool)
        if time.monotonic() > self._next_look:
            for pool in self._needed:
                (self._check_heartbeats if pool.up else self._check_start)(pool)
            self._next_look = time.monotonic() + 0.1

    def settle(self, pool: Pool) -> None:
        """Before a trial's failure is believed: any rank that is silent now is waited for, or found out."""
        since = time.monotonic()
        while any(heard < since for rank, heard in self._last_heard(pool).items()):
            self.check()
            time.sleep(POLL_S * 4)

    def _last_heard(self, pool: Pool) -> dict[int, float]:
        ranks = (rank for rank in range(pool.size) if pool.host_of(rank) in self._needed[pool])
        return {rank: pool.heard.get(rank, pool.started) for rank in ranks}

    def _check_start(self, pool: Pool) -> None:
        """A rank that has yet to speak may be waiting for a slow file system, so only the dead count."""
        waited = time.monotonic() - pool.started
        limit = max(
            self._launcher.inventory.launcher.start_timeout_s or 0, START_S + START_S_PER_RANK * pool.size
        )
        if waited > SLOW_START_S:
            self._require_answers(pool, self._silent(pool, SUSPECT_BEATS, pool.hosts))
        if waited > limit:
            self._answered.clear()
            silent = self._silent(pool, HUNG_BEATS, pool.hosts)
            self._require_answers(pool, silent)
            if 0 < 2 * len(silent) < len(pool.hosts):
                raise Interrupted(pool, dict.fromkeys(silent, f"its rank did not start in {limit:.0f} s"))
            raise self._not_started(pool, f"did not start in {limit:.0f} s")

    def _check_heartbeats(self, pool: Pool) -> None:
        needed = self._needed[pool]
        suspects = self._silent(pool, SUSPECT_BEATS, needed)
        self._require_answers(pool, suspects)
        hung = (
            [host for host in self._silent(pool, HUNG_BEATS, needed) if host in self._answered]
            if suspects
            else []
        )
        latest = max(pool.heard.values())
        # Measured against the other ranks, because the launcher may be what has stalled.
        if hung := [host for host in self._silent(pool, HUNG_BEATS - 2, hung, latest)]:
            raise Interrupted(pool, dict.fromkeys(hung, "it answers, but its rank has hung"))
        if time.monotonic() - latest > MUTE_BEATS * pool.beat_s:
            raise Interrupted(pool)

    def _silent(self, pool: Pool, beats: int, among: Collection[str], now: float | None = None) -> list[str]:
        since = (now or time.monotonic()) - beats * pool.beat_s
        ranks = (rank for rank in range(pool.size) if pool.heard.get(rank, pool.started) < since)
        wanted = set(among)
        return [host for host in dict.fromkeys(map(pool.host_of, ranks)) if host in wanted]

    def _require_answers(self, pool: Pool, suspects: Sequence[str]) -> None:
        if not (unasked := [host for host in suspects if host not in self._answered]):
            return
        dead = unanswering(self._launcher, unasked, self._lost)
        self._answered.update(host for host in unasked if host not in dead)
        for each in self._needed:
            each.listen()
        if lost := self._silent(pool, SUSPECT_BEATS, dead):
            raise Interrupted(pool, {host: dead[host] for host in lost})

    def _post_mortem(self, pool: Pool) -> Exception:
        deadline = time.monotonic() + 2 * pool.beat_s  # for the last words of the other ranks
        while pool.process.poll() is None and time.monotonic() < deadline:
            self._launcher.checkpoint()
            time.sleep(POLL_S)
        pool.listen()
        if pool.refusal:
            return Stopped("the probe cannot run on {}: {}".format(*pool.refusal))
        self._launcher.require_service()
        unheard = [rank for rank in range(pool.size) if rank not in pool.ended and rank not in pool.died]
        hosts = list(dict.fromkeys(map(pool.host_of, unheard)))
        if hosts and (dead := unanswering(self._launcher, hosts, self._lost)):
            return Interrupted(pool, dead)
        if not pool.up:
            return self._not_started(pool, "ended at its start")
        signals = {pool.host_of(rank): number for rank, number in pool.died.items()}
        signals = signals or dict.fromkeys(hosts if pool.ended else (), signal.SIGKILL)
        # Any other signal is a crash, which may be a victim's. So is a kill on many hosts: a memory limit.
        if list(signals.values()) == [signal.SIGKILL] and len(pool.hosts) > 1:
            return Interrupted(pool, dict.fromkeys(signals, "its rank was killed"))
        return Interrupted(pool, crashed=signals if pool.died else None)

    def _not_started(self, pool: Pool, how: str) -> Stopped:
        python = nodes_python(self._launcher.inventory)
        if len(pool.heard) < pool.size:
            way_out = f"Every node needs {python} with busbw installed; `launcher.python` names another"
        else:
            way_out = (
                "MPI did not join the ranks. Under Slurm, set `launcher.mpi` to pmix for Open MPI or pmi2 for "
                "MPICH; otherwise use the mpirun of the MPI that mpi4py loads"
            )
        return Stopped(f"the probe {how}. {way_out}. From {pool.log}:\n{pool.chatter()}")
