"""From a layer's input to queries, and to new rows of the two caches."""

from typing import Annotated, cast

import tilewright as tw
from tilewright import Tensor
from tilewright.ops import _quantization
from tilewright.ops._checks import check_float, require
from tilewright.ops._norms import layer_norm, rms_norm
from tilewright.ops._paging import Batch, Cache, describe, place_tokens
from tilewright.ops._precision import rounding_for, working_type
from tilewright.ops._rotary import Layout, rope

Rotary = tuple[Tensor, Layout]


@tw.jit(dynamic="t n b b1 width")
def mla_prolog(
    x: Annotated[Tensor, "t hidden"],
    q_a_proj: Annotated[Tensor, "q_rank hidden"],
    q_a_norm: Annotated[Tensor, "q_rank"],
    q_b_proj: Annotated[Tensor, "q_heads q_rank"],
    kv_a_proj: Annotated[Tensor, "row hidden"],
    kv_a_norm: Annotated[Tensor, "kv_rank"],
    kv_b_proj: Annotated[Tensor, "kv_heads kv_rank"],
    kv_cache: Annotated[Tensor, "n ... row"],
    *,
    heads: int,
    frequencies: Annotated[Tensor, "pairs"],
    cu_seqlens_q: Annotated[Tensor, "b1"] | None = None,
    seqlens_k: Annotated[Tensor, "b"] | None = None,
    block_table: Annotated[Tensor, "b width"] | None = None,
    kv_scale: Annotated[Tensor, "n ..."] | None = None,
    rope_layout: Layout = "interleaved",
    eps: float = 1e-6,
) -> tuple[Tensor, Tensor]:
    """The queries of latent attention (MLA), in absorbed form. It writes the tokens' rows to the cache.

        q_latent     = rms_norm(q_a_proj x)
        [qn_h; qr_h] = (q_b_proj q_latent)_h           N + R for each head
        q_h          = [UK_hᵀ qn_h; rope(qr_h)]        UK_h is the first N rows of head h in kv_b_proj
        [c; r]       = kv_a_proj x                     C + R
        cached row   = [rms_norm(c); rope(r)]

    Args:
        x: [T, hidden], normalised. Each request's tokens are the last of its sequence.
        q_a_proj, q_a_norm, q_b_proj: [Q, hidden], [Q] and [heads * (N + R), Q].
        kv_a_proj, kv_a_norm, kv_b_proj: [C + R, hidden], [C] and [heads * (N + V), C].
        kv_cache: [S, C + R] for one sequence of S tokens, or [pages, page, C + R].
        frequencies: [R / 2], as from `rope_frequencies`.
        cu_seqlens_q, seqlens_k, block_table: as for `lightning_indexer`. seqlens_k counts the new tokens.
        kv_scale: [S] or [pages, page], for an int8 or FP8 cache. It is written too.

    Returns:
        q [T, heads, C + R] for `sparse_attention` and q_latent [T, Q] for `indexer_prolog`, in the type of x.
    """
    cache = Cache(kv_cache, kv_scale, "kv_cache", "kv_scale")
    batch = describe(x.shape[0], cache, cu_seqlens_q, seqlens_k, block_table)
    weights = [q_a_proj, q_a_norm, q_b_proj, kv_a_proj, kv_a_norm, kv_b_proj]
    return project_mla(x, weights, cache, batch, heads, (frequencies, rope_layout), eps)


def project_mla(
    x: Tensor, weights: list[Tensor], cache: Cache, batch: Batch | None, heads: int, turn: Rotary, eps: float
) -> tuple[Tensor, Tensor]:
    (q_a, q_a_norm, q_b, kv_a, kv_a_norm, kv_b), (frequencies, layout) = weights, turn
    check_float(x=x, q_a_proj=q_a, q_b_proj=q_b, kv_a_proj=kv_a, kv_b_proj=kv_b)
    rank, rotated = len(kv_a_norm), 2 * len(frequencies)
    require(len(kv_a) == rank + rotated, f"kv_a_proj must have {rank} rows and 2 for each of the frequencies")
    require(heads > 0 and len(q_b) % heads == len(kv_b) % heads == 0, f"the weights do not fit heads={heads}")
    plain = len(q_b) // heads - rotated
    positions, slots = place_tokens(x.shape[0], cache.rows, batch)

    c, r = tw.split(x @ kv_a.T, [rank], axis=-1)
    row = rms_norm(c, kv_a_norm, eps=eps), rope(r, positions, frequencies, layout=layout)
    cache.write(slots, tw.concatenate(row, axis=-1))

    latent = rms_norm(x @ q_a.T, q_a_norm, eps=eps).astype(x.dtype)
    qn, qr = tw.split((latent @ q_b.T).reshape(x.shape[0], heads, plain + rotated), [plain], axis=-1)
    absorbed = tw.einsum("thn,hnc->thc", rounding_for(x, kv_b)(qn), kv_b.reshape(heads, -1, rank)[:, :plain])
    q = absorbed.astype(x.dtype), rope(qr, positions, frequencies, layout=layout).astype(x.dtype)
    return tw.concatenate(q, axis=-1), latent


@tw.jit(dynamic="t n b b1 width")
def indexer_prolog(
    x: Annotated[Tensor, "t hidden"],
    q_latent: Annotated[Tensor, "t q_rank"],
    q_proj: Annotated[Tensor, "index_q q_rank"],
    k_proj: Annotated[Tensor, "d hidden"],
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

    Returns:
        q [T, H, D] in the type of the cache, and weights [T, H] in float32, or float64 for float64. If q is
        quantised, the weights include its scales.
    """
    cache = Cache(k_cache, k_scale, "k_cache", "k_scale")
    batch = describe(x.shape[0], cache, cu_seqlens_q, seqlens_k, block_table)
    inputs = [x, q_latent, q_proj, k_proj, k_norm, k_norm_bias, weights_proj]
    return project_indexer(inputs, cache, batch, (frequencies, rope_layout), hadamard, eps)


def project_indexer(
    inputs: list[Tensor], cache: Cache, batch: Batch | None, turn: Rotary, hadamard: bool | None, eps: float
) -> tuple[Tensor, Tensor]:
    (x, latent, q_proj, k_proj, k_norm, k_bias, w_proj), (frequencies, layout) = inputs, turn
    check_float(x=x, q_latent=latent, q_proj=q_proj, k_proj=k_proj, weights_proj=w_proj)
    heads, size, spread = len(w_proj), len(k_proj), cache.scale is not None if hadamard is None else hadamard
    require(len(q_proj) == heads * size, f"the indexer's q_proj must have {heads} x {size} rows")
    positions, slots = place_tokens(x.shape[0], cache.rows, batch)

    def rotate(y: Tensor) -> Tensor:
        turned: Tensor = rope(y, positions, frequencies, layout=layout)
        return cast(Tensor, _quantization.hadamard(turned)) if spread else turned

    cache.write(slots, rotate(layer_norm(x @ k_proj.T, k_norm, k_bias, eps=eps)))
    q, q_scale = cache.encode(rotate((latent @ q_proj.T).reshape(x.shape[0], heads, size)))
    wide = working_type(x, w_proj)
    weights = x.astype(wide) @ w_proj.astype(wide).T * (heads * size) ** -0.5
    return q, weights if q_scale is None else weights * q_scale
