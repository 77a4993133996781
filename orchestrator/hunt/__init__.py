"""The hunt: from the results so far to the next round, or to a verdict. It keeps no state."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.config.inventory import Inventory
from orchestrator.hunt.inquiry import Inquiry
from orchestrator.model import EngineName, Round, Verdict
from orchestrator.results import Result

OF_SPEED = {
    "slow-link", "link-flap", "slow-nvlink", "acs-iommu", "slow-switch", "bad-uplink",
    "adaptive-routing-fault", "adaptive-routing-off",
}  # fmt: skip


def next_round(
    inventory: Inventory, engine: EngineName, quick: bool, results: Sequence[Result]
) -> Round | None:
    """None once no trial could add to the verdict. `results` is every result so far, in order."""
    return Inquiry(inventory, engine, quick, results).next_round()


def conclude(inventory: Inventory, engine: EngineName, quick: bool, results: Sequence[Result]) -> Verdict:
    """What the results prove. An unfinished hunt never passes."""
    verdict = Inquiry(inventory, engine, quick, results).verdict()
    return _without_speeds(verdict) if inventory.one_machine else verdict


def _without_speeds(verdict: Verdict) -> Verdict:
    """Hosts that are only labels on one machine take turns on it, so their speeds name no part."""
    failures = tuple(each for each in verdict.findings if each.cause not in OF_SPEED)
    if failures == verdict.findings:
        return verdict
    doubt = "Speeds differ, but all ranks share this one machine, so that names no part."
    return replace(verdict, findings=failures, doubts=(*verdict.doubts, doubt))
