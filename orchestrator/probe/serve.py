"""A rank's life: wait for a task, measure it, report, and wait again."""

import os
import select
import signal
import sys
import time
from typing import Any

from mpi4py import MPI

from orchestrator.model import Trial
from orchestrator.probe.backend import Backend
from orchestrator.probe.failures import TrialError
from orchestrator.probe.group import ORDER_TAG, WORLD, Group, Task, receive
from orchestrator.probe.measure import Measurement
from orchestrator.probe.waiting import IDLE_NAP_S, nap, until
from orchestrator.probe.wire import GO, LEASE_S, QUIT, Word, say, unpack

FLUSH_S = 1.0
REPEAT_AFTER_S = (1, 3, 7)  # other output may have torn the last message
WRONG_DATA = 7  # the exit code of nccl-tests
Order = Task | str | float  # a task, GO or QUIT, or a new lease


def measure_once(engine: str, backend: Backend, trial: Trial, link_gbs: float | None) -> int:
    """Prints the log of a trial that has the whole launch to itself."""
    ranks = range(WORLD.size)
    measurement = Measurement(Task(trial, ranks, link_gbs), Group(ranks), backend, lambda: None)
    print(measurement.log(engine), end="", flush=True)
    Group(ranks).barrier()  # or a rank's exit code could end the launch before the log is out
    return WRONG_DATA if measurement.wrong_data else 0


class Server:
    def __init__(self, engine: str, backend: Backend) -> None:
        self._engine, self._backend = engine, backend
        self._keeper = os.getppid()
        self._said: tuple[Word, object] | None = None
        self._sending: list[MPI.Request] = []
        self._leaders: list[int] = []
        self._dealt = False  # rank 0 may be about to get a task from a peer

    def serve(self) -> None:
        signal.alarm(int(LEASE_S))
        if WORLD.rank == 0:
            self._say("up")
        while (order := self._next_order()) != QUIT:
            if isinstance(order, Task):
                self._measure(order)

    def _measure(self, task: Task) -> None:
        group = Group(task.ranks)

        def start() -> None:
            if group.rank == 0:
                self._say("ready", [task.order])
            if 0 in (group.rank, WORLD.rank):  # rank 0 passes the word on, whichever trial it is in
                while (order := self._next_order()) != GO:
                    if order == QUIT:  # the client has gone
                        os._exit(1)

        try:
            group.pass_down(task, ORDER_TAG)
            log = Measurement(task, group, self._backend, start).log(self._engine)
        except (TrialError, MPI.Exception, MemoryError, OSError) as error:
            failure = error if isinstance(error, TrialError) else TrialError("host", repr(error))
            self._say("failed", [task.order, str(failure)])
        else:
            if group.rank == 0:
                self._say("done", [task.order, log])
            self._backend.tidy()

    def _say(self, word: Word, content: object = None) -> None:
        self._said = word, content
        say(WORLD.rank, word, content)

    def _next_order(self) -> Order:
        began, repeats = time.monotonic(), list(REPEAT_AFTER_S)
        while (order := self._from_client() if WORLD.rank == 0 else self._from_peer()) is None:
            waited = time.monotonic() - began
            if self._said and repeats and waited > repeats[0]:
                say(WORLD.rank, *self._said)
                del repeats[0]
            if os.getppid() != self._keeper:
                os._exit(1)
            if WORLD.rank:
                nap(waited, 0.001)
        self._said = None
        if isinstance(order, float):
            signal.alarm(int(order))
        return order

    def _from_peer(self) -> Order | None:
        message = WORLD.improbe(tag=ORDER_TAG) or WORLD.improbe(tag=ORDER_TAG)
        return receive(message) if message else None

    def _from_client(self) -> Order | None:
        """Rank 0 posts the client's orders to each trial's first rank, and may get one back through the group."""
        self._sending = [request for request in self._sending if not request.Test()]
        if order := self._from_peer():
            return order
        if not select.select([0], [], [], 0.001 if self._dealt else IDLE_NAP_S)[0]:
            return None
        line = sys.stdin.buffer.readline()
        return self._deal(unpack(line) if line.strip() else QUIT)

    def _deal(self, order: Any) -> Order | None:
        everyone = range(WORLD.size)
        if order in (GO, QUIT):
            self._dealt = False
            return self._post(dict.fromkeys([0, *self._leaders] if order == GO else everyone, order))
        if lease := order["lease_s"]:
            signal.alarm(int(lease))
            self._post(dict.fromkeys(everyone, float(lease)))
        tasks = [
            Task(Trial.from_json(trial), ranks, gbs, order["number"]) for trial, ranks, gbs in order["tasks"]
        ]
        self._leaders = [task.ranks[0] for task in tasks]
        self._dealt = True
        return self._post({task.ranks[0]: task for task in tasks})

    def _post(self, orders: dict[int, Any]) -> Order | None:
        """Returns rank 0's own. A dead rank's order is never delivered, and must not hold up the rest."""
        self._sending += [WORLD.isend(order, rank, ORDER_TAG) for rank, order in orders.items() if rank]
        deadline = time.monotonic() + FLUSH_S
        until(lambda: MPI.Request.Testall(self._sending) or time.monotonic() > deadline)
        return orders.get(0)
