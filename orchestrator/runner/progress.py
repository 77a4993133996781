"""What the user is told while a run goes on."""

import contextlib
import sys
from collections import Counter
from collections.abc import Sequence

from orchestrator.results import Result
from orchestrator.runner.sources import Upcoming
from orchestrator.wording import counted

NEW_RUN = "If you change the inventory, start a new run: a resume keeps the old one"


def say(message: str, end: str = "\n") -> None:
    with contextlib.suppress(OSError):  # a full disk or a closed pipe must not end the measurements
        print(message, file=sys.stderr, end=end, flush=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def announce(upcoming: Upcoming) -> None:
    round_ = upcoming.round
    of = f"/{upcoming.rounds_planned}" if upcoming.rounds_planned else ""
    left = f"; about {duration(upcoming.seconds_left)} left" if upcoming.seconds_left else ""
    trials = counted(len(round_.trials), "trial")
    say(f"round {round_.number}{of}: {round_.purpose} ({trials}{left})")


def mention_failures(results: Sequence[Result]) -> None:
    flaws = Counter(result.flaw.text[:200] for result in results if result.flaw)
    for text, count in flaws.most_common(3):
        say(f"  {count} failed: {text}")
