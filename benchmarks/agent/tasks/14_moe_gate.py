"""moe_gate(logits, bias): DeepSeek-V3's router. logits is float32 [tokens, 256], for any number of
tokens, and bias is float32 [256]. Let s = sigmoid(logits) and c = s + bias. The experts form 8 contiguous
groups of 32, and a group's score is the sum of its two greatest c. Among the experts of the 4 best
groups, choose the 8 with the greatest c, greatest first. Return their weights, float32 [tokens, 8], which
are 2.5 * s / (the sum of the chosen s + 1e-20); and their indices, int64 [tokens, 8].
"""

import torch
from torch import Tensor


def moe_gate(logits: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    tokens = logits.size(0)
    scores = logits.sigmoid()
    biased = (scores + bias).view(tokens, 8, 32)
    group_scores = biased.topk(2, dim=-1).values.sum(dim=-1)
    best_groups = group_scores.topk(4, dim=-1).indices
    dropped = torch.ones(tokens, 8, dtype=torch.bool).scatter_(1, best_groups, False)
    candidates = biased.masked_fill(dropped.unsqueeze(-1), float("-inf")).flatten(1)
    experts = candidates.topk(8, dim=-1).indices
    weights = scores.gather(1, experts)
    weights /= weights.sum(dim=-1, keepdim=True) + 1e-20
    return weights * 2.5, experts


def example_inputs(tokens: int = 512) -> tuple[Tensor, ...]:
    return torch.randn(tokens, 256), torch.randn(256) / 10
