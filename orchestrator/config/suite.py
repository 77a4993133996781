"""The suite: what to ask of a cluster."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, RootModel

from orchestrator.config.fields import (
    Axis,
    Bytes,
    Count,
    EnvName,
    EnvValue,
    Section,
    Several,
    Switch,
    did_you_mean,
    env_value,
    one_of,
    schema_of,
)
from orchestrator.config.inventory import Mistake
from orchestrator.model import COLLECTIVES

ALGORITHMS = ("Ring", "Tree", "NVLS", "NVLSTree", "CollNetDirect", "CollNetChain", "PAT")
PROTOCOLS = ("Simple", "LL", "LL128")
# A trial would no longer be what its label says, and a healthy cluster would fail for it.
NOT_IN_ENV = {
    "NCCL_ALGO=.*": "Use the `algo` axis",
    "NCCL_P2P_DISABLE=1": "Use the `nvlink` axis",
    "NCCL_MNNVL_ENABLE=.*": "Use the `mnnvl` axis",
    "NCCL_IB_HCA=.*": "Use the `nics` axis, or the inventory's `env`",
    "NCCL_IB_DISABLE=1|NCCL_NET=socket": "Set it in the inventory's `env`",
}


def _count_or(*words: str, most: int = 100_000) -> Callable[[Any], int | str]:
    def read(value: Any) -> int | str:
        text = str(value).strip().lower()
        if text in words:
            return text
        if text.isascii() and text.isdigit() and len(text) < 10 and 1 <= int(text) <= most:
            return int(text)
        raise ValueError(f"not a number from 1 to {most:,}. {did_you_mean(text, words)}")

    return read


def _switch_or_auto(value: Any) -> Any:
    return None if str(value).lower() == "auto" else value


NUMBER_OR_WORD = schema_of("integer", "string")
Collective = Annotated[str, BeforeValidator(one_of(*COLLECTIVES))]
Algo = Annotated[str, BeforeValidator(one_of("auto", *ALGORITHMS))]
Proto = Annotated[str, BeforeValidator(one_of("auto", *PROTOCOLS))]
NodeCount = Annotated[
    int | Literal["all", "ladder"], BeforeValidator(_count_or("all", "ladder")), NUMBER_OR_WORD
]
GpuCount = Annotated[
    int | Literal["all", "ladder", "pairs"],
    BeforeValidator(_count_or("all", "ladder", "pairs")),
    NUMBER_OR_WORD,
]
NicCount = Annotated[int | Literal["all", "half"], BeforeValidator(_count_or("all", "half")), NUMBER_OR_WORD]
Channels = Annotated[int | Literal["auto"], BeforeValidator(_count_or("auto", most=64)), NUMBER_OR_WORD]


class SizeRange(Section):
    min: Bytes = 8
    max: Bytes | None = None
    """Default: far enough to reach the plateau."""
    factor: Annotated[int, Field(ge=2, le=1024)] = 2


def _one_size(value: Any) -> Any:
    return {"min": value, "max": value} if isinstance(value, str | int) else value


class Matrix(Section):
    """Each list is an axis, and each combination a cell."""

    collectives: Axis[Collective] = ("all_reduce",)
    sizes: Annotated[SizeRange, BeforeValidator(_one_size, json_schema_input_type=SizeRange | Bytes)] = (
        SizeRange()
    )
    nodes: Axis[NodeCount] = ("ladder",)
    gpus: Axis[GpuCount] = ("all",)
    gdr: Axis[Switch] = (True,)
    nvlink: Axis[Switch] = (True,)
    mnnvl: Axis[Switch] | None = None
    """NVLink between nodes. Default: off, and also on where the nodes have it."""
    algo: Axis[Algo] | None = None
    """Default: Ring wherever a collective has one, because NCCL's own choice flatters the hardware."""
    proto: Axis[Proto] = ("auto",)
    channels: Axis[Channels] = ("auto",)
    adaptive_routing: Axis[Annotated[Switch | None, BeforeValidator(_switch_or_auto)]] = (None,)
    nics: Axis[NicCount] = ("all",)
    """How many NICs a node may use."""
    env: dict[EnvName, Axis[EnvValue]] = {}
    iters: Annotated[Count, Field(le=100_000)] = 20
    warmup: Annotated[int, Field(ge=0, le=100_000)] = 5
    repeats: Annotated[Count, Field(le=100_000)] = 1


class Suite(RootModel[Annotated[Several[Matrix], Field(min_length=1)]]):
    """One matrix, or a list of them."""

    def mistakes(self) -> Iterator[Mistake]:
        for index, matrix in enumerate(self.root):
            if matrix.sizes.max is not None and matrix.sizes.min > matrix.sizes.max:
                yield (index, "sizes", "min"), "larger than `max`"
            for name, values in matrix.env.items():
                for pattern, way_out in NOT_IN_ENV.items():
                    if any(
                        re.fullmatch(pattern, f"{name}={env_value(name, value)}", re.I) for value in values
                    ):
                        yield (index, "env", name), f"changes what a trial is checked for. {way_out}"
