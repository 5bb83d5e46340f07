"""The prologs, alone and in the whole layer."""

import numpy as np
import pytest

import tilewright as tw
from ops.batches import Requests, changed, dequantized, is_quantized
from support import assert_close, assert_equal, bfloat16, float8, random, wide
from tilewright import ops
from tilewright.bench.workloads import reference

HIDDEN, HEADS, RANK, LATENT, PLAIN, ROTATED, VALUE = 40, 3, 24, 20, 10, 8, 6
INDEX_HEADS, INDEX_SIZE, TOP, SCALE = 8, 16, 12, 0.2
FREQUENCIES = 50.0 ** -np.linspace(0, 1, ROTATED // 2)
MLA = {
    "q_a_proj": (RANK, HIDDEN),
    "q_a_norm": (RANK,),
    "q_b_proj": (HEADS * (PLAIN + ROTATED), RANK),
    "kv_a_proj": (LATENT + ROTATED, HIDDEN),
    "kv_a_norm": (LATENT,),
    "kv_b_proj": (HEADS * (PLAIN + VALUE), LATENT),
}
INDEXER = {
    "q_proj": (INDEX_HEADS * INDEX_SIZE, RANK),
    "k_proj": (INDEX_SIZE, HIDDEN),
    "k_norm": (INDEX_SIZE,),
    "k_norm_bias": (INDEX_SIZE,),
    "weights_proj": (INDEX_HEADS, HIDDEN),
}
# Decode, no queries, prefill from nothing, draft tokens across a page's end, and a later chunk of a prefill.
MIXED = [1, 0, 19, 4, 7], [90, 11, 19, 34, 60]
TYPES = [(np.float32, np.float32), (bfloat16, bfloat16), (bfloat16, np.int8), (np.float32, float8)]
TOLERANCES = {np.float32: 1e-5, bfloat16: 2e-2, np.int8: 3e-2, float8: 8e-2}


def weights_of(shapes, dtype=np.float32):
    return {
        name: (random(*shape, seed=len(name)) / (np.sqrt(shape[1]) if shape[1:] else 1)).astype(dtype)
        for name, shape in shapes.items()
    }


def layer_of(dtype, **options):
    return reference.Layer(weights_of(MLA | INDEXER, dtype), HEADS, FREQUENCIES, **options)


def layer_call(requests, dtype=np.float32, cache_dtype=np.float32):
    kv_cache, kv_scale = requests.cache(LATENT + ROTATED, cache_dtype)
    k_cache, k_scale = requests.cache(INDEX_SIZE, cache_dtype)
    return {
        "x": random(requests.tokens, HIDDEN, dtype=dtype),
        **weights_of(MLA | INDEXER, dtype),
        "kv_cache": kv_cache,
        "kv_scale": kv_scale,
        "k_cache": k_cache,
        "k_scale": k_scale,
        "heads": HEADS,
        "frequencies": FREQUENCIES,
        "scale": SCALE,
        "topk": TOP,
        "return_indices": True,
        **requests.arguments,
    }


def spread(x, cache_dtype):
    signs = (-1.0) ** np.bitwise_count(np.arange(INDEX_SIZE)[:, None] & np.arange(INDEX_SIZE))
    return x @ signs / np.sqrt(INDEX_SIZE) if is_quantized(cache_dtype) else x


def assert_written(requests, cache, before, expected, tolerance):
    """The new tokens' rows are `expected`, and no other has changed."""
    after = dequantized(*cache)
    for b, mine, positions in requests:
        slots = tuple(index[positions] for index in requests.slots(b))
        assert_close(after[slots], expected[mine], np.float64, tolerance)
        after[slots] = before[slots]
    assert_equal(after, before)


def positions_of(requests):
    return np.concatenate([np.arange(0), *(positions for _, _, positions in requests)])


@pytest.mark.parametrize(
    ("dtype", "cache_dtype", "layout"), [(np.float32, np.float32, "half"), (bfloat16, np.int8, "interleaved")]
)
def test_mla_prolog(run, dtype, cache_dtype, layout):
    requests, layer = Requests(*MIXED), layer_of(dtype, layouts=(layout, layout))
    x, positions = random(requests.tokens, HIDDEN, dtype=dtype), positions_of(requests)
    cache = requests.cache(LATENT + ROTATED, cache_dtype)
    before = dequantized(*cache)
    options = {"heads": HEADS, "frequencies": FREQUENCIES, "kv_scale": cache[1], "rope_layout": layout}
    q, latent = run(
        ops.mla_prolog, x, *weights_of(MLA, dtype).values(), cache[0], **options, **requests.arguments
    )
    assert_close(latent, layer.latent(x), dtype)
    assert_close(q, layer.queries(x, positions), dtype, TOLERANCES[dtype])
    assert_written(requests, cache, before, layer.cached(x, positions)[0], TOLERANCES[cache_dtype])


@pytest.mark.parametrize(
    ("dtype", "cache_dtype", "layout"), [(np.float32, np.float32, "interleaved"), (bfloat16, float8, "half")]
)
def test_indexer_prolog(run, dtype, cache_dtype, layout):
    requests, layer = Requests(*MIXED), layer_of(dtype, layouts=(layout, layout))
    x, positions = random(requests.tokens, HIDDEN, dtype=dtype), positions_of(requests)
    cache, tolerance = requests.cache(INDEX_SIZE, cache_dtype), TOLERANCES[cache_dtype]
    before, inputs = (
        dequantized(*cache),
        (x, layer.latent(x).astype(dtype), *weights_of(INDEXER, dtype).values()),
    )
    options = {"frequencies": FREQUENCIES, "k_scale": cache[1], "rope_layout": layout}
    q, weights = run(ops.indexer_prolog, *inputs, cache[0], **options, **requests.arguments)
    assert (q.dtype, weights.dtype) == (cache_dtype, np.float32)
    right_q, right_weights = layer.indexer_queries(x, positions)
    expected = dequantized(spread(right_q, cache_dtype), right_weights)
    assert_close(dequantized(q, weights), expected, np.float64, tolerance)
    assert_written(requests, cache, before, spread(layer.cached(x, positions)[1], cache_dtype), tolerance)


@pytest.mark.parametrize(("dtype", "cache_dtype"), TYPES)
@pytest.mark.parametrize("batch", [MIXED, ([0], [3])])
def test_prefill_decode_and_draft_tokens_in_one_batch(run, batch, dtype, cache_dtype):
    requests, layer, tolerance = Requests(*batch), layer_of(dtype), TOLERANCES[cache_dtype]
    call = layer_call(requests, dtype, cache_dtype)
    x, kv, k = call["x"], (call["kv_cache"], call["kv_scale"]), (call["k_cache"], call["k_scale"])
    before = dequantized(*kv), dequantized(*k)
    out, indices = run(ops.indexer_attention, **call)

    rows, keys = layer.cached(x, positions_of(requests))
    assert_written(requests, kv, before[0], rows, tolerance)
    assert_written(requests, k, before[1], spread(keys, cache_dtype), tolerance)
    for b, mine, positions in requests:
        q_index, weights = layer.indexer_queries(x[mine], positions)
        scores = reference.scores(
            spread(q_index, cache_dtype), requests.sequence(b, *k), weights, positions + 1
        )
        assert reference.selection_error(indices[mine], scores) < tolerance
        q = layer.queries(x[mine], positions)
        expected, _ = reference.attention(q, requests.sequence(b, *kv), indices[mine], SCALE, LATENT)
        assert_close(out[mine], expected, dtype, TOLERANCES[dtype])


def test_one_sequence_needs_no_pages(run):
    requests = Requests([5], [40])
    paged = layer_call(requests)
    plain = paged | dict.fromkeys(requests.arguments)
    plain |= {name: paged[name][requests.slots(0)] for name in ("kv_cache", "k_cache")}
    out, indices = run(ops.indexer_attention, **plain)
    paged_out, paged_indices = run(ops.indexer_attention, **paged)
    assert_equal(indices, paged_indices)
    assert_close(out, paged_out)
    assert_close(plain["kv_cache"], paged["kv_cache"][requests.slots(0)])


@pytest.mark.parametrize("paged", [True, False])
def test_a_prompt_in_pieces_gives_what_it_does_whole(monkeypatch, paged):
    requests = Requests(*MIXED) if paged else Requests([11], [40])

    def results(kernel):
        call = layer_call(requests)
        if not paged:
            call |= dict.fromkeys(requests.arguments)
            call |= {name: call[name][requests.slots(0)] for name in ("kv_cache", "k_cache")}
        return *kernel.interpret(**call), call["kv_cache"], call["k_cache"]

    whole = results(ops.indexer_attention)
    monkeypatch.setattr("tilewright.ops._layer._TOKENS_AT_ONCE", 3)
    in_pieces = results(tw.jit(ops.indexer_attention.__wrapped__, dynamic="t n b b1 width"))
    for found, expected in zip(in_pieces, whole, strict=True):
        assert_equal(found, expected)


def test_a_request_reads_a_prefix_that_a_later_piece_of_the_call_writes(monkeypatch):
    monkeypatch.setattr("tilewright.ops._layer._TOKENS_AT_ONCE", 3)
    call = layer_call(Requests([2, 10], [10, 10]))
    call["block_table"][0, 0] = call["block_table"][1, 0]
    call["x"][:2] = call["x"][-2:]
    out, _ = tw.jit(ops.indexer_attention.__wrapped__, dynamic="t n b b1 width").interpret(**call)
    assert_equal(out[:2], out[-2:])


def test_positions_and_a_gain_change_only_the_rotation():
    x, positions, cache = (
        random(5, HIDDEN),
        np.array([7, 0, 900, 3, 3]),
        np.zeros((5, LATENT + ROTATED), np.float32),
    )
    options = {"heads": HEADS, "frequencies": FREQUENCIES, "positions": positions, "rope_gain": 1.5}
    q, _ = ops.mla_prolog.interpret(x, *weights_of(MLA).values(), cache, **options)
    layer, gains = layer_of(np.float32), np.repeat([1, 1.5], [LATENT, ROTATED])
    assert_close(q, layer.queries(x, positions) * gains)
    assert_close(cache, layer.cached(x, positions)[0] * gains)


def test_the_workspace_stops_growing_with_the_prompt():
    def workspace(tokens):
        prepared = ops.indexer_attention._prepare(**layer_call(Requests([tokens], [tokens])))
        return prepared.estimate(prepared.plan()).workspace

    assert workspace(8000) < 1.1 * workspace(2000)


def test_pytorch_caches_with_gaps_between_pages_are_written_in_place(run):
    torch, call = pytest.importorskip("torch"), layer_call(Requests(*MIXED))
    pools = {name: np.stack([call[name]] * 2, axis=1) for name in ("kv_cache", "k_cache")}
    views = {name: torch.from_numpy(pool)[:, 1] for name, pool in pools.items()}
    out, _ = run(ops.indexer_attention, **call | views)
    for name, pool in pools.items():
        assert_equal(pool[:, 0], call[name])
    assert_close(out.numpy(), run(ops.indexer_attention, **call)[0])
    for name, pool in pools.items():
        assert_close(pool[:, 1], call[name])


@pytest.mark.parametrize(("name", "index", "value"), [("block_table", (0, 11), -1), ("seqlens_k", 3, 3)])
def test_a_bad_value_in_use_is_named(run, name, index, value):
    call = layer_call(Requests(*MIXED))
    with pytest.raises(ValueError, match=f"{name} holds {value},"):
        run(ops.indexer_attention, **call | {name: changed(call[name], index, value)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"heads": 5}, "the weights do not fit heads=5"),
        ({"frequencies": FREQUENCIES[:3]}, "kv_a_proj must have 20 rows and 2 for each"),
        ({"q_proj": random(100, RANK)}, "q_proj must have 8 x 16 rows"),
        (
            {"q_a_proj": random(RANK, HIDDEN, dtype=float8)},
            "q_a_proj is float8_e4m3fn, so it needs q_a_proj_scale",
        ),
        ({"k_cache": random(3, 8, INDEX_SIZE)}, "k_cache: dimension n is 3 at axis 0, but 32 in kv_cache"),
        ({"k_cache": random(32, 4, INDEX_SIZE)}, "k_cache must have the rows and pages of kv_cache"),
    ],
)
def test_arguments_that_do_not_fit_are_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ops.indexer_attention.interpret(**layer_call(Requests(*MIXED)) | change)


