import numpy as np
import pytest

import tilewright as tw
from ops.batches import Requests, changed, i32
from ops.recurrent import sigmoid
from support import assert_close, assert_equal, bfloat16, fenced, random, softmax, wide
from tilewright.ops import attention

HEADS, GROUPS, SIZE, VALUE = 6, 2, 24, 19


def expected_attention(q, k, v, causal=True, scale=None):
    out, hidden = np.zeros((*q.shape[:2], v.shape[2])), ~np.tri(len(q), len(k), len(k) - len(q), bool)
    for h in range(q.shape[1]):
        g = h * k.shape[1] // q.shape[1]
        logits = wide(q[:, h]) @ wide(k[:, g]).T * (q.shape[2] ** -0.5 if scale is None else scale)
        out[:, h] = softmax(np.where(hidden & causal, -np.inf, logits)) @ wide(v[:, g])
    return out


def inputs(queries, keys, dtype=np.float32, heads=HEADS, groups=GROUPS, size=SIZE, value=VALUE):
    shapes = (queries, heads, size), (keys, groups, size), (keys, groups, value)
    return [fenced(random(*shape, dtype=dtype, seed=seed), "end") for seed, shape in enumerate(shapes)]


def check(actual, expected, dtype):
    assert_close(actual, expected, dtype, tolerance=1e-5 if dtype == np.float32 else None)


@pytest.mark.parametrize("lengths", [(0, 0), (0, 5), (1, 1), (1, 700), (3, 41), (13, 13), (301, 333)])
@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_causal_with_grouped_heads_and_unequal_widths(run, dtype, lengths):
    call = inputs(*lengths, dtype)
    check(run(attention, *call), expected_attention(*call), dtype)


@pytest.mark.parametrize("lengths", [(5, 0), (70, 3), (2, 600)])
@pytest.mark.parametrize("scale", [0.1, 9.0])
def test_every_key_with_a_scale_that_would_overflow(run, scale, lengths):
    call, options = inputs(*lengths, bfloat16), {"causal": False, "scale": scale}
    check(run(attention, *call, **options), expected_attention(*call, **options), bfloat16)


@pytest.mark.parametrize("lengths", [(1, 150), (150, 150)])
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (3, 3, 128, 128)])
def test_heads_that_are_not_grouped(run, sizes, lengths):
    call = inputs(*lengths, bfloat16, *sizes)
    check(run(attention, *call), expected_attention(*call), bfloat16)


def paged_call(requests, dtype=bfloat16):
    k, v = (requests.poisoned(GROUPS, size, dtype=dtype) for size in (SIZE, VALUE))
    for b, length in enumerate(requests.lengths):
        k[requests.slots(b)] = random(length, GROUPS, SIZE, dtype=dtype, seed=b)
        v[requests.slots(b)] = random(length, GROUPS, VALUE, dtype=dtype, seed=b)
    return {"q": random(requests.tokens, HEADS, SIZE, dtype=dtype), "k": k, "v": v, **requests.arguments}


def check_paged(run, requests, causal=True):
    call = paged_call(requests)
    out = run(attention, **call, causal=causal)
    assert out.shape == (requests.tokens, HEADS, VALUE)
    for b, mine, _ in requests:
        k, v = (requests.sequence(b, call[name]) for name in "kv")
        check(out[mine], expected_attention(call["q"][mine], k, v, causal), bfloat16)


@pytest.mark.parametrize("batch", [([1, 0, 70, 2, 8], [701, 20, 99, 2, 16]), ([0], [4]), ([], [])])
def test_a_paged_batch_reads_nothing_past_its_lengths(run, batch):
    check_paged(run, Requests(*batch))


def test_a_paged_batch_that_is_not_causal_may_have_few_keys_or_none(run):
    check_paged(run, Requests([2, 9, 1], [0, 3, 300]), causal=False)


