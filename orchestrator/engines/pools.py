"""The pools that are up: which one takes a trial, and when one starts or ends."""

import time
from collections.abc import Collection, Iterable, Sequence
from itertools import count
from pathlib import Path

from orchestrator.engines.pool import Pool
from orchestrator.engines.probe_launch import Shape, pool_shape
from orchestrator.launchers.base import POLL_S, ProcessLauncher
from orchestrator.model import EngineName, Trial
from orchestrator.probe.wire import QUIT

MOST_ON_A_GPU = 3  # each holds a CUDA context
QUIT_S = 3.0


class Pools:
    def __init__(self, launcher: ProcessLauncher, engine: EngineName, folder: Path) -> None:
        self._launcher, self._engine, self._folder = launcher, engine, folder
        self._idle: list[Pool] = []  # the one used longest ago first
        self._busy: list[Pool] = []
        self._ending: list[Pool] = []
        self._logs = (log for number in count(1) if not (log := folder / f"{number:04}.out").exists())

    def take(
        self, trials: Iterable[Trial], lost: Collection[str], other_first: bool
    ) -> dict[Pool, list[Trial]]:
        """Pools that are missing start side by side. `other_first` puts their rank 0 on another host."""
        shaped: dict[Shape, list[Trial]] = {}
        for trial in trials:
            shaped.setdefault(pool_shape(trial, self._launcher.inventory, self._engine), []).append(trial)
        taken = {shape: self._reuse(shape, group) for shape, group in shaped.items()}
        if missing := list(taken.values()).count(None):
            self._make_room(shaped)
            if self._launcher.room() < missing + 1:  # the roll call needs a launch too
                self._end_idle()
        return {
            taken[shape] or self._start(shape, group, lost, other_first): group
            for shape, group in shaped.items()
        }

    def give_back(self, pools: Iterable[Pool]) -> None:
        """For pools whose ranks have all finished."""
        for pool in pools:
            self._busy.remove(pool)
            self._idle.append(pool)

    def end_busy(self, lost: Collection[str] = ()) -> None:
        """Also ends the idle pools that have a rank on a lost host. Returns once the traffic has stopped."""
        ending = [*self._busy, *(pool for pool in self._idle if any(host in lost for host in pool.hosts))]
        self._busy, self._idle = [], [pool for pool in self._idle if pool not in ending]
        self._ending += ending
        for pool in ending:
            pool.process.terminate()
        deadline = time.monotonic() + self._launcher.grace_s
        while time.monotonic() < deadline and any(map(_still_running, ending)):
            self._launcher.checkpoint()
            time.sleep(POLL_S)

    def close(self) -> None:
        self._ending += self._busy
        self._busy = []
        self._end_idle()

    def _end_idle(self) -> None:
        """Returns once they are gone, and those that were already ending."""
        self._forget_ended()
        quitting, others = self._idle, self._ending
        self._idle, self._ending = [], []
        try:
            for pool in quitting:
                pool.send(QUIT)
            for pool in others:
                pool.process.terminate()
            deadline = time.monotonic() + QUIT_S
            while time.monotonic() < deadline and any(pool.process.poll() is None for pool in quitting):
                time.sleep(POLL_S)
        finally:
            self._launcher.stop(pool.process for pool in (*quitting, *others))

    def _reuse(self, shape: Shape, trials: Sequence[Trial]) -> Pool | None:
        hosts = [host for trial in trials for host in trial.hosts]
        pool = next((pool for pool in self._idle if pool.shape == shape and pool.serves(hosts)), None)
        if pool:
            self._idle.remove(pool)
            self._busy.append(pool)
        return pool

    def _make_room(self, wanted: Collection[Shape]) -> None:
        shapes = list(wanted)
        for pool in self._idle[::-1]:
            crowd = max(sum(gpu in shape.gpus for shape in shapes) for gpu in pool.shape.gpus)
            if pool.shape in wanted or crowd >= MOST_ON_A_GPU:
                pool.send(QUIT)
                self._idle.remove(pool)
                self._ending.append(pool)
            else:
                shapes.append(pool.shape)
        self._forget_ended()

    def _forget_ended(self) -> None:
        for pool in [pool for pool in self._ending if pool.process.poll() is not None]:
            pool.process.reap(0)
            self._ending.remove(pool)

    def _start(self, shape: Shape, trials: Sequence[Trial], lost: Collection[str], other_first: bool) -> Pool:
        hosts = self._hosts_for(trials, lost)
        first = len(hosts) // 2 if other_first else 0
        self._folder.mkdir(exist_ok=True)
        self._busy.append(
            Pool(self._launcher, self._engine, shape, hosts[first:] + hosts[:first], next(self._logs))
        )
        return self._busy[-1]

    def _hosts_for(self, trials: Sequence[Trial], lost: Collection[str]) -> tuple[str, ...]:
        """Where most nodes are needed, the rest come too, to be there for later rounds."""
        inventory = self._launcher.inventory
        needed = dict.fromkeys(host for trial in trials for host in trial.hosts)
        kinds = {inventory.kinds_by_host[host] for host in needed}
        alike = [host for kind in inventory.kinds if kind in kinds for host in kind.hosts if host not in lost]
        return tuple(alike if 2 * len(needed) >= len(alike) else needed)


def _still_running(pool: Pool) -> bool:
    """A launcher waits long for a dead node. It is enough that the ranks no longer speak."""
    pool.listen()
    lately = time.monotonic() - 1.5 * pool.beat_s
    return pool.process.poll() is None and any(
        heard > lately and rank not in pool.ended for rank, heard in pool.heard.items()
    )
