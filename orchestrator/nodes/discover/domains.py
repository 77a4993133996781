"""The entries of `fabric.nvlink_domains`, from the GPUs' cliques and from Slurm's blocks."""

from collections import Counter
from dataclasses import dataclass, field

from orchestrator.config.hardware import known_gpus
from orchestrator.config.hostlist import fold
from orchestrator.nodes.answers import hosts_by
from orchestrator.nodes.checks.domains import may_span_nodes
from orchestrator.nodes.discover.builds import Entry
from orchestrator.nodes.discover.survey import Survey
from orchestrator.nodes.facts import cliques


@dataclass
class DomainEntry:
    name: str
    hosts: list[str] = field(default_factory=list)
    remark: str = ""


def domains(survey: Survey, found: list[Entry]) -> tuple[list[DomainEntry], list[str]]:
    """Also the hosts that should be in a domain and are in none.

    The GPUs' word counts. A block gives the name, and a place to the nodes that did not tell or have dropped out.
    """
    models = {host: known_gpus().get(entry.gpu or "") for entry in found for host in entry.hosts}
    trays = {host for host, model in models.items() if model and model.nvlink_domain}
    said = cliques(survey.answers.sections)
    told = {host: said[host] for host, model in models.items() if said.get(host) and may_span_nodes(model)}
    sizes = Counter(told.values())
    place = {host: clique for host, clique in told.items() if sizes[clique] > 1}
    names: dict[str, str] = {}
    for block, hosts in (survey.topology.blocks if survey.topology else {}).items():
        votes = Counter(place[host] for host in hosts if host in place)
        unasked = [host for host in hosts if host in models and host not in survey.answers.sections]
        # Sites use blocks for other groups of nodes, too.
        unknown = not any(models.get(host) or host in survey.answers.sections for host in hosts)
        open_to = [host for host in hosts if host in trays or (host in unasked and (votes or unknown))]
        main = votes.most_common(1)[0][0] if votes else f"block {block}"
        names.setdefault(main, block)
        if len(votes) < 2:
            place = dict.fromkeys(open_to, main) | place
    place |= {host: clique for host, clique in told.items() if host in trays and host not in place}
    members = hosts_by((host, place[host]) for host in models if host in place)
    taken = set(names.values())
    spare = (
        name for number in range(1, len(members) + len(taken) + 1) if (name := f"nvl{number}") not in taken
    )
    listed = [
        DomainEntry(names.get(key) or next(spare), hosts, _remark(key, hosts, said, key in sizes))
        for key, hosts in members.items()
    ]
    return listed, [host for host in models if host in trays and host not in place]


def _remark(key: str, hosts: list[str], said: dict[str, str], is_clique: bool) -> str:
    if odd := [host for host in hosts if said.get(host, key) != key]:
        return f"ODD: the GPUs of {fold(odd)} share no clique with the rest. See `busbw check`"
    if not is_clique:
        return "a block of Slurm's. UNKNOWN: whether NVLink joins it"
    return "" if hosts[1:] else "ODD: alone in its clique. If it has dropped out, move it to its rack"
