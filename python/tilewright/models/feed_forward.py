"""Gated feed-forward layers, dense and routed."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

import tilewright as tw
from tilewright.models.modules import Linear, Part, SiLU, is_plain, linear
from tilewright.models.packed import operand
from tilewright.ops import steps


class _Gated(Part):
    act_fn: Callable[[Tensor], Tensor]
    limit: float | None = None

    def _activate(self, gate: Tensor, up: Tensor) -> Tensor:
        if is_plain(self.act_fn, SiLU):
            return cast(
                Tensor, steps.activate(gate.flatten(0, -2), up.flatten(0, -2), self.limit or 0).view_as(gate)
            )
        gate, limit = self.act_fn(gate), self.limit
        return gate.clamp(max=limit) * up.clamp(-limit, limit) if limit else gate * up


class MLP(_Gated):
    gate_proj: Linear
    up_proj: Linear
    down_proj: Linear

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.down_proj(self._activate(self.gate_proj(x), self.up_proj(x))))


class Router(Part):
    weight: Tensor
    e_score_correction_bias: Tensor
    top_k: int
    num_group: int
    topk_group: int
    routed_scaling_factor: float
    norm_topk_prob: bool

    @property
    def options(self) -> dict[str, Any]:
        return {
            "topk": self.top_k,
            "groups": self.num_group,
            "topk_groups": self.topk_group,
            "scale": self.routed_scaling_factor,
            "normalize": self.norm_topk_prob,
        }

    def forward(self, hidden_states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits [T, E], and the weights and ids [T, topk] of the chosen experts."""
        logits = linear(hidden_states.flatten(0, -2).float(), self.weight)
        ids, weights = tw.ops.moe_route(logits, self.e_score_correction_bias, **self.options)
        return logits, weights, ids.long()


class Experts(_Gated):
    """Any number of a layer's experts: ids count within them, and -1 stands for one that is elsewhere."""

    gate_up_proj: Tensor
    down_proj: Tensor

    def forward(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        """x is [T, hidden]."""
        if is_plain(self.act_fn, SiLU):
            stacks = operand(self.gate_up_proj), operand(self.down_proj)
            return cast(Tensor, tw.ops.moe(x, *stacks, ids.int(), weights, limit=self.limit or 0))
        out = torch.zeros_like(x, dtype=torch.float32)
        for expert in sorted(set(ids[ids >= 0].tolist())):
            tokens, ranks = torch.where(ids == expert)
            y = self._activate(*linear(x[tokens], self.gate_up_proj[expert]).chunk(2, dim=1))
            out.index_add_(
                0, tokens, linear(y, self.down_proj[expert]).float() * weights[tokens, ranks, None]
            )
        return out.to(x.dtype)


class MoE(Part):
    gate: Router
    experts: Experts
    shared_experts: MLP

    def forward(self, hidden_states: Tensor) -> Tensor:
        _, weights, ids = self.gate(hidden_states)
        routed = self.experts(hidden_states.flatten(0, -2), ids, weights)
        return cast(Tensor, routed.view_as(hidden_states) + self.shared_experts(hidden_states))
