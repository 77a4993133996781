"""A survey as a short, commented inventory."""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import yaml

from orchestrator.config.fabric import switch_names
from orchestrator.config.hostlist import fold
from orchestrator.config.inventory import Inventory
from orchestrator.nodes.discover import leaves, switches
from orchestrator.nodes.discover.builds import Entry, entries
from orchestrator.nodes.discover.domains import domains
from orchestrator.nodes.discover.survey import Survey
from orchestrator.nodes.facts import Node, like_nodes
from orchestrator.wording import one_line


def inventory_text(survey: Survey) -> str:
    found, remarks = entries(survey), list(survey.remarks)
    if any(entry.gpus for entry in found):
        # Nodes without GPUs would bring the engine down to host memory for all.
        if idle := [host for entry in found if not entry.gpus for host in entry.hosts]:
            remarks.append(f"Left out, with no GPUs seen: {fold(idle)}")
        found = [entry for entry in found if entry.gpus]
    heading = f"From {' and '.join(survey.sources)}. UNKNOWN marks what busbw could not learn."
    lines = [
        *(f"# {one_line(remark)}" for remark in (heading, *remarks)),
        _line("name", one_line(survey.name or "") or None, "" if survey.name else "UNKNOWN"),
        _line(
            "launcher",
            survey.launcher or {"kind": "slurm"},
            "" if survey.launcher else "UNKNOWN: slurm or mpirun",
        ),
        *_engine(survey, found),
        "nodes:",
        *(line for entry in found for line in _entry(entry)),
        *_fabric(survey, found),
    ]
    return "\n".join(lines) + "\n"


def _engine(survey: Survey, found: list[Entry]) -> Iterator[str]:
    answers = survey.answers.sections
    nodes = like_nodes({host: answers[host] for entry in found for host in entry.hosts if host in answers})
    verdicts: Counter[tuple[str, str]] = Counter()
    for node, hosts in nodes.items():
        verdicts[_nccl_tests(node)] += len(hosts)
    folder, trouble = verdicts.most_common(1)[0][0] if verdicts else ("", "not looked for")
    if not trouble and not found[0].gpus:
        trouble = f"{folder} has it, but it needs GPUs"
    if trouble:
        yield _line(
            "nccl_tests", None, f"UNKNOWN: {trouble}. Without an MPI=1 build, busbw uses its own probe"
        )
    else:
        yield _line("engine", "nccl-tests")
        yield _line("nccl_tests", folder, "ODD: not on every node. See `busbw check`" * (len(verdicts) > 1))


def _nccl_tests(node: Node) -> tuple[str, str]:
    """The folder, and what is wrong with it."""
    found = node.programs
    program = found.get("program", "")
    folder = str(PurePosixPath(program).parent)
    if not program.startswith("/") or "=" in folder or not folder.isprintable():
        return "", "not found"
    if found.get("mpi") != "1":
        return folder, f"{program} is not built with MPI"
    return folder, f"{program} cannot load {found['missing']}" if found.get("missing") else ""


def _entry(entry: Entry) -> Iterator[str]:
    gbps = entry.nic_gbps
    values = {
        "hosts": fold(entry.hosts),
        "gpu": entry.gpu if _accepted(entry.gpu) else None,
        "gpus": entry.gpus or 0,
        "nics": list(entry.nics) or None,
        "nic_gpus": list(entry.nic_gpus) or None,
        "nic_gbps": int(gbps) if gbps and gbps % 1 == 0 else gbps,
    }
    for key, value in values.items():
        if value is not None or key in entry.remarks:
            yield ("  - " if key == "hosts" else "    ") + _line(key, value, entry.remarks.get(key, ""))


def _accepted(model: str | None) -> bool:
    """A device's own name that is close to a known model's would be taken for a slip."""
    return not any(Inventory.model_validate({"nodes": {"hosts": "any", "gpu": model, "gpus": 1}}).mistakes())


