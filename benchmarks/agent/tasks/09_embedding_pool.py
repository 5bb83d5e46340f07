"""embedding_pool(table, ids, mask): table is float32 [8192, 384]; ids is int64 [batch, 48], each from 0
to 8191; and mask is bool [batch, 48], for any batch. For each sequence, average the table's rows at the
ids whose mask is true (zeros if there are none), and divide by the average's Euclidean length, or by
1e-12 if that is less. The result is float32 [batch, 384].
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def embedding_pool(table: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
    embeddings = F.embedding(ids, table)
    weights = mask.unsqueeze(-1).to(embeddings.dtype)
    pooled = (embeddings * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1)
    return F.normalize(pooled, dim=-1)


def example_inputs(batch: int = 64) -> tuple[Tensor, ...]:
    ids = torch.randint(8192, (batch, 48))
    mask = torch.arange(48) < torch.randint(1, 49, (batch, 1))
    return torch.randn(8192, 384), ids, mask
