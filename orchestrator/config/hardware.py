"""What the hardware should give, from `hardware.toml`. Rates are GB/s in one direction."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from orchestrator.config.fields import Line, Section, Switch, squash

NIC_PAYLOAD = 0.96  # NCCL reaches 48 GB/s on a 400 Gb/s port
NVLINK_RING_SHARE = (0.75, 0.83)  # of the line rate, as published rings reach it
MESH_SHARE = (0.68, 0.8)  # the same over xGMI: 314 GB/s on MI300X, and 357 across two nodes
NVLS_SHARE = 1.08  # the most published: 482 GB/s on H200, 215 on H800
PCIE_PAYLOAD = 0.8  # a gen 4 slot, at 31.5 GB/s, feeds a 200 Gb/s port
PCIE_X16_GBS = {3: 15.8, 4: 31.5, 5: 63.0, 6: 121.0}


class Gpu(Section):
    """A GPU model. `hardware.toml` explains the keys."""

    device: Line | None = None
    memory_gib: Annotated[float, Field(gt=0)] | None = None
    nvlink_gbs: Annotated[float, Field(ge=0)] = 0
    nvlinks: Annotated[int, Field(ge=0)] = 0
    nvswitch: Switch = False
    nvlink_domain: Switch = False
    mesh: Switch = False
    amd: Switch = False
    own_cpu: Switch = False
    bridged: Switch = False
    nvls: Switch = False
    pcie_gen: Annotated[int, Field(ge=3, le=6)] | None = None

    def gbs_among(self, gpus: int) -> float:
        """The line rate that so many GPUs can use. In a mesh, the links to the others lie idle."""
        if self.mesh and self.nvlinks:
            return self.nvlink_gbs * min((gpus - 1) / self.nvlinks, 1)
        return self.nvlink_gbs


@cache
def known_gpus() -> dict[str, Gpu]:
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {name: Gpu(**entry) for name, entry in table.items()}


@cache
def gpu_model(name: str) -> str | None:
    """The table's key for a model name as typed (`h100-sxm`) or as printed (`NVIDIA H100 80GB HBM3`)."""
    by_name = (key for key in known_gpus() if squash(key) == squash(name))
    by_device = (key for key, gpu in known_gpus().items() if re.search(gpu.device or key, name, re.I))
    return next(by_name, None) or next(by_device, None)


def nic_gbs(gbps: float) -> float:
    """What a healthy port carries."""
    return gbps / 8 * NIC_PAYLOAD
