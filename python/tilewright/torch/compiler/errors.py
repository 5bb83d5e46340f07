"""Finds the operations that eager PyTorch refuses, by trying each on small tensors.

Tracing checks less than PyTorch's kernels do: it lets through many types that they lack, numbers that
overflow, and some shapes. Such an operation stays with PyTorch, which then raises its own error.
"""

import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch.fx import Graph, Node
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from tilewright.torch.aten.tensors import example_of

# These tie their sizes together in ways that shrinking would break. Tracing or their rules check them.
_NOT_TRIED = {
    "_native_multi_head_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_transformer_encoder_layer_fwd",
    "_unsafe_view",
    "arange",
    "avg_pool2d",
    "convolution",
    "max_pool2d_with_indices",
    "repeat_interleave",
    "select_scatter",
    "slice_scatter",
}
_SIZES = {"size", "normalized_shape", "k", "n", "m", "repeats", "pad", "padding"}  # names in a schema
_MULTIPLYING = (operator.imul, "mul_", "multiply_", "__imul__")
_FAR = 2**40  # stands for what an integer that is dynamic may become


def _sizes(given: Mapping[str, Any]) -> list[Any]:
    sizes = [size for x in tree_leaves(given) if isinstance(x, torch.Tensor) for size in x.shape]
    return sizes + tree_leaves([value for name, value in given.items() if name in _SIZES])


def _small(target: Any, given: Mapping[str, Any], dynamic: int | None) -> dict[str, Any]:
    """Sizes keep their order, so the same ones are equal or fit each other."""
    long = sorted({size for size in map(example_of, _sizes(given)) if size > 1})
    sizes = {size: 2 * number for number, size in enumerate(long, 1)}  # even, for glu
    numbers = {each.name for each in target._schema.arguments if "int" not in str(each.type)}

    def size(x: Any) -> int:
        return sizes.get(example_of(x), example_of(x))

    def small(name: str, x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            # 0 is a valid index, and 1 a valid divisor.
            return torch.full(list(map(size, x.shape)), name == "other", dtype=x.dtype, device="cpu")
        if name in _SIZES:
            return size(x)
        if isinstance(x, torch.SymInt) and dynamic and name in numbers:
            return dynamic
        return example_of(x) if isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool) else x

    result = {name: tree_map(lambda x, name=name: small(name, x), value) for name, value in given.items()}
    if "HxW" in result:  # native_group_norm
        batch, channels, *space = result["input"].shape
        result |= {"N": batch, "C": channels, "HxW": torch.Size(space).numel(), "group": 1}
    return result


def eager_error(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """Why PyTorch would or might refuse these arguments, whose tensors are fake."""
    if target.is_view or target._opname in _NOT_TRIED:
        return None
    given = dict(zip((each.name for each in target._schema.arguments), args, strict=False)) | dict(kwargs)
    if any(size is None for size in map(example_of, _sizes(given))):  # it depends on data
        return None
    is_dynamic = any(isinstance(x, torch.SymInt) for x in given.values())
    with _disable_current_modes(), no_python_dispatcher(), warnings.catch_warnings(action="ignore"):
        for dynamic in (None, _FAR, -_FAR) if is_dynamic else (None,):
            small = _small(target, given, dynamic)
            try:
                target(*list(small.values())[: len(args)], **{name: small[name] for name in kwargs})
            except (RuntimeError, IndexError, TypeError, ValueError, OverflowError) as error:
                return f"PyTorch may refuse it: {error}"
    return None


def checked(target: Any, decomposition: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An operator's parts may take what it refuses."""
    if eager_error(target, args, kwargs):
        return NotImplemented
    if target is torch.ops.aten.binary_cross_entropy.default:
        for x in args[:2]:
            is_probability = ((x >= 0) & (x <= 1)).all()
            torch.ops.aten._assert_async.msg(is_probability, "all elements should be between 0 and 1")
    return decomposition(*args, **kwargs)


def multiplies_into_narrower_type(graph: Graph) -> bool:
    """Of Dynamo's graph. Eager PyTorch refuses `integers *= 1.5`, but tracing turns it into a cast."""

    def example(x: Any) -> Any:
        x = x.meta.get("example_value") if isinstance(x, Node) else x
        if isinstance(x, torch.Tensor):
            return torch.empty((1,) * min(x.dim(), 1), dtype=x.dtype, device="meta")
        return {torch.SymFloat: 1.0, torch.SymInt: 1, torch.SymBool: True}.get(type(x), x)

    with _disable_current_modes():
        products = [
            [*map(example, (*node.args, *node.kwargs.values()))]
            for node in graph.nodes
            if node.target in _MULTIPLYING
        ]
        return any(
            isinstance(a, torch.Tensor) and not torch.can_cast(torch.result_type(a, b), a.dtype)
            for a, b in products
        )
