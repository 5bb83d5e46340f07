"""The operations that we can compile, but that PyTorch runs faster."""

import math
from typing import Any

from torch.fx import Node

from tilewright.torch.aten.tensors import fake, shape_of

_MOST_POOLED, _MOST_CONVOLVED = 49, 8  # taps of a window
_POOLS = ("avg_pool2d", "max_pool2d_with_indices")


def taps(node: Node) -> int:
    """Of its sliding window. Each becomes an operation of its own."""
    args: Any = node.args
    if getattr(node.target, "_opname", None) == "convolution":
        return int(math.prod(shape_of(fake(args[1]))[2:]))
    return int(args[1][0] * args[1][-1]) if getattr(node.target, "_opname", None) in _POOLS else 1


def why_slower(node: Node) -> str | None:
    """Against PyTorch's blocked convolutions, ours win only as a plain product or a short 1-D filter."""
    if getattr(node.target, "_opname", None) not in ("convolution", *_POOLS):
        return None
    args: Any = node.args
    shape = shape_of(fake(args[0]))
    if not all(isinstance(size, int) for size in shape[1:]):
        return "a dynamic axis is planned as a long one, which an image's seldom are"
    if getattr(node.target, "_opname", None) in _POOLS:
        return "its window is large" if taps(node) > _MOST_POOLED else None
    stride, padding, groups = args[3], args[4], args[8]
    is_product = taps(node) == groups == 1 and not any(padding)
    is_depthwise = groups == shape[1] == shape_of(fake(node))[1]
    is_filter = is_depthwise and len(shape) == 3 and taps(node) <= _MOST_CONVOLVED
    is_fast = fake(node).is_floating_point() and max(stride) == 1 and (is_product or is_filter)
    return None if is_fast else "PyTorch's kernel is faster"
