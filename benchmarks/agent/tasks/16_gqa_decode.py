"""gqa_decode(q, k, v): one decoding step of grouped-query attention in float32. q is [32, 128], one query
for each of 32 heads. k and v are [keys, 4, 128], for any number of keys, and head h uses their group h //
8. Each head attends to all the keys, with the softmax of the dot products times 128^-0.5. The result is
[32, 128].
"""

import torch
from torch import Tensor


def gqa_decode(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    heads, size = q.shape
    groups = k.shape[1]
    q = q.view(groups, heads // groups, size)
    scores = torch.einsum("ghd,sgd->ghs", q, k) * size**-0.5
    out = torch.einsum("ghs,sgd->ghd", scores.softmax(dim=-1), v)
    return out.reshape(heads, size)


def example_inputs(keys: int = 2048) -> tuple[Tensor, ...]:
    k, v = torch.randn(keys, 4, 128), torch.randn(keys, 4, 128)
    return torch.randn(32, 128), k, v
