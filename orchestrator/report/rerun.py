"""The command that shows a fault again. Some faults show only under the load of several trials."""

import shlex
from collections.abc import Callable, Sequence

from orchestrator.analysis.measurements import Measurement
from orchestrator.config.hostlist import fold
from orchestrator.model import Finding

_OF_THE_WHOLE_FABRIC = ("adaptive-routing-off", "adaptive-routing-fault", "slow-at-scale", "slow-group")


def rerun_command(finding: Finding, first: Measurement, its_round: Sequence[Measurement]) -> str | None:
    """None for a loose log, and for a run in an archive."""
    run, script = first.origin.run, first.script
    if not (run and script and script.is_file()):
        return None
    is_load = _load_test(finding, first)
    together = [each.result.trial.id for each in its_round if each is first or is_load(each)]
    if len(together) == 1:
        return shlex.join(["bash", str(script)])
    return shlex.join(["busbw", "rerun", str(run.path), fold(together)])


def _load_test(finding: Finding, first: Measurement) -> Callable[[Measurement], bool]:
    """Tells the trials whose traffic was part of the proof."""
    traffic = first.origin.traffic
    lacks_capacity = "links_carried" in finding.figures
    if not (lacks_capacity or finding.cause in _OF_THE_WHOLE_FABRIC):
        return lambda each: False
    if not traffic.topology.switches:  # without a map, any two may meet
        return lambda each: len(each.hosts) > 1
    uplinks = {finding.leaf} if finding.leaf else set(traffic.flows(first.result.trial))
    return lambda each: not uplinks.isdisjoint(traffic.flows(each.result.trial))
