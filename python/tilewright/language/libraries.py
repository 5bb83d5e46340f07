"""Whose code a function is."""

import sys
from types import FunctionType

_LIBRARIES = sys.stdlib_module_names | {"tilewright", "numpy", "ml_dtypes", "torch"}

_KERNELS = (
    "tilewright.language.associative",
    "tilewright.ops.",
    "tilewright.models.program.",
    "tilewright.bench.workloads.",
    "tilewright.formats._interleaved",
)


def in_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def is_kernel_code(function: FunctionType) -> bool:
    """Whether the function may be written in the language: it is the user's, or one of our operators."""
    module = f"{function.__globals__.get('__name__')}."
    return module.startswith(_KERNELS) or not in_library(module)
