"""Keeps the environment, which logs often hold whole, out of what we report."""

import re

_SETTING = re.compile(r"(NCCL|RCCL|OFI_NCCL|UCX|CUDA|OMPI_MCA|MPI|MPICH|I_MPI)_\w+")
_SECRET = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|(?<!_P)KEY|precondition|env_list", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"""(?<!\w)(\w++)=("[^"]*"|'[^']*'|\S+)""")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")
_LONGEST = 600


def is_setting(name: str) -> bool:
    """Whether a variable is one of NCCL, MPI, UCX or CUDA that may be kept."""
    return bool(_SETTING.fullmatch(name)) and not _SECRET.search(name)


def quotable(line: str) -> str:
    """A line of a log made fit to report: short, without control characters or other variables' values."""
    return _ASSIGNMENT.sub(_hide, _CONTROL.sub("", line.strip()[:_LONGEST]))


def _hide(assignment: re.Match[str]) -> str:
    name = assignment[1]
    # NCCL's own messages are full of lower-case pairs, such as status=12.
    is_variable = name.isupper() or _SECRET.search(name) or name.endswith("_proxy")
    return f"{name}=..." if is_variable and not is_setting(name) else assignment[0]
