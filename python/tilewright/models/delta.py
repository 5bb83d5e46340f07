"""Kimi Delta Attention over pools of states, as in Kimi-Linear and Ling."""

from typing import cast

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright.models.batch import Batch
from tilewright.models.modules import GatedRMSNorm, Linear, Part, is_plain
from tilewright.ops import steps

TOKENS_WORTH_PREFILLING = 8  # for each request, since the prefill operators copy its state in and out


def _project(owner: nn.Module, name: str, x: Tensor) -> Tensor:
    """Ling's gates have one matrix each, and Kimi-Linear's two of low rank."""
    whole = f"{name}_proj"
    for part in [whole] if hasattr(owner, whole) else [f"{name}_a_proj", f"{name}_b_proj"]:
        x = getattr(owner, part)(x)
    return x


class ForgetGate(Part):
    A_log: Tensor
    dt_bias: Tensor
    safe_gate = False
    lower_bound: float

    @property
    def bound(self) -> float | None:
        return self.lower_bound if self.safe_gate else None

    def forward(self, hidden_states: Tensor) -> Tensor:
        """The log of the decay, [..., heads, D]."""
        rates = self.A_log.flatten()
        f = torch.unflatten(_project(self, "f", hidden_states), -1, (len(rates), -1))
        g = tw.ops.kda_gate(f.flatten(0, -3), rates, self.dt_bias, lower_bound=self.bound)
        return cast(Tensor, g.view_as(f))


class DeltaAttention(Part):
    """Its caches are the convolution's rows [slots, W - 1, 3 H D], and float32 [slots, H, key, value]."""

    q_proj: Linear
    k_proj: Linear
    v_proj: Linear
    b_proj: Linear
    o_proj: Linear
    conv1d: nn.Conv1d
    forget_gate: ForgetGate
    o_norm: GatedRMSNorm
    num_heads: int
    head_dim: int

    recurrent = True

    def empty_caches(self, page: int, dtype: torch.dtype) -> list[Tensor]:
        channels, _, width = self.conv1d.weight.shape
        wide = torch.promote_types(dtype, torch.float32)
        states = torch.empty(0, self.num_heads, self.head_dim, self.head_dim, dtype=wide)
        return [torch.empty(0, width - 1, channels, dtype=dtype), states]

    def forward(self, hidden_states: Tensor, batch: Batch, caches: list[Tensor]) -> Tensor:
        x, (rows, states), by_head = hidden_states, caches, (self.num_heads, self.head_dim)
        projected = (batch.pack(proj(x)) for proj in (self.q_proj, self.k_proj, self.v_proj))
        parts = zip(projected, self.conv1d.weight.chunk(3), rows.chunk(3, dim=-1), strict=True)
        q, k, v = (_convolve(y, taps, own, batch).view(len(y), *by_head) for y, taps, own in parts)
        o = batch.unpack(_recur((q, k, v, *self._gates(x, batch)), states, batch))
        o = self.o_norm(o, _project(self, "g", x).view_as(o))
        return cast(Tensor, self.o_proj(o.flatten(-2)))

    def _gates(self, x: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The log of the decay, and beta."""
        forget, b = self.forget_gate, batch.pack(self.b_proj(x))
        if not is_plain(forget, ForgetGate):
            return batch.pack(forget(x)).float(), b.float().sigmoid()
        f = batch.pack(_project(forget, "f", x)).view(len(b), self.num_heads, self.head_dim)
        return cast(tuple[Tensor, Tensor], steps.kda_gates(f, b, forget.A_log, forget.dt_bias, forget.bound))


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