@pytest.fixture(scope="module")
def transformers_layer():
    """What the attention of a one-layer model takes, selects and gives for 50 tokens, and its weights."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    yarn = {"factor": 40.0, "original_max_position_embeddings": 4096, "mscale": 1.0, "mscale_all_dim": 1.0}
    config = transformers.DeepseekV32Config(
        vocab_size=4,
        num_hidden_layers=1,
        hidden_size=HIDDEN,
        intermediate_size=4,
        num_attention_heads=HEADS,
        num_key_value_heads=HEADS,
        v_head_dim=VALUE,
        q_lora_rank=RANK,
        kv_lora_rank=LATENT,
        qk_nope_head_dim=PLAIN,
        qk_rope_head_dim=ROTATED,
        index_n_heads=INDEX_HEADS,
        index_head_dim=INDEX_SIZE,
        index_topk=TOP,
        rope_parameters={"rope_type": "yarn", "rope_theta": 10000.0, **yarn},
        attn_implementation="eager",
    )
    model, weights = transformers.DeepseekV32Model(config).eval(), weights_of(MLA | INDEXER)
    names = (
        "q_a_proj q_a_layernorm q_b_proj kv_a_proj_with_mqa kv_a_layernorm kv_b_proj indexer.wq_b indexer.wk"
    )
    names = [f"{name}.weight" for name in names.split()]
    names += ["indexer.k_norm.weight", "indexer.k_norm.bias", "indexer.weights_proj.weight"]
    layer, seen = model.layers[0], {}
    layer.input_layernorm.register_forward_hook(lambda _, __, out: seen.update(x=out[0]))
    layer.self_attn.indexer.register_forward_hook(lambda _, __, out: seen.update(indices=out[0]))
    layer.self_attn.o_proj.register_forward_hook(lambda _, inputs, __: seen.update(values=inputs[0][0]))
    with torch.no_grad():
        for name, weight in zip(names, weights.values(), strict=True):
            layer.self_attn.get_parameter(name).copy_(torch.from_numpy(weight))
        model(inputs_embeds=torch.from_numpy(random(1, 50, HIDDEN)), use_cache=False)
    return {name: tensor.numpy() for name, tensor in seen.items()}


def test_a_prefill_then_decoding_agree_with_transformers(run, transformers_layer):
    x, indices, values = (transformers_layer[name] for name in ("x", "indices", "values"))
    call = layer_call(Requests([50], [50]))
    call["kv_cache"][...] = call["k_cache"][...] = np.nan
    call["frequencies"] = run(ops.rope_frequencies, ROTATED, factor=40)
    call["scale"] = ops.yarn_softmax_scale(PLAIN + ROTATED, 40)
    up = wide(call["kv_b_proj"]).reshape(HEADS, PLAIN + VALUE, LATENT)[:, PLAIN:]
    for start, stop in [(0, 30), (30, 45), (45, 46), (46, 50)]:
        step = Requests([stop - start], [stop])
        changes = {"x": x[start:stop], "cu_seqlens_q": step.starts, "seqlens_k": step.lengths}
        out, chosen = run(ops.indexer_attention, **call | changes)
        assert_equal(np.sort(chosen), np.sort(indices[start:stop]))
        projected = np.einsum("thc,hvc->thv", out, up).reshape(len(out), -1)
        assert_close(values[start:stop], projected, tolerance=2e-5)
