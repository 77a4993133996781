"""The hunt: from the results so far to the next round, or to a verdict. It keeps no state."""

from collections.abc import Sequence

from orchestrator.config.inventory import Inventory
from orchestrator.model import EngineName, Round, Settings, Sizes, Trial, Verdict, trial_id
from orchestrator.plan.timing import timeout_s
from orchestrator.results import Result


def next_round(
    inventory: Inventory, engine: EngineName, quick: bool, results: Sequence[Result]
) -> Round | None:
    if results:
        return None
    sizes = Sizes(2**20, 2**20)
    trials = tuple(
        Trial(trial_id(1, index), "all_reduce", (host,), tuple(range(kind.gpus or 1)), sizes, Settings())
        for index, (host, kind) in enumerate(inventory.kinds_by_host.items(), 1)
    )
    return Round(1, "each node alone", trials, timeout_s(trials, inventory, engine))


def conclude(inventory: Inventory, engine: EngineName, quick: bool, results: Sequence[Result]) -> Verdict:
    return Verdict(doubts=("The links were not tested.",))
