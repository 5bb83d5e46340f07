"""What PyTorch's users type, and what to write instead.

Nothing is added to the tensors or the functions for this. Python raises its usual error, so `hasattr` and the
guards see nothing new, and the error is reworded if it ends a trace.
"""

import contextlib
import re
import sys
import traceback
from collections.abc import Iterator

from tilewright._core import CompileError
from tilewright.language.tracing import Traced

_TYPES = {
    "float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16", "long": "int64",
    "int": "int32", "short": "int16", "char": "int8", "byte": "uint8", "bool": "bool",
}  # fmt: skip
_OPERATORS = {
    "add": "+", "sub subtract": "-", "mul multiply": "*", "div divide true_divide": "/", "floor_divide": "//",
    "remainder": "%", "pow power": "**", "mm bmm mv dot": "@", "eq": "==", "ne": "!=", "lt": "<", "le": "<=",
    "gt": ">", "ge": ">=", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^",
    "bitwise_left_shift": "<<", "bitwise_right_shift": ">>",
}  # fmt: skip

# A plain name is a method, an attribute or a function that we lack. `name=` is a keyword that we lack, and
# `name()` is one of ours that takes fewer positional arguments than PyTorch's. A method that is a function
# here, such as `exp`, needs no row.
_TABLE = {
    # Types and devices
    **{name: f"write x.astype(tw.{dtype})" for name, dtype in _TYPES.items()},
    "to type": "write x.astype(dtype); a kernel runs where its arguments are",
    "type_as": "write x.astype(y.dtype)",
    "dtype=": "convert the operand first, with x.astype(dtype)",
    "finfo iinfo": "use NumPy's, as in np.finfo(x.dtype)",
    "device device= cpu cuda": "leave it out: a kernel runs where its arguments are",
    "contiguous memory_format=": "leave it out: the compiler chooses layouts, and x.copy() makes a copy",
    "detach requires_grad requires_grad= no_grad": "leave it out: a kernel has no gradients",
    "clone": "write x.copy()",
    "copy_ fill_": "write x[...] = y",
    "zero_": "write x[...] = 0",
    "out= inplace=": "write out[...] = result",
    # Shapes
    "size()": "write x.shape[axis] or x.shape; x.size is the number of items",
    "numel nelement": "write x.size",
    "dim ndimension": "write x.ndim",
    "dim= dims=": "write axis=",
    "dim0= dim1=": "write x.swapaxes(axis1, axis2)",
    "keepdim=": "write keepdims=",
    "view() unflatten": "write x.reshape(shape)",
    "view_as reshape_as": "write x.reshape(y.shape)",
    "flatten flatten() start_dim= end_dim=": "write x.reshape(shape), where one size may be -1",
    "unsqueeze": "write tw.expand_dims(x, axis), or x[:, None]",
    "permute movedim": "write x.transpose(order), with the order of all the axes",
    "transpose()": "write tw.swapaxes(x, axis1, axis2)",
    "t": "write x.T",
    "expand": "write tw.broadcast_to(x, shape)",
    "expand_as": "write tw.broadcast_to(x, y.shape)",
    "narrow select": "write a subscript, as in x[:, start:stop]",
    "flip": "write x[::-1], or x[:, ::-1] for the next axis",
    "cat concat hstack vstack": "write tw.concatenate(parts, axis)",
    "chunk tensor_split": "write tw.split(x, sections, axis)",
    "split": "write tw.split(x, sections, axis), with a number of parts or where to cut, and not sizes",
    "unbind": "write list(x) for the first axis, or a subscript such as x[:, 0] for each part",
    "repeat_interleave": "write x.repeat(count, axis)",
    "tile repeat()": "write tw.concatenate([x] * count, axis); x.repeat(count, axis) repeats each item",
    "value=": "write constant_values= for tw.pad, whose widths start at the first axis",
    "shifts=": "write shift=",
    "diagonal=": "write k=",
    # Creation
    "tensor as_tensor": "write tw.array(numbers), or tw.full((), number)",
    "zeros() ones() empty() size=": "give the shape as one tuple, as in tw.zeros((2, 3))",
    **{f"new_{name}": f"write tw.{name}(shape, x.dtype)" for name in ("zeros", "ones", "empty")},
    "new_full": "write tw.full(shape, value, x.dtype)",
    "eye": "write tw.arange(n)[:, None] == tw.arange(n)",
    "one_hot": "write x[..., None] == tw.arange(classes)",
    "rand rand_like": "write tw.random.uniform(seed, shape)",
    "randn randn_like": "write tw.random.normal(seed, shape)",
    "randint": "write tw.random.integers(seed, shape, low=low, high=high)",
    "dropout": "write tw.where(tw.random.uniform(seed, x.shape) < p, 0, x / (1 - p))",
    # Elementwise
    **{names: f"write x {symbol} y" for names, symbol in _OPERATORS.items()},
    **{name: f"write tw.arc{name[1:]}" for name in ("asin", "acos", "atan", "atan2")},
    "neg negative": "write -x",
    "bitwise_not": "write ~x",
    "square": "write x * x",
    "reciprocal": "write 1 / x",
    "sgn": "write tw.sign(x)",
    "lerp": "write x + weight * (y - x)",
    "clamp hardtanh": "write tw.clip(x, min, max)",
    "clamp_min": "write tw.maximum(x, min)",
    "clamp_max": "write tw.minimum(x, max)",
    "masked_fill": "write tw.where(mask, value, x)",
    "where": "write tw.where(condition, x, y)",
    "nan_to_num": "write tw.where(tw.isfinite(x), x, value)",
    "leaky_relu": "write tw.where(x > 0, x, slope * x)",
    "logsigmoid": "write -tw.softplus(-x)",
    # Reductions and order
    "sum() mean() prod() max() min() argmax() argmin() any() all() logsumexp()": "write keepdims= by name",
    "var() std() unbiased= correction=": "write ddof=1 for PyTorch's default; ours is ddof=0",
    "amax": "write x.max(axis)",
    "amin": "write x.min(axis)",
    "any all": "write x.any(axis) or x.all(axis)",
    "values indices": "max, min and sort give only the values; for indices use argmax, argmin or argsort",
    "norm vector_norm linalg": "for a norm, write tw.sqrt((x * x).sum(axis))",
    "sort() argsort()": "write descending= by name",
    "topk()": "write largest= and sorted= by name",
    "stable=": "leave it out: every sort is stable",
    "right=": 'write side="right"',
    "bucketize": "write tw.searchsorted(boundaries, x)",
    # Products and positions
    "linear": "write x @ weight.T + bias",
    "addmm baddbmm": "write bias + x @ y",
    "outer": "write x[:, None] * y",
    "gather take_along_dim": "write tw.take_along_axis(x, indices, axis)",
    "index_select embedding": "write tw.take(x, indices, axis), or x[indices]",
    "scatter index_put index_copy index_fill": "write x[indices] = values",
    "scatter_add index_add": "write tw.add_at(x, indices, values)",
    "nonzero masked_select": "a shape cannot depend on data, so use tw.where or where=",
    "nn functional": "the functions are in tw itself, as tw.softmax is, and the layers in tw.ops",
}
_ADVICE = {name: advice for names, advice in _TABLE.items() for name in names.split()}

