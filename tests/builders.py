"""Small inventories and suites for tests, and the command as a user runs it."""

import json
import subprocess
import sys
from pathlib import Path

from orchestrator.config.inventory import Inventory
from orchestrator.config.suite import Suite

ROOT = Path(__file__).parent.parent
NICS = [f"mlx5_{index}" for index in range(4)]


def cluster(nodes=8, per_leaf=4, **changes):
    """An inventory's data: H100 nodes with four NICs, every NIC of a node on one leaf."""
    leaves = [
        {
            "name": f"leaf{index + 1}",
            "hosts": f"gpu[{first:02}-{min(first + per_leaf - 1, nodes):02}]",
            "uplinks": 16,
        }
        for index, first in enumerate(range(1, nodes + 1, per_leaf) if per_leaf else ())
    ]
    return {
        "name": "test",
        "nccl_tests": "/opt/nccl-tests",
        "nodes": [
            {"hosts": f"gpu[01-{nodes:02}]", "gpu": "H100-SXM", "gpus": 8, "nics": NICS, "nic_gbps": 400}
        ],
        "fabric": {"leaves": leaves},
    } | changes


def inventory(*args, **changes):
    return Inventory.model_validate(cluster(*args, **changes))


def suite(**matrix):
    return Suite.model_validate(matrix)


def write(path, data):
    path.write_text(json.dumps(data))
    return path


def busbw(*args, **options):
    command = [sys.executable, "-m", "orchestrator", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **options)


def verdict(folder):
    return json.loads((folder / "verdict.json").read_text())
