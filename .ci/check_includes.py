"""`python .ci/check_includes.py [ROOT]`: the C++ includes only what is below it, and has no cycles."""

import graphlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

# A directory may include itself and those in earlier rows, but not its neighbours in a row. A subdirectory
# that is not listed belongs to its parent.
LAYERS = [
    ["include", "tilelib"],
    ["src/support"],
    ["src/ir", "src/runtime"],
    ["src/interpreter"],
    ["src/passes"],
    ["src/backends"],
    ["src/backends/cpu", "src/backends/device"],
    ["src/jit"],
    ["src/frontend"],
    ["src/tools"],
    ["src/bindings"],
]
_ROWS = {Path(name): number for number, row in enumerate(LAYERS) for name in row}
_INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


class Include(NamedTuple):
    file: Path
    line: int
    header: Path

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: includes {self.header}"


def _includes(root: Path, file: Path) -> Iterator[Include]:
    """Those of our own headers, found as the compiler would find them."""
    for number, line in enumerate((root / file).read_text("utf-8").splitlines(), 1):
        if found := _INCLUDE.match(line):
            folders = [*([str(file.parent)] if found[1] == '"' else []), "src", "include", "."]
            headers = (Path(os.path.normpath(Path(folder, found[2]))) for folder in folders)
            if header := next((header for header in headers if (root / header).is_file()), None):
                yield Include(file, number, header)


def _layer(file: Path) -> Path | None:
    return next((folder for folder in file.parents if folder in _ROWS), None)


def _wrong_way(includes: Sequence[Include]) -> Iterator[str]:
    for include in includes:
        own, other = _layer(include.file), _layer(include.header)
        if own and other != own and (other is None or _ROWS[other] >= _ROWS[own]):
            yield f"{include}, but {other or include.header.parent} is not below {own}"


def _cycles(includes: Sequence[Include]) -> Iterator[str]:
    """Among the subdirectories of each directory, each taken whole. Its own files go with any of them."""
    edges = defaultdict[tuple[Path, Path], list[Include]](list)
    for include in includes:
        folders = include.file.parent, include.header.parent
        depth = len(Path(os.path.commonpath(folders)).parts)
        source, target = (Path(*folder.parts[: depth + 1]) for folder in folders)
        if min(len(source.parts), len(target.parts)) > depth:
            edges[source, target].append(include)
    while True:
        graph = graphlib.TopologicalSorter[Path]()
        for source, target in edges:
            graph.add(target, source)
        try:
            graph.prepare()
            return
        except graphlib.CycleError as error:
            cycle = error.args[1]
        weakest = min(pairwise(cycle), key=lambda edge: len(edges[edge]))
        for include in edges.pop(weakest):
            yield f"{include}, which closes the cycle {' -> '.join(map(str, cycle))}"


def problems(root: Path) -> list[str]:
    files = sorted(
        path.relative_to(root)
        for top in ("include", "src", "tilelib")
        for path in (root / top).rglob("*")
        if path.suffix in (".h", ".cpp")
    )
    includes = [include for file in files for include in _includes(root, file)]
    unlisted = sorted({file.parent for file in files if not _layer(file)})
    return [*(f"{folder} is not in LAYERS" for folder in unlisted), *_wrong_way(includes), *_cycles(includes)]


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1])) or None)
