"""`busbw check`: ask every node at once, and judge the answers and the cabling."""

from contextlib import closing
from pathlib import Path

from orchestrator.config.inventory import Inventory
from orchestrator.config.launcher import Mpirun
from orchestrator.errors import InputError
from orchestrator.launchers import launcher_for
from orchestrator.nodes.cabling import owners_by_guid, with_hosts
from orchestrator.nodes.checks import judge
from orchestrator.nodes.checks.domains import judge_domains
from orchestrator.nodes.checks.fabric import judge_fabric, judge_saved_cabling
from orchestrator.nodes.collect import EVERYTHING, ask
from orchestrator.nodes.inspection import Inspection
from orchestrator.topology.ibnetdiscover import read_cables
from orchestrator.topology.wiring import wiring_of


def check(inventory: Inventory, ibnetdiscover: Path | None, ssh: bool, timeout_s: float) -> Inspection:
    cables = read_cables(ibnetdiscover) if ibnetdiscover else None
    wiring_of(inventory)  # refuses files that disagree, before any node is asked
    detour = ssh and not isinstance(inventory.launcher, Mpirun)
    reached = inventory.changed(launcher=Mpirun(kind="mpirun")) if detour else inventory
    with closing(launcher_for(reached)) as launcher:
        answers = ask(launcher, inventory.hosts, EVERYTHING, timeout_s)
    if not answers.sections and not answers.silent:
        raise InputError(
            f"the {inventory.launcher.kind} launcher cannot run a script on the nodes. For real nodes, add --ssh"
        )
    silent = {
        host: answers.silent.get(host, "no answer")
        for host in inventory.hosts
        if host not in answers.sections
    }
    fabric = judge_fabric(with_hosts(cables, inventory.hosts, answers.sections), inventory) if cables else ()
    fabric += judge_saved_cabling(inventory, owners_by_guid(answers.sections))
    fabric += judge_domains(inventory, answers.sections)
    return Inspection(judge(inventory, answers.sections, as_job=not detour), silent, fabric)


def check_cabling(ibnetdiscover: Path) -> Inspection:
    """The file alone, with no node asked."""
    return Inspection(fabric=judge_fabric(with_hosts(read_cables(ibnetdiscover)), None))
