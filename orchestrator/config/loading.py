"""Reads users' files, and explains every mistake with its line, its value and the way out."""

import copy
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from orchestrator.config import hostlist
from orchestrator.config.document import Document, Place
from orchestrator.config.fields import did_you_mean
from orchestrator.config.inventory import Inventory, Mistake
from orchestrator.config.launcher import LAUNCHERS, Slurm
from orchestrator.config.suite import Suite
from orchestrator.errors import InputError

File = TypeVar("File", Inventory, Suite)
BUILT_IN_SUITES = Path(__file__).with_name("suites")
MAX_MISTAKES_SHOWN = 100
_PLAIN_WORDS = {
    "missing": "missing. Add this key",
    "bool_parsing": "not a switch. Write on or off",
    "bool_type": "not a switch. Write on or off",
    "int_parsing": "expected a whole number, without a unit",
    "float_parsing": "expected a number, without a unit",
    "tuple_type": "expected a list",
    "too_short": "is empty. Give at least one entry",
    "model_type": "expected keys and values (`key: value`). Check the indentation",
    "model_attributes_type": "expected keys and values (`key: value`). Check the indentation",
    "dict_type": "expected keys and values (`NAME: value`)",
}


def load_inventory(path: Path, nodes: str | None = None) -> Inventory:
    """Reads an inventory, narrowed to the hostlist `nodes` if there is one."""
    inventory = _load(Inventory, path)
    launcher = inventory.launcher
    if isinstance(launcher, Slurm) and launcher.template:
        template = _beside(path, "launcher.template", launcher.template)
        inventory = inventory.changed(launcher=launcher.model_copy(update={"template": str(template)}))
    inventory = inventory.with_files(lambda key, name: _beside(path, f"fabric.{key}", name))
    return inventory if nodes is None else _narrow(inventory, nodes, path)


def _beside(inventory: Path, key: str, name: str) -> Path:
    file = (inventory.parent / os.path.expanduser(name)).resolve()  # noqa: PTH111
    if not file.is_file():
        raise InputError(f"{inventory}: {key}: no file {file}. Give its path from the inventory")
    return file


def load_suite(name_or_path: str) -> Suite:
    built_in = {path.stem: path for path in sorted(BUILT_IN_SUITES.glob("*.yaml"))}
    path = built_in.get(name_or_path.lower(), Path(name_or_path))
    if not path.exists():
        hint = did_you_mean(name_or_path, built_in)
        raise InputError(f"--suite {name_or_path}: no such file or built-in suite. {hint}")
    return _load(Suite, path)


def _narrow(inventory: Inventory, nodes: str, path: Path) -> Inventory:
    try:
        wanted = hostlist.expand(nodes)
    except ValueError as error:
        raise InputError(f"--nodes {nodes[:80]!r}: {error}") from None
    if strangers := set(wanted) - inventory.kinds_by_host.keys():
        known = hostlist.fold(inventory.hosts)
        raise InputError(f"--nodes: {hostlist.fold(strangers)} not in {path}, which has {known}")
    return inventory.only(wanted)


def _load(model: type[File], path: Path) -> File:
    document = Document(path)
    mistakes = list(document.mistakes)
    try:
        loaded = model.model_validate(document.data)
    except ValidationError as error:
        problems = error.errors()[: MAX_MISTAKES_SHOWN + 1]
        mistakes += [(problem["loc"], _reword(model, problem)) for problem in problems]
        mistakes += _mistakes_in_the_rest(model, document.data, problems)
    else:
        mistakes += loaded.mistakes()
    if mistakes:
        raise InputError(_list_mistakes(document, mistakes))
    return loaded


def _mistakes_in_the_rest(model: type[File], data: Any, problems: list[ErrorDetails]) -> Iterable[Mistake]:
    """Checks between keys need a valid file, so try again without the keys already reported."""
    data = copy.deepcopy(data)
    for problem in problems:
        place, _ = _follow(data, problem["loc"])
        if place[:1] == ("nodes",) and "nics" in place:
            return ()  # the leaves would look wrong only for that
        _, parent = _follow(data, place[:-1])
        if isinstance(parent, dict) and place and problem["type"] != "missing":
            parent.pop(place[-1])
        if problem["loc"][-1:] == ("gpus",) and model is Inventory:
            _, nodes = _follow(data, problem["loc"][:-1])
            nodes["gpus"] = 1
    try:
        return list(model.model_validate(data).mistakes())
    except ValidationError:
        return ()


def _follow(data: Any, loc: Place) -> tuple[Place, Any]:
    """The part of pydantic's location that is in the file, and the value there."""
    place: list[str | int] = []
    for step in loc:
        if (isinstance(data, dict) and step in data) or (isinstance(data, list) and step in range(len(data))):
            place.append(step)
            data = data[step]  # type: ignore[index]
    return tuple(place), data


def _reword(model: type[BaseModel], problem: ErrorDetails) -> str:
    if problem["type"] == "extra_forbidden":
        *parent, key = problem["loc"]
        owners = [kind for kind, section in LAUNCHERS.items() if key in section.model_fields]
        if owners and parent[:1] == ["launcher"] and len(parent) == 2:
            return f"not for `kind: {parent[1]}`, only for {' and '.join(owners)}. Remove it"
        return f"unknown key. {did_you_mean(str(key), _keys_at(model, parent))}"
    if problem["type"] == "union_tag_invalid":
        kind = problem["ctx"]["tag"]
        return f"unknown kind {kind[:60]!r}. {did_you_mean(kind, LAUNCHERS)}"
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    return _PLAIN_WORDS.get(problem["type"], message)


def _keys_at(model: type[BaseModel], loc: list[str | int]) -> list[str]:
    for step in ["root", *loc]:
        if field := model.model_fields.get(str(step)):
            model = next(_models_in(field.annotation), model)
        elif step in LAUNCHERS:
            model = LAUNCHERS[step]
    return list(model.model_fields)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models_in(inner)


def _list_mistakes(document: Document, mistakes: list[Mistake]) -> str:
    found = sorted(_describe(document, loc, message) for loc, message in mistakes[:MAX_MISTAKES_SHOWN])
    lines = [f"{document.path}:{number}: {text}" for number, text in found]
    if len(mistakes) > MAX_MISTAKES_SHOWN:
        lines.append("... and more")
    return lines[0] if len(lines) == 1 else "\n".join([f"mistakes in {document.path}:", *lines])


def _describe(document: Document, loc: Place, message: str) -> tuple[int, str]:
    place, value = _follow(document.data, loc)
    names = [*place, loc[-1]] if message.startswith("missing") else place
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in names).lstrip(".")
    shown = (
        f" {value[:60]!r}"
        if isinstance(value, str) and place and not message.startswith("unknown key")
        else ""
    )
    return document.line_of(place), f"{key}{shown}: {message}".removeprefix(": ")
