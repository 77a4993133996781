"""The run folder: every path in it, and what is left to do. It is the only state of a run."""

import hashlib
import json
import os
import shlex
import shutil
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter, ValidationError
from xopen import xopen

from orchestrator.config.inventory import Inventory
from orchestrator.config.suite import Suite
from orchestrator.errors import InputError
from orchestrator.model import EngineName, Round, Step, Trial, round_of
from orchestrator.streams import Content

FORMAT = 1
FABRIC_FOLDER = "fabric"


class Setup(BaseModel, frozen=True):
    """`run.json`: what was asked, resolved, so that the run never needs the user's files again."""

    format: int = FORMAT
    kind: Literal["run", "hunt"]
    inventory: Inventory
    engine: EngineName
    suite: Suite | None = None
    quick: bool = False
    controls: bool = False  # a hunt that runs controls beside its suspects, and is held to them
    created: str = ""
    workdir: str = ""  # where the command was typed, which relative paths in the inventory start from
    source: tuple[str, ...] = ()  # the arguments that named the inventory and its nodes
    versions: dict[str, str] = {}


@dataclass(frozen=True)
class State:
    """`state.json`: who is working on the run, and how far it has come."""

    job: str | None = None  # a Slurm job that we submitted
    job_script: str | None = None  # as Slurm names it; another job may come to have the same id
    holder: str | None = None  # "host:pid" of the loop
    absent: Mapping[str, str] = field(
        default_factory=dict
    )  # nodes that could not be had at the start, and why
    lost: Mapping[str, str] = field(default_factory=dict)  # nodes that could not be had for a resume
    rounds_planned: int | None = None
    seconds_left: float | None = None
    finished: bool = False  # no round is left
    rounds_run: int = 0  # how many there were by then
    stopped: str | None = None  # why the loop ended early
    refused: bool = False  # and that was a mistake in the user's files

    @property
    def reported(self) -> bool:
        """The loop has ended, and has written its report."""
        return self.holder is None and (self.finished or self.stopped is not None)


_STATE = TypeAdapter(State)


