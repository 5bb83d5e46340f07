"""lightning_indexer(q, k, weights, topk=256): DeepSeek's Lightning Indexer, in float32. q is [tokens, 64,
128], k is [keys, 128] and weights is [tokens, 64], which may be negative, for any number of tokens and at
least topk keys. The score of key s for token t is the sum over the heads h of weights[t, h] * relu(q[t,
h] . k[s]). The tokens are the last ones, so token t sees only the keys up to keys - tokens + t. Return
the indices of each token's topk best visible keys, best first, as int64 [tokens, topk], padded with -1
where fewer are visible.
"""

import torch
from torch import Tensor


def lightning_indexer(q: Tensor, k: Tensor, weights: Tensor, topk: int = 256) -> Tensor:
    """The keys that each token should attend to."""
    tokens, keys = q.shape[0], k.shape[0]
    logits = torch.einsum("thd,sd->ths", q, k).relu()
    scores = (logits * weights.unsqueeze(-1)).sum(dim=1)
    positions = torch.arange(keys - tokens, keys)
    scores = scores.masked_fill(torch.arange(keys) > positions[:, None], float("-inf"))
    best, indices = scores.topk(topk, dim=-1)
    return indices.masked_fill(best == float("-inf"), -1)


def example_inputs(tokens: int = 4, keys: int = 4096) -> tuple[Tensor, ...]:
    return torch.randn(tokens, 64, 128), torch.randn(keys, 128), torch.randn(tokens, 64)
