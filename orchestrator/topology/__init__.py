"""The cluster as a graph of components, and which of them a trial loads."""

from orchestrator.topology.components import Component, Port, Rail
from orchestrator.topology.graph import Topology
from orchestrator.topology.ibnetdiscover import SwitchPort
from orchestrator.topology.traffic import Load, Traffic, nics_of

__all__ = ["Component", "Load", "Port", "Rail", "SwitchPort", "Topology", "Traffic", "nics_of"]
