"""Latent attention (MLA) over a paged cache: sparse as in DeepSeek and GLM, or dense as in Kimi and Ling."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

import tilewright as tw
from tilewright.models.batch import Batch, unpack
from tilewright.models.modules import Linear, Part, RMSNorm, is_plain
from tilewright.models.packed import operand
from tilewright.models.program.memory import Pages
from tilewright.models.rotary import Rotary
from tilewright.ops import steps


class Projected(NamedTuple):
    """What attention needs of some tokens. No token's part depends on another token."""

    q: Tensor  # [T, heads, N + R], before RoPE
    index_q: tuple[Tensor, Tensor] | None  # the indexer's queries and weights
    index_k: Tensor | None


class Indexer(Part):
    wq_b: Linear
    wk: Linear
    k_norm: nn.LayerNorm
    weights_proj: Linear
    head_dim: int
    index_topk: int
    layout: steps.Layout

    def project(self, x: Tensor, q_latent: Tensor, batch: Batch, rotary: Rotary) -> tuple[Tensor, ...]:
        """The queries, keys and weights. The weights lack a constant factor, which changes no ranking."""
        q, k = batch.pack(self.wq_b(q_latent).unflatten(-1, (-1, self.head_dim))), self.wk(x)
        norm, positions = self.k_norm, batch.positions
        if is_plain(norm, nn.LayerNorm) and norm.bias is not None:
            q, k = steps.indexer_inputs(
                q, batch.pack(k), norm.weight, norm.bias, norm.eps, positions, *rotary, self.layout
            )
        else:
            q, k = (self._rotate(y, positions, rotary) for y in (q, batch.pack(norm(k))))
        # Ours keeps the sums in float32. Another's may take only the type of its weights.
        weigh, like = self.weights_proj, next(self.weights_proj.parameters(), x)
        wide = x.float() if isinstance(weigh, Linear) else x.to(like.dtype)
        return q, k, batch.pack(weigh(wide)).float()

    def _rotate(self, x: Tensor, positions: Tensor, rotary: Rotary) -> Tensor:
        assert rotary.frequencies is not None
        head, tail = x.tensor_split([2 * len(rotary.frequencies)], dim=-1)
        turned = tw.ops.rope(head * rotary.gain, positions, rotary.frequencies, layout=self.layout)
        return torch.cat([turned, tail], dim=-1)


