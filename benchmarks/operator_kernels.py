"""The kernel of each workload in gpu/workloads.py."""

from typing import Annotated, Any

import tilewright as tw
from tilewright import Tensor


@tw.jit(dynamic="t")
def softmax(x: Annotated[Tensor, "t n"]) -> Tensor:
    return tw.softmax(x, axis=-1).astype(x.dtype)


@tw.jit(dynamic="t")
def swiglu(gate: Annotated[Tensor, "t n"], up: Annotated[Tensor, "t n"]) -> Tensor:
    return (tw.silu(gate) * up).astype(gate.dtype)


@tw.jit(dynamic="t")
def matmul(x: Annotated[Tensor, "t k"], w: Annotated[Tensor, "n k"]) -> Tensor:
    return (x @ w.T).astype(x.dtype)


@tw.jit(dynamic="t")
def dense(x: Annotated[Tensor, "t k"], w: Annotated[Tensor, "n k"], bias: Annotated[Tensor, "n"]) -> Tensor:
    return tw.gelu(x @ w.T + bias).astype(x.dtype)


KERNELS: dict[str, Any] = {"softmax": softmax, "swiglu": swiglu, "matmul": matmul, "dense": dense}
KERNELS["indexer"] = tw.ops.lightning_indexer
KERNELS |= {
    name: getattr(tw.ops, name)
    for name in ("rms_norm", "layer_norm", "attention", "sparse_attention", "kda", "kda_step", "moe")
}
