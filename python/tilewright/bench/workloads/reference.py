"""DeepSeek Sparse Attention for one sequence, in NumPy and float64."""

from collections.abc import Mapping

import numpy as np

from tilewright.bench.workloads.workload import Array


def wide(x: Array) -> Array:
    return np.asarray(x).astype(np.float64, copy=False)


def rms_norm(x: Array, weight: Array, eps: float = 1e-6) -> Array:
    x = wide(x)
    return wide(x / np.sqrt(np.square(x).mean(axis=-1, keepdims=True) + eps) * wide(weight))


def layer_norm(x: Array, weight: Array, bias: Array, eps: float = 1e-6) -> Array:
    x = wide(x)
    normed = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + eps)
    return wide(normed * wide(weight) + wide(bias))


def rope(x: Array, positions: Array, frequencies: Array, layout: str) -> Array:
    """Each pair as a complex number."""
    pairs = np.arange(len(frequencies))
    real, imaginary = (2 * pairs, 2 * pairs + 1) if layout == "interleaved" else (pairs, pairs + len(pairs))
    rotation = np.exp(1j * np.outer(positions, wide(frequencies)))
    result = x.astype(np.float64)
    turned = (result[..., real] + 1j * result[..., imaginary]) * np.expand_dims(
        rotation, tuple(range(1, x.ndim - 1))
    )
    result[..., real], result[..., imaginary] = turned.real, turned.imag
    return result


def scores(q: Array, k: Array, weights: Array, lengths: Array) -> Array:
    """The indexer's [T, S], with -inf from each query's length on."""
    result, k = np.full((len(q), len(k)), -np.inf), wide(k)
    for t, length in enumerate(lengths):
        result[t, :length] = wide(weights[t]) @ np.maximum(wide(q[t]) @ k[:length].T, 0)
    return result


def selection_error(indices: Array, scores: Array) -> float:
    """By how much a key that was left out beats one that was chosen, as a fraction of the largest score.

    It is infinite unless each row names as many distinct, visible keys as it can, and then holds -1.
    """
    error = 0.0
    for row, score in zip(indices, scores, strict=True):
        visible = np.flatnonzero(score > -np.inf)
        chosen, padding = np.split(row, [len(visible)])
        others = np.setdiff1d(visible, chosen)
        if len(others) != len(visible) - len(chosen) or (padding != -1).any():
            return np.inf
        if len(others) and score[others].max() > score[chosen].min():
            error = max(error, (score[others].max() - score[chosen].min()) / np.abs(score[visible]).max())
    return error


def attention(q: Array, kv: Array, indices: Array, scale: float, v_dim: int) -> tuple[Array, Array]:
    """The output and the log-sum-exp."""
    out, lse = np.zeros((*q.shape[:2], v_dim)), np.zeros(q.shape[:2])
    for t, row in enumerate(indices):
        rows = wide(kv[row[row != -1]])
        logits = scale * wide(q[t]) @ rows.T
        lse[t] = np.logaddexp.reduce(logits, axis=1, initial=-np.inf)
        out[t] = np.exp(logits - lse[t, :, None]) @ rows[:, :v_dim]
    return out, lse


class Layer:
    """The prologs. `weights` has the names of `indexer_attention`'s parameters."""

    def __init__(
        self,
        weights: Mapping[str, Array],
        heads: int,
        frequencies: Array,
        layouts: tuple[str, str] = ("interleaved", "half"),
    ) -> None:
        self.weights, self.heads, self.frequencies, self.layouts = weights, heads, frequencies, layouts

    def cached(self, x: Array, positions: Array) -> tuple[Array, Array]:
        """The tokens' latent rows and indexer keys."""
        c, r = np.split(self._project("kv_a_proj", x), [len(self.weights["kv_a_norm"])], axis=1)
        row = rms_norm(c, self.weights["kv_a_norm"]), rope(r, positions, self.frequencies, self.layouts[0])
        key = layer_norm(self._project("k_proj", x), self.weights["k_norm"], self.weights["k_norm_bias"])
        return np.hstack(row), rope(key, positions, self.frequencies, self.layouts[1])

    def latent(self, x: Array) -> Array:
        return rms_norm(self._project("q_a_proj", x), self.weights["q_a_norm"])

    def queries(self, x: Array, positions: Array) -> Array:
        q = np.stack(np.split(self._project("q_b_proj", self.latent(x)), self.heads, axis=1), axis=1)
        plain, rotated = np.split(q, [-2 * len(self.frequencies)], axis=2)
        ups = np.split(self.weights["kv_b_proj"], self.heads)
        absorbed = np.stack([plain[:, h] @ wide(up[: plain.shape[2]]) for h, up in enumerate(ups)], axis=1)
        return np.concatenate([absorbed, rope(rotated, positions, self.frequencies, self.layouts[0])], axis=2)

    def indexer_queries(self, x: Array, positions: Array) -> tuple[Array, Array]:
        heads, size = len(self.weights["weights_proj"]), len(self.weights["k_proj"])
        q = self._project("q_proj", self.latent(x)).reshape(len(x), heads, size)
        weights = self._project("weights_proj", x) / np.sqrt(heads * size)
        return rope(q, positions, self.frequencies, self.layouts[1]), weights

    def _project(self, name: str, x: Array) -> Array:
        return wide(x) @ wide(self.weights[name]).T
