"""busbw: run nccl-tests across a GPU cluster, and name the part that is slow."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """`orchestrator.api` is imported on first use, so that the command and the probe start without it."""
    if name not in ("load", "compare", "save"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("orchestrator.api"), name)
