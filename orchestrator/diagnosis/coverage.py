"""Which components the trials have measured well enough to have shown a fault."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from orchestrator.diagnosis.evidence import Evidence
from orchestrator.diagnosis.inference import LINKS, PATH_LOSS
from orchestrator.topology import Component

# The odds against the mildest fault that clear a part after 1, 2, 3 trials. Asking less each time ends the
# retests of a healthy part that is a little slower than its peers.
CLEARING = (4.0, 2.0, 0.0)
ENOUGH_TRIALS = 5


class Coverage:
    """Of a hunt's trials, which are all made to measure."""

    def __init__(self, evidence: Sequence[Evidence]) -> None:
        self._support: dict[Component, float] = defaultdict(float)
        self._trials: Counter[Component] = Counter()
        self.cleared_at_once: set[Component] = set()  # nearly all, and they need no sums
        for item in evidence:
            if item.bad and item.is_mild:  # a link is sought only to the loss of a quarter
                self._trials.update(item.observation.links)
            if item.bad or not item.observation.samples:
                continue
            usual = -item.odds(-item.sought)
            if usual > CLEARING[0]:
                self.cleared_at_once.update(item.components)
                continue
            for_routes = -item.odds(-max(item.sought, PATH_LOSS))
            for part in item.components:
                self._support[part] += for_routes if part.kind in LINKS else usual
            if item.level > -item.threshold:  # one that is slow with an excuse has shown nothing
                self._trials.update(item.components)

    def is_cleared(self, component: Component) -> bool:
        """A hunt asks no more of it."""
        if component in self.cleared_at_once:
            return True
        trials = self._trials[component]
        needed = CLEARING[max(min(trials, len(CLEARING)), 1) - 1]
        return self._support.get(component, 0) > needed or trials >= ENOUGH_TRIALS

    def is_measured(self, component: Component) -> bool:
        """It is likelier healthy than not, which a pass needs at least."""
        return self._trials[component] > 0 or self.is_cleared(component)
