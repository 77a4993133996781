"""What the switches say of their own ports, from the saved output of the InfiniBand tools."""

from orchestrator.nodes.switches.signs import Sign, Signs, read_signs

__all__ = ["Sign", "Signs", "read_signs"]
