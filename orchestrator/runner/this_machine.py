"""The inventory of `busbw run` with none given."""

import re
import shutil
import socket
import subprocess

from orchestrator.config.inventory import Inventory


def this_machine() -> Inventory:
    name = re.sub(r"[^A-Za-z0-9_-]", "-", socket.gethostname().partition(".")[0]).lstrip("-") or "localhost"
    gpus = _gpu_names()
    nodes = (
        {"hosts": name, "gpus": len(gpus), "gpu": gpus[0]} if len(gpus) > 1 else {"hosts": name, "gpus": 0}
    )
    return Inventory.model_validate({"name": name, "launcher": {"kind": "local"}, "nodes": [nodes]})


def _gpu_names() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["timeout", "30", "nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True, check=False)
    return [] if done.returncode else done.stdout.strip().splitlines()
