import functools
from types import SimpleNamespace

import numpy as np
import pytest

from ops.batches import changed
from ops.checkpoints import activations, as_seen_by, stored, to_torch
from ops.recurrent import sigmoid, silu
from support import assert_close, assert_equal, bfloat16, float8, random, wide
from tilewright import ops

EXPERTS, TOP = 6, 3
SMALL, LARGE = (40, 21), (1051, 139)  # d and I. The up rows start in the middle of an FP8 block.


class Experts:
    def __init__(self, kind, hidden, inner):
        self.kind, self.hidden = kind, hidden
        w_gate_up, gate_up_scale, self.gate_up = stored(EXPERTS, 2 * inner, hidden, dtype=kind, exact=True)
        w_down, down_scale, self.down = stored(EXPERTS, hidden, inner, dtype=kind, exact=True)
        self.weights = {"w_gate_up": w_gate_up, "w_down": w_down}
        self.weights |= {"gate_up_scale": gate_up_scale, "down_scale": down_scale}

    def call(self, tokens, dtype=bfloat16):
        ids = np.argsort(random(tokens, EXPERTS), axis=1)[:, :TOP].astype(np.int32)
        x = activations(tokens, self.hidden, dtype)
        return {"x": x, "expert_ids": ids, "expert_weights": random(tokens, TOP), **self.weights}

    def expected(self, x, expert_ids, expert_weights, limit=None, **_):
        out, bound = np.zeros(x.shape), limit or np.inf
        for (t, j), e in np.ndenumerate(expert_ids):
            if e >= 0:
                gate, up = np.split(self.gate_up[e] @ as_seen_by(x[t], self.kind), 2)
                inner = np.minimum(silu(gate), bound) * np.clip(up, -bound, bound)
                inner = as_seen_by(inner.astype(x.dtype), self.kind)
                out[t] += expert_weights[t, j] * (self.down[e] @ inner)
        return out

    def check(self, run, call):
        assert_close(run(ops.moe, **call), self.expected(**call), call["x"].dtype)


experts_of = functools.cache(Experts)


@pytest.mark.parametrize("tokens", [0, 1, 2, 3, 5, 13, 101])
@pytest.mark.parametrize("sizes", [SMALL, LARGE])
@pytest.mark.parametrize("kind", [bfloat16, np.int8, float8])
def test_each_format_with_few_and_many_tokens(run, kind, sizes, tokens):
    experts = experts_of(kind, *sizes)
    experts.check(run, experts.call(tokens))


@pytest.mark.parametrize("kind", [bfloat16, np.int8, float8])
def test_skewed_experts_repeats_and_padding_never_read_an_unused_expert(run, kind):
    experts = Experts(kind, *SMALL)
    call = experts.call(300)
    ids = call["expert_ids"]
    ids[:] = 4, -1, -1
    ids[7], ids[8], ids[9], ids[20:25, 2] = (1, 4, 3), (4, 4, 4), -1, 3
    call["expert_weights"][ids == -1] = call["x"][9] = np.nan
    for x in experts.weights.values():
        if x is not None and x.dtype != np.int8:
            x[[0, 2, 5]] = np.nan
    experts.check(run, call)


def test_tokens_with_no_expert_at_all_give_zeros(run):
    call = experts_of(bfloat16, *SMALL).call(4)
    call["expert_ids"][:] = -1
    assert_equal(run(ops.moe, **call), np.zeros(call["x"].shape), bfloat16)


@pytest.mark.parametrize("limit", [0, 0.5, 1])
def test_the_limit_clamps_after_silu_and_zero_means_none(run, limit):
    experts = experts_of(np.float32, *SMALL)
    call = experts.call(13, np.float32)
    experts.check(run, call | {"limit": limit, "expert_ids": call["expert_ids"].astype(np.int64)})


def test_the_bits_do_not_depend_on_the_thread_count(threads):
    call = experts_of(bfloat16, *LARGE).call(40)
    threads(1)
    alone = ops.moe(**call)
    threads(5)
    assert_equal(ops.moe(**call), alone)