def write_atomically(path: Path, text: str) -> None:
    """Readers, and a later resume, see the old file or the whole new one."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with scratch.open("w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


class Run:
    def __init__(self, path: Path, packed_at: Path | None = None) -> None:
        """For a run in an archive, `path` is an unpacked copy, which is only ever read."""
        self._copy = path  # the copy lasts as long as this object does
        self._folder = path.absolute()
        self._adopted = False
        self.path = (packed_at or path).absolute()
        self.setup_file = self._folder / "run.json"
        self.state_file = self._folder / "state.json"
        self.cancel_file = self.path / "cancel"
        self.reserve_file = self.path / ".reserve"  # room for the last words, should the disk fill up
        self.write_test_file = self.path / ".write-test"
        self.verdict_file = self.path / "verdict.json"
        self.job_folder = self.path / "job"  # the sbatch script and its output
        self.probe_folder = self.path / "probe"  # the resident probe's own output

    @classmethod
    def create(cls, path: Path, setup: Setup) -> "Run":
        run = cls(path)
        path.mkdir(parents=True, exist_ok=True)
        _require_empty(path)
        with run.lock():
            _require_empty(path)  # another command may have come first
            for key, original in setup.inventory.fabric.files.items():
                _keep_copy(Path(original), run._folder / _fabric_file(key))
            run._write_setup(setup)
        run.adopt()
        return run

    @classmethod
    def open(cls, path: Path, packed_at: Path | None = None) -> "Run":
        run = cls(path, packed_at)
        if not run.setup_file.is_file():
            if archive := next(filter(Path.is_file, path.parents), None):
                raise InputError(f"{path} is inside {archive}. Unpack that first")
            raise InputError(f"{path} is not a run folder: it has no run.json")
        _ = run.setup
        return run

    @cached_property
    def setup(self) -> Setup:
        with _json_in(self.setup_file) as data:
            version = data["format"]
        if isinstance(version, int) and version > FORMAT:
            raise InputError(
                f"{self.path} has format {version}, and this busbw reads up to {FORMAT}. Upgrade busbw to open it"
            )
        try:
            return _with_fabric_in(self._folder, Setup.model_validate(data))
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{self.setup_file} is damaged: {first['loc']}: {first['msg']}") from None

    @property
    def is_ours(self) -> bool:
        """This user started it in this place, or adopted it, and its set-up has not changed since."""
        with suppress(OSError, RuntimeError):
            return self._adopted or self._receipt().is_file()
        return False

    def adopt(self) -> None:
        self._adopted = True
        with suppress(OSError, RuntimeError):  # without a home to write to, every resume asks
            receipt = self._receipt()
            receipt.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            receipt.touch()

    def _receipt(self) -> Path:
        """Outside the folder, since whoever sends a folder can put anything in it."""
        with _json_in(self.setup_file) as data:
            asked = [str(self.path.resolve()), data | {"engine": None}]  # the job may choose the engine
        digest = hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        return state / "busbw" / "runs" / digest

    def set_engine(self, engine: EngineName) -> None:
        """For an engine that could be chosen only on the nodes."""
        self.setup = self.setup.model_copy(update={"engine": engine})
        self._write_setup(self.setup)

    def _write_setup(self, setup: Setup) -> None:
        data = {"format": FORMAT} | _with_fabric_in(Path(), setup).model_dump(mode="json", exclude_unset=True)
        write_atomically(self.setup_file, json.dumps(data))

    @property
    def state(self) -> State:
        if not self.state_file.exists():
            return State()
        with _json_in(self.state_file) as data:
            return _STATE.validate_python(data)

    @property
    def inventory(self) -> Inventory:
        """The nodes that took part."""
        inventory, absent = self.setup.inventory, self.state.absent
        return inventory.only(set(inventory.hosts) - set(absent)) if absent else inventory

    def update(self, **changes: Any) -> None:
        write_atomically(self.state_file, json.dumps(asdict(self.state) | changes, indent=1))

    def nodes_file(self, moment: Literal["before", "after"]) -> Path:
        """What the nodes said of themselves, before the first round and after the last."""
        return self._folder / f"nodes-{moment}.json"

    def round_folder(self, number: int) -> Path:
        return self._folder / "rounds" / f"{number:04}"

    def log_file(self, trial: str) -> Path:
        return self.round_folder(round_of(trial)) / f"{trial}.log"

    def script_file(self, trial: str) -> Path:
        """The command that made the log, as a script that repeats it."""
        return self.path / self.log_file(trial).relative_to(self._folder).with_suffix(".sh")

    def begin(self, round_: Round) -> None:
        """An unfinished attempt at this round is set aside whole: its trials were each other's load."""
        folder = self.round_folder(round_.number)
        if folder.exists():
            shelves = (self.path / "interrupted" / f"{folder.name}-{attempt}" for attempt in count(1))
            shelf = next(shelf for shelf in shelves if not shelf.exists())
            shelf.parent.mkdir(exist_ok=True)
            folder.rename(shelf)
        folder.mkdir(parents=True)
        trials = [trial.to_json() for trial in round_.trials]
        plan = {"purpose": round_.purpose, "timeout_s": round_.timeout_s, "trials": trials}
        write_atomically(folder / "round.json", json.dumps(plan))

    def commit(self, round_: Round, steps: Mapping[str, Step]) -> None:
        records = {
            trial: {
                "exit_code": step.exit_code,
                "seconds": round(step.seconds, 3),
                "unreachable": step.unreachable,
            }
            | (
                {"started": round(step.started, 3), "ended": round(step.ended, 3)}
                if step.started and step.ended
                else {}
            )
            for trial, step in steps.items()
        }
        write_atomically(self.round_folder(round_.number) / "steps.json", json.dumps(records))

    @property
    def rounds_done(self) -> int:
        return next(n for n in count() if not (self.round_folder(n + 1) / "steps.json").exists())

    def finished_rounds(self) -> Iterator[tuple[Round, dict[str, Step]]]:
        """A finished run that has lost a round is refused, since the rest might pass."""
        for number in range(1, max(self.rounds_done, self.state.rounds_run) + 1):
            folder = self.round_folder(number)
            with _json_in(folder / "round.json") as plan:
                trials = tuple(map(Trial.from_json, plan["trials"]))
                round_ = Round(number, plan["purpose"], trials, plan["timeout_s"])
            with _json_in(folder / "steps.json") as records:
                steps = {trial.id: _step(**records[trial.id]) for trial in trials}
            yield round_, steps

    def records_mnnvl(self, number: int) -> bool:
        """A round from before that setting left NVLink between nodes to the site."""
        with _json_in(self.round_folder(number) / "round.json") as plan:
            return any("mnnvl" in trial["settings"] for trial in plan["trials"])

    @contextmanager
    def lock(self, wait_s: float = 0) -> Iterator[None]:
        """Held by whoever writes to the folder. The system frees it when its holder dies."""
        import filelock

        try:
            held = filelock.FileLock(self.path / ".lock").acquire(timeout=wait_s)
        except filelock.Timeout:
            holder = self.state.holder or "another command"
            raise InputError(f"{self.path} is in use by {holder}. Follow it with `busbw status`") from None
        with held:
            yield

    def discard_if_unused(self) -> None:
        """A start that was refused leaves nothing in the way of the corrected command."""
        if not (self.path / "rounds").exists() and not self.state.job:
            for folder in (self.job_folder, self.path / FABRIC_FOLDER):
                shutil.rmtree(folder, ignore_errors=True)
            for path in (self.setup_file, self.state_file, self.path / ".lock"):
                path.unlink(missing_ok=True)
            with suppress(OSError):
                self.path.rmdir()

    @property
    def writable(self) -> bool:
        return os.access(self.path, os.W_OK)

    @property
    def locked(self) -> bool:
        if not self.writable:  # someone else's folder, so go by its own word
            return self.state.holder is not None
        try:
            with self.lock():
                return False
        except InputError:
            return True


