"""The operations that we can compile, but that PyTorch runs faster."""

import math
from typing import Any

from torch.fx import Node

from tilewright.torch.aten.tensors import fake, shape_of

_WINDOWED = ("convolution", "avg_pool2d", "avg_pool3d", "max_pool2d_with_indices", "max_pool3d_with_indices")
_MOST_PHASES = 16


def why_slower(node: Node) -> str | None:
    name = getattr(node.target, "_opname", None)
    if name not in _WINDOWED:
        return None
    args: Any = node.args
    if not all(isinstance(size, int) for size in shape_of(fake(args[0]))[1:]):
        return "a dynamic axis is planned as a long one, which an image's seldom are"
    if name == "convolution" and args[6] and math.prod(args[3]) > _MOST_PHASES:
        return "each phase of its stride would be compiled apart"
    return None
