"""`busbw discover`: from Slurm, from nodes over SSH and from saved files, to an inventory."""

import re
import shutil
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator.config.hostlist import MAX_NODES, expand, fold
from orchestrator.config.inventory import MAX_GPUS, Inventory
from orchestrator.errors import InputError, Stopped
from orchestrator.launchers import launcher_for
from orchestrator.nodes import saved
from orchestrator.nodes.answers import Answers, hosts_by
from orchestrator.nodes.cabling import with_hosts
from orchestrator.nodes.collect import ask
from orchestrator.nodes.discover import fabric
from orchestrator.nodes.discover.slurm import survey_slurm
from orchestrator.nodes.discover.survey import Gres, Survey
from orchestrator.nodes.discover.writing import inventory_text
from orchestrator.topology.ibnetdiscover import Cable, read_cables

SECTIONS = ("system", "ports", "gpus", "topo", "pci", "vpd", "clique", "kfd", "amd", "programs", "guids")


@dataclass(frozen=True)
class Request:
    """The command's options."""

    slurm: bool = False
    partition: str | None = None
    account: str | None = None
    ssh: bool = False
    hosts: str | None = None
    hostfile: Path | None = None
    head: str | None = None
    ibnetdiscover: Path | None = None
    fabric: Path | None = None
    fabric_via: str | None = None
    topology: Path | None = None
    nodes: str | None = None
    gpus: int | None = None
    nic_names: str | None = None
    timeout_s: float = 30

    @property
    def over_ssh(self) -> bool:
        return self.hosts is not None or self.hostfile is not None


def discover(request: Request) -> tuple[str, list[str]]:
    """The inventory's text, and messages for the user. Saved files alone reach out to nothing."""
    topology = saved.read_topology_file(request.topology) if request.topology else None
    devices = _nic_names(request.nic_names)
    wanted = None if request.nodes is None else set(saved.hosts_in(request.nodes, "--nodes"))
    named_slurm = request.slurm or request.ssh or request.partition or request.account
    if request.over_ssh and (request.slurm or request.partition or request.account):
        raise InputError(
            "--hosts and --hostfile are for clusters without Slurm. With Slurm, use --nodes and --ssh"
        )
    if request.head and not (request.over_ssh or request.ssh):
        raise InputError("--head is a way to the nodes over SSH. Add --hosts or --hostfile")
    if request.fabric and (request.ibnetdiscover or request.topology):
        raise InputError("--fabric takes the place of --ibnetdiscover and --topology. Give one of them")
    if request.fabric_via is not None and not request.fabric:
        raise InputError("--fabric-via is for --fabric. Add that, with a folder")
    files, messages = fabric.save(request.fabric, request.fabric_via) if request.fabric else ({}, [])
    cabling_file = Path(files["ibnetdiscover"]) if files else request.ibnetdiscover
    cables = read_cables(cabling_file) if cabling_file else ()
    if request.over_ssh:
        survey = _over_ssh(request, wanted)
    elif files and not named_slurm:
        survey = _through_slurm_if_any(request, cables, wanted)
    elif named_slurm or not (request.ibnetdiscover or request.topology):
        survey = _through_slurm(request, wanted)
    else:
        survey = _from_files(cables, topology, wanted)
    survey.gpus, survey.topology = request.gpus, topology or survey.topology
    survey.sources += [path.name for path in (cabling_file, request.topology) if path]
    if cables:
        survey.cabling = with_hosts(cables, survey.hosts, survey.answers.sections, devices)
    silence = hosts_by(survey.answers.silent.items())
    messages += [f"nothing from {fold(hosts)}: {why}" for why, hosts in silence.items()]
    if files:
        survey.fabric_keys = files | fabric.naming_keys(survey, cables, devices, Path(files["routes"]).parent)
    text = inventory_text(survey)
    return text, messages + (fabric.gaps_in(text) if files else [])


def _through_slurm_if_any(request: Request, cables: tuple[Cable, ...], wanted: set[str] | None) -> Survey:
    why = "there is no sinfo here"
    try:
        if shutil.which("sinfo"):
            return _through_slurm(request, wanted)
    except Stopped as error:
        why = str(error)
    survey = _from_files(cables, None, wanted)
    survey.remarks.append(f"The nodes are those that the fabric names, not Slurm's: {why}")
    return survey


