"""A few tokens through one large projection, whose weights are bfloat16, int8 or block-scaled FP8."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tilewright import ops
from tilewright.bench.workloads.reference import wide
from tilewright.bench.workloads.workload import (
    COMPILED,
    EAGER,
    Array,
    Form,
    Workload,
    aligned,
    normal,
    relative_error,
    repeating,
    rounding,
    turns,
)
from tilewright.tools.machine import Resource

_BLOCK = 128


def _in_blocks(torch: ModuleType) -> Callable[..., object]:
    """If they are widened, these few rows stay in the cache."""
    return lambda x, w: torch.cat([torch.nn.functional.linear(x, rows) for rows in w.split(_BLOCK)], 1)


def _int8_products(torch: ModuleType) -> Callable[..., object]:
    def run(x: Any, w: Any, scale: Any) -> object:
        x_scale = x.abs().amax(1, keepdim=True).float() / 127
        return (torch._int_mm((x / x_scale).round().to(w.dtype), w.T) * x_scale * scale).to(x.dtype)

    return run


def _fp8_in_blocks(torch: ModuleType) -> Callable[..., object]:
    """PyTorch has no product with a scale for each block on a CPU."""

    def run(x: Any, w: Any, scale: Any) -> object:
        blocks = zip(w.split(_BLOCK), scale.repeat_interleave(_BLOCK, 1), strict=True)
        return torch.cat([(x * factors) @ rows.float().T for rows, factors in blocks], 1).to(x.dtype)

    return run


def _fp8_as_sum(x: Any, w: Any, scale: Any) -> object:
    """torch.compile fuses the widening into a sum, but not into a matmul."""
    scaled = x[:, None] * scale.repeat_interleave(_BLOCK, 1)
    return (w.view(len(scale), _BLOCK, -1).float() * scaled[:, :, None]).sum(-1).flatten(1).to(x.dtype)


_FORMS = {
    "bfloat16": [
        Form(lambda torch: lambda x, w: torch.nn.functional.linear(x, w), weights=(1,)),
        Form(_in_blocks, "in blocks", peers=(EAGER,)),
    ],
    "int8": [
        Form(lambda torch: lambda x, w, scale: torch._weight_int8pack_mm(x, w, scale), "weight-only"),
        Form(_int8_products, "W8A8"),
    ],
    "float8_e4m3fn": [
        Form(_fp8_in_blocks, "in blocks", peers=(EAGER,)),
        Form(lambda torch: _fp8_as_sum, "as a sum", peers=(COMPILED,)),
    ],
}


def workload(
    tokens: int, outputs: int, features: int, *, dtype: str = "bfloat16", check_every: int = 1
) -> Workload:
    """FP8 needs whole blocks. Only one output in `check_every` is compared with the reference."""
    sets = turns(outputs * features * np.dtype(dtype).itemsize)
    weights = repeating(0, (sets, outputs, features), dtype, 1 if dtype == "bfloat16" else 16)
    x, rows = normal(1, (tokens, features), "bfloat16"), np.arange(0, outputs, check_every)
    scales: list[Array] = []
    factors: Array = np.ones(1)
    if dtype == "int8":
        # Values that int8 holds exactly, so that one reference serves whether x is quantised or not.
        steps = np.round(wide(x) / np.abs(wide(x)).max(axis=1, keepdims=True) * 127)
        steps[:, ::32] = 127
        x = aligned(steps / 32, "bfloat16")
        scales = [aligned(np.exp(normal(2, (outputs,), "float32", 0.2)), "bfloat16")]
        factors = wide(scales[0][rows, None])
    elif dtype == "float8_e4m3fn":
        scales = [np.exp(normal(2, (outputs // _BLOCK, features // _BLOCK), "float32", 0.2))]
        factors = wide(scales[0][rows // _BLOCK].repeat(_BLOCK, axis=1))

    def error(y: Array, call: int = 0) -> float:
        return relative_error(y[:, ::check_every], wide(x) @ (wide(weights[call % sets, rows]) * factors).T)

    work: dict[Resource, float] = {"memory": weights[0].nbytes}
    if dtype == "bfloat16":
        work["bfloat16"] = 2 * tokens * outputs * features
    rotation = [(x, w, *scales) for w in weights]
    return Workload(
        kernel=lambda x, w, scale=None: ops.linear(x, w, w_scale=scale),
        forms=_FORMS[dtype],
        arguments=rotation[0],
        error=error,
        # Scaled FP8 weights are rounded too.
        tolerance=(2 if dtype == "float8_e4m3fn" else 1) * rounding("bfloat16"),
        peer_tolerance=4 * rounding("bfloat16"),
        work=work,
        rotation=rotation,
    )