def _fabric(survey: Survey, found: list[Entry]) -> Iterator[str]:
    unknown = "UNKNOWN: give --fabric, --ibnetdiscover or --topology"
    kind, wiring = list(_kind(survey, found)), list(_wiring(survey, found))
    nvlink = list(_domains(survey, found))
    if not any(not line.lstrip().startswith("#") for line in (*kind, *wiring, *nvlink)):
        yield from (_line("fabric", None, unknown), *kind, *nvlink)
        return
    yield "fabric:"
    yield from kind
    yield "  " + _line("adaptive_routing", None, "UNKNOWN: whether the design calls for it")
    yield from nvlink
    yield from wiring or ["  " + _line("leaves", None, "UNKNOWN: give --topology" if kind else unknown)]


def _kind(survey: Survey, found: list[Entry]) -> Iterator[str]:
    kinds = sorted({entry.fabric for entry in found if entry.fabric})
    if kinds[1:]:
        yield "  " + _line("kind", None, f"ODD: the nodes have {' and '.join(kinds)}. Give each its own file")
    elif kinds and kinds != ["infiniband"] and not survey.fabric_keys:
        yield "  " + _line("kind", kinds[0])


def _domains(survey: Survey, found: list[Entry]) -> Iterator[str]:
    listed, loose = domains(survey, found)
    if listed:
        yield "  nvlink_domains:"
    for domain in listed:
        yield _commented(f"    - {_yaml({'name': domain.name, 'hosts': fold(domain.hosts)})}", domain.remark)
    if loose:
        yield f"    # UNKNOWN: the NVLink domains of {one_line(fold(loose))}"


def _wiring(survey: Survey, found: list[Entry]) -> Iterator[str]:
    if survey.fabric_keys:
        yield from (f"  {_line(key, value)}" for key, value in survey.fabric_keys.items())
        return
    nics = {host: entry.nics for entry in found for host in entry.hosts}
    listed = leaves.from_cabling(survey.cabling, nics) if survey.cabling else []
    children = switches.children_in(survey.cabling) if survey.cabling and listed else {}
    remark = "UNKNOWN: some adapters do not bear their host's name" if _nameless(survey) else ""
    if not listed and survey.topology:
        listed, children = leaves.from_topology(survey.topology, nics), survey.topology.children
        remark = "Slurm's leaf switches. UNKNOWN: rails and uplinks; give --ibnetdiscover"
    if not listed:
        return
    yield _commented("  leaves:", remark)
    for leaf in listed:
        keys = {
            "name": leaf.name,
            "hosts": fold(leaf.hosts),
            "nics": list(leaf.nics),
            "uplinks": leaf.uplinks,
        }
        yield _commented(f"    - {_yaml({key: value for key, value in keys.items() if value})}", leaf.remark)
    if loose := nics.keys() - {host for leaf in listed for host in leaf.hosts}:
        yield f"    # UNKNOWN: the leaves of {one_line(fold(loose))}"
    if upper := switches.above(listed, children):
        yield "  switches:"
        yield from (
            f"    - {_yaml({'name': name, 'children': _short(below)})}" for name, below in upper.items()
        )


def _short(names: list[str]) -> str | list[str]:
    """As a range, where that means the same."""
    if any(switch_names(name) != (name,) for name in names):
        return names
    return folded if set(switch_names(folded := fold(names))) == set(names) else names


def _nameless(survey: Survey) -> bool:
    """Among chosen hosts, a stranger is just another machine."""
    cabling = survey.cabling
    adapters = (cable for cables in cabling.adapters.values() for cable in cables) if cabling else ()
    return survey.launcher is None and any(not cable.host for cable in adapters)


def _line(key: str, value: Any, remark: str = "") -> str:
    """A key without a value is commented out."""
    return _commented(f"# {key}:" if value is None else f"{key}: {_yaml(value)}", remark)


def _commented(line: str, remark: str) -> str:
    return f"{line}  # {one_line(remark)}" if remark else line


def _yaml(value: Any) -> str:
    text = yaml.dump(value, Dumper=yaml.CSafeDumper, default_flow_style=True, sort_keys=False, width=2**30)
    return text.removesuffix("...\n").strip()
