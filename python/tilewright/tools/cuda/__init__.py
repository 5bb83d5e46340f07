"""The files of a CUDA export. The core writes the host's side, and TileLang the kernels."""

import importlib.util
from collections.abc import Mapping
from typing import NamedTuple

from tilewright import _core
from tilewright.tools.cuda.headers import third_party
from tilewright.tools.cuda.kernels import kernels_source


class Project(NamedTuple):
    library: str
    files: dict[str, str]


def cuda_project(
    program: _core.Program, settings: Mapping[str, _core.Setting] | None = None, suffix: str = ""
) -> Project:
    """`settings` replace the compiler's schedules, and `suffix` ends the library's name."""
    if importlib.util.find_spec("tilelang") is None:
        raise _core.CompileError("an export for cuda needs TileLang: pip install 'tilewright[cuda]'")
    library, module, files = program.export_cuda(settings or {}, suffix)
    kernels = kernels_source(library, module)
    return Project(library, files | {"kernels.cu": kernels} | third_party(kernels))
