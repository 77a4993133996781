"""The same parts with one setting off, which tells causes apart that look alike."""

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import median
from typing import NamedTuple

from orchestrator.diagnosis.baseline import CONTRAST_GAIN, Baselines, twins
from orchestrator.diagnosis.inference import Suspect
from orchestrator.diagnosis.observations import Observation, grouped

STAGED_SHARE = 0.75  # through host memory, no link was seen to reach more of its rate
WORSE = 0.8  # of a ring's rate on static routes, at best
MUCH_WORSE = 0.6  # more than another draw of collisions would explain
SAME = 0.05


class Contrast(NamedTuple):
    on: float  # GB/s
    off: float
    trials: list[Observation]  # with the setting off

    @property
    def off_is_faster(self) -> bool:
        return self.off > CONTRAST_GAIN * self.on


class Contrasts:
    def __init__(self, observations: Sequence[Observation], baselines: Baselines) -> None:
        self._measured = [seen for seen in observations if seen.rate]
        self._baselines = baselines

    @cached_property
    def _without_gdr(self) -> dict[str | None, list[Observation]]:
        """By host, and under None all of them."""
        off = [seen for seen in self._measured if seen.trial.settings.gdr is False and not seen.is_large]
        by_host: dict[str | None, list[Observation]] = {None: off}
        for seen in off:
            for host in seen.hosts:
                by_host.setdefault(host, []).append(seen)
        return by_host

    @cached_property
    def _twins(self) -> dict[str, dict[Observation, float]]:
        return {setting: twins(self._measured, setting) for setting in ("gdr", "adaptive_routing")}

    def gdr(self, suspect: Suspect) -> Contrast | None:
        """ACS slows only the GPU's own path to the NIC, so that going through host memory is faster."""
        slow = [item.observation for item in suspect.bad if item.observation.trial.settings.gdr is not False]
        if not slow or not slow[0].nics or (suspect.intermittent and slow[0].samples):
            return None
        if not slow[0].samples:
            return self._of_twins(slow, "gdr")
        component = suspect.component
        off = [
            seen
            for seen in self._without_gdr.get(component.host, ())
            if seen.kind is slow[0].kind and component.nic in (None, *seen.nics)
        ]
        rates = [seen.rate * math.exp(self._slow_round(seen, slow[0])) for seen in off]
        on = max(seen.rate * math.exp(self._slow_round(seen, seen)) for seen in slow)
        return Contrast(on, max(rates), off) if off else None

    def _slow_round(self, seen: Observation, like: Observation) -> float:
        return self._baselines.peers[like.peer_group].slow_by(seen)

    def routing(self, suspect: Suspect) -> Contrast | None:
        """The same rings on static routes."""
        slow = [item.observation for item in suspect.bad]
        return self._of_twins(
            [seen for seen in slow if seen.trial.settings.adaptive_routing], "adaptive_routing"
        )

    def _of_twins(self, slow: Sequence[Observation], setting: str) -> Contrast | None:
        twinned = [seen for seen in slow if seen in self._twins[setting]]
        if not twinned:
            return None
        places = {(seen.hosts, seen.nics) for seen in twinned}
        off = [
            seen
            for seen in self._measured
            if getattr(seen.cell, setting) == "off" and (seen.hosts, seen.nics) in places
        ]
        # A disturbance only slows a trial, so the best of each ring speaks for it.
        rings = grouped(twinned, lambda seen: (seen.cell, seen.hosts, seen.nics)).values()
        on = median(max(seen.rate for seen in ring) for ring in rings)
        return Contrast(on, median(self._twins[setting][ring[0]] for ring in rings), off)


def may_be_acs(suspect: Suspect) -> bool:
    seen = suspect.first
    logged = any(transport.gdr for transport in seen.result.log.transports.values())
    direct = bool(seen.nics and (logged or seen.trial.settings.gdr)) and not seen.origin.host_memory
    share = median(item.observation.rate / item.baseline.busbw for item in suspect.bad)
    return direct and not suspect.intermittent and share < STAGED_SHARE


def routing_cause(suspect: Suspect, contrast: Contrast, carries_several: bool) -> str | None:
    """`carries_several`: the leaves have carried more than one link's worth, so the loss is not thin uplinks."""
    if suspect.component.kind != "spreading":
        # Without a map, nothing tells how often other jobs slow a ring, and one fast one may be luck.
        faster = {seen.round for seen in contrast.trials if contrast.on < WORSE * seen.rate}
        origin = suspect.first.origin
        needed = 2 if origin.hunt and not origin.topology.switches else 1
        return "adaptive-routing-fault" if len(faster) >= needed else None
    if contrast.on < MUCH_WORSE * contrast.off:
        return "adaptive-routing-fault"
    return "adaptive-routing-off" if contrast.on < CONTRAST_GAIN * contrast.off and carries_several else None
