"""What only nodes with AMD's GPUs have."""

from orchestrator.nodes.checks.notes import Note, Subject, advice, fault, ok
from orchestrator.nodes.facts import Node


def xgmi(subject: Subject) -> list[Note]:
    """The links that the driver found when it loaded. Like nodes, or a whole mesh, say how many are due."""
    own, usual, model = _links(subject.node), subject.peers.usual(_links), subject.kind.gpu
    whole = model and model.mesh and len(own) == model.nvlinks + 1 and not subject.node.virtual
    due = {gpu: len(own) - 1 if whole else usual[gpu].value for gpu in own}
    if not subject.cards or not any(due.values()):
        return []
    short = {gpu: count for gpu, count in own.items() if count < due[gpu]}
    if not short:
        return [ok(" or ".join(map(str, sorted(set(own.values())))) + " links on each GPU")]
    if len(own) < subject.kind.gpus:
        return []  # every GPU has lost its link to the missing one, which another check names
    # A link has two ends, so a GPU that is cut off takes one link from each of the others.
    fewest = min(short.values())
    worst = [gpu for gpu, count in short.items() if count == fewest]
    text = f"GPU {', '.join(map(str, worst))}: {fewest} of {due[worst[0]]} xGMI links"
    action = "Compare `amd-smi xgmi` with a healthy node's, and cut the node's power"
    return [fault("slow-nvlink", text, action, gpu=worst[0] if len(worst) == 1 else None)]


def numa_balancing(subject: Subject) -> list[Note]:
    setting = subject.node.count("numa_balancing")
    if not (subject.kind.gpus and subject.node.is_amd) or setting is None:
        return []
    return [
        advice("it is on, which makes RCCL unsteady. Set kernel.numa_balancing=0") if setting else ok("off")
    ]


def _links(node: Node) -> dict[int, int]:
    agents = node.agents if node.is_amd and not node.gpus_hidden else []
    return {gpu: agent.xgmi_links for gpu, agent in enumerate(agents)}
