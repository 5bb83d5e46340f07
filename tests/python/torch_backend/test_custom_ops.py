from typing import Annotated

import pytest
import torch
from torch.library import opcheck

import tilewright as tw
from tilewright import Tensor
from tilewright.torch import coverage, custom_op
from tilewright.torch.compiler import backend


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def library_samples():
    t, hidden, heads, rank, latent, turned, plain, size = 5, 16, 2, 8, 8, 4, 4, 8
    x, frequencies = normal(t, hidden), normal(turned // 2).double()
    mla = {
        "q_a_proj": normal(rank, hidden),
        "q_a_norm": normal(rank),
        "q_b_proj": normal(heads * (plain + turned), rank),
        "kv_a_proj": normal(latent + turned, hidden),
        "kv_a_norm": normal(latent),
        "kv_b_proj": normal(heads * 2 * plain, latent),
        "kv_cache": normal(9, latent + turned),
        "heads": heads,
    }
    index = {
        "q_proj": normal(heads * size, rank),
        "k_proj": normal(size, hidden),
        "k_norm": normal(size),
        "k_norm_bias": normal(size),
        "weights_proj": normal(heads, hidden),
        "k_cache": normal(9, size),
    }
    q = normal(t, heads, size)
    delta = {"q": q, "k": q + 1, "v": q - 1, "g": -q.abs(), "beta": normal(t, heads).sigmoid()}
    slots = ints(0, 2, 4, 1, 5)
    gated = {**delta, "g": -normal(t, heads).abs()}
    mamba2 = {"x": q, "dt": normal(t, heads).abs(), "a": -normal(heads).abs(), "b": q, "c": -q, "d": None}
    scan = {"x": x, "dt": x.abs(), "a": -normal(hidden, size).abs(), "b": q[:, 0], "c": q[:, 1], "d": None}
    requests = {"cu_seqlens_q": ints(0, 2, t), "seqlens_k": ints(4, 3)}
    return {
        "compress": {
            "kv": x,
            "gate": -x,
            "bias": normal(2, hidden),
            "tails": normal(3, 2, 2 * hidden),
            "slots": ints(2, 0),
            **requests,
        },
        "compressed_attention": {
            "q": q,
            "kv": normal(t, size),
            "window": 3,
            "recent": normal(3, 3, size),
            "slots": ints(2, 0),
            **requests,
        },
        "compressed_indexer": {"q": q, "k": normal(2, size), "weights": q[..., 0], "ratio": 2, "topk": 1},
        "store_entries": {
            "entries": x,
            "cache": normal(2, 4, hidden),
            "ratio": 2,
            "block_table": ints(1, 0)[:, None],
            **requests,
        },
        "hyper_connection": {"streams": q, "weight": normal(8, 16), "base": normal(8), "scale": normal(3)},
        "gated_delta": gated,
        "gated_delta_step": {**gated, "states": normal(6, heads, size, size), "slots": slots},
        "mamba2": mamba2,
        "mamba2_step": {**mamba2, "states": normal(6, heads, size, size), "slots": slots},
        "selective_scan": scan,
        "selective_scan_step": {**scan, "states": normal(6, size, hidden), "slots": slots},
        "attention": {"q": q, "k": normal(9, 1, size), "v": normal(9, 1, 4)},
        "causal_conv": {"x": x, "weight": normal(hidden, 4), "cu_seqlens": ints(0, 2, t)},
        "causal_conv_step": {
            "x": x,
            "weight": normal(hidden, 4),
            "states": normal(6, 3, hidden),
            "slots": slots,
        },
        "gated_rms_norm": {"x": x, "gate": -x, "weight": normal(hidden)},
        "hadamard": {"x": x},
        "indexer_attention": {"x": x, **mla, **index, "frequencies": frequencies, "scale": 0.3, "topk": 4},
        "indexer_prolog": {"x": x, "q_latent": normal(t, rank), **index, "frequencies": frequencies},
        "kda": delta,
        "kda_gate": {"x": q, "a_log": normal(heads), "dt_bias": normal(heads, size), "lower_bound": -5.0},
        "kda_step": {**delta, "states": normal(6, heads, size, size), "slots": slots},
        "latent_attention": {"q": q, "kv": normal(9, 6), "kv_b_proj": normal(heads * size, 4)},
        "layer_norm": {"x": x, "weight": normal(hidden), "eps": 1e-5},
        "lightning_indexer": {"q": q, "k": normal(9, size), "weights": normal(t, heads), "topk": 4},
        "linear": {"x": x, "w": normal(7, hidden), "bias": normal(7)},
        "mla_prolog": {"x": x, **mla, "frequencies": frequencies},
        "moe": {
            "x": x,
            "w_gate_up": normal(6, 8, hidden),
            "w_down": normal(6, hidden, 4),
            "expert_ids": slots[:, None],
            "expert_weights": normal(t, 1),
        },
        "moe_route": {"logits": x, "topk": 3},
        "quantize": {"x": x, "dtype": torch.int8},
        "rms_norm": {"x": x, "weight": normal(hidden)},
        "rope": {"x": q, "positions": slots, "frequencies": frequencies, "layout": "half"},
        "sparse_attention": {
            "q": q,
            "kv": normal(9, size),
            "indices": slots.expand(t, 5),
            "scale": 0.3,
            "v_dim": 4,
        },
    }


@pytest.mark.parametrize(
    "name", sorted(set(tw.ops.__all__) - {"Recurrence", "rope_frequencies", "yarn_softmax_scale"})
)
def test_a_library_operator_passes_opcheck_and_gives_the_kernels_result(name, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CHECK", "1")  # for the interpreter: the operators' own tests compile them
    operator = getattr(torch.ops.tilewright, name).default
    opcheck(operator, (), library_samples()[name])
    flags = {"sparse_attention": {"return_lse": True}, "indexer_attention": {"return_indices": True}}.get(
        name, {}
    )
    ours, theirs = library_samples()[name], library_samples()[name]
    torch.testing.assert_close(operator(**ours), getattr(tw.ops, name)(**theirs, **flags), rtol=0, atol=0)
    for key, value in ours.items():
        assert not isinstance(value, torch.Tensor) or torch.equal(value, theirs[key])


@tw.jit(dynamic="t")
def every_other(x: Annotated[Tensor, "t d"], extra: tw.Int, scale=2.0, dtype=tw.float32):
    return tw.concatenate([x[::2] * scale, tw.zeros((extra, x.shape[1]))]).astype(dtype)


@tw.jit
def accumulate(total, x) -> None:
    total += x


def test_one_call_makes_a_users_kernel_an_operator():
    operator = custom_op(every_other)
    assert operator is torch.ops.tilewright_user.every_other.default
    opcheck(operator, (normal(7, 4), 3))
    x = normal(7, 4)
    assert torch.equal(
        operator(x, 1, 3.0, torch.float64), torch.cat([x[::2] * 3, torch.zeros(1, 4)]).double()
    )


def test_a_default_may_be_one_that_a_schema_cannot_spell():
    @tw.jit
    def limit(x, low: float = -torch.inf, high: tw.Float = torch.inf, tiny=1e-320, fill=torch.nan):
        return tw.where(x == 0, fill, x.clip(low, high) + tiny)

    operator, x = custom_op(limit), torch.tensor([-torch.inf, 0, 3])
    torch.testing.assert_close(operator(x), torch.tensor([-torch.inf, torch.nan, 3]), equal_nan=True)
    assert operator(x, high=2.0, fill=1.0).tolist() == [-torch.inf, 1, 2]


def test_a_tuple_of_any_length_becomes_a_list():
    @tw.jit
    def powers(x, count: int) -> tuple[Tensor, ...]:
        return tuple(x ** (n + 1) for n in range(count))

    operator, x = custom_op(powers), normal(4)
    opcheck(operator, (x, 3))
    torch.testing.assert_close(operator(x, 3), [x, x**2, x**3])
    torch.testing.assert_close(operator(x, 1), [x])
    with pytest.raises(TypeError, match="must know how many results"):
        custom_op(powers, mutates="x")


def test_it_stays_whole_in_one_graph_for_every_size():
    operator, graphs = custom_op(every_other, "example::every_other"), []

    def counting(*arguments):
        graphs.append(arguments)
        return backend(*arguments)

    def model(x):
        return operator(x.exp(), 2).sum(0)

    compiled = torch.compile(model, backend=counting, dynamic=True, fullgraph=True)
    for rows in (7, 12, 30):
        x = normal(rows, 4)
        torch.testing.assert_close(compiled(x), (2 * x.double().exp()[::2]).sum(0).float())
    assert len(graphs) == 1
    assert coverage(model, x).compiled == 3


def test_a_write_is_declared_and_survives_compilation():
    operator = custom_op(accumulate, mutates="total")
    opcheck(operator, (normal(5), normal(5)))

    @torch.compile(backend=backend, fullgraph=True)
    def twice(total, x):
        operator(total, x)
        operator(total, x)

    total = torch.ones(5)
    twice(total, torch.arange(5.0))
    assert total.tolist() == [1, 3, 5, 7, 9]


def test_a_schema_that_would_lie_is_refused_before_anything_is_written():
    total = torch.ones(5)
    with pytest.raises(ValueError, match=r"writes to 'total': list that in custom_op's mutates="):
        custom_op(accumulate)(total, torch.ones(5))
    assert total.tolist() == [1] * 5
    with pytest.raises(TypeError, match=r"2 results.*tuple\[Tensor, Tensor\]"):
        custom_op(tw.jit(lambda x: (x, x)), "example::pair")(total)


def test_a_tensor_that_needs_a_gradient_is_refused():
    x, weight = normal(3, 8), normal(8).requires_grad_()
    with pytest.raises(ValueError, match="'weight' requires grad"):
        torch.ops.tilewright.rms_norm(x, weight)
    with pytest.raises(Exception, match="'weight' requires grad"):
        torch.compile(torch.ops.tilewright.rms_norm, backend=backend, fullgraph=True)(x, weight)
    with torch.no_grad():
        assert torch.ops.tilewright.rms_norm(x, weight).shape == (3, 8)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((print,), {}, TypeError, "decorate the function with tw.jit"),
        ((accumulate, "sum"), {}, ValueError, "my_library::my_operator"),
        ((accumulate, "tilewright::linear"), {}, ValueError, "namespace of your own"),
        (
            (accumulate,),
            {"mutates": "totl"},
            ValueError,
            "'totl', but the tensors of accumulate are total, x",
        ),
        (
            (tw.jit(lambda x, axes=(0, 1): x), "example::axes"),
            {},
            TypeError,
            "cannot pass the parameter 'axes'",
        ),
    ],
)
def test_mistakes_are_named(arguments, options, error, message):
    with pytest.raises(error, match=message):
        custom_op(*arguments, **options)
