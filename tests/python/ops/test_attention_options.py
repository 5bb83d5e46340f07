import numpy as np
import pytest

from ops.batches import Requests
from ops.test_attention import HEADS, check, inputs, paged_call
from support import bfloat16, random, wide
from tilewright.ops import attention

SLOPES, SINKS = 2.0 ** -np.arange(1, HEADS + 1, dtype=np.float32), 2 * random(HEADS)


def expected(q, k, v, causal=True, window=np.inf, soft_cap=None, alibi_slopes=0, bias=None, sinks=-np.inf):
    k, v = (wide(x).repeat(q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    z = np.einsum("thd,shd->ths", wide(q), k) / np.sqrt(q.shape[2])
    z = z if soft_cap is None else soft_cap * np.tanh(z / soft_cap)
    distance = np.arange(len(k) - len(q), len(k))[:, None, None] - np.arange(len(k))
    z = z - np.reshape(alibi_slopes, (-1, 1)) * abs(distance) + (0 if bias is None else bias[..., : len(k)])
    terms = np.exp(z) * (abs(distance) < window) * ((distance >= 0) | (not causal))
    total = terms.sum(axis=2) + np.exp(wide(sinks))
    return np.einsum("ths,shv->thv", terms / total[..., None], v), np.log(total)


@pytest.mark.parametrize(
    "options",
    [
        {"window": 1},
        {"window": 37, "sinks": SINKS},
        {"window": 20, "causal": False, "alibi_slopes": SLOPES},
        {"soft_cap": 1.5},
    ],
    ids=", ".join,
)
def test_each_option_follows_its_formula(run, options):
    for lengths in (1, 700), (50, 61):
        call = inputs(*lengths)
        for found, wanted in zip(
            run(attention, *call, **options, return_lse=True), expected(*call, **options), strict=True
        ):
            check(found, wanted, np.float32)


@pytest.mark.parametrize("heads", [1, HEADS])
def test_a_bias_may_serve_all_heads_and_hide_keys(run, heads):
    call, bias = inputs(9, 30), random(9, heads, 33)
    bias[..., 3:11] = -np.inf
    check(run(attention, *call, bias=bias), expected(*call, bias=bias)[0], np.float32)


def test_all_options_at_once_in_a_paged_batch(run):
    requests = Requests([1, 0, 40, 2], [301, 20, 99, 2])
    call, bias = paged_call(requests), random(requests.tokens, HEADS, 301)
    options = {"window": 70, "soft_cap": 3.0, "alibi_slopes": SLOPES, "sinks": SINKS}
    out, lse = run(attention, **call, **options, bias=bias, return_lse=True)
    for b, mine, _ in requests:
        k, v = (requests.sequence(b, call[name]) for name in "kv")
        wanted = expected(call["q"][mine], k, v, **options, bias=bias[mine])
        check(out[mine], wanted[0], bfloat16)
        check(lse[mine], wanted[1], np.float32)


def test_with_no_keys_a_sink_takes_all_the_weight():
    sinks = np.where(np.arange(HEADS) == 0, -np.inf, SINKS)
    out, lse = attention.interpret(*inputs(2, 0), causal=False, sinks=sinks, return_lse=True)
    assert not out.any()
    np.testing.assert_allclose(lse, [sinks, sinks], rtol=1e-6)


def test_the_scores_are_never_stored():
    call = inputs(2048, 2048, bfloat16)
    options = {"window": 900, "soft_cap": 3.0, "alibi_slopes": SLOPES, "sinks": SINKS, "return_lse": True}
    prepared = attention._prepare(*call, **options)
    assert prepared.estimate(prepared.plan()).workspace < 2048 * 2048


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 0}, "window must be a positive integer"),
        ({"soft_cap": 0.0}, "soft_cap must be positive"),
        ({"bias": random(3, 2, 5)}, "bias must have 1 or 6 heads"),
        ({"bias": random(3, 1, 4)}, "bias has 4 columns, too few for 5 keys"),
        ({"sinks": np.zeros(HEADS, np.int32)}, "sinks must be .* not int32"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attention.interpret(*inputs(3, 5), **options)
