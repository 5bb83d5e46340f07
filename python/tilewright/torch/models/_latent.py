"""Latent attention (MLA) over a paged cache: sparse as in DeepSeek and GLM, or dense as in Kimi and Ling."""

from itertools import pairwise
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright.ops import _steps
from tilewright.ops._rotary import Layout
from tilewright.torch.models._batch import Batch
from tilewright.torch.models._modules import Adopter, Linear, RMSNorm, scale_of

# A query costs 3.4 times as much against latent rows as against keys and values. At the models' widths,
# expanding the rows pays from 170 queries on.
QUERIES_WORTH_EXPANDING = 192


class Rotary(NamedTuple):
    frequencies: Tensor | None = None  # float64, or None for a model without RoPE
    gain: float = 1.0


class Projected(NamedTuple):
    """What attention needs of some tokens. No token's part depends on another token."""

    q: Tensor  # [T, heads, N + R], before RoPE
    index_q: tuple[Tensor, Tensor] | None  # the indexer's queries and weights
    index_k: Tensor | None

    def queries(self, tokens: slice) -> "Projected":
        index_q = self.index_q and (self.index_q[0][tokens], self.index_q[1][tokens])
        return Projected(self.q[tokens], index_q, None)


class Indexer(Adopter):
    wq_b: Linear
    wk: Linear
    k_norm: nn.LayerNorm
    weights_proj: Linear

    def __init__(self, source: nn.Module, *, topk: int, rotary: Rotary, layout: Layout) -> None:
        super().__init__(source)
        self.topk, self.rotary, self.layout = topk, rotary, layout

    def forward(self, x: Tensor, q_latent: Tensor, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The queries, keys and weights. The weights lack a constant factor, which changes no ranking."""
        q, norm = self.wq_b(q_latent).unflatten(1, (-1, self.wk.out_features)), self.k_norm
        q, k = _steps.indexer_inputs(
            q, self.wk(x), norm.weight, norm.bias, norm.eps, positions, *self.rotary, self.layout
        )
        return q, k, self.weights_proj(x.float())


class LatentAttention(Adopter):
    """Its caches are [pages, page, C + R] and, if it has an indexer, [pages, page, D]."""

    q_proj: Linear
    q_a_proj: Linear
    q_a_layernorm: RMSNorm
    q_b_proj: Linear
    kv_a_proj_with_mqa: Linear
    kv_a_layernorm: RMSNorm
    kv_b_proj: Linear
    o_proj: Linear
    g_proj: Linear
    indexer: Indexer

    recurrent = False

    def __init__(
        self,
        source: nn.Module,
        *,
        heads: int,
        scale: float,
        rotary: Rotary,
        sparse: bool,
        **children: nn.Module,
    ) -> None:
        super().__init__(source, **children)
        self.heads, self.scale, self.rotary, self.sparse = heads, scale, rotary, sparse
        self.rank = self.kv_b_proj.in_features
        self.plain = (self.kv_b_proj.out_features - self.o_proj.in_features) // heads

    def empty_caches(self, page: int, dtype: torch.dtype) -> list[Tensor]:
        sources = [self.kv_a_proj_with_mqa, *([self.indexer.wk] if hasattr(self, "indexer") else [])]
        return [torch.empty(0, page, source.out_features, dtype=dtype) for source in sources]

    def forward(self, x: Tensor, batch: Batch, caches: list[Tensor]) -> Tensor:
        return self.output(x, self.attend(self.store(x, batch, caches), batch, caches))

    def store(self, x: Tensor, batch: Batch, caches: list[Tensor]) -> Projected:
        """Writes the tokens' rows to the caches."""
        norm, positions = self.kv_a_layernorm, batch.positions
        rows = _steps.latent_rows(self.kv_a_proj_with_mqa(x), norm.weight, norm.eps, positions, *self.rotary)
        arriving = [batch.share(rows)]  # while the queries are made
        projected = self.project(x, positions)
        if projected.index_k is not None:
            arriving.append(batch.share(projected.index_k))
        for cache, wait in zip(caches, arriving, strict=True):
            cache[batch.places] = wait()
        return projected

    def project(self, x: Tensor, positions: Tensor) -> Projected:
        if hasattr(self, "q_proj"):
            return Projected(self.q_proj(x).unflatten(1, (self.heads, -1)), None, None)
        q_latent = self.q_a_layernorm(self.q_a_proj(x))
        q = self.q_b_proj(q_latent).unflatten(1, (self.heads, -1))
        if not hasattr(self, "indexer"):
            return Projected(q, None, None)
        index_q, index_k, weights = self.indexer(x, q_latent, positions)
        return Projected(q, (index_q, weights), index_k)

    def attend(self, projected: Projected, batch: Batch, caches: list[Tensor]) -> Tensor:
        """[T, heads, V], from caches that already hold the tokens' rows."""
        if not self.sparse and batch.tokens_per_request >= QUERIES_WORTH_EXPANDING:
            return self._attend_expanded(projected.q, batch, caches[0])
        kv_b = self.kv_b_proj.weight, scale_of(self.kv_b_proj, "weight")
        q = _steps.queries(projected.q, self.plain, *kv_b, batch.positions, *self.rotary)
        paging = {"cu_seqlens_q": batch.cu_seqlens, "block_table": batch.block_table}
        if projected.index_q is not None:
            index_q, weights = projected.index_q
            batch.selection = tw.ops.lightning_indexer(
                index_q, caches[1], weights, topk=self.indexer.topk, seqlens_k=batch.seqlens, **paging
            )
        if self.sparse:
            u = tw.ops.sparse_attention(
                q, caches[0], batch.selection, scale=self.scale, v_dim=self.rank, **paging
            )
        else:
            k = caches[0][:, :, None]
            u = tw.ops.attention(
                q, k, k[..., : self.rank], scale=self.scale, seqlens_k=batch.seqlens, **paging
            )
        return cast(Tensor, _steps.values(u, self.plain, *kv_b))

    def output(self, x: Tensor, v: Tensor) -> Tensor:
        if hasattr(self, "g_proj"):
            v = _steps.gate_heads(v, self.g_proj(x))
        return cast(Tensor, self.o_proj(v.flatten(1)))

    def _attend_expanded(self, q: Tensor, batch: Batch, cache: Tensor) -> Tensor:
        q = _steps.queries(q, self.plain, None, None, batch.positions, *self.rotary)
        spans, outputs = pairwise(batch.cu_seqlens.tolist()), []
        for (lo, hi), length, pages in zip(spans, batch.seqlens.tolist(), batch.block_table, strict=True):
            if lo < hi:
                rows = cache[pages[: -(-length // cache.shape[1])]].flatten(0, 1)[:length]
                kv = self.kv_b_proj(rows[:, : self.rank]).unflatten(1, (self.heads, -1))
                shared = rows[:, None, self.rank :].expand(-1, self.heads, -1)
                k = torch.cat([kv[..., : self.plain], shared], dim=-1)
                outputs.append(tw.ops.attention(q[lo:hi], k, kv[..., self.plain :], scale=self.scale))
        return torch.cat(outputs)
