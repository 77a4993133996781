"""The hunt: from the results so far to the next round, or to a verdict. It keeps no state."""

from collections.abc import Sequence

from orchestrator.config.inventory import Inventory
from orchestrator.hunt.inquiry import Inquiry
from orchestrator.model import EngineName, Round, Verdict
from orchestrator.results import Result


def next_round(
    inventory: Inventory, engine: EngineName, quick: bool, results: Sequence[Result]
) -> Round | None:
    """None once no trial could add to the verdict. `results` is every result so far, in order."""
    return Inquiry(inventory, engine, quick, results).next_round()


def conclude(inventory: Inventory, engine: EngineName, quick: bool, results: Sequence[Result]) -> Verdict:
    """What the results prove. An unfinished hunt never passes."""
    return Inquiry(inventory, engine, quick, results).verdict()