def _through_slurm(request: Request, wanted: set[str] | None) -> Survey:
    survey = survey_slurm(request.partition, wanted)
    _keep_usable(survey, "Slurm")
    assert survey.launcher
    survey.launcher |= {"account": request.account} if request.account else {}
    if any(gres.gpus for gres in survey.gres.values()):
        # They will be left out, so no job is spent on them.
        survey.answers.silent.update(
            {host: "no GPU in its GRES" for host, g in survey.gres.items() if g == Gres()}
        )
    _ask_nodes(survey, _over_ssh_section(request) if request.ssh else survey.launcher, request.timeout_s)
    return survey


def _over_ssh(request: Request, wanted: set[str] | None) -> Survey:
    hosts = saved.hosts_in(request.hosts, "--hosts") if request.hosts is not None else ()
    hosts += saved.read_hostfile(request.hostfile) if request.hostfile else ()
    survey = Survey(_narrowed(hosts, wanted), [], _over_ssh_section(request))
    _keep_usable(survey, "the hostfile")
    _ask_nodes(survey, _over_ssh_section(request), request.timeout_s)
    silent = survey.answers.silent
    if not survey.answers.sections:
        host, why = next(iter(silent.items()))
        raise Stopped(f"no node answered over SSH. {host}: {why}")
    if silent:
        survey.remarks.append(f"UNKNOWN, and left out, since they did not answer: {fold(silent)}")
        survey.hosts = tuple(host for host in survey.hosts if host not in silent)
    return survey


def _from_files(
    cables: tuple[Cable, ...], topology: saved.Topology | None, wanted: set[str] | None
) -> Survey:
    if topology:
        hosts = tuple(
            host for group in (*topology.leaves.values(), *topology.blocks.values()) for host in group
        )
    elif not (hosts := tuple(with_hosts(cables).by_host)):
        raise InputError(
            "no adapter in the file bears its host's name. Ask the nodes too: --slurm or --hosts"
        )
    survey = Survey(_narrowed(hosts, wanted), [], {"kind": "slurm"} if topology else None)
    _keep_usable(survey, "the file")
    return survey


def _over_ssh_section(request: Request) -> dict[str, Any]:
    return {"kind": "mpirun"} | ({"head": request.head} if request.head else {})


def _ask_nodes(survey: Survey, launcher: dict[str, Any], timeout_s: float) -> None:
    hosts = [host for host in survey.hosts if host not in survey.answers.silent]
    if not hosts:
        return
    counts = hosts_by((host, min(survey.gres.get(host, Gres()).gpus, MAX_GPUS)) for host in hosts)
    nodes = [{"hosts": same, "gpus": gpus} for gpus, same in counts.items()]
    try:
        inventory = Inventory.model_validate({"launcher": launcher, "nodes": nodes})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"--{first['loc'][-1]}: {first['msg'].removeprefix('Value error, ')}") from None
    with closing(launcher_for(inventory)) as reach:
        answers = ask(reach, hosts, SECTIONS, timeout_s)
    survey.answers = Answers(answers.sections, survey.answers.silent | answers.silent)
    survey.sources += ["the nodes"] * bool(answers.sections)


def _narrowed(hosts: tuple[str, ...], wanted: set[str] | None) -> tuple[str, ...]:
    if strangers := (wanted or set()) - set(hosts):
        raise InputError(f"--nodes: {fold(strangers)} not among the hosts, which are {fold(hosts)[:200]}")
    return tuple(host for host in dict.fromkeys(hosts) if wanted is None or host in wanted)


def _keep_usable(survey: Survey, source: str) -> None:
    if len(survey.hosts) > MAX_NODES:
        raise InputError(
            f"{source} names more than the limit of {MAX_NODES:,} nodes. Choose some with --nodes"
        )
    if odd := {host for host in survey.hosts if not _is_host(host)}:
        survey.remarks.append(f"Left out, since an inventory cannot hold their names: {fold(odd)}")
        survey.hosts = tuple(host for host in survey.hosts if host not in odd)
    if not survey.hosts:
        raise InputError(f"{source} names no node that an inventory can hold")


def _is_host(name: str) -> bool:
    try:
        return expand(name) == (name,)
    except ValueError:
        return False


def _nic_names(text: str | None) -> dict[str, str]:
    pairs = [
        re.fullmatch(r"(HCA-\d+)=(\w[\w.-]{0,60})", part, re.ASCII)
        for part in re.findall(r"[^,\s]+", text or "")
    ]
    names = {pair[1]: pair[2] for pair in pairs if pair}
    if len(set(names.values())) < len(pairs):
        raise InputError(
            f"--nic-names {text!r}: name each label and device once, as HCA-1=mlx5_0,HCA-2=mlx5_1"
        )
    return names
