"""Taking the nodes that a verdict blames out of Slurm's service."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel, ValidationError

from orchestrator.config import hostlist
from orchestrator.errors import InputError, Stopped
from orchestrator.launchers import slurm_client

LONGEST_REASON = 200


class Blame(BaseModel):
    cause: str
    host: str | None = None
    nic: str | None = None
    gpu: int | None = None
    switch: str | None = None
    cable: tuple[str, str] | None = None
    switch_port: str | None = None

    def __str__(self) -> str:
        gpu, plug = (
            None if self.gpu is None else f"GPU {self.gpu}",
            self.switch_port and f"at {self.switch_port}",
        )
        words = (self.cause, self.nic, gpu, plug, self.switch, " to ".join(self.cable or ()))
        return "".join(filter(str.isprintable, " ".join(filter(None, words))))


class SavedVerdict(BaseModel):
    """What draining needs of a verdict.json."""

    findings: list[Blame]
    simulated: bool

    @classmethod
    def read(cls, folder: Path) -> "SavedVerdict":
        file = folder / "verdict.json"
        if not file.is_file():
            raise InputError(
                f"{folder} holds no verdict.json. Give the folder of a run or a hunt that has ended"
            )
        try:
            return cls.model_validate_json(file.read_bytes())
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(
                f"{file} is damaged: {first['loc']}: {first['msg']}. Write it again with `busbw report`"
            ) from None

    def reasons(self) -> dict[str, str]:
        """By host. A fault of the fabric, or one that every node has, names no host and drains none."""
        causes: dict[str, dict[str, None]] = defaultdict(dict)
        for finding in self.findings:
            if finding.host is not None:
                causes[_one_host(finding.host)][str(finding)] = None
        return {host: f"busbw: {', '.join(own)}"[:LONGEST_REASON] for host, own in causes.items()}


def _one_host(name: str) -> str:
    """Names can come from other people's logs, and Slurm would read `gpu[1-9]` or `ALL` as many nodes."""
    try:
        if hostlist.expand(name) == (name,) and name.upper() != "ALL":
            return name
    except ValueError:
        pass
    raise InputError(f"the verdict blames {name[:80]!r}, which is not one node's name. Drain by hand")


def commands(reasons: Mapping[str, str]) -> list[list[str]]:
    hosts = defaultdict(list)
    for host, reason in reasons.items():
        hosts[reason].append(host)
    return [
        ["scontrol", "update", f"NodeName={hostlist.fold(alike)}", "State=DRAIN", f"Reason={reason}"]
        for reason, alike in hosts.items()
    ]


def drain(reasons: Mapping[str, str]) -> Iterator[str]:
    """Says what it does as it goes. A node that is out of service already keeps the reason that it has."""
    nodes = slurm_client.nodes()
    if strangers := reasons.keys() - nodes.keys():
        raise InputError(
            f"Slurm does not know {hostlist.fold(strangers)}, so nothing was drained. Is this its cluster?"
        )
    drained = [host for host in reasons if nodes[host].state.startswith("drain")]
    for host in drained:
        yield f"{host} is drained already: {nodes[host].reason}"
    for command in commands({host: reason for host, reason in reasons.items() if host not in drained}):
        _as_operator(command)
        yield f"drained {command[2].removeprefix('NodeName=')}: {command[4].removeprefix('Reason=')}"


def _as_operator(command: list[str]) -> None:
    try:
        slurm_client.ask(*command)
    except Stopped as error:
        if not re.search(r"Invalid user id|Access/permission denied", str(error)):
            raise
        raise InputError(
            "Slurm lets only root and its administrators change a node's state, so nothing was drained. "
            "Without --yes, this prints the commands for one of them to run"
        ) from None
