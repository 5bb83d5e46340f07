"""Kimi Delta Attention over pools of states, as in Kimi-Linear and Ling."""

from typing import cast

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright.ops import _steps
from tilewright.torch.models._batch import Batch
from tilewright.torch.models._modules import Adopter, Linear, RMSNorm

TOKENS_WORTH_PREFILLING = 8  # for each request, since the prefill operators copy its state in and out


def _project(owner: nn.Module, name: str, x: Tensor) -> Tensor:
    """Ling's gates have one matrix each, and Kimi-Linear's two of low rank."""
    whole = f"{name}_proj"
    for part in [whole] if hasattr(owner, whole) else [f"{name}_a_proj", f"{name}_b_proj"]:
        x = getattr(owner, part)(x)
    return x


class ForgetGate(Adopter):
    A_log: Tensor
    dt_bias: Tensor


class DeltaAttention(Adopter):
    """Its caches are the convolution's rows [slots, W - 1, 3 H D], and float32 [slots, H, key, value]."""

    q_proj: Linear
    k_proj: Linear
    v_proj: Linear
    b_proj: Linear
    o_proj: Linear
    conv1d: nn.Conv1d
    forget_gate: ForgetGate
    o_norm: RMSNorm

    recurrent = True

    def __init__(self, source: nn.Module, *, lower_bound: float | None, **children: nn.Module) -> None:
        super().__init__(source, **children)
        self.lower_bound = lower_bound
        self.heads, self.size = self.b_proj.out_features, len(self.o_norm.weight)

    def empty_caches(self, page: int, dtype: torch.dtype) -> list[Tensor]:
        channels, _, width = self.conv1d.weight.shape
        states = torch.empty(0, self.heads, self.size, self.size, dtype=torch.float32)
        return [torch.empty(0, width - 1, channels, dtype=dtype), states]

    def forward(self, x: Tensor, batch: Batch, caches: list[Tensor]) -> Tensor:
        rows, states = caches
        by_head, forget = (len(x), self.heads, self.size), self.forget_gate
        projections = self.q_proj, self.k_proj, self.v_proj
        parts = zip(projections, self.conv1d.weight.chunk(3), rows.chunk(3, dim=-1), strict=True)
        q, k, v = (_convolve(proj(x), taps, own, batch).view(by_head) for proj, taps, own in parts)
        f = _project(forget, "f", x).view(by_head)
        g, beta = _steps.kda_gates(f, self.b_proj(x), forget.A_log, forget.dt_bias, self.lower_bound)
        o = _recur((q, k, v, g, beta), states, batch)
        gate = _project(self, "g", x).view(by_head)
        o = tw.ops.gated_rms_norm(o, gate, self.o_norm.weight, eps=self.o_norm.eps)
        return cast(Tensor, self.o_proj(o.flatten(1)))


def _prefills(batch: Batch) -> bool:
    """Only the step operators can keep a state for each draft token."""
    assert batch.slots is not None
    return batch.slots.ndim == 1 and batch.tokens_per_request >= TOKENS_WORTH_PREFILLING


def _convolve(x: Tensor, taps: Tensor, pool: Tensor, batch: Batch) -> Tensor:
    slots, starts = batch.slots, batch.cu_seqlens
    if _prefills(batch):
        y, pool[slots] = tw.ops.causal_conv(x, taps, initial_state=pool[slots], cu_seqlens=starts)
    else:
        y = tw.ops.causal_conv_step(x, taps, pool, slots, cu_seqlens=starts, accepted=batch.accepted)
    return cast(Tensor, y)


def _recur(inputs: tuple[Tensor, ...], pool: Tensor, batch: Batch) -> Tensor:
    slots, starts = batch.slots, batch.cu_seqlens
    if _prefills(batch):
        o, pool[slots] = tw.ops.kda(*inputs, initial_state=pool[slots], cu_seqlens=starts)
    else:
        o = tw.ops.kda_step(*inputs, pool, slots, cu_seqlens=starts, accepted=batch.accepted)
    return cast(Tensor, o)
