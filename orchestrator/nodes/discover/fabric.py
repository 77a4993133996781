"""`discover --fabric`: saves what the InfiniBand tools say of the cables and the routes. They only read."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from orchestrator.config.inventory import Inventory
from orchestrator.errors import InputError
from orchestrator.nodes.cabling import with_hosts
from orchestrator.nodes.discover.survey import Survey
from orchestrator.store import write_atomically
from orchestrator.topology.adapters import owners_text
from orchestrator.topology.ibnetdiscover import Cable
from orchestrator.topology.wiring import wiring_of
from orchestrator.wording import one_line

TOOLS = {"ibnetdiscover": "ibnetdiscover", "routes": "dump_fts"}  # by the inventory's key
TIMEOUT_S = 1800  # dump_fts asks every switch for every block of its table


class _Failed(Exception):
    """A tool is missing, may not be used here, or gave no answer."""


def save(folder: Path, via: str | None) -> tuple[dict[str, str], list[str]]:
    """The inventory's keys, and messages. Where the tools cannot run, files that are already there will do."""
    folder, options = folder.absolute(), _port_options(via)
    if not str(folder).isprintable():
        raise InputError(f"--fabric {str(folder)!r}: an inventory cannot hold this name. Choose another")
    paths = {key: folder / f"{tool}.txt" for key, tool in TOOLS.items()}
    try:
        _run_both(paths, options, folder)
        message = f"saved the cables and the routes in {folder}"
    except _Failed as failure:
        if not all(path.is_file() and path.stat().st_size for path in paths.values()):
            commands = "\n".join(_command(TOOLS[key], options, path) for key, path in paths.items())
            raise InputError(
                f"{failure}. Ask the fabric's admin to run these on a node of the fabric, and then repeat "
                f"this command. They change nothing:\n{commands}"
            ) from None
        saved = datetime.fromtimestamp(min(path.stat().st_mtime for path in paths.values()))
        message = f"{failure}. Using the files of {saved:%Y-%m-%d %H:%M} in {folder}"
    return {key: str(path) for key, path in paths.items()}, [message]


def naming_keys(
    survey: Survey, cables: Sequence[Cable], devices: Mapping[str, str], folder: Path
) -> dict[str, Any]:
    """What a run needs to tell whose adapter is whose, where the descriptions do not say."""
    assert survey.cabling
    keys: dict[str, Any] = {"nic_names": dict(devices)} if devices else {}
    if survey.cabling.by_host != with_hosts(cables, survey.hosts, devices=devices).by_host:
        known = survey.cabling.by_host.items()
        owners = {cable.far_guid: (host, cable.nic) for host, own in known for cable in own if cable.device}
        write_atomically(folder / "adapters.txt", owners_text(owners))
        keys["adapters"] = str(folder / "adapters.txt")
    return keys


def gaps_in(inventory_text: str) -> list[str]:
    """Raises InputError where the files disagree, as a run would."""
    return wiring_of(Inventory.model_validate(yaml.load(inventory_text, yaml.CBaseLoader))).gaps


def _port_options(via: str | None) -> list[list[str]]:
    """For each subnet, the tools' options that choose a port on it. By default they take the first active one."""
    ports = [re.fullmatch(r"(\w[\w.-]{0,63})(?::(\d))?", part, re.ASCII) for part in (via or "").split(",")]
    if via is not None and not all(ports):
        raise InputError(f"--fabric-via {via!r}: name a device of this node on each subnet, as mlx5_0,mlx5_4")
    return [["-C", port[1], *(["-P", port[2]] if port[2] else [])] for port in ports if port] or [[]]


def _command(tool: str, options: list[list[str]], path: Path) -> str:
    calls = "; ".join(shlex.join([tool, *each]) for each in options)
    return f"{f'({calls})' if options[1:] else calls} > {shlex.quote(str(path))}"


def _run_both(paths: Mapping[str, Path], options: list[list[str]], folder: Path) -> None:
    """Earlier files are replaced only once both tools have succeeded."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".saving-", dir=folder) as scratch:
            for key, tool in TOOLS.items():
                for each in options:
                    _run(tool, each, Path(scratch, key))
            for key, path in paths.items():
                Path(scratch, key).replace(path)
    except OSError as error:
        if not folder.is_dir():
            raise InputError(f"--fabric {folder}: cannot be made a folder: {error.strerror}") from None
        raise _Failed(f"nothing can be saved in {folder}: {error.strerror}") from None


def _run(tool: str, options: list[str], output: Path) -> None:
    program = shutil.which(tool) or shutil.which(tool, path=os.pathsep.join(("/usr/sbin", "/sbin")))
    if not program:
        raise _Failed(f"{tool} is not installed here (it comes with infiniband-diags)")
    with output.open("ab") as file:
        before = file.tell()
        try:
            done = subprocess.run(
                [program, *options], stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.PIPE,
                timeout=TIMEOUT_S, text=True, errors="replace",
            )  # fmt: skip
        except subprocess.TimeoutExpired:
            raise _Failed(f"{tool} did not end within {TIMEOUT_S} s") from None
    if done.returncode or output.stat().st_size == before:
        said = one_line(done.stderr[-2000:].strip().rpartition("\n")[2]) or f"exit code {done.returncode}"
        raise _Failed(f"{tool} failed, and mostly needs root: {said}")
