"""One script on many hosts at once."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from orchestrator.launchers.base import Replies
from orchestrator.launchers.ssh.refusals import SshError
from orchestrator.launchers.ssh.visit import Errand, Visit

AT_ONCE = 256  # each has two threads
AT_ONCE_FROM_HEAD = 128  # each costs it an ssh, and a small head must not make healthy hosts late
TICK_S = 0.02


class Fanout:
    """Each host has the whole time-out from the start of its own turn, so that none fails for having queued."""

    def __init__(self, errand: Errand, checkpoint: Callable[[], None]) -> None:
        self._errand = errand
        self._checkpoint = checkpoint
        self._active: dict[str, Visit] = {}
        self._done = queue.SimpleQueue[tuple[str, str | Exception]]()
        self._replies = Replies()

    def run(self, hosts: Sequence[str]) -> Replies:
        waiting = deque(dict.fromkeys(hosts))
        at_once = AT_ONCE_FROM_HEAD if self._errand.head else AT_ONCE
        try:
            while waiting or self._active:
                self._checkpoint()
                if waiting and len(self._active) < at_once:
                    self._begin(waiting.popleft())
                else:
                    self._collect()
        finally:
            for visit in self._active.values():
                visit.abandon()
        if self._replies.failures:  # they only seem to have failed if it was our way in that did
            if self._errand.head:
                self._errand.head.require_steady()
            else:
                self._errand.routes.require_jump_hosts()
        return self._replies

    def _begin(self, host: str) -> None:
        visit = self._active[host] = Visit(host, self._errand)

        def go() -> None:
            try:
                self._done.put((host, visit.run()))
            except Exception as error:
                self._done.put((host, error))

        threading.Thread(target=go, daemon=True).start()

    def _collect(self) -> None:
        oldest = next(iter(self._active.values()))
        try:
            host, outcome = self._done.get(timeout=min(max(oldest.deadline - time.monotonic(), 0), TICK_S))
        except queue.Empty:
            if time.monotonic() < oldest.deadline:
                return
            oldest.abandon()
            host, outcome = oldest.host, SshError(f"no answer in {self._errand.timeout_s:g} s")
        if not self._active.pop(host, None):
            return  # too late
        if isinstance(outcome, str):
            self._replies.output[host] = outcome
        elif isinstance(outcome, SshError):
            self._replies.failures[host] = str(outcome)
        else:
            raise outcome
