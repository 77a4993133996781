"""Reading one log as a stream."""

import gc
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.logs.archives import name_of
from orchestrator.logs.json_output import json_start, read_json
from orchestrator.logs.records import Log, Unread
from orchestrator.logs.text import TextReader
from orchestrator.streams import Content, form_of

_GLANCE_BLOCKS = 16
# What is added to a UTF-16 file as UTF-8 decodes without an error, and a run in it would vanish.
_SPACES_AS_UTF_16 = b"    ".decode("utf-16-le")
_MIXED_ENCODINGS = "further on, the file is no longer UTF-16. Save each part as a file of its own"


def read_log(path: Path) -> Log:
    """Reads text or the JSON of -J, compressed or not. `-` is standard input."""
    file, collecting = name_of(path), gc.isenabled()
    gc.disable()  # a large job's log makes objects by the 100,000, none of them garbage
    try:
        with Content(path, file) as content:
            return _read(file, _blocks(content))
    finally:
        if collecting:
            gc.enable()


def shows_a_run(path: Path) -> bool:
    """Whether its start holds more of nccl-tests' output than a script or a report would quote."""
    with Content(path, name_of(path)) as content:
        log = _read(content.name, islice(_blocks(content), _GLANCE_BLOCKS))
    return any(run.rows or run.ranks for run in log.runs)


def _blocks(content: Content) -> Iterator[str]:
    """The text in pieces that end where a line does."""
    start = content.start()
    if (form := form_of(start)) != "text":
        way_out = "Unpack it, or give a log" if form == "binary" else "Give its own path, or unpack it"
        raise InputError(f"{content.name}: a {form} file, and no log. {way_out}.")
    yield from content.text(start, at_least=100)  # enough to tell JSON from text


def _read(file: str, blocks: Iterator[str]) -> Log:
    reader = TextReader(file)
    try:
        for block in blocks:
            if "{" in block and not reader.runs.drafts and (start := json_start(block)) is not None:
                first_line = reader.number + block.count("\n", 0, start) + 1
                reader.feed(block[:start])
                block = block[start:]
                if not reader.runs.drafts:  # after a run's text, its JSON would only say the same again
                    return read_json(file, block + "".join(blocks), first_line)
            if _SPACES_AS_UTF_16 in block:
                reader.log.unread.append(Unread(reader.number + 1, _MIXED_ENCODINGS))
            reader.feed(block)
    except EOFError:
        reader.log.unread.append(Unread(reader.number + 1, "the compressed file breaks off here"))
    return reader.finish()
