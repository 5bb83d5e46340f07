"""Dense attention in bfloat16.

The arguments are q, k and v as we take them, [tokens, heads, size], and then in the layout that suits
PyTorch best, [1, heads, tokens, size].
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tilewright import ops
from tilewright.bench.workloads.reference import wide
from tilewright.bench.workloads.workload import (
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


def _in_both_layouts(*arrays: Array) -> tuple[Array, ...]:
    return (*arrays, *(aligned(x.swapaxes(0, 1)[None]) for x in arrays))


def _kernel(q: Any, k: Any, v: Any, *_: Any) -> object:
    return ops.attention(q, k, v)


def _sdpa(torch: ModuleType, **options: bool) -> Callable[..., object]:
    attend = torch.nn.functional.scaled_dot_product_attention
    return lambda *tensors: attend(*tensors[3:], **options)[0].transpose(0, 1)


def _sdpa_by_groups(torch: ModuleType) -> Callable[..., object]:
    """One token's heads as the queries of their group, so that each key is read once."""

    def run(*tensors: Any) -> object:
        q, k, v = tensors[3:]
        out = torch.nn.functional.scaled_dot_product_attention(q.view(1, k.shape[1], -1, q.shape[3]), k, v)
        return out.reshape(1, -1, v.shape[3])

    return run


def _expected(q: Array, k: Array, v: Array, positions: Array) -> Array:
    out, together = np.empty(q.shape), q.shape[1] // k.shape[1]
    visible = np.arange(len(k)) <= positions[:, None, None]
    for group in range(k.shape[1]):
        heads = slice(group * together, (group + 1) * together)
        p = np.exp(wide(q[:, heads]) @ wide(k[:, group]).T / np.sqrt(q.shape[2])) * visible
        out[:, heads] = p @ wide(v[:, group]) / p.sum(axis=-1, keepdims=True)
    return out


def _error(out: Array, expected: Array) -> float:
    """Token by token, as a mean over many values is far smaller than one over few."""
    if out.shape != expected.shape:
        return np.inf
    return float(np.max([relative_error(*pair) for pair in zip(out, expected, strict=True)]))


def causal(tokens: int, heads: int, size: int, *, check_every: int = 1) -> Workload:
    """Only one token in `check_every` is compared with the reference."""
    q, k, v = (normal(seed, (tokens, heads, size), "bfloat16") for seed in range(3))
    expected = _expected(q[::check_every], k, v, np.arange(0, tokens, check_every))
    return Workload(
        kernel=_kernel,
        forms=[Form(functools.partial(_sdpa, is_causal=True))],
        arguments=_in_both_layouts(q, k, v),
        error=lambda out: _error(out[::check_every], expected),
        tolerance=2 * rounding("bfloat16"),  # the softmax is rounded too
        peer_tolerance=4 * rounding("bfloat16"),
        work={"bfloat16": 4 * heads * size * tokens * (tokens + 1) // 2},
    )


def decode(keys: int, heads: int, groups: int, size: int) -> Workload:
    q, nbytes = normal(0, (1, heads, size), "bfloat16"), 4 * keys * groups * size
    k, v = (repeating(seed, (turns(nbytes), keys, groups, size), "bfloat16") for seed in (1, 2))
    expected = functools.cache(lambda turn: _expected(q, k[turn], v[turn], np.array([keys - 1])))
    rotation = [_in_both_layouts(q, *cache) for cache in zip(k, v, strict=True)]
    return Workload(
        kernel=_kernel,
        forms=[
            Form(functools.partial(_sdpa, enable_gqa=True), "enable_gqa"),
            Form(_sdpa_by_groups, "by groups"),
        ],
        arguments=rotation[0],
        error=lambda out, call=0: _error(out, expected(call % len(rotation))),
        tolerance=2 * rounding("bfloat16"),
        peer_tolerance=4 * rounding("bfloat16"),
        work={"bfloat16": 4 * heads * size * keys, "memory": nbytes},
        rotation=rotation,
    )
