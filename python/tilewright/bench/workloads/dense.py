"""Matmul, softmax, RMSNorm, and a kernel that is all call overhead."""

from collections.abc import Callable
from types import ModuleType
from typing import Annotated, Any, Literal

import numpy as np

import tilewright as tw
from tilewright import Tensor
from tilewright.bench.workloads.workload import Form, Workload, normal, relative_error, rounding

_EPSILON = 1e-6


def matmul(size: int, dtype: Literal["float32", "bfloat16"]) -> Workload:
    @tw.jit
    def kernel(a: Annotated[Tensor, "m k"], b: Annotated[Tensor, "k n"]) -> Tensor:
        return (a @ b).astype(a.dtype)

    a, b = normal(0, (size, size), dtype), normal(1, (size, size), dtype)
    reference = a.astype(np.float64) @ b.astype(np.float64)
    return Workload(
        kernel=kernel,
        forms=[Form(lambda torch: lambda a, b: a @ b, weights=(1,))],
        arguments=(a, b),
        error=lambda product: relative_error(product, reference),
        tolerance=rounding(dtype),
        peer_tolerance=4 * rounding(dtype),
        work={dtype: 2 * size**3},
    )


def softmax(rows: int, columns: int) -> Workload:
    @tw.jit
    def kernel(x: Tensor) -> Tensor:
        return tw.softmax(x, axis=-1)

    x = normal(0, (rows, columns), "float32")
    reference = np.exp(x.astype(np.float64))
    reference /= reference.sum(axis=-1, keepdims=True)
    return Workload(
        kernel=kernel,
        forms=[Form(lambda torch: lambda x: x.softmax(-1))],
        arguments=(x,),
        error=lambda result: relative_error(result, reference),
        tolerance=rounding("float32"),
        peer_tolerance=rounding("float32"),
        work={"memory": 2 * x.nbytes},
    )


def add_rmsnorm(tokens: int, width: int) -> Workload:
    """As between the layers of a transformer: it returns the new residual too."""

    @tw.jit
    def kernel(
        x: Annotated[Tensor, "t d"], residual: Annotated[Tensor, "t d"], gain: Annotated[Tensor, "d"]
    ) -> tuple[Tensor, Tensor]:
        h = x + residual
        normed = h * tw.rsqrt((h * h).mean(axis=-1, keepdims=True) + _EPSILON) * gain
        return normed.astype(x.dtype), h.astype(x.dtype)

    def peer(torch: ModuleType) -> Callable[..., object]:
        def run(x: Any, residual: Any, gain: Any) -> object:
            h = x + residual
            return torch.nn.functional.rms_norm(h, (width,), gain, _EPSILON), h

        return run

    x, residual = normal(0, (tokens, width), "bfloat16"), normal(1, (tokens, width), "bfloat16")
    gain = normal(2, (width,), "bfloat16")
    h = x.astype(np.float64) + residual.astype(np.float64)
    normed = h / np.sqrt((h * h).mean(axis=-1, keepdims=True) + _EPSILON) * gain.astype(np.float64)
    return Workload(
        kernel=kernel,
        forms=[Form(peer)],
        arguments=(x, residual, gain),
        error=lambda first, second: relative_error(first, normed) + relative_error(second, h),
        tolerance=2 * rounding("bfloat16"),
        peer_tolerance=4 * rounding("bfloat16"),
        work={"memory": 4 * x.nbytes},
    )


def tiny() -> Workload:
    @tw.jit
    def kernel(x: Tensor, y: Tensor) -> Tensor:
        return x + y

    x, y = normal(0, (16,), "float32"), normal(1, (16,), "float32")
    return Workload(
        kernel=kernel,
        forms=[Form(lambda torch: lambda x, y: x + y)],
        arguments=(x, y),
        error=lambda result: relative_error(result, x.astype(np.float64) + y),
        tolerance=rounding("float32"),
        peer_tolerance=rounding("float32"),
    )
