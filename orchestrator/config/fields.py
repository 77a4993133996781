"""The kinds of value that users' files hold, read as people write them."""

import difflib
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    PlainSerializer,
    WithJsonSchema,
)

from orchestrator.config import hostlist

T = TypeVar("T")
UNITS = "BKMGT"


class Section(BaseModel):
    """A mapping in a user's file."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    if "," in word:
        return "Put several values in brackets: [a, b]."
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower()[:100], by_lower, n=1, cutoff=0.7)
    return (
        f'Did you mean "{by_lower[close[0]]}"?' if close else f"Use one of: {', '.join(by_lower.values())}."
    )


def squash(name: str) -> str:
    """A name without its case and punctuation."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def one_of(*choices: str) -> Callable[[Any], str]:
    """Accepts a choice in any case and punctuation: `AllReduce` is `all_reduce`."""
    by_squashed = {squash(choice): choice for choice in choices}

    def pick(value: Any) -> str:
        if choice := by_squashed.get(squash(str(value))):
            return choice
        raise ValueError(f"not a known value. {did_you_mean(str(value), choices)}")

    return pick


def schema_of(*kinds: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(kinds)})


def format_bytes(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(UNITS) - 1)
    return f"{size / 1024**power:.4g}{UNITS[power]}"


def _bytes(value: Any) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)\s*(?:([KMGT])I?)?B?", str(value).strip().upper())
    size = int(float(match[1]) * 1024 ** UNITS.index(match[2] or "B")) if match else 0
    if not 0 < size <= 2**40:
        raise ValueError("not a size from 1 byte to 1T. Write it as 8, 64K, 512M or 8G")
    return size


def _text(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise ValueError("expected text. Put it in quotes")
    return str(value)


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("holds a line break or an invisible control character. Remove it")
    return text


def _hosts(value: Any) -> tuple[str, ...]:
    return hostlist.expand(map(_text, as_list(value)))


def env_value(name: str, value: str) -> str:
    """NCCL reads `true` as 0, so its switches get the number that was meant."""
    numbers = {"true": "1", "yes": "1", "on": "1", "false": "0", "no": "0", "off": "0"}
    return numbers.get(value.lower(), value) if name.startswith("NCCL_") else value


def _env_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("not a variable name: use letters, digits and '_'")
    return name


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def distinct(values: tuple[T, ...]) -> tuple[T, ...]:
    if not values:
        raise ValueError("is empty. Give a value, or leave the key out")
    return tuple(dict.fromkeys(values))


class _OneOrMore:
    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        several = handler(schema)
        return {"anyOf": [several, several["items"]]}


Text = Annotated[str, BeforeValidator(_text), schema_of("string", "number")]
Line = Annotated[Text, AfterValidator(_one_line)]
Bytes = Annotated[int, BeforeValidator(_bytes), schema_of("integer", "string")]
Count = Annotated[int, Field(ge=1)]
Switch = Annotated[bool, schema_of("boolean", "string")]
Hosts = Annotated[
    tuple[str, ...], BeforeValidator(_hosts), PlainSerializer(list), schema_of("string", "array")
]
EnvName = Annotated[str, AfterValidator(_env_name)]
EnvValue = Annotated[Line, schema_of("string", "number", "boolean")]
Several = Annotated[tuple[T, ...], BeforeValidator(as_list), _OneOrMore()]
Axis = Annotated[Several[T], AfterValidator(distinct)]