class LatentAttention(Part):
    """Its caches are [pages, page, C + R] and, if it has an indexer, [pages, page, D]."""

    q_proj: Linear | None
    q_a_proj: Linear
    q_a_layernorm: RMSNorm
    q_b_proj: Linear
    kv_a_proj_with_mqa: Linear
    kv_a_layernorm: RMSNorm
    kv_b_proj: Linear
    o_proj: Linear
    g_proj: Linear
    indexer: Indexer | None  # None if it shares an earlier layer's, and absent if attention is dense
    num_heads: int
    kv_lora_rank: int
    qk_nope_head_dim: int
    qk_rope_head_dim: int
    scaling: float

    rotary = Rotary()
    recurrent = False
    returns_keys = False  # as GLM's does

    @property
    def sparse(self) -> bool:
        return "indexer" in self._modules or "indexer" in vars(self)

    @property
    def own_indexer(self) -> Indexer | None:
        return self.indexer if self.sparse else None

    def empty_caches(self, page: int, dtype: torch.dtype) -> list[Tensor]:
        indexer = self.own_indexer
        widths = [self.kv_lora_rank + self.qk_rope_head_dim, *([indexer.head_dim] if indexer else [])]
        return [torch.empty(0, page, width, dtype=dtype) for width in widths]

    def memory(self, caches: list[Any], batch: Any) -> Pages:
        return Pages(caches[0], (*caches, None)[1], batch.cu_seqlens, batch.seqlens, batch.block_table)

    def forward(self, hidden_states: Tensor, batch: Batch, caches: list[Tensor]) -> tuple[Tensor | None, ...]:
        v = self._attend(self._store(hidden_states, batch, caches), batch, caches)
        y = self._output(hidden_states, batch.unpack(v))
        return (y, None, None) if self.returns_keys else (y, None)

    def _store(self, x: Tensor, batch: Batch, caches: list[Tensor]) -> Projected:
        """Writes the tokens' rows to the caches."""
        arriving = [batch.share(self._rows(x, batch))]  # while the queries are made
        projected = self._project(x, batch)
        if projected.index_k is not None:
            arriving.append(batch.share(projected.index_k))
        for cache, wait in zip(caches, arriving, strict=True):
            cache[batch.places] = wait()
        return projected

    def _attend(self, projected: Projected, batch: Batch, caches: list[Tensor]) -> Tensor:
        """[T, heads, V], from caches that already hold the tokens' rows."""
        paging = {"cu_seqlens_q": batch.cu_seqlens, "block_table": batch.block_table}
        if projected.index_q is not None and self.indexer is not None:
            index_q, weights = projected.index_q
            batch.selection = tw.ops.lightning_indexer(
                index_q, caches[1], weights, topk=self.indexer.index_topk, seqlens_k=batch.seqlens, **paging
            )
        up, plain, angles = self.kv_b_proj, self.qk_nope_head_dim, (batch.positions, *self.rotary)
        if not is_plain(up, Linear) or up.bias is not None:
            return self._attend_expanded(projected.q, batch, caches[0])
        kv_b, options = operand(up.weight), {"scale": self.scaling, **paging}
        if not self.sparse:
            q = steps.queries(projected.q, plain, None, *angles)
            return cast(
                Tensor, tw.ops.latent_attention(q, caches[0], kv_b, seqlens_k=batch.seqlens, **options)
            )
        q = steps.queries(projected.q, plain, kv_b, *angles)
        u = tw.ops.sparse_attention(q, caches[0], batch.selection, v_dim=self.kv_lora_rank, **options)
        return cast(Tensor, steps.values(u, plain, kv_b))

    def _output(self, x: Tensor, v: Tensor) -> Tensor:
        if "g_proj" in self._modules:
            v = steps.gate_heads(v.flatten(0, -3), self.g_proj(x).flatten(0, -2)).view_as(v)
        return cast(Tensor, self.o_proj(v.flatten(-2)))

    def _rows(self, x: Tensor, batch: Batch) -> Tensor:
        kv, norm, rank = self.kv_a_proj_with_mqa(x), self.kv_a_layernorm, self.kv_lora_rank
        if is_plain(norm, RMSNorm):
            rows = steps.latent_rows(batch.pack(kv), norm.weight, norm.eps, batch.positions, *self.rotary)
        else:
            rows = batch.pack(torch.cat([norm(kv[..., :rank]), kv[..., rank:]], dim=-1))
            rows = steps.queries(rows[:, None], rank, None, batch.positions, *self.rotary)[:, 0]
        return cast(Tensor, rows)

    def _project(self, x: Tensor, batch: Batch) -> Projected:
        by_head, indexer = (self.num_heads, self.qk_nope_head_dim + self.qk_rope_head_dim), self.own_indexer
        if (whole := self._modules.get("q_proj")) is not None:
            return Projected(batch.pack(whole(x).unflatten(-1, by_head)), None, None)
        q_latent = self.q_a_layernorm(self.q_a_proj(x))
        q = batch.pack(self.q_b_proj(q_latent).unflatten(-1, by_head))
        if indexer is None:
            return Projected(q, None, None)
        index_q, index_k, weights = indexer.project(x, q_latent, batch, self.rotary)
        return Projected(q, (index_q, weights), index_k)

    def _attend_expanded(self, q: Tensor, batch: Batch, cache: Tensor) -> Tensor:
        """Against keys and values that `kv_b_proj` makes of each cached row."""
        plain, rank = self.qk_nope_head_dim, self.kv_lora_rank
        q = steps.queries(q, plain, None, batch.positions, *self.rotary)
        spans, outputs = pairwise(batch.cu_seqlens.tolist()), []
        for (lo, hi), (rows, kv) in zip(spans, self._expand(batch, cache), strict=True):
            kv, shared = torch.unflatten(kv, 1, (self.num_heads, -1)), rows[:, None, rank:]
            k, v = (
                torch.cat([kv[..., :plain], shared.expand(-1, self.num_heads, -1)], dim=-1),
                kv[..., plain:],
            )
            if lo == hi:
                outputs.append(v[:0])
            elif self.sparse:
                assert batch.selection is not None
                outputs.append(_attend_to_chosen(q[lo:hi], k, v, batch.selection[lo:hi], self.scaling))
            else:
                outputs.append(tw.ops.attention(q[lo:hi], k, v, scale=self.scaling))
        return torch.cat(outputs)

    def _expand(self, batch: Batch, cache: Tensor) -> Iterable[tuple[Tensor, Tensor]]:
        """Each request's rows, and what `kv_b_proj` makes of them."""
        rank, is_padded = self.kv_lora_rank, batch.padding is not None
        lengths = (batch.seqlens if is_padded else batch.seqlens * (batch.cu_seqlens.diff() > 0)).tolist()
        pairs = zip(lengths, batch.block_table, strict=True)
        each = (
            cache[pages[: -(-length // cache.shape[1])]].flatten(0, 1)[:length] for length, pages in pairs
        )
        if batch.padding is None:
            return ((rows, self.kv_b_proj(rows[:, :rank])) for rows in each)
        every, seen = list(each), batch.padding.seen
        latents = unpack(torch.cat(every)[:, :rank], seen)
        batch.padding.add_up(latents)
        return zip(every, self.kv_b_proj(latents[:, None])[:, 0][seen].split(lengths), strict=True)


def _attend_to_chosen(q: Tensor, k: Tensor, v: Tensor, selection: Tensor, scale: float) -> Tensor:
    """`sparse_attention` takes one row that starts with the value, for all heads. So each head is a call."""
    width = v.shape[-1]
    heads = zip(
        nn.functional.pad(q, (width, 0))[:, :, None].unbind(1), torch.cat([v, k], -1).unbind(1), strict=True
    )
    return torch.cat(
        [tw.ops.sparse_attention(*own, selection, scale=scale, v_dim=width) for own in heads], dim=1
    )
