"""DeepSeek-V4's operators, against their formulas in float64."""

import numpy as np
import pytest

from ops.batches import i32
from ops.recurrent import offsets, sigmoid
from support import assert_close, assert_equal, bfloat16, random, softmax, wide
from tilewright import ops

HEADS, SIZE, WINDOW, RATIO, TOPK, PAGE = 3, 10, 7, 3, 4, 5


def entries_of(kv, gate, bias, overlap):
    (ratio, channels), kv, gate = bias.shape, wide(kv), wide(gate)
    half, entries = channels // 2 * overlap, []
    for e in range(len(kv) // ratio):
        own = slice(e * ratio, (e + 1) * ratio)
        rows, logits = kv[own, half:], (gate[own] + bias)[:, half:]
        if overlap and e:
            before = slice((e - 1) * ratio, e * ratio)
            rows = np.concatenate([kv[before, :half], rows])
            logits = np.concatenate([(gate[before] + bias)[:, :half], logits])
        entries.append((softmax(logits, axis=0) * rows).sum(axis=0))
    return np.reshape(entries, (-1, channels - half))


def chosen_by(q, entries, weights):
    indices = np.full((len(q), TOPK), -1, np.int32)
    for t in range(len(q)):
        scores = wide(weights[t]) @ np.maximum(wide(q[t]) @ wide(entries[: (t + 1) // RATIO]).T, 0)
        best = np.sort(np.argsort(-scores, kind="stable")[:TOPK])
        indices[t, : len(best)] = best
    return indices


def attention_of(q, kv, entries, indices, sinks):
    out = np.empty(q.shape)
    for t in range(len(q)):
        seen = np.arange((t + 1) // RATIO) if indices is None else indices[t][indices[t] >= 0]
        rows = wide(kv[max(t + 1 - WINDOW, 0) : t + 1])
        rows = rows if entries is None else np.concatenate([rows, wide(entries)[seen]])
        logits = np.column_stack([wide(q[t]) @ rows.T / SIZE**0.5, sinks])
        out[t] = softmax(logits)[:, :-1] @ rows
    return out


def sequence(tokens, seed=0):
    """q, kv, the indexer's weights, and the compressor's kv and gate."""
    shapes = (HEADS, SIZE), (SIZE,), (HEADS,), (2 * SIZE,), (2 * SIZE,)
    return [random(tokens, *shape, seed=5 * seed + i) for i, shape in enumerate(shapes)]


BIAS, SINKS = random(RATIO, 2 * SIZE, seed=99), random(HEADS, seed=98)


@pytest.mark.parametrize("overlap", [False, True])
def test_a_token_that_completes_a_group_gets_its_entry(run, overlap):
    for tokens in (0, 2, 3, 41):
        *_, kv, gate = sequence(tokens)
        expected = np.zeros((tokens, SIZE * (2 - overlap)))
        expected[RATIO - 1 :: RATIO] = entries_of(kv, 30 * gate, BIAS, overlap)
        assert_close(run(ops.compress, kv, 30 * gate, BIAS, overlap=overlap), expected)


@pytest.mark.parametrize("form", ["window", "dense", "sparse"])
def test_a_whole_sequence(run, form):
    for tokens in (1, 5, 70):
        q, kv, weights, *_ = sequence(tokens)
        entries, indices = None if form == "window" else random(tokens // RATIO, SIZE, seed=7), None
        if form == "sparse":
            indices = run(ops.compressed_indexer, q, entries, weights, ratio=RATIO, topk=TOPK)
            assert_equal(indices, chosen_by(q, entries, weights))
        options = {"window": WINDOW, "ratio": RATIO, "indices": indices, "sinks": SINKS}
        out = run(ops.compressed_attention, q, kv, entries, **options)
        assert_close(out, attention_of(q, kv, entries, indices, SINKS))


def test_bfloat16_with_no_sinks():
    q, kv, entries = (x.astype(bfloat16) for x in (*sequence(70)[:2], random(23, SIZE, seed=7)))
    out = ops.compressed_attention(q, kv, entries, window=WINDOW, ratio=RATIO)
    assert_close(out, attention_of(q, kv, entries, None, np.full(HEADS, -np.inf)), bfloat16)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_ragged_steps_over_dirty_pools_equal_whole_sequences(run, is_sparse):
    steps = [(20, 1, 0), (1, 1, 2), (1, 25, 1), (9, 0, 1), (1, 1, 1)]
    whole = [sequence(tokens, seed) for seed, tokens in enumerate(np.sum(steps, axis=0))]
    tails, recent, cache = (
        np.full(shape, np.nan, np.float32)
        for shape in [(4, 2 * RATIO, 4 * SIZE), (4, WINDOW, SIZE), (9, PAGE, SIZE)]
    )
    slots, table = i32(3, 0, 2), np.random.default_rng(0).permutation(9).reshape(3, 3)
    lengths, results = np.zeros(3, np.int32), [[], [], []]
    for counts in steps:
        new = [[x[n : n + count] for x in own] for own, n, count in zip(whole, lengths, counts, strict=True)]
        q, kv, weights, pooled, gate = map(np.concatenate, zip(*new, strict=True))
        lengths = lengths + i32(*counts)
        batch = {"cu_seqlens_q": offsets(*counts), "seqlens_k": lengths}
        entries = run(ops.compress, pooled, gate, BIAS, overlap=True, tails=tails, slots=slots, **batch)
        batch |= {"ratio": RATIO, "block_table": table}
        run(ops.store_entries, entries, cache, **batch)
        indices = run(ops.compressed_indexer, q, cache, weights, topk=TOPK, **batch) if is_sparse else None
        options = {"window": WINDOW, "indices": indices, "sinks": SINKS, "recent": recent, "slots": slots}
        out = run(ops.compressed_attention, q, kv, cache, **options, **batch)
        for own, rows in zip(results, np.split(out, np.cumsum(counts)[:-1]), strict=True):
            own.append(rows)
    for (q, kv, weights, pooled, gate), own in zip(whole, results, strict=True):
        entries = entries_of(pooled, gate, BIAS, overlap=True)
        indices = chosen_by(q, entries, weights) if is_sparse else None
        assert_close(np.concatenate(own), attention_of(q, kv, entries, indices, SINKS))


def test_a_request_carries_on_from_the_drafts_that_stand(run):
    (q, kv, *_), recent = sequence(5), np.zeros((3, WINDOW, SIZE), np.float32)
    options = {"window": WINDOW, "sinks": SINKS, "recent": recent, "slots": i32(2, 0, 1)[None]}
    options["cu_seqlens_q"] = offsets(3)
    drafts = np.concatenate([kv[:2], -kv[2:3]])
    run(ops.compressed_attention, q[:3], drafts, seqlens_k=i32(3), accepted=i32(1), **options)
    out = run(ops.compressed_attention, q[2:], kv[2:], seqlens_k=i32(5), accepted=i32(2), **options)
    assert_close(out, attention_of(q, kv, None, None, SINKS)[2:])


@pytest.mark.parametrize(
    ("entries", "options", "message"),
    [
        (4, {}, "entries has 4 rows, but 9 tokens make 3"),
        (3, {"indices": np.full((9, 2), 3)}, "the sequence has no such entry"),
        (3, {"window": 0}, "window"),
        (3, {"slots": i32(0)}, "recent"),
        (3, {"ratio": None}, "entries needs ratio"),
        (3, {"accepted": i32(1)}, "accepted needs slots"),
    ],
)
def test_bad_arguments_are_named(entries, options, message):
    q, kv, *_ = sequence(9)
    with pytest.raises((TypeError, ValueError, AssertionError), match=message):
        ops.compressed_attention.interpret(
            q, kv, random(entries, SIZE), **{"window": WINDOW, "ratio": RATIO} | options
        )


@pytest.mark.parametrize(("streams", "dtype"), [(4, np.float32), (3, bfloat16)])
def test_a_hyper_connection(run, streams, dtype):
    n, eps, x = streams, 1e-6, random(19, streams, 11).astype(dtype)
    weight, base, scale = random((2 + n) * n, 11 * n) / 4, random((2 + n) * n), random(3, seed=1)
    flat = wide(x).reshape(19, -1)
    mixes = flat / np.sqrt((flat**2).mean(axis=1, keepdims=True) + 1e-6) @ weight.T
    a, b, c = np.split(mixes * np.repeat(scale, [n, n, n * n]) + base, [n, 2 * n], axis=1)
    mix = softmax(c.reshape(-1, n, n)) + eps
    for axis in [1] + [2, 1] * 6:
        mix /= mix.sum(axis=axis, keepdims=True) + eps
    results = run(ops.hyper_connection, x, weight, base, scale, rounds=7)
    assert_close(results[0], np.einsum("tn,tnd->td", sigmoid(a) + eps, wide(x)), dtype)
    assert_close(results[1], 2 * sigmoid(b))
    assert_close(results[2], mix)


def test_a_short_table_is_reported_in_tokens():
    batch = {"cu_seqlens_q": i32(0, 8), "seqlens_k": i32(8), "block_table": i32(0)[None]}
    with pytest.raises(ValueError, match="seqlens_k holds 8, too many"):
        ops.store_entries.interpret(random(8, SIZE), random(2, 3, SIZE), ratio=2, **batch)


def test_a_gate_keeps_its_precision_beside_narrow_rows():
    kv, gate, bias = random(9, 6, dtype=bfloat16), random(9, 6, seed=1) + 40, random(RATIO, 6)
    batch = {"tails": random(1, RATIO, 12), "slots": i32(0), "cu_seqlens_q": i32(0, 9), "seqlens_k": i32(9)}
    found = ops.compress.interpret(kv, gate, bias, **batch)[RATIO - 1 :: RATIO]
    assert_close(found, entries_of(kv, gate, bias, False), bfloat16)


def test_a_million_tokens_take_little_workspace(python):
    """The scores of either form would take over 250 MB."""
    script = """
        import resource
        t, length, ratio = 64, 2**20, 4
        q, kv = np.ones((t, 4, 16), np.float32), np.ones((t, 16), np.float32)
        cache, weights = np.ones((length // ratio // 16, 16, 16), np.float32), np.ones((t, 4), np.float32)
        cache[1000, 3] = 1.5
        paging = {"cu_seqlens_q": np.array([0, t]), "block_table": np.arange(len(cache))[None], "ratio": 4}
        own = {"window": 8, "recent": np.ones((1, 8, 16), np.float32), "slots": np.array([0])}

        def run(length):
            batch = paging | {"seqlens_k": np.array([length])}
            best = tw.ops.compressed_indexer(q, cache, weights, topk=1, **batch)
            return best, tw.ops.compressed_attention(q, kv, cache, **own, **batch)

        run(t)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        best, out = run(length)
        print(best.min(), best.max(), np.allclose(out, 1, atol=1e-3))
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 50_000)
    """
    assert python(script).split() == ["16003", "16003", "True", "True"]
