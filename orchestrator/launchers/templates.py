"""The jinja2 templates in `templates/sbatch/`. Every value is quoted, so no template can forget to."""

import re
import shlex
from pathlib import Path
from typing import Any

import jinja2

from orchestrator.errors import InputError


class Shell(str):
    """Text that is already shell code, and so is not quoted again."""


def render(name: str, site_template: str | None = None, /, **values: Any) -> str:
    """A site's own template may include or extend ours."""
    package = Path(__file__).resolve().parent.parent
    packed = package / "templates" / "sbatch"  # where the wheel puts the checkout's folder
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(
            packed if packed.is_dir() else package.parent / "templates" / "sbatch"
        ),
        finalize=_quote,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        comment_start_string="{##",  # bash's ${#array[@]} would open a comment
        comment_end_string="##}",
    )
    try:
        if site_template:
            return environment.from_string(Path(site_template).read_text("utf-8-sig", "replace")).render(
                values
            )
        return environment.get_template(name).render(values)
    except jinja2.TemplateError as error:
        line = f":{error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
        raise InputError(
            f"{site_template or name}{line}: {error}. Templates get: {', '.join(values)}"
        ) from None


def _quote(value: Any) -> str:
    if isinstance(value, Shell | jinja2.Undefined):
        return str(value)
    words = [str(word) for word in value] if isinstance(value, list | tuple) else [str(value)]
    if broken := next((word for word in words if not word.isprintable()), None):
        # In an #SBATCH line, what follows the break would run as a command.
        raise InputError(
            f"{broken!r} holds a line break or control character, and cannot go into a job script"
        )
    return " ".join(map(_quote_word, words))


def _quote_word(word: str) -> str:
    option = re.match(r"--[a-z-]+=", word)
    return option[0] + shlex.quote(word[option.end() :]) if option else shlex.quote(word)