@pytest.mark.parametrize("bad", [2**31 - 1, EXPERTS, -2, -(2**31)])
def test_a_bad_expert_id_is_named(run, bad):
    call = experts_of(bfloat16, *SMALL).call(4)
    with pytest.raises(ValueError, match=f"expert_ids holds {bad}, but there are 6 experts"):
        run(ops.moe, **call | {"expert_ids": changed(call["expert_ids"], (2, 1), bad)})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"w_gate_up": random(EXPERTS, 21, 40, dtype=np.int8), "gate_up_scale": random(EXPERTS, 21)},
            "w_gate_up must have 2 x 21 rows",
        ),
        ({"down_scale": None}, "w_down is int8, so it needs down_scale"),
        ({"gate_up_scale": random(42)}, r"gate_up_scale must be \[6, 42, 1\]"),
        ({"expert_ids": random(4, TOP)}, "expert_ids must be int32 or int64"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ops.moe(**experts_of(np.int8, *SMALL).call(4) | changes)


def test_pytorch_tensors():
    torch, experts = pytest.importorskip("torch"), experts_of(float8, *SMALL)
    call = experts.call(5)
    out = ops.moe(**{name: to_torch(torch, x) for name, x in call.items()})
    assert out.dtype == torch.bfloat16
    assert_close(out.float().numpy().astype(bfloat16), experts.expected(**call), bfloat16)


def test_a_routed_layer_as_one_kernel_agrees_with_transformers(jit):
    torch = pytest.importorskip("torch")
    deepseek = pytest.importorskip("transformers.models.deepseek_v32.modeling_deepseek_v32")

    @jit
    def layer(x, w_router, bias, w_gate_up, w_down):
        routes = ops.moe_route(ops.linear(x, w_router), bias, topk=TOP, groups=4, topk_groups=2, scale=2.5)
        return ops.moe(x, w_gate_up, w_down, *routes)

    sizes = {"hidden_size": 40, "moe_intermediate_size": 21, "num_local_experts": 12, "n_group": 4}
    config = SimpleNamespace(
        **sizes,
        num_experts_per_tok=TOP,
        topk_group=2,
        routed_scaling_factor=2.5,
        norm_topk_prob=True,
        hidden_act="silu",
        _experts_implementation="eager",
    )
    router, experts = deepseek.DeepseekV32TopkRouter(config), deepseek.DeepseekV32Experts(config)
    weights = router.weight, router.e_score_correction_bias, experts.gate_up_proj, experts.down_proj
    x = torch.from_numpy(random(30, 40))
    with torch.no_grad():
        for w in weights:
            w.copy_(torch.from_numpy(random(*w.shape) / 6))
        _, shares, ids = router(x)
        assert_close(layer(x, *weights).numpy(), experts(x, ids, shares))


def expected_routes(logits, bias, topk, groups=1, topk_groups=None, scale=1, normalize=True):
    s = sigmoid(logits)
    ids = np.empty((len(s), topk), int)
    for t, biased in enumerate(s + (0 if bias is None else wide(bias))):
        members = np.arange(len(biased)).reshape(groups, -1)
        kept = np.argsort(-np.sort(biased[members])[:, -2:].sum(axis=1), kind="stable")[:topk_groups]
        allowed = np.sort(members[kept], axis=None)
        ids[t] = allowed[np.argsort(-biased[allowed], kind="stable")[:topk]]
    weights = np.take_along_axis(s, ids, axis=1)
    return ids, scale * weights / (weights.sum(axis=1, keepdims=True) + 1e-20 if normalize else 1)


DEEPSEEK = {"topk": 8, "groups": 8, "topk_groups": 4, "scale": 2.5}


@pytest.mark.parametrize("tokens", [0, 1, 50])
@pytest.mark.parametrize(
    ("experts", "dtype", "biased", "options"),
    [
        (256, np.float32, True, DEEPSEEK),
        (21, bfloat16, False, {"topk": 5, "normalize": False}),
        (5, np.float32, True, {"topk": 2, "groups": 5, "topk_groups": 3}),
    ],
)
def test_routing(run, experts, dtype, biased, options, tokens):
    logits, bias = random(tokens, experts, dtype=dtype), random(experts) / 4 if biased else None
    (ids, weights), expected = (
        run(ops.moe_route, logits, bias, **options),
        expected_routes(logits, bias, **options),
    )
    assert_equal(ids, expected[0], np.int32)
    assert_close(weights, expected[1])


def test_dropped_groups_lose_even_to_experts_with_a_bias_of_minus_infinity(run):
    bias = np.full(256, -np.inf, np.float32)
    bias[128::32] = bias[129::32] = -3
    bias[0] = 9  # the best expert, whose group has no second
    ids, _ = run(ops.moe_route, random(3, 256), bias, **DEEPSEEK)
    assert_equal(np.sort(ids), np.tile(np.flatnonzero(bias == -3), (3, 1)))


def test_nan_logits_come_last_and_give_distinct_valid_experts(run):
    logits = np.full((3, 256), np.nan, np.float32)
    logits[1, [200, 201]] = 1, 2
    logits[2] = changed(random(256), slice(0, None, 2), np.nan)
    ids, weights = run(ops.moe_route, logits, np.zeros(256, np.float32), **DEEPSEEK)
    assert_equal(ids[:2], [range(8), [201, 200, *range(6)]])
    expected = expected_routes(np.nan_to_num(logits[2:], nan=-np.inf), None, **DEEPSEEK)
    assert_equal(ids[2:], expected[0])
    assert_close(weights[2:], expected[1])
    assert_equal(run(ops.moe_route, logits[:1, :4], topk=2)[0], [[0, 1]])


def test_scores_that_underflow_give_weights_of_zero(run):
    _, weights = run(ops.moe_route, np.full((1, 256), -np.inf, np.float32), random(256), **DEEPSEEK)
    assert_close(weights + 1, np.ones((1, 8)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": 5}, "12 experts do not make 5 equal groups"),
        ({"groups": 0}, "groups must be a positive integer, not 0"),
        ({"topk": 2.0}, "topk must be a positive integer, not 2.0"),
        ({"groups": 3, "topk_groups": 4}, "topk_groups is 4, but there are 3 groups"),
        ({"groups": 3, "topk_groups": 1}, "topk is 8, but there are 4 experts to choose from"),
    ],
)
def test_bad_routing_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ops.moe_route(random(2, 12), **options)
