"""A trial's failure on one rank."""

import os
from collections.abc import Iterable

HOST = os.uname().nodename.partition(".")[0]  # as NCCL gives it


class TrialError(Exception):
    """Worded as nccl-tests would, so that its host and cause are read from the log in the same way."""

    def __init__(self, part: str, text: str, before: Iterable[str] = ()) -> None:
        super().__init__("\n".join([*before, f"{HOST}: Test {part} failure in the probe, error: '{text}'"]))
