"""Fused programs as people write them in PyTorch, for inductor.py."""

from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional as F

Function: TypeAlias = Callable[..., Any]
# A shape of floats, or else how many values integers take and their shape.
Input: TypeAlias = tuple[int, ...] | tuple[int, tuple[int, ...]]


class Program(NamedTuple):
    function: Function
    inputs: Callable[[], list[Tensor]]
    weights: list[int]  # the positions of the inputs that a model would hold as parameters


PROGRAMS: dict[str, Program] = {}


def program(
    *inputs: Input, dtype: torch.dtype = torch.float32, weights: str = ""
) -> Callable[[Function], Function]:
    def draw(spec: Any) -> Tensor:
        return torch.randint(*spec) if isinstance(spec[-1], tuple) else torch.randn(spec).to(dtype)

    def add(function: Function) -> Function:
        name = f"{function.__name__}, {str(dtype).removeprefix('torch.')}"
        positions = list(map(list(signature(function).parameters).index, weights.split()))
        PROGRAMS[name] = Program(function, lambda: list(map(draw, inputs)), positions)
        return function

    return add


@program((2048, 3072), (3072,), weights="bias")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


@program((1024, 8192), dtype=torch.bfloat16)
def swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


@program((1 << 21,), (1 << 21,), (1 << 21,), (1 << 21,))
def adam_step(p: Tensor, g: Tensor, m: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    m, v = 0.9 * m + 0.1 * g, 0.999 * v.abs() + 0.001 * g * g
    return p - 1e-3 * m / (v.sqrt() + 1e-8), m, v


@program((1, 32, 1024, 128), (1024, 128), (1024, 128), dtype=torch.bfloat16)
def rope(q: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return q * cos + torch.cat([-q[..., 64:], q[..., :64]], -1) * sin


@program((2048, 4096), (2048, 4096), (4096,), dtype=torch.bfloat16, weights="weight")
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    h = x + residual
    wide = h.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype), h


@program((8, 512, 768), (768,), (768,), weights="weight bias")
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, (768,), weight, bias)


@program((8, 128, 64, 64), (128,), (128,), weights="weight bias")
def group_norm_silu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.silu(F.group_norm(x, 32, weight, bias))


@program((4, 12, 512, 512), (2, (4, 1, 1, 512)))
def masked_softmax(x: Tensor, mask: Tensor) -> Tensor:
    return torch.softmax((x * 0.125).masked_fill(mask == 0, -1e9), -1)


@program((256, 32000), (32000, (256,)))
def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels)


@program((4096, 1024))
def column_statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    return torch.var_mean(x, 0)


@program((2048, 4096), dtype=torch.bfloat16)
def quantise_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.float().abs().amax(-1, keepdim=True) / 127
    return (x.float() / scale).round().to(torch.int8), scale


@program((512, 8192))
def decay_scan(x: Tensor) -> Tensor:
    return torch.cumsum(F.logsigmoid(x) / 1024, -1).exp()


@program((32000, 768), (512, 768), (32000, (8, 512)), weights="table positions")
def embed_and_norm(table: Tensor, positions: Tensor, tokens: Tensor) -> Tensor:
    return F.layer_norm(F.embedding(tokens, table) + positions, (768,))


@program((100000, 128), (100000, (2048, 32)), weights="table")
def gather_and_pool(table: Tensor, rows: Tensor) -> Tensor:
    return table[rows].mean(1)


@program((65536, 64), (4096, (65536,)))
def segment_sum(x: Tensor, segments: Tensor) -> Tensor:
    return x.new_zeros(4096, 64).index_add(0, segments, x.relu())


@program((8, 128000))
def top_k_sampling(logits: Tensor) -> tuple[Tensor, Tensor]:
    values, tokens = torch.topk(logits / 0.7, 50)
    return torch.softmax(values, -1), tokens


@program((2048, 1024), (64, 1024), weights="gate")
def route_tokens(x: Tensor, gate: Tensor) -> tuple[Tensor, Tensor]:
    weights, experts = torch.topk(torch.sigmoid(F.linear(x, gate)), 8)
    return weights / weights.sum(-1, keepdim=True), experts


@program((512, 768), (3072, 768), (3072,), (768, 3072), weights="up bias down")
def mlp(x: Tensor, up: Tensor, bias: Tensor, down: Tensor) -> Tensor:
    return x + F.linear(F.gelu(F.linear(x, up, bias)), down)


@program((1, 4096), (11008, 4096), (11008, 4096), (4096, 11008), dtype=torch.bfloat16, weights="gate up down")
def decode_mlp(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


@program((1, 12, 1024, 64), (1, 12, 1024, 64), (1, 12, 1024, 64))
def causal_sdpa(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@program((1, 8, 1024, 64), (1, 8, 1024, 64), (1, 8, 1024, 64))
def soft_capped_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return torch.softmax(30 * torch.tanh(q @ k.transpose(-1, -2) / 240), -1) @ v


@program((8192, 64), (1024, 64), weights="centroids")
def nearest_centroid(x: Tensor, centroids: Tensor) -> Tensor:
    return ((centroids * centroids).sum(-1) - 2 * x @ centroids.T).argmin(-1)


@program((32, 128), (256, 180, 128))
def late_interaction(query: Tensor, documents: Tensor) -> Tensor:
    return (documents @ query.T).amax(1).sum(-1)


@program((2048, 2048), (2048, 2048))
def transpose_add(x: Tensor, y: Tensor) -> Tensor:
    return (x + y.T).relu()
