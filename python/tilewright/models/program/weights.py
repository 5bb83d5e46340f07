"""A model's weights and settings, as a kernel takes them."""

from typing import NamedTuple

import tilewright as tw
from tilewright import Tensor
from tilewright.formats import Weight
from tilewright.ops.steps import Layout


def values_of(w: Tensor | Weight) -> Tensor:
    return w.values() if isinstance(w, Weight) else w


class Matrix(NamedTuple):
    weight: Tensor | Weight
    bias: Tensor | None

    def times(self, x: Tensor) -> Tensor:
        y: Tensor = tw.ops.linear(x, self.weight, self.bias)
        return y


class Norm(NamedTuple):
    weight: Tensor
    eps: float

    def of(self, x: Tensor, dtype: object) -> Tensor:
        y: Tensor = tw.ops.rms_norm(x, self.weight, eps=self.eps).astype(dtype)
        return y


class Mlp(NamedTuple):
    gate: Matrix
    up: Matrix
    down: Matrix
    limit: tw.Float


class Moe(NamedTuple):
    router: Tensor | Weight
    bias: Tensor
    routing: dict[str, object]  # the options of `moe_route`
    stacks: tuple[Tensor | Weight, Tensor | Weight]  # gate and up, and down
    limit: tw.Float
    shared: Mlp


class Indexer(NamedTuple):
    q: Matrix
    k: Matrix
    norm: Norm
    norm_bias: Tensor
    weights: Tensor | Weight
    topk: int
    layout: Layout


class Latent(NamedTuple):
    q_a: Matrix | None
    q_a_norm: Tensor | None
    q_b: Matrix
    kv_a: Matrix
    kv_a_norm: Norm  # whose eps is q_a_norm's too
    kv_b: Matrix
    gate: Matrix | None
    out: Matrix
    heads: int
    scale: float
    frequencies: Tensor | None
    gain: float
    is_sparse: bool
    indexer: Indexer | None  # None in a sparse layer that takes the latest one's choice


class Delta(NamedTuple):
    qkv: list[Matrix]
    taps: Tensor
    forget: list[Matrix]  # one, or two of low rank
    a_log: Tensor
    dt_bias: Tensor
    bound: float | None
    beta: Matrix
    gate: list[Matrix]
    norm: Norm
    out: Matrix


class Layer(NamedTuple):
    mixer_norm: Norm
    mixer: Latent | Delta
    mlp_norm: Norm
    mlp: Mlp | Moe
