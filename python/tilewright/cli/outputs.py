"""The files that a command is asked to write."""

import os
from pathlib import Path

from tilewright.cli.errors import CommandError
from tilewright.tools import output


def claim(*requests: tuple[Path | None, output.Kind]) -> list[Path | None]:
    """Their absolute paths. What would stop one from being written is refused now, before the work."""
    paths = [path and output.writable(path, kind) for path, kind in requests]
    places = [os.path.realpath(path) for path in paths if path and not output.is_stream(path)]
    for place in places:
        if places.count(place) > 1:
            raise CommandError(f"two outputs cannot both go to {place}")
    return paths


def announce(path: Path) -> None:
    """Says nothing of a stream, which may be where the words would go."""
    if not output.is_stream(path):
        print(f"Wrote {path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}")
