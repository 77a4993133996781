"""What the local Slurm knows: nodes, GRES, partitions and topology."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from orchestrator.config.fields import did_you_mean
from orchestrator.config.hostlist import fold
from orchestrator.errors import InputError, Stopped
from orchestrator.launchers import slurm_client
from orchestrator.nodes.discover.survey import Gres, Survey
from orchestrator.nodes.saved import Topology, read_topology

_ASLEEP = ("~", "#", "%", "!")  # sinfo's marks for power saving


@dataclass(frozen=True)
class _Listed:
    gres: Gres
    asleep: bool


def read_gres(text: str) -> Gres:
    return Gres(*slurm_client.gpus_in(text))


def survey_slurm(partition: str | None, wanted: Collection[str] | None) -> Survey:
    """One partition, since a job has one: that which is named, or else that with the most GPUs."""
    partitions, default = _partitions(hidden_too=partition is not None)
    remarks = []
    if wanted is None and (job := slurm_client.current_allocation()):
        wanted = set(slurm_client.job(job).hosts) or None
        remarks += [f"Only the nodes of job {job}, in which this ran."] if wanted else []
    if partition is not None and partition not in partitions:
        raise InputError(f"--partition {partition}: no such partition. {did_you_mean(partition, partitions)}")
    usable = {
        name: {host: node for host, node in nodes.items() if wanted is None or host in wanted}
        for name, nodes in partitions.items()
    }
    gpus = {name: sum(node.gres.gpus for node in nodes.values()) for name, nodes in usable.items()}
    if partition is None:
        partition = max(
            usable, key=lambda name: (bool(wanted) * len(usable[name]), gpus[name], name == default)
        )
        if others := [
            name for name in usable if gpus[name] and usable[name].keys() - usable[partition].keys()
        ]:
            remarks.append(f"Other partitions have more GPU nodes; see --partition: {', '.join(others)}.")
    nodes = usable[partition]
    if strangers := set(wanted or ()) - nodes.keys():
        raise InputError(
            f"--nodes: {fold(strangers)} not in partition {partition}. Choose nodes of one partition"
        )
    survey = Survey(
        tuple(nodes), ["Slurm"], {"kind": "slurm", "partition": partition}, slurm_client.settings().get("ClusterName"),
        {host: node.gres for host, node in nodes.items()}, remarks=remarks,
    )  # fmt: skip
    # A question would start a cloud node, at its owner's cost.
    survey.answers.silent.update({host: "powered down" for host, node in nodes.items() if node.asleep})
    with contextlib.suppress(Stopped):  # some releases refuse where there is no topology plugin
        survey.topology = _topology(nodes.keys())
    return survey


def _topology(hosts: Collection[str]) -> Topology:
    """Slurm may have several. The tree and the blocks that hold the most of these hosts count."""

    def shown(*name: str) -> Topology:
        return read_topology(slurm_client.ask("scontrol", "show", "topology", *name), "Slurm's topology")

    def covered(groups: Mapping[str, tuple[str, ...]]) -> int:
        return len({host for group in groups.values() for host in group if host in hosts})

    named = [shown(name) for name, kind in slurm_client.topologies().items() if kind in ("tree", "block")]
    every = [each for each in named if covered(each.leaves) or covered(each.blocks)] or [shown()]
    tree = max(every, key=lambda each: covered(each.leaves))
    return replace(tree, blocks=max((each.blocks for each in every), key=covered))


def _partitions(hidden_too: bool) -> tuple[dict[str, dict[str, _Listed]], str | None]:
    """The nodes of each partition, and the default one."""
    options = ["--all"] * hidden_too + ["--Node", "--noheader", "--format=%N|%P|%T|%G"]
    partitions: dict[str, dict[str, _Listed]] = {}
    default = None
    for line in slurm_client.ask("sinfo", *options).splitlines():
        if line.count("|") == 3:
            host, marked, state, gres = line.strip().split("|")
            name = marked.removesuffix("*")
            default = default if name == marked else name
            partitions.setdefault(name, {})[host] = _Listed(read_gres(gres), state.endswith(_ASLEEP))
    if not partitions:
        raise Stopped("Slurm lists no nodes. Name them with --hosts or --hostfile")
    return partitions, default
