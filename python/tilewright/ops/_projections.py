"""The weights of latent attention and of its indexer, and what each makes of a token."""

from typing import NamedTuple, cast

import tilewright as tw
from tilewright import Tensor
from tilewright.formats import Weight
from tilewright.ops._checks import check_float, require
from tilewright.ops._linear import Weights, describe_weights, times, widened
from tilewright.ops._norms import layer_norm, rms_norm
from tilewright.ops._paging import Cache
from tilewright.ops._precision import rounding_for, working_type
from tilewright.ops._quantization import hadamard
from tilewright.ops._rotary import Rotation


def projection(name: str, w: Tensor | Weight, scale: Tensor | None) -> Weights:
    return describe_weights(w, scale, f"{name}_proj", f"{name}_proj_scale")


def absorb(qn: Tensor, kv_b: Weights, like: Tensor) -> Tensor:
    """UKᵀ qn for each head, in the type of `like`."""
    _, heads, plain = qn.shape
    up = widened(kv_b, like.dtype)
    uk = up.reshape(heads, -1, up.shape[1])[:, :plain]
    return tw.einsum("thn,hnc->thc", rounding_for(like, up)(qn), uk).astype(like.dtype)


def values_of(u: Tensor, kv_b: Weights, plain: int) -> Tensor:
    """UV u for each head, whose first `plain` rows of kv_b are for keys."""
    uv = widened(kv_b, u.dtype).reshape(u.shape[1], -1, u.shape[2])[:, plain:]
    return tw.einsum("thc,hvc->thv", u, uv).astype(u.dtype)


class Mla(NamedTuple):
    q_a: Weights | None
    q_a_norm: Tensor | None
    q_b: Weights
    kv_a: Weights
    kv_a_norm: Tensor
    kv_b: Weights | None
    heads: int
    rotation: Rotation
    eps: float

    @property
    def rotated(self) -> int:
        return len(self.kv_a.values) - len(self.kv_a_norm)

    def check(self) -> None:
        rank, heads, frequencies = len(self.kv_a_norm), self.heads, self.rotation.frequencies
        require(
            self.rotated >= 0 if frequencies is None else self.rotated == 2 * len(frequencies),
            f"kv_a_proj must have {rank} rows and 2 for each of the frequencies",
        )
        rows = [len(w.values) for w in (self.q_b, self.kv_b) if w is not None]
        require(heads > 0 and not any(n % heads for n in rows), f"the weights do not fit heads={heads}")
        require((self.q_a is None) == (self.q_a_norm is None), "q_a_proj and q_a_norm go together")

    def rows(self, x: Tensor, positions: Tensor) -> Tensor:
        c, r = tw.split(times(x, self.kv_a), [len(self.kv_a_norm)], axis=-1)
        row = rms_norm(c, self.kv_a_norm, eps=self.eps), self.rotation.apply(r, positions)
        return tw.concatenate(row, axis=-1)

    def latent(self, x: Tensor) -> Tensor:
        if self.q_a is None:
            return x
        return cast(Tensor, rms_norm(times(x, self.q_a), self.q_a_norm, eps=self.eps).astype(x.dtype))

    def queries(self, latent: Tensor, positions: Tensor) -> Tensor:
        q = times(latent, self.q_b).reshape(latent.shape[0], self.heads, len(self.q_b.values) // self.heads)
        qn, qr = tw.split(q, [q.shape[2] - self.rotated], axis=-1)
        qn = qn.astype(latent.dtype) if self.kv_b is None else absorb(qn, self.kv_b, latent)
        return tw.concatenate([qn, self.rotation.apply(qr, positions).astype(latent.dtype)], axis=-1)


class Indexer(NamedTuple):
    q: Weights
    k: Weights
    k_norm: Tensor
    k_bias: Tensor
    weights: Tensor
    rotation: Rotation
    is_spread: bool  # by the Hadamard transform
    eps: float

    def check(self) -> None:
        check_float(weights_proj=self.weights)
        heads, size = len(self.weights), len(self.k.values)
        require(len(self.q.values) == heads * size, f"the indexer's q_proj must have {heads} x {size} rows")

    def keys(self, x: Tensor, positions: Tensor) -> Tensor:
        return self._rotate(layer_norm(times(x, self.k), self.k_norm, self.k_bias, eps=self.eps), positions)

    def queries(self, x: Tensor, latent: Tensor, positions: Tensor, cache: Cache) -> tuple[Tensor, Tensor]:
        """In the type of the cache, and their weights."""
        heads, size, wide = len(self.weights), len(self.k.values), working_type(x, self.weights)
        q, q_scale = cache.encode(
            self._rotate(times(latent, self.q).reshape(x.shape[0], heads, size), positions)
        )
        weights = x.astype(wide) @ self.weights.astype(wide).T * (heads * size) ** -0.5
        return q, weights if q_scale is None else weights * q_scale

    def _rotate(self, y: Tensor, positions: Tensor) -> Tensor:
        turned = self.rotation.apply(y, positions)
        return cast(Tensor, hadamard(turned)) if self.is_spread else turned
