"""Running Python source as a module. An import might use bytecode that is out of date."""

import linecache
import sys
from pathlib import Path
from types import ModuleType


def from_file(path: Path) -> ModuleType:
    """As `python FILE.py` would, but not as `__main__`, and never in place of a module of the same name.

    Its code names the file by `path` as it is given, which may be relative.
    """
    module = ModuleType(str(path) if path.stem in sys.modules else path.stem)
    module.__file__ = str(path.absolute())
    sys.modules[module.__name__] = module  # where dataclasses and pickle look for it
    return _run(module, path.read_bytes(), str(path))


def from_source(source: str, name: str, file: str) -> ModuleType:
    """For generated source, which `inspect` and tracebacks then find under the made-up name `file`."""
    module = ModuleType(name)
    module.__file__ = file
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    return _run(module, source, file)


def _run(module: ModuleType, source: str | bytes, file: str) -> ModuleType:
    exec(compile(source, file, "exec"), vars(module))
    return module