def this_process() -> str:
    return f"{os.environ.get('SLURMD_NODENAME') or socket.gethostname()}:{os.getpid()}"


def _fabric_file(key: str) -> Path:
    return Path(FABRIC_FOLDER, f"{key}.txt.gz")


def _with_fabric_in(folder: Path, setup: Setup) -> Setup:
    """Whatever paths it names, a run reads only its own copies."""
    inventory = setup.inventory.with_files(lambda key, _: folder / _fabric_file(key))
    return setup.model_copy(update={"inventory": inventory})


def _keep_copy(original: Path, copy: Path) -> None:
    copy.parent.mkdir(exist_ok=True)
    with Content(original, str(original)) as content, xopen(copy, "wb", threads=0) as file:
        shutil.copyfileobj(content.stream, file)


def _require_empty(path: Path) -> None:
    # Hidden files do not count: a start that was killed before it wrote run.json leaves some.
    if any(path.glob("[!.]*")):
        way_out = (
            f"Continue it with `busbw resume {shlex.quote(str(path))}`, or choose"
            if (path / "run.json").exists()
            else "Choose"
        )
        raise InputError(f"{path} is not empty, and is never overwritten. {way_out} another --out")


def _step(
    exit_code: int,
    seconds: float,
    unreachable: list[str],
    started: float | None = None,
    ended: float | None = None,
) -> Step:
    times = (None if each is None else float(each) for each in (started, ended))
    return Step(int(exit_code), float(seconds), tuple(unreachable), next(times), next(times))


@contextmanager
def _json_in(path: Path) -> Iterator[Any]:
    """Also answers for data that turns out to have the wrong shape."""
    try:
        yield json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, TypeError, LookupError, AttributeError) as error:
        what = "missing" if isinstance(error, FileNotFoundError) else f"damaged ({error})"
        raise InputError(f"{path} is {what}. Restore it, or read the logs with `busbw parse`") from None
