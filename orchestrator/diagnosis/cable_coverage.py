"""Which cables between switches a hunt has measured, by the forwarding tables."""

from collections.abc import Sequence, Set

from orchestrator.diagnosis.diagnosis import Diagnosis
from orchestrator.diagnosis.evidence import Evidence
from orchestrator.diagnosis.phrases import ends_of, see, some
from orchestrator.model import Verdict
from orchestrator.topology import Component
from orchestrator.wording import counted

SAVE_AGAIN = "Save `ibnetdiscover` and `dump_fts` again, as `busbw discover --fabric` does, and hunt again."


def cable_coverage(diagnosis: Diagnosis, settled: Set[str]) -> Verdict:
    links = diagnosis.origin.traffic.links
    assert links
    if diagnosis.against_tables:
        return _stale(diagnosis.against_tables)
    named = {part for case in diagnosis.cases for item in case.suspect.bad for part in item.components}
    accused = {part for case in diagnosis.cases for part in case.contenders}
    measured = {
        link
        for link in links.targets_of
        if diagnosis.coverage.is_measured(link)
        or (link in named and not accused.isdisjoint((link, link.cable)))
    }
    ways = {link.cable: (link in measured) + (link.reverse in measured) for link in links.at.values()}
    missed = [link for link in links.targets_of if link not in measured]
    doubts, advice = [], []
    if missed and not (diagnosis.cases or settled):
        doubts.append(f"Not shown to be good: {_named(missed)}.")
    if unreached := [link for link in links.at.values() if link not in links.targets_of]:
        advice.append(f"A fault can hide where no static route between like NICs goes: {_named(unreached)}.")
    return Verdict(
        doubts=tuple(doubts),
        advice=tuple(advice),
        cables={ends_of(cable): count for cable, count in ways.items()},
    )


def _named(links: Sequence[Component]) -> str:
    names = some([" to ".join(map(str, link.ends)) for link in links])
    return f"{counted(len(links), 'direction')} of {counted(len({link.cable for link in links}), 'cable')}, {names}"


def _stale(trials: Sequence[Evidence]) -> Verdict:
    if trials[0].observation.collides:
        text = (
            "Flows that the forwarding tables put on one cable did not slow each other. Either the tables are stale, "
            "or the fabric routes adaptively even when asked not to, and needs `fabric.service_levels`."
        )
    else:
        text = "Flows that the forwarding tables keep apart slowed each other again and again, so the tables are stale."
    return Verdict(doubts=(f"{text} No cable is judged. {see(trials)} {SAVE_AGAIN}",))
