"""Tells a dead or hung host from a slow one, and from the hosts that merely wait for it."""

import re
import signal
import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from orchestrator.engines.pool import Pool
from orchestrator.engines.probe_launch import nodes_python
from orchestrator.errors import Stopped
from orchestrator.launchers.base import POLL_S, ProcessLauncher
from orchestrator.launchers.roll_call import unanswering
from orchestrator.model import Trial
from orchestrator.probe.wire import MATCH_MPI

SUSPECT_BEATS = 5  # missed in a row, before the host is asked whether it is there
HUNG_BEATS = 10  # missed after it has answered, before its rank is called hung
MUTE_BEATS = 40  # before a whole pool, on hosts that answer, is given up
LOOK_EVERY_S = 0.1
SLOW_START_S = 6.0
START_S, START_S_PER_RANK = 90.0, 0.02


class Interrupted(Exception):
    """A pool is of no more use. It may be nobody's fault."""

    def __init__(
        self,
        pool: Pool,
        lost: Mapping[str, str] | None = None,
        suspect: Mapping[str, str] | None = None,
        crashed: Mapping[str, int] | None = None,
        not_started: str | None = None,
    ) -> None:
        self.pool = pool
        self.lost = lost or {}  # host -> how it shows
        self.suspect = suspect or {}  # the same, for a host that is up and has only lost its rank
        self.not_started = not_started  # the launcher's own reason
        self.crashed = crashed or {}  # host -> signal


class Watchdog:
    """Watches the pools of one attempt at a round. Raises `Interrupted` or `Stopped`."""

    def __init__(
        self, launcher: ProcessLauncher, work: Mapping[Pool, Sequence[Trial]], lost: Collection[str]
    ) -> None:
        self._launcher, self._lost = launcher, lost
        # Rank 0 passes the orders on. Once MPI has started, other hosts matter only in a trial.
        self._needed = {
            pool: {pool.hosts[0], *(host for trial in trials for host in trial.hosts)}
            for pool, trials in work.items()
        }
        self._answered: dict[Pool, dict[str, float]] = {pool: {} for pool in work}  # silent host -> when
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
            self._next_look = time.monotonic() + LOOK_EVERY_S

    def settle(self) -> None:
        """Before a trial's failure is believed, every rank must speak again, or be found out."""
        now = time.monotonic()
        while any(pool.silent_since(now, needed) for pool, needed in self._needed.items()):
            time.sleep(LOOK_EVERY_S / 2)
            self.check()

    def _check_start(self, pool: Pool) -> None:
        """A rank that has yet to speak may be waiting for a slow file system, so only the dead count."""
        waited = time.monotonic() - pool.started
        section = self._launcher.inventory.launcher
        limit = max(section.start_timeout_s or 0, START_S + START_S_PER_RANK * pool.size)
        if waited > limit:
            self._answered[pool].clear()
        silent = self._require_answers(pool, pool.hosts) if waited > SLOW_START_S else []
        if waited > limit:
            if 0 < 2 * len(silent) < len(pool.hosts):
                raise Interrupted(
                    pool, suspect=dict.fromkeys(silent, f"its rank did not start in {limit:.0f} s")
                )
            raise self._not_started(pool, f"did not start in {limit:.0f} s")

    def _check_heartbeats(self, pool: Pool) -> None:
        silent = self._require_answers(pool, self._needed[pool])
        # By the clock of the other ranks' beats, because the launcher may be what has stalled.
        latest = max(pool.heard.values())
        if hung := [
            host for host in silent if latest - self._answered[pool][host] > HUNG_BEATS * pool.beat_s
        ]:
            raise Interrupted(pool, suspect=dict.fromkeys(hung, "it answers, but its rank has hung"))
        if time.monotonic() - latest > MUTE_BEATS * pool.beat_s:
            raise Interrupted(pool)

    def _require_answers(self, pool: Pool, hosts: Iterable[str]) -> list[str]:
        """Returns the hosts that answer, though a rank of theirs is silent."""
        since = time.monotonic() - SUSPECT_BEATS * pool.beat_s
        silent, answered = pool.silent_since(since, hosts), self._answered[pool]
        if unasked := [host for host in silent if host not in answered]:
            patient = not pool.up or 2 * len(silent) > len(pool.hosts)
            dead = unanswering(self._launcher, unasked, self._lost, patient)
            for each in self._needed:
                each.listen()
            silent = pool.silent_since(since, silent)
            if lost := {host: dead[host] for host in silent if host in dead}:
                raise Interrupted(pool, lost)
        self._answered[pool] = {host: answered.get(host, time.monotonic()) for host in silent}
        return silent

    def _post_mortem(self, pool: Pool) -> Exception:
        deadline = time.monotonic() + 2 * pool.beat_s  # for the last words of the other ranks
        while pool.process.poll() is None and time.monotonic() < deadline:
            self._launcher.checkpoint()
            time.sleep(POLL_S)
        pool.listen()
        if pool.refusal:
            return Stopped("the probe cannot run on {}: {}".format(*pool.refusal))
        self._launcher.require_service()
        unheard = (rank for rank in range(pool.size) if rank not in pool.ended and rank not in pool.died)
        vanished = list(dict.fromkeys(map(pool.host_of, unheard)))
        if vanished and (dead := unanswering(self._launcher, vanished, self._lost, patient=True)):
            return Interrupted(pool, dead)
        if not pool.up:
            if why := self._launcher.why_not_started(pool.chatter()):
                return Interrupted(pool, not_started=why)
            return self._not_started(pool, "ended at its start")
        signals = {pool.host_of(rank): number for rank, number in pool.died.items()}
        # A rank killed with its keeper shows only as the one that was not told to end.
        killed = signals or dict.fromkeys(
            vanished if pool.ended and not pool.any_left else (), signal.SIGKILL
        )
        # Any other signal is a crash, which may be a victim's. A kill on several hosts is a limit of the job's.
        if list(killed.values()) == [signal.SIGKILL] and len(pool.hosts) > 1:
            return Interrupted(pool, suspect=dict.fromkeys(killed, "its rank was killed"))
        return Interrupted(pool, crashed=signals)

    def _not_started(self, pool: Pool, how: str) -> Stopped:
        python, chatter = nodes_python(self._launcher.inventory), pool.chatter()
        way_out = f"MPI did not join the ranks. {MATCH_MPI}"
        if re.search(
            f"{re.escape(python)}.*(No such file|not found|denied|No module|Error while finding)", chatter
        ):
            way_out = (
                f"Every node needs {python}, with busbw installed; `launcher.python` names another Python"
            )
        return Stopped(f"the probe {how}. {way_out}. {chatter}")
