"""Gated feed-forward layers, dense and routed. Tokens are [T, hidden]."""

from typing import Any, cast

from torch import Tensor, nn

import tilewright as tw
from tilewright.ops import _steps
from tilewright.torch.models._modules import Adopter, Linear, linear, scale_of


class MLP(Adopter):
    gate_proj: Linear
    up_proj: Linear
    down_proj: Linear

    def __init__(self, source: nn.Module, limit: float = 0) -> None:
        super().__init__(source)
        self.limit = limit

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.down_proj(_steps.activate(self.gate_proj(x), self.up_proj(x), self.limit)))


class Router(Adopter):
    weight: Tensor
    e_score_correction_bias: Tensor

    def __init__(self, source: nn.Module, **options: Any) -> None:
        """The options are those of `tw.ops.moe_route`."""
        super().__init__(source)
        self.options = options

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits [T, E], and the ids and weights [T, topk] of the chosen experts."""
        logits = linear(x.float(), self.weight)
        ids, weights = tw.ops.moe_route(logits, self.e_score_correction_bias, **self.options)
        return logits, ids, weights


class Experts(Adopter):
    """Any number of a layer's experts: ids count within them, and -1 stands for one that is elsewhere."""

    gate_up_proj: Tensor
    down_proj: Tensor

    def __init__(self, source: nn.Module, limit: float = 0) -> None:
        super().__init__(source)
        self.limit = limit

    def forward(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        scales = scale_of(self, "gate_up_proj"), scale_of(self, "down_proj")
        return cast(
            Tensor, _steps.experts(x, self.gate_up_proj, self.down_proj, *scales, ids, weights, self.limit)
        )


class MoE(Adopter):
    gate: Router
    experts: Experts
    shared_experts: MLP

    def forward(self, x: Tensor) -> Tensor:
        _, ids, weights = self.gate(x)
        return cast(Tensor, self.experts(x, ids, weights).add_(self.shared_experts(x)))
