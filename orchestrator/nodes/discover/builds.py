"""Groups like nodes into the entries of `nodes`."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from orchestrator.config.fields import squash
from orchestrator.config.hardware import gpu_model, known_gpus
from orchestrator.config.hostlist import fold
from orchestrator.config.inventory import MAX_GPUS
from orchestrator.nodes.answers import hosts_by
from orchestrator.nodes.discover.survey import Gres, Survey
from orchestrator.nodes.facts import Node, like_nodes
from orchestrator.nodes.pairing import pair
from orchestrator.nodes.peers import Peers, commonest
from orchestrator.topology.ibnetdiscover import Cable
from orchestrator.wording import natural, one_line

FEW = 50  # one node, or one in so many, that differs is likelier broken than built so


@dataclass
class Entry:
    """A value of None is unknown. `remarks` holds a comment for any key."""

    hosts: list[str]
    gpus: int | None
    gpu: str | None = None
    nics: tuple[str, ...] = ()
    nic_gbps: float | None = None
    remarks: dict[str, str] = field(default_factory=dict)
    nic_gpus: tuple[int, ...] = ()
    fabric: str | None = None  # what its NICs say of `fabric.kind`


@dataclass(frozen=True)
class _Build:
    gres: Gres
    gpus: int | None
    model: str | None
    nics: tuple[str, ...]  # every RDMA port, or else the adapters that the fabric shows
    answered: bool


def entries(survey: Survey) -> list[Entry]:
    """The largest first."""
    nodes = {host: node for node, hosts in like_nodes(survey.answers.sections).items() for host in hosts}
    cables = survey.cabling.by_host if survey.cabling else {}
    traits = {
        host: _traits(
            nodes.get(host), survey.gres.get(host, Gres()), survey.gpus, tuple(cables.get(host, ()))
        )
        for host in survey.hosts
    }
    found = []
    for build, hosts in hosts_by((host, build) for host, (build, _) in traits.items()).items():
        for same, strays in _variants(hosts_by((host, traits[host][1]) for host in hosts)):
            entry = Entry([*same, *strays], build.gpus)
            _add_gpus(entry, build)
            if build.answered:
                _add_own_nics(entry, Peers(Counter(nodes[host] for host in entry.hosts)))
            else:
                _add_cabled_nics(entry, build, [cable for host in same for cable in cables.get(host, ())])
            if strays:
                entry.remarks["hosts"] = f"ODD: {fold(strays)}, in NIC rate or layout. See `busbw check`"
            found.append((entry, build))
    found.sort(key=lambda item: -len(item[0].hosts))
    _mark_the_odd(found, survey)
    return [entry for entry, _ in found]


def _traits(
    node: Node | None, gres: Gres, stated: int | None, cables: tuple[Cable, ...]
) -> tuple[_Build, Hashable]:
    """What a node is built of, and what may differ between builds but also through a fault."""
    if node:
        return _own_traits(node, gres, stated)
    nics = tuple(sorted((cable.nic for cable in cables), key=natural))
    fastest = max((cable.gbps for cable in cables), default=0)
    return _Build(gres, gres.gpus or stated, None, nics, answered=False), fastest


@lru_cache(maxsize=256)
def _own_traits(node: Node, gres: Gres, stated: int | None) -> tuple[_Build, Hashable]:
    # Slurm's count comes first: a job gets no more, and a lost GPU should not change the design.
    gpus = gres.gpus or (0 if node.gpus_hidden else len(node.cards)) or stated
    model = (
        commonest(gpu_model(card.name) or one_line(card.name) for card in node.cards) if node.cards else None
    )
    layout = max(node.rates().values(), default=0), tuple(node.nic_paths().items())
    return _Build(gres, gpus, model, tuple(node.ports), answered=True), layout


def _variants(hosts: dict[Hashable, list[str]]) -> Iterator[tuple[list[str], list[str]]]:
    """Each variant's hosts. The largest takes in the strays, so that they are compared with it."""
    main, *others = sorted(hosts.values(), key=len, reverse=True)
    yield main, [host for other in others if _few(other, main) for host in other]
    yield from ((other, []) for other in others if not _few(other, main))


def _few(hosts: list[str], most: list[str]) -> bool:
    return len(hosts) < len(most) and len(hosts) <= 1 + len(most) // FEW


def _add_gpus(entry: Entry, build: _Build) -> None:
    types = build.gres.types
    # Slurm's "h200" could be either form of it, so only a model's full name counts.
    exact = [key for key in known_gpus() if len(types) == 1 and squash(key) == squash(types[0])]
    entry.gpu = build.model or next(iter(exact), None)
    if entry.gpus is None:
        why = "nvidia-smi and amd-smi show none" if build.answered else "no source tells"
        entry.remarks["gpus"] = (
            f"UNKNOWN: {why}. 0 measures host memory only; write the count, or give --gpus"
        )
    elif entry.gpus > MAX_GPUS:
        entry.gpus, entry.remarks["gpus"] = None, f"UNKNOWN: {entry.gpus} is past the limit of {MAX_GPUS}"
    elif entry.gpus and not entry.gpu:
        entry.remarks["gpu"] = "UNKNOWN" + (f": Slurm calls it {' and '.join(types)}" if types else "")
    elif entry.gpu and entry.gpu not in known_gpus():
        entry.remarks["gpu"] = "busbw has no figures for it; give them under `hardware`"


def _add_own_nics(entry: Entry, peers: Peers) -> None:
    pairing = pair(peers, entry.gpus or 0)
    entry.nics, entry.nic_gbps = pairing.nics, pairing.gbps
    entry.nic_gpus, entry.fabric = pairing.nic_gpus, pairing.fabric
    if not pairing.nics:
        order = "no RDMA port is up"
        entry.remarks["nic_gbps"] = "UNKNOWN"
    elif all(node.data_direct.keys() == {None} for node in peers.counts):
        order = "UNKNOWN: which GPU each reaches by Data Direct, which only root can read"
    else:
        order = "in GPU order" if pairing.in_gpu_order else "UNKNOWN: which is nearest to which GPU"
    entry.remarks["nics"] = order + (f"; left out: {', '.join(pairing.left_out)}" if pairing.left_out else "")


def _add_cabled_nics(entry: Entry, build: _Build, cables: list[Cable]) -> None:
    if not cables:
        entry.remarks |= {"nics": "UNKNOWN", "nic_gbps": "UNKNOWN"}
        return
    entry.nic_gbps = commonest(cable.gbps for cable in cables) or None
    if all(cable.device for cable in cables):
        entry.nics = build.nics
        entry.remarks["nics"] = "all on this fabric; UNKNOWN: their GPU order, and whether any is for storage"
    else:
        entry.remarks["nics"] = (
            f"UNKNOWN: the fabric calls them {', '.join(build.nics)}. "
            f"Ask the nodes too, or give --nic-names {build.nics[0]}=DEVICE,..."
        )


def _mark_the_odd(found: list[tuple[Entry, _Build]], survey: Survey) -> None:
    largest = found[0][0].hosts
    for entry, build in found:
        reasons = Counter(
            survey.answers.silent[host] for host in entry.hosts if host in survey.answers.silent
        )
        if reasons and not build.answered:
            entry.remarks["hosts"] = (
                f"not asked, or no answer: {'; '.join(why for why, _ in reasons.most_common(3))}"
            )
        elif _few(entry.hosts, largest):
            entry.remarks["hosts"] = "ODD: unlike the rest. If a GPU or NIC is lost, move it to its like"
