"""The choice of experts for each token."""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_counts, check_float, require
from tilewright.ops._precision import working_type


@tw.jit(dynamic="t")
def moe_route(
    logits: Annotated[Tensor, "t experts"],
    bias: Annotated[Tensor, "experts"] | None = None,
    *,
    topk: int = 8,
    groups: int = 1,
    topk_groups: int | None = None,
    scale: float = 1.0,
    normalize: bool = True,
) -> tuple[Tensor, Tensor]:
    """Grouped sigmoid routing. The bias steers the choice, but not the weights.

        s       = sigmoid(logits)
        kept    = the topk_groups groups with the largest sum of their two best s + bias
        ids     = the topk experts of those groups with the largest s + bias
        weights = scale * s[ids] / (Σ s[ids] + 1e-20)

    Args:
        logits: [T, E], the router's projection of each token.
        bias: [E].
        groups: how many equal runs of consecutive experts there are.
        topk_groups: by default, all of them.
        normalize: if false, the weights are scale * s[ids].

    Returns:
        int32 ids, and weights in float32 (float64 for float64), both [T, topk], best first. Ties go to the
        lower id and NaN comes last, so a token's ids are always distinct and valid.
    """
    check_float(logits=logits, **{} if bias is None else {"bias": bias})
    (tokens, experts), kept = logits.shape, groups if topk_groups is None else topk_groups
    check_counts(topk=topk, groups=groups, topk_groups=kept)
    size = experts // groups
    require(experts % groups == 0, f"{experts} experts do not make {groups} equal groups")
    require(kept <= groups, f"topk_groups is {kept}, but there are {groups} groups")
    require(topk <= kept * size, f"topk is {topk}, but there are {kept * size} experts to choose from")

    wide = working_type(logits, bias)
    s = tw.sigmoid(logits.astype(wide))
    biased = s if bias is None else s + bias.astype(wide)
    allowed = None
    if kept < groups:
        merit = tw.topk(biased.reshape(tokens, groups, size), min(2, size)).values.sum(axis=-1)
        best = tw.topk(merit, kept).indices
        allowed = (best[:, :, None] == tw.arange(experts, dtype=tw.int32) // size).any(axis=1)
    ids = tw.topk(biased, topk, where=allowed).indices
    weights = tw.take_along_axis(s, ids)
    if normalize:
        weights = weights / (weights.sum(axis=-1, keepdims=True) + 1e-20)
    return ids, weights * scale