_KEYWORD = re.compile(r"(?:Tensor\.)?(\w+)\(\) got an unexpected keyword argument '(\w+)'")
_POSITIONAL = re.compile(r"(?:Tensor\.)?(\w+)\(\) takes .* positional arguments? but")


def _is_public(name: str) -> bool:
    return name in sys.modules["tilewright"].__all__


def advice_on(name: str) -> str | None:
    """For one of PyTorch's methods or functions."""
    if name in _ADVICE:
        return _ADVICE[name]
    if name.endswith("_") and (advice := advice_on(name[:-1])):
        return f"{advice}, and store that with x[...] = result"
    return f"write tw.{name}(x, ...)" if _is_public(name) else None


def _for_attribute(error: AttributeError) -> str | None:
    name = error.name or ""
    if error.obj is sys.modules["tilewright"]:
        advice = f"write tw.{_TYPES[name]}" if name in _TYPES else advice_on(name)
        return advice and f"there is no tw.{name}: {advice}"
    advice = advice_on(name) if isinstance(error.obj, Traced) else None
    return advice and f"a tensor has no .{name}: {advice}"


def _for_call(error: TypeError) -> str | None:
    message = str(error)
    if re.fullmatch("'(int|Int)' object is not callable", message):
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        return f".size is not a method: {_ADVICE['size()']}" if "size" in frame.f_code.co_names else None
    match = _KEYWORD.match(message) or _POSITIONAL.match(message)
    if not match or not (message.startswith("Tensor.") or _is_public(match[1])):
        return None
    if match.re is _KEYWORD:
        advice = _ADVICE.get(f"{match[2]}=")
        return advice and f"{match[1]} takes no {match[2]}=: {advice}"
    advice = _ADVICE.get(f"{match[1]}()")
    return advice and f"{match[1]} takes fewer positional arguments: {advice}"


def reworded(error: Exception) -> CompileError | None:
    """An error that gives our spelling, if one of PyTorch's caused this one."""
    message = None
    if isinstance(error, AttributeError):
        message = _for_attribute(error)
    elif isinstance(error, TypeError):
        message = _for_call(error)
    return CompileError(message).with_traceback(error.__traceback__) if message else None


@contextlib.contextmanager
def suggesting_ours() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if clearer := reworded(error):
            raise clearer from None
        raise
