"""Kimi Delta Attention: a prompt, by the library's recurrence or in chunks, and a step of decoding."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Annotated, Any

import numpy as np

import tilewright as tw
from tilewright import Tensor, ops
from tilewright.bench.workloads.reference import wide
from tilewright.bench.workloads.workload import (
    EAGER,
    Array,
    Form,
    Workload,
    normal,
    relative_error,
    repeating,
    rounding,
    turns,
)

_CHUNK = 16
_NO_MEMORY = -104.0  # exp gives 0 in float32 from here down, and -inf would not cancel in a difference
_TRANSFORMERS = "transformers.models.kimi_linear.modeling_kimi_linear"


@tw.jit(dynamic="t")
def chunked(
    q: Annotated[Tensor, "t h key"],
    k: Annotated[Tensor, "t h key"],
    v: Annotated[Tensor, "t h value"],
    g: Annotated[Tensor, "t h key"],
    beta: Annotated[Tensor, "t h"],
) -> tuple[Tensor, Tensor]:
    """`ops.kda` by matrix products. Each pair of tokens has its own decay, so no exponent is positive."""
    tokens, heads, size = q.shape
    o, states, i = tw.empty_like(v), tw.zeros((1, heads, size, v.shape[2])), tw.arange(_CHUNK)
    for h in tw.parallel(heads):
        state = states[0, h]
        for first in range(0, tokens, _CHUNK):
            rows = tw.where(first + i < tokens, first + i, -1)
            qc, kc, vc, gc, bc = (
                tw.take(x[:, h], rows, fill=0).astype(tw.float32) for x in (q, k, v, g, beta)
            )
            qc, kc = (x * tw.rsqrt((x * x).sum(axis=-1, keepdims=True) + 1e-6) for x in (qc, kc))
            total = tw.maximum(gc, _NO_MEMORY).cumsum(axis=0)
            decayed = kc * tw.exp(tw.minimum(total[:, None] - total, 0))  # key j as token i sees it
            a = tw.where(i < i[:, None], bc[:, None] * (kc[:, None] * decayed).sum(axis=-1), 0)
            b = tw.where(i <= i[:, None], (qc[:, None] * decayed).sum(axis=-1), 0)
            u = bc[:, None] * (vc - (kc * tw.exp(total)) @ state)
            for row in range(1, _CHUNK):  # solves (I + a) u = what u holds
                u[row] -= a[row] @ u
            tw.put(o[:, h], rows, ((qc * tw.exp(total)) @ state + b @ u) * size**-0.5)
            state[...] = tw.exp(total[-1])[:, None] * state + (kc * tw.exp(total[-1] - total)).T @ u
    return o, states


def recurrence(state: Array, q: Array, k: Array, v: Array, g: Array, beta: Array) -> Array:
    """The reference for one token: updates the float64 state [..., key, value], and gives the output."""
    q, k = (wide(x) / np.sqrt(np.square(wide(x)).sum(axis=-1, keepdims=True) + 1e-6) for x in (q, k))
    state *= np.exp(wide(g))[..., None]
    state += k[..., None] * (wide(beta)[..., None, None] * (wide(v)[..., None, :] - k[..., None, :] @ state))
    return wide((q[..., None, :] @ state)[..., 0, :] / np.sqrt(q.shape[-1]))


def _inputs(tokens: int, heads: int, size: int) -> tuple[Array, ...]:
    """With Ling's gates: some channels forget at once, and others remember for hundreds of tokens."""
    q, k, v = (normal(seed, (tokens, heads, size), "bfloat16") for seed in range(3))
    logits = normal(3, q.shape, "float32") + normal(4, (heads, size), "float32", 2) - 3
    return q, k, v, -5 / (1 + np.exp(-logits)), 1 / (1 + np.exp(normal(5, (tokens, heads), "float32")))


def _transformers(_: ModuleType) -> Callable[..., object]:
    recurrent = importlib.import_module(_TRANSFORMERS).recurrent_kimi_delta_attention

    def run(*inputs: Any) -> object:
        o, state = recurrent(
            *(x[None] for x in inputs),
            initial_state=None,
            output_final_state=True,
            use_qk_l2norm_in_kernel=True,
        )
        return o[0], state

    return run


def prefill(tokens: int, heads: int, size: int, *, in_chunks: bool = False, check_every: int = 1) -> Workload:
    """Only one head in `check_every` is compared with the reference."""
    inputs, checked = _inputs(tokens, heads, size), np.s_[:, ::check_every]
    final = np.zeros((1, heads, size, size))[checked].copy()
    expected = np.stack([recurrence(final[0], *(x[checked][t] for x in inputs)) for t in range(tokens)])
    return Workload(
        kernel=chunked if in_chunks else ops.kda,
        # torch.compile would unroll the loop over tokens.
        forms=[Form(_transformers, "transformers", peers=(EAGER,), needs=_TRANSFORMERS)],
        arguments=inputs,
        error=lambda o, state: relative_error(o[checked], expected) + relative_error(state[checked], final),
        tolerance=rounding("bfloat16"),
        peer_tolerance=rounding("bfloat16"),
        # For each element of state: a product to decay it, and a multiply-add to read, correct and query it.
        work={"float32": 7 * tokens * heads * size * size},
    )


def _step(torch: ModuleType, *, by_matmul: bool) -> Callable[..., object]:
    """In place on the batch's states, which lie together. Both products read them before the update."""

    def run(q: Any, k: Any, v: Any, g: Any, beta: Any, _: Any, __: Any, states: Any) -> object:
        q, k = (x * ((x * x).sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q.float(), k.float()))
        decay = g.exp()
        if by_matmul:
            by_k, by_q = (torch.stack([k * decay, q * decay], -2) @ states).unbind(-2)
        else:
            by_k, by_q = (((x * decay)[..., None] * states).sum(-2) for x in (k, q))
        correction = beta[..., None] * (v - by_k)
        states.mul_(decay[..., None]).addcmul_(k[..., None], correction[..., None, :])
        return ((by_q + (q * k).sum(-1, keepdim=True) * correction) * q.shape[-1] ** -0.5).to(v.dtype)

    return run


def decode(requests: int, heads: int, size: int, *, check_every: int = 1) -> Workload:
    """Batches take turns in one pool. An output depends on all its batch's earlier calls, and so checks them.

    Only one head in `check_every` is compared with the reference.
    """
    inputs, checked = _inputs(requests, heads, size), np.s_[:, ::check_every]
    nbytes = 4 * requests * heads * size * size
    slots = np.arange(turns(nbytes) * requests, dtype=np.int32).reshape(-1, requests)
    pool = repeating(6, (slots.size, heads, size, size), "float32")
    initial = pool[checked].copy()

    def error(o: Array, call: int = 0) -> float:
        earlier, turn = divmod(call, len(slots))
        state = wide(initial[slots[turn]])
        steps = [recurrence(state, *(x[checked] for x in inputs)) for _ in range(earlier + 1)]
        return relative_error(o[checked], steps[-1])

    rotation = [(*inputs, pool, own, pool[own[0] : own[-1] + 1]) for own in slots]
    return Workload(
        kernel=lambda *arguments: ops.kda_step(*arguments[:-1]),
        forms=[
            Form(functools.partial(_step, by_matmul=True), "by matmul"),
            Form(functools.partial(_step, by_matmul=False), "by sums"),
        ],
        arguments=rotation[0],
        error=error,
        tolerance=rounding("bfloat16"),
        peer_tolerance=rounding("bfloat16"),
        work={"update": 2 * nbytes},
        rotation=rotation,
    )
