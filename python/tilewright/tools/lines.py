"""Text whose lines remember what they are about, so that the page can link them."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilewright import _core


class Line(NamedTuple):
    text: str
    locations: Sequence[_core.Location] = ()
    stage: tuple[int, int] | None = None  # a kernel and a stage of it, if the line stands for all of that
    heading: bool = False


def join(lines: Iterable[Line]) -> str:
    return "\n".join(visible(line.text) for line in lines)


def visible(text: str) -> str:
    """A label or a file's name may hold a newline, or an escape that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def place(location: _core.Location) -> str:
    return f"{os.path.basename(location.file)}:{location.line}" if location.file else ""


def placed(text: str, location: _core.Location) -> str:
    return f"{text} ({place(location)})" if location.file else text
