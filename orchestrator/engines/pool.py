"""One launch of the resident probe, as its client sees it."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from orchestrator.engines import probe_launch
from orchestrator.engines.probe_launch import Shape
from orchestrator.launchers.base import ProcessLauncher
from orchestrator.model import EngineName, Trial
from orchestrator.probe import wire

SHORTEST_BEAT_S = 0.5
BEATS_PER_S = 500  # of all ranks together, in a large pool
LEASE_MARGIN_S = 120.0
QUOTED_CHARACTERS = 1200


class Pool:
    def __init__(
        self, launcher: ProcessLauncher, engine: EngineName, shape: Shape, hosts: tuple[str, ...], log: Path
    ) -> None:
        self.shape, self.hosts, self.log = shape, hosts, log
        self._inventory = launcher.inventory
        self._places = {host: place for place, host in enumerate(hosts)}
        self.size = len(hosts) * len(shape.gpus)
        self.beat_s = max(SHORTEST_BEAT_S, self.size / BEATS_PER_S)

        self.up = False
        self.heard: dict[int, float] = {}  # rank -> when it last spoke
        self.ended: set[int] = set()
        self.any_left = False  # of its own accord, whereupon the launcher ends the rest
        self.died: dict[int, int] = {}  # rank -> signal
        self.refusal: tuple[str, str] | None = None  # host, reason

        self._order = 0
        self._trials: dict[int, Trial] = {}  # by each of their ranks
        self.ready: set[str] = set()
        self.logs: dict[str, str] = {}
        self.done_at: dict[str, float] = {}  # Unix time
        self.errors: dict[str, dict[int, str]] = {}

        log.write_bytes(b"")
        self._listener, self._read = wire.Listener(), 0
        launch = probe_launch.launch(
            log.stem, hosts, shape, self._inventory, engine, log, {"beat_s": self.beat_s}
        )
        self.process = launcher.start(launch, interactive=True)
        self.started = time.monotonic()  # the launcher may have had to wait for its turn
        self._lease_ends = self.started + wire.LEASE_S

    def serves(self, hosts: Iterable[str]) -> bool:
        fresh = time.monotonic() < self._lease_ends - LEASE_MARGIN_S
        return fresh and all(host in self._places for host in hosts) and self.process.poll() is None

    def host_of(self, rank: int) -> str:
        return self.hosts[rank // len(self.shape.gpus)]

    def prepare(self, trials: Sequence[Trial], longest_s: float) -> None:
        """The ranks connect, fill their buffers, and say when they are ready."""
        tasks = [(trial, self._ranks(trial)) for trial in trials]
        self._order += 1
        self._trials = {rank: trial for trial, ranks in tasks for rank in ranks}
        self.ready, self.logs, self.done_at, self.errors = set(), {}, {}, {}
        lease_s = None
        if time.monotonic() + longest_s + wire.LEASE_S / 2 > self._lease_ends:
            lease_s = longest_s + wire.LEASE_S
            self._lease_ends = time.monotonic() + lease_s
        described = [
            (each.to_json(), ranks, probe_launch.link_gbs(each, self._inventory)) for each, ranks in tasks
        ]
        self.send({"number": self._order, "lease_s": lease_s, "tasks": described})

    def send(self, order: object) -> None:
        self.process.send(wire.pack(order) + b"\n")

    def listen(self) -> None:
        if self.log.stat().st_size == self._read:
            return
        with self.log.open("rb") as file:
            file.seek(self._read)
            output = file.read()
        self._read += len(output)
        now = time.monotonic()
        for message in self._listener.feed(output):
            if message.rank < self.size:
                self.heard[message.rank] = now
                self._take(message)

    def chatter(self) -> str:
        """The start of what else the launch printed, where the first error is."""
        lines = dict.fromkeys(wire.without_messages(self.log.read_bytes()).splitlines())
        return "\n".join([f"From {self.log}:", *lines])[:QUOTED_CHARACTERS]

    def silent_since(self, moment: float, hosts: Iterable[str]) -> list[str]:
        """Those of the hosts that have a rank which has not spoken since then."""
        ranks = (rank for rank in range(self.size) if self.heard.get(rank, self.started) < moment)
        silent = set(map(self.host_of, ranks))
        return [host for host in hosts if host in silent] if silent else []

    def _ranks(self, trial: Trial) -> list[int]:
        gpus = self.shape.gpus
        places = [gpus.index(gpu) for gpu in trial.gpus]
        return [self._places[host] * len(gpus) + place for host in trial.hosts for place in places]

    def _take(self, message: wire.Message) -> None:
        rank, word, content = message
        if word == "up":
            self.up = True
        elif word in ("ended", "left"):
            self.ended.add(rank)
            self.any_left |= word == "left"
        elif word == "died":
            self.died[rank] = content
        elif word == "refused":
            self.refusal = self.refusal or (self.host_of(rank), content)
        elif content and content[0] == self._order:
            trial = self._trials[rank].id
            if word == "failed":
                self.errors.setdefault(trial, {})[rank] = content[1]
            elif word == "done":
                self.logs[trial] = content[1]
                self.done_at.setdefault(trial, time.time())
            else:
                self.ready.add(trial)
