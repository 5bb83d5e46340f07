"""Tilewright: write a fused operator on whole tensors, and get a tiled, parallel CPU kernel."""

from math import inf, nan, pi

from tilewright._core import CompileError, InternalError, get_num_threads, set_num_threads
from tilewright.language import dtypes as _dtypes
from tilewright.language import elementwise as _elementwise
from tilewright.language import random
from tilewright.language.associative import reduce, scan
from tilewright.language.bind import BoundKernel
from tilewright.language.control.ranges import parallel
from tilewright.language.creation import (
    arange,
    array,
    empty,
    empty_like,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from tilewright.language.dtypes import *  # noqa: F403
from tilewright.language.dtypes import bool_ as bool
from tilewright.language.elementwise import *  # noqa: F403
from tilewright.language.indexing import add_at, bincount, put, searchsorted, take, take_along_axis
from tilewright.language.jit import jit
from tilewright.language.reductions import (
    argmax,
    argmin,
    argsort,
    cummax,
    cummin,
    cumprod,
    cumsum,
    einsum,
    log_softmax,
    logsumexp,
    matmul,
    max,
    mean,
    min,
    prod,
    softmax,
    sort,
    std,
    sum,
    topk,
    var,
)
from tilewright.language.shapes import (
    broadcast_to,
    concatenate,
    expand_dims,
    pad,
    repeat,
    reshape,
    roll,
    sliding_window_view,
    split,
    squeeze,
    stack,
    swapaxes,
    transpose,
    tril,
    triu,
)
from tilewright.language.tensor import Float, Int, Tensor
from tilewright.language.tracing import label
from tilewright.tools.profile_block import profile

# The operators are written in the language, so they come after it.
# isort: split
from tilewright import formats, ops

__all__ = [
    "BoundKernel",
    "CompileError",
    "Float",
    "Int",
    "InternalError",
    "Tensor",
    "add_at",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "array",
    "bincount",
    "bool",
    "broadcast_to",
    "concatenate",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "einsum",
    "empty",
    "empty_like",
    "expand_dims",
    "formats",
    "full",
    "full_like",
    "get_num_threads",
    "inf",
    "jit",
    "label",
    "log_softmax",
    "logsumexp",
    "matmul",
    "max",
    "mean",
    "min",
    "nan",
    "ones",
    "ones_like",
    "ops",
    "pad",
    "parallel",
    "pi",
    "prod",
    "profile",
    "put",
    "random",
    "reduce",
    "repeat",
    "reshape",
    "roll",
    "scan",
    "searchsorted",
    "set_num_threads",
    "sliding_window_view",
    "softmax",
    "sort",
    "split",
    "squeeze",
    "stack",
    "std",
    "sum",
    "swapaxes",
    "take",
    "take_along_axis",
    "topk",
    "transpose",
    "tril",
    "triu",
    "var",
    "zeros",
    "zeros_like",
]
__all__ += _dtypes.__all__
__all__ += _elementwise.__all__
