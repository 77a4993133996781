"""Waiting without spinning. MPI's and CUDA's own waits take a whole core from whoever has work."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
SHORTEST_NAP_S = 30e-6  # the kernel oversleeps by more than this
LONGEST_NAP_S = 0.002
IDLE_AFTER_S = 2.0
IDLE_NAP_S = 0.01


def nap(waited_s: float, expected_s: float = 0.0) -> None:
    """Sleeps for a small share of the wait so far, or of the time that the awaited thing takes."""
    seconds = max(waited_s / 8, expected_s / 3)
    if seconds >= SHORTEST_NAP_S:
        time.sleep(min(seconds, IDLE_NAP_S if waited_s > IDLE_AFTER_S else LONGEST_NAP_S))


def until(poll: Callable[[], T | None], expected_s: float = 0.0) -> T:
    began = time.perf_counter()
    # Twice, because MPI looks first and only then takes in what has arrived.
    while not (found := poll() or poll()):
        nap(time.perf_counter() - began, expected_s)
    return found
