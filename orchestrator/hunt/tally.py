"""Who is to blame: a sequential test for each part, over trials that each involve several.

A good trial speaks for all its parts. A bad one counts against a part only once the trial's other
parts are cleared by trials of their own, so a victim is never blamed for its partner.
"""

import math
from collections.abc import Hashable, Sequence
from itertools import groupby
from typing import Generic, NamedTuple, TypeVar

from orchestrator.hunt.readings import Reading, Yardstick

Part = TypeVar("Part", bound=Hashable)

SMALLEST_FAULT = 0.07
FAULT_SIGMAS, COARSE_SIGMAS = 2.6, 4.5  # on a noisy cluster, only larger faults are sought
# Weights are natural logarithms of odds. Any launch may be slow or fail by chance, so one proves little.
GOOD, SLOW, FAILED = -14.0, 6.0, 9.0
SHARED = 4.0  # the most that bad trials weigh while their other parts are in doubt too
LEAST_GUILT, GUILT_ABOVE_CHANCE = 13.0, 8.0
CLEARING, COARSE_CLEARING = (-5.0, -1.5, 0.0), (-3.5, 0.0)  # after 1, 2 ... trials
HALF_CLEARED = -3.0  # too little to clear a part with one trial
CHANCE_PRIOR = 30  # trials, taken as good, that steady the estimate of chance on a small cluster


class Sign(NamedTuple, Generic[Part]):
    reading: Reading
    parts: tuple[Part, ...]
    weight: float
    proof: bool = True  # False if something other than its parts could explain a bad trial


def sought(stick: Yardstick, coarse: bool) -> float:
    """The smallest loss that the noise lets a hunt find. A coarse search needs fewer retests."""
    return stick.margin(SMALLEST_FAULT, COARSE_SIGMAS if coarse else FAULT_SIGMAS)


def slowness(share: float, stick: Yardstick, coarse: bool, least_loss: float = 0) -> float:
    """The odds of a part with the smallest sought fault, against a sound one."""
    fault = -math.log(1 - max(sought(stick, coarse), least_loss))
    return max(GOOD, min(SLOW, fault * (-math.log(share) - fault / 2) / stick.noise**2))


class Tally(Generic[Part]):
    def __init__(self, signs: Sequence[Sign[Part]], parts: int, coarse: bool, bad: float = SLOW) -> None:
        """`signs` come in the order of their rounds. `bad` is the weight of a plainly bad trial."""
        self._bad = bad
        self._clearing = COARSE_CLEARING if coarse else CLEARING
        self._guilt = max(LEAST_GUILT, math.log(parts or 1) + GUILT_ABOVE_CHANCE)
        self._replay(signs, 1.0)
        innocent = [sign for sign in signs if sign.proof and self.cleared.issuperset(sign.parts)]
        # Where sound parts often have a bad trial, it takes more of them to convict.
        if by_chance := sum(sign.weight >= bad for sign in innocent):
            worth = 1.15 * math.log((len(innocent) + CHANCE_PRIOR) / by_chance)
            if worth < bad:
                self._replay(signs, worth / bad)

    def suspicion(self, part: Part) -> float:
        """Above 0 for a part that looks bad, but is not convicted yet."""
        return self._weigh(part)[0] if part in self.open else 0.0

    def against(self, part: Part) -> list[Reading]:
        return [sign.reading for sign in self.open.get(part, ()) if sign.weight > 0]

    def _replay(self, signs: Sequence[Sign[Part]], discount: float) -> None:
        self._discount = discount
        self.cleared: set[Part] = set()
        self.open: dict[Part, list[Sign[Part]]] = {}  # with the signs since it was last cleared
        self.guilty: dict[Part, list[Reading]] = {}  # with the proof, latest first
        for _, of_round in groupby(signs, lambda sign: sign.reading.round):
            self._file(list(of_round))
            self._settle()

    def _file(self, signs: list[Sign[Part]]) -> None:
        cleared = self.cleared
        controls = [sign for sign in signs if sign.proof and cleared.issuperset(sign.parts)]
        if 2 * sum(sign.weight >= self._bad for sign in controls) >= max(len(controls), 3):
            signs = [sign._replace(proof=False) for sign in signs]  # the whole round was disturbed
        for sign in signs:
            if sign.weight >= self._bad and cleared.issuperset(sign.parts):
                cleared.difference_update(sign.parts)
            for part in sign.parts:
                if part not in cleared and part not in self.guilty:
                    self.open.setdefault(part, []).append(sign)

    def _settle(self) -> None:
        bars = self._clearing
        for part in [
            part
            for part, signs in self.open.items()
            if self._weigh(part)[0] <= bars[min(len(signs), len(bars)) - 1] and signs[-1].weight < self._bad
        ]:
            self.cleared.add(part)
            del self.open[part]
        for part in [part for part in self.open if self._weigh(part)[1] >= self._guilt]:
            signs = reversed(self.open.pop(part))
            self.guilty[part] = [sign.reading for sign in signs if self._proves(sign, part)]

    def _weigh(self, part: Part) -> tuple[float, float]:
        """All that speaks against a part, and what is left after other parts and chance have had their due."""
        own = proven = shared = 0.0
        for sign in self.open[part]:
            if sign.weight <= 0:
                own += sign.weight
                proven += sign.weight
            elif self._proves(sign, part):
                own += sign.weight
                proven += min(sign.weight, self._bad * self._discount)
            else:
                shared += sign.weight
        return own + min(shared, SHARED), proven

    def _proves(self, sign: Sign[Part], part: Part) -> bool:
        return sign.weight > 0 and sign.proof and all(p == part or p in self.cleared for p in sign.parts)
