"""Finds the logs and the run folders among paths. Content decides, and what is left out is listed."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import InputError, printable
from orchestrator.logs.archives import Member, Scratch, name_of
from orchestrator.logs.files import shows_a_run
from orchestrator.streams import Content, form_of

_PACKED = r"\.(?:gz|bz2|xz|zst|zip|tar|t[gbx]z2?|tzst|7z|rar|lz4|lzma|lzo?|br|z)"
_LOG_NAME = re.compile(rf"(?i)\.(?:log|out|stdout|o\d+)(?:\.\d+)?(?:{_PACKED})*$")
_PACKED_NAME = re.compile(rf"(?i){_PACKED}$")
_COMPRESSED_NAME = re.compile(r"(?i)\.(?:gz|bz2|xz|zst)$")
# These speak of errors, or quote them, without having had any.
_OTHER_NAME = re.compile(
    r"(?i)^\.|^report\.md$|^work-order\.txt$|^Makefile|^Dockerfile"
    r"|\.(?:[ct]sv|sh|sbatch|py|ipynb|c|cc|cpp|cu|h|json|ya?ml|toml|conf|xml|html|svg|pdf|prom)$"
)
_ZIP_INSIDE = re.compile(r"(?i)\.(?:xlsx|docx|pptx|od[stp]|whl|egg|jar|npz|pth?|ckpt)$")
_OF_A_RUN = re.compile(
    r"\..*|(?:run|state|verdict|nodes-\w+)\.json|report\.(?:md|html|plots)|results\.csv|cancel"
    r"|rounds|interrupted|job|probe|fabric|reruns|work-order\.(?:txt|csv)"
)
_FORMAT = re.compile(rb'"format": *\d')  # other tools write a run.json too
NO_OUTPUT = "holds no output of nccl-tests"
_BROKEN_LINK = "a link that leads nowhere"


class Skipped(NamedTuple):
    message: str  # "NAME: why"
    missed: bool  # it may have held a run, so the rest is not the whole


def named_like_a_log(name: str) -> bool:
    # macOS keeps a file's attributes in ._NAME.
    return bool(_LOG_NAME.search(name)) and not name.startswith("._")


@dataclass(frozen=True)
class _Place:
    """The folder that a search has come to."""

    disk: Path
    name: Path
    real: str  # without links
    scratch: Scratch | None = None
    depth: int = 0  # the archives around it
    hidden: bool = False

    def path(self, entry: str = "") -> Path:
        if self.scratch is None:
            return self.disk / entry
        member = Member(self.disk, entry)
        member.shown, member.scratch = str(self.name / entry), self.scratch
        return member


class Search:
    """Each file and each run comes once, however often it is named or linked."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.found: list[Path] = []  # files and run folders, in order
        self.runs: set[Path] = set()
        self.named: set[Path] = set()
        self._skipped: dict[str, Skipped] = {}
        self._seen: set[str] = set()
        self._hits = 0  # logs and runs met, repeats included
        self._barren: Path | None = None  # the first of `paths` without any
        for path in map(Path, paths):
            self._given(path)

    @property
    def skipped(self) -> list[Skipped]:
        return [each for real, each in self._skipped.items() if real not in self._seen]

    def logs(self) -> list[Path]:
        """With those of the runs' trials."""
        return [log for path in self.found for log in (_trials(path) if path in self.runs else [path])]

    def require_logs(self) -> None:
        if self._barren:
            reasons = sorted(self.skipped, key=lambda each: not each.missed)
            example = f" Skipped: {len(reasons):,}, such as {reasons[0].message}" if reasons else ""
            raise InputError(
                printable(f"{self._barren}: no logs in it. Name the files, or another folder.{example}")
            )

    def _given(self, path: Path) -> None:
        if not (path.exists() or str(path) == "-"):
            raise InputError(
                f"{path}: no such file or folder. Give logs, folders or archives, or - for standard input."
            )
        real, before = os.path.realpath(path), self._hits
        if path.is_dir():
            self._folder(_Place(path, path, real))
        elif not (path.is_file() and self._archive(path, real, _start(path), None)):  # a pipe reads only once
            self.named.add(path)
            self._take(path, real)
        if self._hits == before:
            self._barren = self._barren or path

    def _is_new(self, real: str) -> bool:
        known = real in self._seen
        self._hits += known
        self._seen.add(real)
        return not known

    def _take(self, path: Path, real: str) -> None:
        if self._is_new(real):
            self._hits += 1
            self.found.append(path)

    def _folder(self, place: _Place) -> None:
        with os.scandir(place.disk) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        if not self._is_new(place.real):
            return
        names = {entry.name for entry in entries}
        is_run = "run.json" in names and bool(
            "rounds" in names or _FORMAT.search(_start(place.path("run.json")))
        )
        if is_run:
            self._take(place.path(), f"{place.real}/run.json")
            self.runs.add(place.path())
        for entry in entries:
            if is_run and _OF_A_RUN.fullmatch(entry.name):
                continue
            real = os.path.realpath(entry) if entry.is_symlink() else f"{place.real}/{entry.name}"
            try:
                if why := self._entry(place, entry, real, is_run):
                    self._skipped[real] = Skipped(f"{place.name / entry.name}: {why}", False)
            except InputError as error:
                self._skipped[real] = Skipped(str(error), True)
            except OSError as error:
                message = f"{place.name / entry.name}: cannot be read: {error.strerror}."
                self._skipped[real] = Skipped(message, True)

    def _entry(self, place: _Place, entry: os.DirEntry[str], real: str, in_run: bool) -> str | None:
        """Returns why it is no log. Raises if it might be one, and cannot be read."""
        name = entry.name
        if entry.is_dir():
            if Path(place.real).is_relative_to(real):
                return "a link to a folder above it"
            hidden = place.hidden or name.startswith(".")
            self._folder(
                replace(place, disk=place.disk / name, name=place.name / name, real=real, hidden=hidden)
            )
            return None
        path, likely = place.path(name), named_like_a_log(name)
        if not likely and place.hidden and not _PACKED_NAME.search(name):
            return "in a hidden folder, and not named like a log"
        if not entry.is_file():
            if not path.exists():
                raise InputError(f"{name_of(path)}: {_BROKEN_LINK}")
            return "not a regular file"
        if likely and not in_run and not _PACKED_NAME.search(name):
            self._take(path, real)
            return None
        start, plain_name = _start(path), _COMPRESSED_NAME.sub("", name)
        if not _ZIP_INSIDE.search(name) and self._archive(path, real, start, place):
            return None
        packed = _PACKED_NAME.search(plain_name) and not name.startswith("._")
        if form_of(start) != "text":
            if likely or packed:
                raise InputError(f"{name_of(path)}: damaged, or packed in a way that busbw does not read.")
            return "binary"
        if packed and not shows_a_run(path):  # a download that failed leaves nothing, or a web page
            raise InputError(f"{name_of(path)}: named like an archive, but empty or text. Get a whole copy.")
        doubtful = in_run or start.startswith(b"#!") or _OTHER_NAME.search(plain_name)
        if doubtful and not shows_a_run(path):
            return NO_OUTPUT
        self._take(path, real)
        return None

    def _archive(self, path: Path, real: str, start: bytes, around: _Place | None) -> bool:
        """False if it is none."""
        if (form := form_of(start)) not in ("tar", "zip"):
            return False
        if real in self._seen:
            self._hits += 1
            return True
        name, depth = name_of(path), around.depth + 1 if around else 1
        scratch = (around and around.scratch) or Scratch()
        folder, links = scratch.unpack(path, name, form, depth)
        self._seen.add(real)
        for link in links:
            self._skipped[f"{real}/{link}"] = Skipped(
                f"{Path(name, link.lstrip('/'))}: a link out of its archive", True
            )
        self._folder(_Place(folder, Path(name), str(folder), scratch, depth))
        return True


def _start(path: Path) -> bytes:
    with Content(path, name_of(path)) as content:
        return content.start()


def _trials(run: Path) -> list[Path]:
    place = _Place(run, Path(name_of(run)), "", getattr(run, "scratch", None))
    return [place.path(str(log.relative_to(run))) for log in sorted(run.glob("rounds/*/*.log"))]


def find_logs(paths: Iterable[Path]) -> list[Path]:
    """Files as given, and the logs in folders and archives at any depth. Each comes once.

    A log from an archive is a temporary copy, which lasts while its path is in use.
    """
    search = Search(paths)
    for each in search.skipped:
        if each.missed and not each.message.endswith(_BROKEN_LINK):  # there is nothing here to read
            raise InputError(each.message)
    search.require_logs()
    return search.logs()
