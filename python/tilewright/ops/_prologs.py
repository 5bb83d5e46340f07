"""From a layer's input to queries, and to new rows of the two caches."""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.formats import Weight
from tilewright.ops._checks import check_float
from tilewright.ops._paging import Cache, describe, place_tokens
from tilewright.ops._projections import Indexer, Mla, projection
from tilewright.ops._rotary import Layout, Rotation


@tw.jit(dynamic="t n b b1 width")
def mla_prolog(
    x: Annotated[Tensor, "t hidden"],
    q_a_proj: Annotated[Tensor, "q_rank hidden"] | Weight | None,
    q_a_norm: Annotated[Tensor, "q_rank"] | None,
    q_b_proj: Annotated[Tensor, "q_heads q_rank"] | Weight,
    kv_a_proj: Annotated[Tensor, "row hidden"] | Weight,
    kv_a_norm: Annotated[Tensor, "kv_rank"],
    kv_b_proj: Annotated[Tensor, "kv_heads kv_rank"] | Weight | None,
    kv_cache: Annotated[Tensor, "n ... row"],
    *,
    heads: int,
    frequencies: Annotated[Tensor, "pairs"] | None,
    cu_seqlens_q: Annotated[Tensor, "b1"] | None = None,
    seqlens_k: Annotated[Tensor, "b"] | None = None,
    block_table: Annotated[Tensor, "b width"] | None = None,
    kv_scale: Annotated[Tensor, "n ..."] | None = None,
    rope_layout: Layout = "interleaved",
    eps: float = 1e-6,
    positions: Annotated[Tensor, "t"] | None = None,
    rope_gain: float = 1.0,
    q_a_proj_scale: Tensor | None = None,
    q_b_proj_scale: Tensor | None = None,
    kv_a_proj_scale: Tensor | None = None,
    kv_b_proj_scale: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The queries of latent attention (MLA), in absorbed form. It writes the tokens' rows to the cache.

        q_latent     = rms_norm(q_a_proj x)
        [qn_h; qr_h] = (q_b_proj q_latent)_h           N + R for each head
        q_h          = [UK_hᵀ qn_h; rope(qr_h)]        UK_h is the first N rows of head h in kv_b_proj
        [c; r]       = kv_a_proj x                     C + R
        cached row   = [rms_norm(c); rope(r)]

    Args:
        x: [T, hidden], normalised. Each request's tokens are the last of its sequence.
        q_a_proj, q_a_norm, q_b_proj: [Q, hidden], [Q] and [heads * (N + R), Q]. Without the first two,
            q_latent is x.
        kv_a_proj, kv_a_norm, kv_b_proj: [C + R, hidden], [C] and [heads * (N + V), C]. Without kv_b_proj,
            q_h is [qn_h; rope(qr_h)], as `latent_attention` takes it.
        kv_cache: [S, C + R] for one sequence of S tokens, or [pages, page, C + R].
        frequencies: [R / 2], as from `rope_frequencies`, or None for a model without RoPE.
        cu_seqlens_q, seqlens_k, block_table: as for `lightning_indexer`. seqlens_k counts the new tokens.
        kv_scale: [S] or [pages, page], for an int8 or FP8 cache. It is written too.
        positions: [T], for RoPE's angles. By default, each token's place in its sequence.
        rope_gain: YaRN's factor on the cosines and sines.
        q_a_proj_scale and the like: for int8 or FP8 weights, the `w_scale` of `linear`.

    Returns:
        q [T, heads, C + R] for `sparse_attention` and q_latent [T, Q] for `indexer_prolog`, in the type of x.
    """
    cache = Cache(kv_cache, kv_scale, "kv_cache", "kv_scale")
    batch = describe(x.shape[0], cache, cu_seqlens_q, seqlens_k, block_table)
    mla = Mla(
        None if q_a_proj is None else projection("q_a", q_a_proj, q_a_proj_scale),
        q_a_norm,
        projection("q_b", q_b_proj, q_b_proj_scale),
        projection("kv_a", kv_a_proj, kv_a_proj_scale),
        kv_a_norm,
        None if kv_b_proj is None else projection("kv_b", kv_b_proj, kv_b_proj_scale),
        heads,
        Rotation(frequencies, rope_gain, rope_layout),
        eps,
    )
    check_float(x=x)
    mla.check()
    positions, slots = place_tokens(x.shape[0], kv_cache, batch, positions)
    cache.write(slots, mla.rows(x, positions))
    latent = mla.latent(x)
    return mla.queries(latent, positions), latent


@tw.jit(dynamic="t n b b1 width")
def indexer_prolog(
    x: Annotated[Tensor, "t hidden"],
    q_latent: Annotated[Tensor, "t q_rank"],
    q_proj: Annotated[Tensor, "index_q q_rank"] | Weight,
    k_proj: Annotated[Tensor, "d hidden"] | Weight,
    k_norm: Annotated[Tensor, "d"],
    k_norm_bias: Annotated[Tensor, "d"],
    weights_proj: Annotated[Tensor, "h hidden"],
    k_cache: Annotated[Tensor, "n ... d"],
    *,
    frequencies: Annotated[Tensor, "pairs"],
    cu_seqlens_q: Annotated[Tensor, "b1"] | None = None,
    seqlens_k: Annotated[Tensor, "b"] | None = None,
    block_table: Annotated[Tensor, "b width"] | None = None,
    k_scale: Annotated[Tensor, "n ..."] | None = None,
    rope_layout: Layout = "half",
    hadamard: bool | None = None,
    eps: float = 1e-6,
    positions: Annotated[Tensor, "t"] | None = None,
    rope_gain: float = 1.0,
    q_proj_scale: Tensor | None = None,
    k_proj_scale: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The Lightning Indexer's queries and weights. It writes the tokens' keys to the cache.

        q_h        = hadamard(rope((q_proj q_latent)_h))
        cached key = hadamard(rope(layer_norm(k_proj x)))
        weights    = weights_proj x / sqrt(H * D)

    Args:
        x, q_latent: [T, hidden], and [T, Q] from `mla_prolog`.
        q_proj, weights_proj: [H * D, Q] and [H, hidden].
        k_proj, k_norm, k_norm_bias: [D, hidden], [D] and [D].
        k_cache: [S, D] for one sequence of S tokens, or [pages, page, D].
        frequencies: [R / 2]. The first R channels are rotated.
        cu_seqlens_q, seqlens_k, block_table: as for `lightning_indexer`. seqlens_k counts the new tokens.
        k_scale: [S] or [pages, page], for an int8 or FP8 cache. It is written too.
        hadamard: whether to apply that transform. By default, if the cache is int8 or FP8.
        positions, rope_gain, q_proj_scale, k_proj_scale: as for `mla_prolog`.

    Returns:
        q [T, H, D] in the type of the cache, and weights [T, H] in float32, or float64 for float64. If q is
        quantised, the weights include its scales.
    """
    cache = Cache(k_cache, k_scale, "k_cache", "k_scale")
    batch = describe(x.shape[0], cache, cu_seqlens_q, seqlens_k, block_table)
    indexer = Indexer(
        projection("q", q_proj, q_proj_scale),
        projection("k", k_proj, k_proj_scale),
        k_norm,
        k_norm_bias,
        weights_proj,
        Rotation(frequencies, rope_gain, rope_layout),
        k_scale is not None if hadamard is None else hadamard,
        eps,
    )
    check_float(x=x, q_latent=q_latent)
    indexer.check()
    positions, slots = place_tokens(x.shape[0], k_cache, batch, positions)
    cache.write(slots, indexer.keys(x, positions))
    return indexer.queries(x, q_latent, positions, cache)
