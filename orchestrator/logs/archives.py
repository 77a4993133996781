"""Unpacks tar and zip archives into a temporary folder, within limits."""

import shutil
import tarfile
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path, PosixPath
from typing import IO

from orchestrator.errors import InputError
from orchestrator.streams import BLOCK, Content, Form

MOST_BYTES = 4 * 2**30
MOST_FILES = 200_000
DEEPEST = 3
DEEPEST_PATH = 100


class Scratch:
    """Holds one archive and those inside it, for as long as anything refers to it."""

    def __init__(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="busbw-")
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._bytes = self._files = 0

    def unpack(self, path: Path, name: str, form: Form, depth: int) -> tuple[Path, list[str]]:
        """The folder that holds its files, and the links in it that lead to none of them."""
        if depth > DEEPEST:
            raise InputError(
                f"{name}: past the limit of {DEEPEST} archives inside each other. Unpack it yourself."
            )
        folder = Path(tempfile.mkdtemp(dir=self._folder), path.name)
        folder.mkdir()
        try:
            if form == "zip":
                self._unzip(path, name, folder)
                return folder, []
            with Content(path, name) as content:
                return folder, self._untar(content.stream, name, folder)
        except InputError:
            raise
        except Exception as error:  # each format and each compression has errors of its own
            raise InputError(
                f"{name}: cannot be unpacked: {error}. Get a whole copy, or unpack it."
            ) from error

    def _unzip(self, path: Path, name: str, folder: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            self._admit(name, sum(member.file_size for member in members), len(members))
            for number, member in enumerate(members):
                inside = member.filename.replace("\\", "/")  # as Windows PowerShell writes them
                if not inside.endswith("/"):
                    with archive.open(member) as source:
                        _write(source, _place(folder, inside), number)

    def _untar(self, stream: BufferedIOBase, name: str, folder: Path) -> list[str]:
        """No symbolic link is made, so nothing can be written or read through one."""
        links = []
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for number, member in enumerate(archive):
                self._admit(name, member.size, 1)
                if member.isfile() and (source := archive.extractfile(member)):
                    _write(source, _place(folder, member.name), number)
                elif member.islnk() and (first := _place(folder, member.linkname)).is_file():
                    if (second := _place(folder, member.name)) != first:
                        _make_room(second, number).hardlink_to(first)
                elif member.issym() or member.islnk():
                    links.append(member)
            self._require_end(archive, name)
        return [link.name for link in links if not _leads_inside(link, folder)]

    def _require_end(self, archive: tarfile.TarFile, name: str) -> None:
        """tarfile takes a cut or a damaged header for the end. The true end is blocks of zeros."""
        padded = False
        for block in _rest_of(archive):
            self._admit(name, len(block), 0)
            if not (padded := not block.strip(b"\0")):
                break
        if not padded:
            raise tarfile.ReadError("it breaks off, or is damaged")

    def _admit(self, name: str, size: int, files: int) -> None:
        if self._bytes + size > MOST_BYTES or self._files + files > MOST_FILES:
            raise InputError(
                f"{name}: past the limit of {MOST_BYTES // 2**30} GiB and {MOST_FILES:,} files for an archive. "
                "Unpack it yourself."
            )
        self._bytes += size
        self._files += files


class Member(PosixPath):
    """The unpacked copy of a file or a folder in an archive."""

    shown: str  # ARCHIVE/NAME
    scratch: Scratch


def name_of(path: Path) -> str:
    """What the user knows it as."""
    return getattr(path, "shown", None) or str(path)


def _rest_of(archive: tarfile.TarFile) -> Iterator[bytes]:
    while archive.fileobj and (block := archive.fileobj.read(BLOCK)):
        yield block


def _place(folder: Path, name: str) -> Path:
    """Always below `folder`, whatever the name says."""
    parts = [part for part in name.split("/") if part != ".."]
    if len(parts) > DEEPEST_PATH:
        raise ValueError(f"a path in it is past the limit of {DEEPEST_PATH} folders")
    return folder.joinpath(*parts)


def _write(source: IO[bytes], target: Path, number: int) -> None:
    with _make_room(target, number).open("xb") as file:
        shutil.copyfileobj(source, file)


def _make_room(target: Path, number: int) -> Path:
    """Of two files with one name, the earlier is kept under another: it may be the run that failed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_file():
        target.rename(target.with_name(f"earlier-{number}-{target.name}"))
    return target


def _leads_inside(link: tarfile.TarInfo, folder: Path) -> bool:
    target = (_place(folder, link.name).parent / link.linkname).resolve()
    return target.is_relative_to(folder.resolve()) and target.exists()
