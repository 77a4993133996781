from typing import Protocol

from orchestrator.model import Round, Step


class Engine(Protocol):
    def run(self, round_: Round) -> dict[str, Step]:
        """Measures the trials together. Leaves each one's log, and the script that repeats it, in the run."""

    def close(self) -> None:
        """Ends whatever stays up between rounds."""
