"""Kimi Delta Attention over pools of states, as in Kimi-Linear and Ling."""

from typing import Any, cast

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright.models.batch import Batch
from tilewright.models.modules import GatedRMSNorm, Linear, Part, is_plain
from tilewright.models.program.memory import States
from tilewright.models.program.mixers import recur
from tilewright.ops import steps


def projections(owner: nn.Module, name: str) -> list[Any]:
    """Ling's gates have one matrix each, and Kimi-Linear's two of low rank."""
    whole = f"{name}_proj"
    parts = [whole] if hasattr(owner, whole) else [f"{name}_a_proj", f"{name}_b_proj"]
    return [getattr(owner, part) for part in parts]


def _project(owner: nn.Module, name: str, x: Tensor) -> Tensor:
    for projection in projections(owner, name):
        x = projection(x)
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

    def memory(self, caches: list[Any], batch: Any) -> States:
        return States(caches[0], caches[1], batch.cu_seqlens, batch.slots, batch.runs)

    def forward(self, hidden_states: Tensor, batch: Batch, caches: list[Tensor]) -> Tensor:
        x = hidden_states
        qkv = torch.cat([batch.pack(proj(x)) for proj in (self.q_proj, self.k_proj, self.v_proj)], dim=1)
        o = batch.unpack(recur(qkv, *self._gates(x, batch), self.conv1d.weight, self.memory(caches, batch)))
        o = self.o_norm(o, _project(self, "g", x).view_as(o))
        return cast(Tensor, self.o_proj(o.flatten(-2)))

    def _gates(self, x: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The log of the decay, and beta."""
        forget, b = self.forget_gate, batch.pack(self.b_proj(x))
        if not is_plain(forget, ForgetGate):
            return batch.pack(forget(x)).float(), b.float().sigmoid()
        f = batch.pack(_project(forget, "f", x)).view(len(b), self.num_heads, self.head_dim)
        return cast(tuple[Tensor, Tensor], steps.kda_gates(f, b, forget.A_log, forget.dt_bias, forget.bound))
