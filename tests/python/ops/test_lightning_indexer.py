import numpy as np
import pytest

from ops.batches import Requests, changed, dequantized, i32, is_quantized, random_scales
from support import assert_equal, bfloat16, f32, float8, random, type_name
from tilewright.bench.workloads import reference
from tilewright.ops import lightning_indexer

pytestmark = pytest.mark.filterwarnings("ignore:kernel .* has been specialised")

HEADS, SIZE, TOP = 3, 24, 16
BATCHES = {
    "mixed": ([1, 0, 37, 3, 0, 9], [150, 20, 37, 16, 0, 200]),
    "decode": ([1, 1, 1], [1, 17, 1000]),
    "no queries": ([0, 0], [5, 0]),
    "no requests": ([], []),
}


def assert_selects(indices, scores):
    assert indices.dtype == np.int32
    assert reference.selection_error(indices, scores) < 1e-5
    assert all((np.diff(row[row >= 0]) > 0).all() for row in indices)


def paged_call(requests, dtype=bfloat16):
    k, k_scale = requests.cache(SIZE, dtype)
    return {
        "q": random(requests.tokens, HEADS, SIZE, dtype=dtype),
        "k": k,
        "weights": random(requests.tokens, HEADS),
        "q_scale": random_scales(requests.tokens, HEADS, dtype=dtype) if is_quantized(dtype) else None,
        "k_scale": k_scale,
        "topk": TOP,
        **requests.arguments,
    }


def assert_paged_selects(indices, requests, call):
    assert indices.shape == (requests.tokens, TOP)
    q = dequantized(call["q"], call["q_scale"])
    for b, mine, positions in requests:
        lengths = positions + 1 if call.get("causal", True) else np.full_like(positions, requests.lengths[b])
        k = requests.sequence(b, call["k"], call["k_scale"])
        assert_selects(indices[mine], reference.scores(q[mine], k, call["weights"][mine], lengths))


@pytest.mark.parametrize("dtype", [bfloat16, np.float16, np.float32, np.int8, float8], ids=type_name)
@pytest.mark.parametrize("batch", BATCHES)
def test_a_paged_batch(run, batch, dtype):
    requests = Requests(*BATCHES[batch])
    call = paged_call(requests, dtype)
    assert_paged_selects(run(lightning_indexer, **call), requests, call)


def test_without_causality_every_query_sees_every_key(run):
    requests = Requests([5, 2, 4], [3, 0, 90], page=5)
    call = {**paged_call(requests), "causal": False}
    assert_paged_selects(run(lightning_indexer, **call), requests, call)


@pytest.mark.parametrize(("heads", "size"), [(1, 1), (2, 64), (3, 24), (32, 64)])
def test_one_sequence_with_any_heads(run, heads, size):
    for tokens, keys in [(7, 300), (40, 40), (0, 9), (0, 0)]:
        q, k, w = random(tokens, heads, size), random(keys, size, seed=1), random(tokens, heads, seed=2)
        scores = reference.scores(q, k, w, np.arange(keys - tokens, keys) + 1)
        assert_selects(run(lightning_indexer, q, k, w, topk=TOP), scores)


def test_ties_go_to_the_earliest_keys(run):
    k = changed(np.zeros((5000, 1), np.float32), 4321, 1)
    indices = run(lightning_indexer, f32([[1]]), k, f32([1]))
    assert_equal(indices, [[*range(2047), 4321]])


def test_near_ties_are_kept_apart(run):
    k = (1 + np.arange(6000) * 2.0**-23).astype(np.float32)[:, None]
    assert_equal(run(lightning_indexer, f32([[1]]), k, f32([1]), topk=TOP), [range(6000 - TOP, 6000)])


def test_negative_and_nan_scores_are_still_keys(run):
    indices = run(lightning_indexer, f32([[1]], [[1]]), f32([3], [np.nan], [2]), f32([-1], [-1]), topk=TOP)
    assert_equal(indices[:, :4], [[0, 1, -1, -1], [0, 1, 2, -1]])


def test_the_result_does_not_depend_on_the_threads(threads):
    call, results = paged_call(Requests([1, 0, 70, 2], [9000, 4, 3000, 5])), []
    for count in (1, 2, 7):
        threads(count)
        results.append(lightning_indexer(**call))
    assert all(np.array_equal(result, results[0]) for result in results)


def test_a_request_without_queries_is_not_looked_at(run):
    requests = Requests([2, 0, 1], [30, 20, 9])
    call = paged_call(requests)
    garbage = {"seqlens_k": i32(30, 2**31 - 1, 9), "block_table": changed(requests.table, 1, -5)}
    assert_paged_selects(run(lightning_indexer, **call | garbage), requests, call)


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("block_table", (0, 3), 2**31 - 1),
        ("block_table", (1, 0), -1),
        ("block_table", (1, 1), 8),
        ("seqlens_k", 0, 41),
        ("seqlens_k", 0, 2**31 - 1),
        ("seqlens_k", 1, -3),
        ("seqlens_k", 0, 1),
        ("cu_seqlens_q", 0, 1),
        ("cu_seqlens_q", 1, 77),
        ("cu_seqlens_q", 1, -6),
        ("cu_seqlens_q", 2, 2),
        ("cu_seqlens_q", 2, 99),
    ],
)
def test_a_bad_value_in_use_is_named(run, name, index, value):
    call = paged_call(Requests([2, 1], [30, 9]))
    with pytest.raises(ValueError, match=rf"{name} .*(?<!\d){value}\b"):
        run(lightning_indexer, **call | {name: changed(call[name], index, value)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seqlens_k": None}, "go together, but the call has only cu_seqlens_q, block_table"),
        ({"cu_seqlens_q": i32(0, 3)}, r"cu_seqlens_q must have 2 \+ 1 items"),
        ({"seqlens_k": f32(30, 9)}, "seqlens_k must be int32 or int64, not float32"),
        ({"k": random(30, SIZE, dtype=np.int8)}, r"k must be \[pages, page, D\] if paged"),
        ({"k": random(8, 8, 5, dtype=np.int8)}, "k: dimension d is 5"),
        ({"k_scale": None}, "k is int8, so it needs k_scale"),
        ({"k_scale": random(7, 8)}, "k_scale: dimension n is 7 at axis 0, but 8 in k"),
        ({"k_scale": random(8, 7)}, "k_scale must have an item for each row of k"),
    ],
)
def test_arguments_that_do_not_fit_are_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lightning_indexer.interpret(**paged_call(Requests([2, 1], [30, 9]), np.int8) | change)


def test_more_causal_queries_than_keys_are_refused(run):
    with pytest.raises(ValueError, match="k has 2 rows, too few for 3 causal queries"):
        run(lightning_indexer, random(3, 3, 24), random(2, 24), random(3, 3), topk=TOP)
