"""Commands that run on the head node as if they were our children. `relay.sh` is the other end."""

import binascii
import contextlib
import math
import queue
import re
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from importlib.resources import files
from itertools import count
from subprocess import PIPE
from typing import IO

from orchestrator.errors import BusbwError, Stopped
from orchestrator.launchers.base import POLL_S
from orchestrator.launchers.ssh.refusals import last_words, no_way_in, tries, was_dropped
from orchestrator.launchers.supervised import LOADER

HEARTBEAT_S = 1.0
LINGER_S = 2.0  # for the output of a job that has ended, which a daemon of its may hold open for ever
DOUBT_S = 5.0  # after this long without an echo, a time-out may be the connection's and not the trial's
SILENCE_S = 30  # after this long, each side gives the other up
_RELAY = files(__package__).joinpath("relay.sh").read_text(encoding="utf-8")
_ECHO = b"\6"
_MESSAGE = re.compile(rb"(\d+) (out|eof|exit) ?([\w+/=]*)\n")


def connect(name: str, ssh: Sequence[str], checkpoint: Callable[[], None]) -> "Head":
    for _ in tries():
        head = Head(name, ssh)
        try:
            if head.answers(checkpoint):
                return head
        except BaseException:
            head.close()
            raise
        head.close()
        if not was_dropped(head.said):
            break
    raise no_way_in(head.said or f"no answer in {SILENCE_S} s", name)


class Head:
    """One ssh, with a heartbeat in each direction."""

    def __init__(self, name: str, ssh: Sequence[str]) -> None:
        self.name = name
        self.said = ""  # by ssh itself
        self.heard = time.monotonic()
        self.lost: Stopped | None = None
        self._stalled = -math.inf  # when jobs last went without an echo for DOUBT_S
        self._jobs: dict[int, Job] = {}
        self._numbers = count()
        self._outbox = queue.SimpleQueue[bytes]()
        self._outbox.put(f"silence_s={SILENCE_S}\n{_RELAY}\0".encode())
        # Its own session: Ctrl-C reaches us alone, and we end the ranks in good order.
        self._ssh = subprocess.Popen(
            [*ssh, shlex.join(["bash", "-c", LOADER])],
            stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True,
        )  # fmt: skip
        pipes = self._ssh.stdin, self._ssh.stdout, self._ssh.stderr
        for work, pipe in zip([self._write, self._read_output, self._read_echoes], pipes, strict=True):
            threading.Thread(target=work, args=[pipe], daemon=True).start()

    def start(self, argv: Sequence[str], data: bytes, output: IO[bytes]) -> "Job":
        """The job closes `output` when it ends."""
        job = Job(self, next(self._numbers), output)
        self._jobs[job.number] = job
        self.tell("start", job.number, shlex.join(argv).encode())
        job.send(data)
        if self.lost:
            output.close()
        return job

    def tell(self, verb: str, job: int = 0, data: bytes = b"") -> None:
        text = data.decode("latin-1").encode("unicode_escape")
        self._outbox.put(b"%b %d %d\n%b" % (verb.encode(), job, len(text), text))

    def answers(self, checkpoint: Callable[[], None] = lambda: None) -> bool:
        asked = time.monotonic()
        self.tell("beat")
        while self.alive() and self.heard <= asked:
            checkpoint()
            time.sleep(POLL_S)
        return not self.lost

    def alive(self, patience_s: float | None = None) -> bool:
        if (silence := time.monotonic() - self.heard) > (patience_s or SILENCE_S):
            self._lose(f"no answer in {silence:.0f} s")
        return not self.lost

    def require_steady(self) -> None:
        """Raises if the connection is gone or just stalled: silence then says nothing of the nodes."""
        self.answers()
        if self.lost:
            raise self.lost
        if time.monotonic() < self._stalled + SILENCE_S:
            raise Stopped(f"the SSH connection to {self.name} stalled while ranks ran")

    def close(self) -> None:
        self._lose("we hung up")
        self._ssh.wait()

    def _lose(self, reason: str) -> None:
        self.lost = self.lost or Stopped(
            f"lost the SSH connection to {self.name} ({reason}). Its ranks end by themselves"
        )
        self._ssh.terminate()
        for job in list(self._jobs.values()):
            job.output.close()

    def _hear(self) -> None:
        now = time.monotonic()
        if self._jobs and now - self.heard > DOUBT_S:
            self._stalled = now
        self.heard = now

    def _write(self, pipe: IO[bytes]) -> None:
        with contextlib.suppress(BrokenPipeError), pipe:
            while not self.lost:
                try:
                    pipe.write(self._outbox.get(timeout=HEARTBEAT_S))
                    pipe.flush()
                except queue.Empty:
                    self.tell("beat")

    def _read_output(self, pipe: IO[bytes]) -> None:
        with pipe:
            for message in filter(None, map(_MESSAGE.fullmatch, pipe)):
                self._hear()
                if job := self._jobs.get(int(message[1])):
                    job.take(message[2], message[3])
                    self._settle(job)

    def _read_echoes(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := pipe.read1():  # type: ignore[attr-defined]
                self.said = self.said[-4000:] + chunk.replace(_ECHO, b"").decode(errors="replace")
                if _ECHO in chunk:
                    self.said = ""  # the site's banner explains no later failure
                    self._hear()
                    for job in list(self._jobs.values()):
                        self._settle(job)
        self._lose(last_words(self.said) if self.said.strip() else "it hung up")

    def _settle(self, job: "Job") -> None:
        if job.over(self.heard):
            self._jobs.pop(job.number, None)
            job.finish()


class Job:
    """A `Process` on the head node."""

    def __init__(self, head: Head, number: int, output: IO[bytes]) -> None:
        self.number, self.output = number, output
        self._head = head
        self._exit: int | None = None
        self._latest = 0.0  # when we last heard of it
        self._drained = self._done = self._reported = False
        self._unwritten: OSError | None = None
        self._known = True  # to the relay
        self._telling = threading.Lock()

    def poll(self) -> int | None:
        if error := self._unwritten or (None if self._done or self._head.alive() else self._head.lost):
            self._reported = True
            raise error
        return self._exit if self._done else None

    def send(self, data: bytes) -> None:
        with self._telling:
            if self._known:
                self._head.tell("feed", self.number, data)

    def terminate(self) -> None:
        self._let_go("end")

    def reap(self, deadline: float) -> None:
        """Raises if it was the connection that failed, so that no time-out is held against the nodes."""
        while not self._done and self._head.alive(DOUBT_S) and time.monotonic() < deadline:
            time.sleep(POLL_S)
        # An error that is already on its way, such as a cancellation, is the better explanation.
        if not self._reported and not isinstance(sys.exception(), BusbwError | KeyboardInterrupt | OSError):
            self.poll()

    def take(self, word: bytes, content: bytes) -> None:
        self._latest = time.monotonic()
        if word == b"exit":
            self._exit = int(content)
        elif word == b"eof":
            self._drained = True
        else:
            try:
                data = binascii.a2b_base64(content)
                while data:  # a disk that fills up first takes a part
                    data = data[self.output.write(data) :]
            except OSError as error:
                self._unwritten = error
            except ValueError:  # closed, because the connection is lost
                pass

    def over(self, now: float) -> bool:
        return self._exit is not None and (self._drained or now > self._latest + LINGER_S)

    def finish(self) -> None:
        self._let_go("forget")
        self._done = True
        self.output.close()

    def _let_go(self, verb: str) -> None:
        with self._telling:
            if self._known:
                self._known = False
                self._head.tell(verb, self.number)
