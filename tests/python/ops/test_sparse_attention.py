import numpy as np
import pytest

import tilewright as tw
from ops.batches import Requests, changed, i32
from support import assert_close, assert_equal, bfloat16, f32, float8, random
from tilewright.bench.workloads import reference
from tilewright.ops import sparse_attention

HEADS, SIZE, VALUE, TOP, SCALE = 5, 40, 33, 150, 0.2


def paged_call(requests, dtype=bfloat16, cache_dtype=bfloat16):
    kv, kv_scale = requests.cache(SIZE, cache_dtype)
    rng, indices = np.random.default_rng(0), np.empty((requests.tokens, TOP), np.int32)
    for b, mine, _ in requests:
        indices[mine] = rng.integers(-requests.lengths[b] // 2 - 1, requests.lengths[b], indices[mine].shape)
    return {
        "q": random(requests.tokens, HEADS, SIZE, dtype=dtype),
        "kv": kv,
        "indices": np.maximum(indices, -1),
        "scale": SCALE,
        "v_dim": VALUE,
        "cu_seqlens_q": requests.starts,
        "block_table": requests.table,
        "kv_scale": kv_scale,
        "return_lse": True,
    }


@pytest.mark.parametrize(
    ("dtype", "cache_dtype"),
    [
        (bfloat16, bfloat16),
        (np.float16, np.float16),
        (np.float32, np.float32),
        (bfloat16, np.int8),
        (bfloat16, float8),
        (np.float32, np.int8),
    ],
)
@pytest.mark.parametrize("batch", [([1, 0, 9, 2, 3], [700, 20, 37, 0, 1]), ([0], [4]), ([], [])])
def test_a_paged_batch(run, batch, dtype, cache_dtype):
    requests = Requests(*batch)
    call = paged_call(requests, dtype, cache_dtype)
    out, lse = run(sparse_attention, **call)
    assert out.shape == (requests.tokens, HEADS, VALUE)
    for b, mine, _ in requests:
        kv = requests.sequence(b, call["kv"], call["kv_scale"])
        expected = reference.attention(call["q"][mine], kv, call["indices"][mine], SCALE, VALUE)
        assert_close(out[mine], expected[0], dtype, tolerance=1e-5 if dtype == np.float32 else None)
        assert_close(lse[mine], expected[1])


def test_the_models_row_size_with_logits_that_would_overflow(run):
    q, kv = random(2, 16, 576, dtype=bfloat16), random(900, 576, dtype=bfloat16)
    indices = np.random.default_rng(0).permutation(900)[:600].reshape(2, 300)
    for scale in (0.04, 5.0):
        expected, _ = reference.attention(q, kv, indices, scale, 512)
        assert_close(run(sparse_attention, q, kv, indices, scale=scale), expected, bfloat16)


def test_padding_needs_no_pages_at_all(run):
    call = paged_call(Requests([2], [0]))
    out, _ = run(sparse_attention, **call | {"kv": call["kv"][:0], "block_table": call["block_table"][:, :0]})
    assert_equal(out, np.zeros((2, HEADS, VALUE)))


def mean_of(run, values, *rows):
    indices = np.array([[-1] * (130 - len(row)) + row for row in rows], np.int32)
    q, kv = np.zeros((len(rows), 1, 1), np.float32), f32(*values).reshape(-1, 1)
    return map(np.ravel, run(sparse_attention, q, kv, indices, scale=1.0, v_dim=1, return_lse=True))


def test_leading_padding_and_a_query_with_no_keys(run):
    out, lse = mean_of(run, [10, 20, 30], [1, 2], [])
    assert_equal(out, [25, 0])
    assert_close(lse, [np.log(2), -np.inf])


def test_rows_that_are_not_named_are_not_read(run):
    out, _ = mean_of(run, [np.nan, 4, 8, np.nan], [1, -1, 2])
    assert_equal(out, [6])


@pytest.mark.parametrize("index", [3, -2, 2**31 - 1])
def test_a_bad_index_into_one_sequence_is_named(run, index):
    with pytest.raises(ValueError, match=f"indices holds {index},"):
        mean_of(run, [10, 20, 30], [1, index])


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("indices", (0, 5), 40),
        ("indices", (2, 149), -2),
        ("indices", (1, 0), -(2**31)),
        ("block_table", (0, 1), 2**31 - 1),
        ("block_table", (0, 2), 2**29),  # its first slot is 0 in 32 bits
        ("block_table", (1, 0), -1),  # its last slot is -1
        ("block_table", (1, 0), 8),
        ("cu_seqlens_q", 1, 77),
        ("cu_seqlens_q", 2, 2),
    ],
)
def test_a_bad_value_in_use_is_named(run, name, index, value):
    call = paged_call(Requests([2, 1], [30, 9]))
    with pytest.raises(ValueError, match=rf"{name} .*(?<!\d){value}\b"):
        run(sparse_attention, **call | {name: changed(call[name], index, value)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"v_dim": 41}, "v_dim must be from 1 to the 40 items of a row, not 41"),
        ({"cu_seqlens_q": None}, "go together"),
        ({"cu_seqlens_q": i32(0, 3)}, "cu_seqlens_q must have"),
        ({"indices": random(3, TOP)}, "indices must be int32 or int64, not float32"),
        ({"q": random(3, HEADS, SIZE, dtype=np.int8)}, "q must be .* not int8"),
        ({"kv_scale": random(8, 8)}, "kv is bfloat16, but kv_scale goes with int8 and FP8"),
    ],
)
def test_arguments_that_do_not_fit_are_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sparse_attention.interpret(**paged_call(Requests([2, 1], [30, 9])) | change)


def test_indexer_and_attention_inside_a_users_kernel(jit):
    @jit
    def kernel(q, kv, weights):
        indices = tw.ops.lightning_indexer(q, kv, weights, topk=8)
        return tw.ops.sparse_attention(q, kv, indices, scale=SCALE, v_dim=VALUE) + 1, indices

    q, kv, weights = random(20, HEADS, SIZE), random(24, SIZE), random(20, HEADS)
    out, indices = kernel(q, kv, weights)
    assert reference.selection_error(indices, reference.scores(q, kv, weights, np.arange(5, 25))) < 1e-5
    assert_close(out, reference.attention(q, kv, indices, SCALE, VALUE)[0] + 1)