@pytest.mark.parametrize("paged", [False, True])
def test_a_long_decode_has_the_same_bits_at_any_thread_count(threads, paged):
    requests = Requests([1], [20011])
    call = paged_call(requests)
    k, v = (call[name][requests.slots(0)] for name in "kv")
    call = call if paged else {"q": call["q"], "k": k, "v": v}
    threads(1)
    alone = attention(**call)
    check(alone, expected_attention(call["q"], k, v), bfloat16)
    for count in (2, 7):
        threads(count)
        assert_equal(attention(**call), alone)


@pytest.mark.parametrize("queries", [1, 45])
def test_gated_latent_attention_in_one_kernel_equals_the_unabsorbed_formula(jit, queries):
    latent, plain, rotated, keys = 20, 10, 8, 45

    @jit
    def absorbed(q, cache, w_up, gate):
        q = tw.concatenate([tw.einsum("thp,hpc->thc", q[..., :plain], w_up[:, :plain]), q[..., plain:]], -1)
        u = attention(q, cache[:, None], cache[:, None, :latent], scale=(plain + rotated) ** -0.5)
        return tw.einsum("thc,hvc->thv", u, w_up[:, plain:]) * tw.sigmoid(gate)[..., None]

    q, cache = random(queries, HEADS, plain + rotated), random(keys, latent + rotated)
    w_up, gate = random(HEADS, plain + VALUE, latent) / 4, random(queries, HEADS)
    k, v = np.split(np.einsum("sc,hpc->shp", wide(cache[:, :latent]), w_up), [plain], axis=2)
    k = np.concatenate([k, cache[:, None, latent:].repeat(HEADS, axis=1)], axis=2)
    check(absorbed(q, cache, w_up, gate), expected_attention(q, k, v) * sigmoid(gate)[..., None], np.float32)


def test_paged_values_may_be_a_slice_of_the_keys_at_the_models_size(run):
    requests = Requests([1, 20], [300, 37], page=16)
    cache, q = requests.cache(576, bfloat16)[0][:, :, None], random(21, 16, 576, dtype=bfloat16)
    out = run(attention, q, cache, cache[..., :512], scale=192**-0.5, **requests.arguments)
    for b, mine, _ in requests:
        k = requests.sequence(b, cache)
        check(out[mine], expected_attention(q[mine], k, k[..., :512], scale=192**-0.5), bfloat16)


def test_pytorch_tensors_agree_with_its_own_attention():
    torch = pytest.importorskip("torch")
    q, k, v = (torch.from_numpy(x).transpose(0, 1).contiguous() for x in inputs(50, 50))
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    out = attention(*(x.transpose(0, 1) for x in (q, k, v)))
    check(out.numpy(), expected.transpose(0, 1), np.float32)


@pytest.mark.parametrize(
    ("name", "index", "value", "message"),
    [
        ("block_table", (1, 1), 2**31 - 1, "block_table holds 2147483647, but the cache has no such page"),
        ("block_table", (0, 0), -1, "block_table holds -1"),
        ("seqlens_k", 1, 2, "seqlens_k holds 2, too few for the queries"),
        ("seqlens_k", 1, 999, "seqlens_k holds 999, too many for block_table"),
        ("cu_seqlens_q", 1, 9, "cu_seqlens_q holds 9"),
    ],
)
def test_a_bad_batch_is_named(run, name, index, value, message):
    call = paged_call(Requests([1, 3], [5, 20]))
    with pytest.raises(ValueError, match=message):
        run(attention, **call | {name: changed(call[name], index, value)})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: attention(*inputs(3, 2)), "k has 2 rows, too few for 3 causal queries"),
        (lambda: attention(*inputs(3, 3, heads=5)), "q has 5 heads, which 2 heads of k do not divide"),
        (lambda: attention(*inputs(3, 3), seqlens_k=i32(3)), "go together"),
        (lambda: attention(*inputs(3, 3), **Requests([3], [3]).arguments), r"k must be \[pages, page"),
        (lambda: attention(*inputs(3, 3, np.int8)), "q must be .* not int8"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
