"""The gates that give KDA its decay."""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_float, require
from tilewright.ops._precision import working_type


@tw.jit(dynamic="t")
def kda_gate(
    x: Annotated[Tensor, "t h d"],
    a_log: Annotated[Tensor, "h"],
    dt_bias: Tensor,
    *,
    lower_bound: tw.Float | None = None,
) -> Tensor:
    """The logarithm of the decay, which `kda` takes as g.

        with a lower bound (Ling):  g = lower_bound * sigmoid(exp(a_log) * (x + dt_bias))
        without (Kimi-Linear):      g = -exp(a_log) * softplus(x + dt_bias)

    Args:
        x: [T, H, D], the gate's projection of each token.
        a_log: [H].
        dt_bias: [H * D], as checkpoints store it, or [H, D].
        lower_bound: a negative number.

    Returns:
        [T, H, D] in float32, or float64 for float64.
    """
    check_float(x=x, a_log=a_log, dt_bias=dt_bias)
    _, heads, size = x.shape
    require(
        dt_bias.shape in ((heads * size,), (heads, size)),
        f"dt_bias must be [{heads * size}] or [{heads}, {size}], not {list(dt_bias.shape)}",
    )
    wide = working_type(x, a_log, dt_bias)
    rate = tw.exp(a_log.astype(wide))[:, None]
    z = x.astype(wide) + dt_bias.astype(wide).reshape(heads, size)
    if lower_bound is None:
        return -rate * tw.softplus(z)
    assert lower_bound < 0, "lower_bound must be negative"
    return lower_bound * tw.sigmoid(rate * z)
