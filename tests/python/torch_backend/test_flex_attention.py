"""FlexAttention through the back end, against its formula in float64."""

import itertools
import math
from collections import Counter

import pytest
import torch
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    and_masks,
    create_block_mask,
    flex_attention,
    or_masks,
)

from tilewright.torch import compiler, coverage

BATCH, HEADS, QUERIES, KEYS, BLOCK = 2, 4, 21, 37, 8
TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
LONG = pytest.mark.long

pytestmark = pytest.mark.usefixtures("kernels")


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def operands(dtype=torch.float32, batch=BATCH, groups=HEADS, queries=QUERIES, keys=KEYS):
    shapes = (batch, HEADS, queries, 8), (batch, groups, keys, 8), (batch, groups, keys, 12)
    return [normal(*shape, seed=seed).to(dtype) for seed, shape in enumerate(shapes)]


def grid(q, k):
    return torch.meshgrid(*map(torch.arange, (*q.shape[:3], k.shape[2])), indexing="ij")


def reference(q, k, v, score_mod=None, keep=None, scale=None):
    """The output and the logsumexp. `keep` is a mask function, or its values."""
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    z = q.double() @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    z = z if score_mod is None else score_mod(z, *grid(q, k)).double()
    if keep is not None:
        z = torch.where(keep(*grid(q, k)) if callable(keep) else keep, z, -math.inf)
    lse = z.logsumexp(-1)
    return torch.where(z == -math.inf, 0, (z - lse[..., None]).exp()) @ v, lse


def assert_close(found, expected, dtype=torch.float32):
    assert found.dtype == dtype
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=TOLERANCES[dtype])


def compiled(function=flex_attention, left=(), **options):
    """Each call checks that PyTorch ran no operations but those that are `left`."""
    inner = torch.compile(function, backend="tilewright", fullgraph=True, **options)

    def run(*args, **kwargs):
        token = compiler._tally.set(tally := compiler.Coverage())
        try:
            with torch.no_grad():
                result = inner(*args, **kwargs)
        finally:
            compiler._tally.reset(token)
        assert tally.others == Counter(left)
        return result

    return run


def blocks_of(mask_mod, q, k, batch=BATCH, heads=HEADS):
    return create_block_mask(mask_mod, batch, heads, q.shape[2], k.shape[2], "cpu", BLOCK)


def causal(b, h, i, j):
    return j <= i


SLOPES, BIAS, BUCKETS = normal(HEADS) / 8, normal(HEADS, QUERIES, KEYS), normal(64, HEADS)
NARROW, CAP, SHIFT = BIAS.bfloat16(), torch.tensor(1.5), torch.tensor(5)
DOCUMENTS, LENGTHS = torch.arange(KEYS) // torch.tensor([[5], [11]]), torch.tensor([0, 19])


def alibi(z, b, h, i, j):
    return z + SLOPES[h] * (j - i)


SCORES = {
    "none": None,
    "alibi": alibi,
    "numbers and tensors with no axes": lambda z, b, h, i, j: CAP * torch.tanh(z / 1.5) + (j - SHIFT) / 7,
    "tables": lambda z, b, h, i, j: z + NARROW[h, i, j] + BIAS[1, i, j] + BUCKETS[i - j, h],
    "minus infinity": lambda z, b, h, i, j: torch.where(j < LENGTHS[b], z, -math.inf),
    "no use of the score": lambda z, b, h, i, j: (i - j).abs() * -0.25,
    "powers": lambda z, b, h, i, j: z * torch.exp2(-(h + 1) * 2.0 / HEADS) + (i - j) ** 2 / 500,
}
MASKS = {
    "window": lambda b, h, i, j: (j <= i + SHIFT) & (i - j < 3 + h),
    "documents": lambda b, h, i, j: DOCUMENTS[b, i] == DOCUMENTS[b, j],
    "lengths, one of them 0": lambda b, h, i, j: j < LENGTHS[b],
    "combined": or_masks(
        and_masks(causal, lambda b, h, i, j: i // 6 == j // 6), lambda b, h, i, j: j % 9 == 0
    ),
}


@pytest.mark.parametrize("name", SCORES)
def test_score_functions(name, interpreted):
    q, k, v = operands()
    assert_close(compiled()(q, k, v, SCORES[name]), reference(q, k, v, SCORES[name])[0])
    assert len(interpreted) == 1


@pytest.mark.parametrize("name", MASKS)
def test_mask_functions(name, interpreted):
    q, k, v = operands()
    out, aux = compiled()(q, k, v, None, blocks_of(MASKS[name], q, k), return_aux=AuxRequest(lse=True))
    for found, expected in zip((out, aux.lse), reference(q, k, v, None, MASKS[name]), strict=True):
        assert_close(found, expected)


def test_tables_that_are_indexed_in_steps(interpreted):
    q, k, v = operands()
    found = compiled()(q, k, v, lambda z, b, h, i, j: z + BIAS[h][i][j] + BIAS[h, i].amax() * z)
    expected, _ = reference(q, k, v, lambda z, *_: z + BIAS + BIAS.amax(-1, keepdim=True) * z)
    assert_close(found, expected)


@pytest.mark.filterwarnings("ignore:return_lse is deprecated")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, pytest.param(torch.float64, marks=LONG)])
def test_scores_are_not_rounded_to_the_type_of_grouped_heads(dtype, interpreted):
    q, k, v = operands(dtype, groups=2)
    blocks, wide = blocks_of(MASKS["window"], q, k), torch.promote_types(dtype, torch.float32)
    out, lse = compiled()(q, k, v, alibi, blocks, scale=0.7, enable_gqa=True, return_lse=True)
    expected = reference(q, k, v, alibi, MASKS["window"], 0.7)
    assert_close(out, expected[0], dtype)
    assert_close(lse, expected[1], wide)


@LONG
def test_autocast(interpreted):
    q, k, v = operands()
    with torch.autocast("cpu", torch.bfloat16):
        found = compiled()(q, k, v, alibi)
    assert_close(found, reference(q.bfloat16(), k.bfloat16(), v.bfloat16(), alibi)[0], torch.bfloat16)


def test_batches_share_their_keys(interpreted):
    q, k, v = operands()
    found = compiled()(q, k[:1], v[:1], None, blocks_of(MASKS["documents"], q, k))
    assert_close(found, reference(q, k[:1], v[:1], None, MASKS["documents"])[0])


def test_the_result_has_the_strides_of_the_query(interpreted):
    def attend(q, k, v):
        out = flex_attention(q.transpose(1, 2), k, v)
        return out, out.transpose(1, 2).view(BATCH, QUERIES, -1)

    q, k, v = operands()
    out, rows = compiled(attend)(q.transpose(1, 2).contiguous(), k, v)
    assert out.transpose(1, 2).is_contiguous()
    assert_close(rows, reference(q, k, v)[0].transpose(1, 2).flatten(2))


def test_dynamic_sizes_and_numbers(interpreted):
    def attend(q, k, v, blocks, scale, n):
        return flex_attention(q, k, v, score_mod(k, n), blocks, scale, enable_gqa=True)

    def score_mod(k, n):
        return lambda z, b, h, i, j: z / n + j // n / k.shape[2] + n / (n - z.tanh()) + (n * z).sin() / 9

    run = compiled(attend, dynamic=True)
    for batch, queries, keys, scale, n in (5, 21, 50, 0.5, 9), (6, 30, 70, 0.25, 10):
        q, k, v = operands(batch=batch, groups=2, queries=queries, keys=keys)
        found = run(q, k, v, blocks_of(causal, q, k, None, None), scale, n)
        assert_close(found, reference(q, k, v, score_mod(k, n), causal, scale)[0])
    assert len(interpreted) == 1


def random_lists(batch, heads):
    """A BlockMask that is causal only in its partial blocks, and what it keeps."""
    rows, columns = -(-QUERIES // BLOCK), -(-KEYS // BLOCK)
    order = normal(batch, heads, rows, columns).argsort().int()
    counts = torch.randint(3, (2, batch, heads, rows), generator=torch.Generator().manual_seed(1)).int()
    lists = torch.stack([order[..., :3], order[..., 2:]])
    keep = torch.zeros(batch, heads, rows * BLOCK, columns * BLOCK, dtype=torch.bool)
    below = torch.ones_like(keep[0, 0]).tril()
    for is_full, b, h, row, slot in itertools.product(*map(range, lists.shape)):
        if slot >= counts[is_full, b, h, row]:
            lists[is_full, b, h, row, slot] = (-7, 99, 0)[slot]  # these mean nothing
            continue
        column = lists[is_full, b, h, row, slot]
        block = tuple(slice(n * BLOCK, (n + 1) * BLOCK) for n in (row, column))
        keep[b, h, *block] = True if is_full else below[block]
    parts = counts[0], lists[0], counts[1], lists[1]
    return BlockMask.from_kv_blocks(*parts, BLOCK, causal, (QUERIES, KEYS)), keep[..., :QUERIES, :KEYS]


@pytest.mark.parametrize(("batch", "heads"), [(1, HEADS), (BATCH, 1), (BATCH + 1, 2)])
def test_block_lists_say_more_than_the_mask_function(batch, heads, interpreted):
    (q, k, v), (blocks, keep) = operands(), random_lists(batch, heads)
    keep = keep[:BATCH].repeat_interleave(HEADS // heads, 1)
    assert_close(compiled()(q, k, v, None, blocks), reference(q, k, v, None, keep)[0])


def test_oblong_blocks_with_no_mask_function(interpreted):
    q, k, v = operands(queries=8, keys=32)
    counts, indices = torch.tensor([[[1, 0]]]).int(), torch.tensor([[[[1, 0], [0, 1]]]]).int()
    found = compiled()(q, k, v, None, BlockMask.from_kv_blocks(counts, indices, BLOCK_SIZE=(4, 16)))
    assert_close(found, reference(q, k, v, None, lambda b, h, i, j: (i < 4) & (j >= 16))[0])


def test_a_sliced_mask(interpreted):
    q, k, v = operands()
    blocks = blocks_of(causal, q, k)[:, :, 1]
    blocks.mask_mod = lambda b, h, i, j: causal(b, h, i + BLOCK, j)
    found = compiled()(q[:, :, BLOCK : 2 * BLOCK], k, v, None, blocks)
    assert_close(found, reference(q, k, v, None, causal)[0][:, :, BLOCK : 2 * BLOCK])


def test_mistakes_are_errors(interpreted):
    q, k, v = operands()
    with pytest.raises(Exception, match="the block mask has 3 heads, but the query has 4"):
        compiled()(q, k, v, None, blocks_of(causal, q, k, heads=3))
    with pytest.raises(IndexError):
        compiled()(q, k, v, lambda z, b, h, i, j: z + SLOPES[j])


@torch.library.custom_op("flex_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return x * 2


doubled.register_fake(torch.empty_like)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize(
    ("score_mod", "left"),
    [
        (lambda z, b, h, i, j: z.asinh(), "aten.asinh.default"),
        (lambda z, b, h, i, j: z * doubled(h), "flex_attention"),
    ],
)
def test_what_is_left_to_pytorch_obeys_the_block_lists(score_mod, left, interpreted):
    (q, k, v), (blocks, keep) = operands(), random_lists(1, 1)
    found = compiled(left=[left])(q, k, v, score_mod, blocks)
    assert_close(found, reference(q, k, v, score_mod, keep)[0])


def test_no_kernel_ends_inside_attention(interpreted):
    def reused(z, b, h, i, j):
        biased = z + SLOPES[h]
        return torch.where(biased > 0, biased, biased / 2)

    def layer(q, k, v):
        return flex_attention(q @ weight, k @ weight, v, reused)

    (q, k, v), weight = operands(), normal(8, 8) / 3
    assert_close(compiled(layer)(q, k, v), reference(q @ weight, k @ weight, v, reused)[0])
    assert len(interpreted) == 1


def test_coverage_counts_it(interpreted):
    assert coverage(flex_attention, *operands(), alibi).share == 1


@LONG
def test_a_captured_tensor_that_requires_grad_is_refused():
    slopes = SLOPES.clone().requires_grad_()
    with pytest.raises(RuntimeError, match="no gradients"):
        torch.compile(flex_attention, backend="tilewright")(*operands(), lambda z, b, h, i, j: z + slopes[h])


def test_generated_code_skips_what_is_not_listed():
    def window(b, h, i, j):
        return (j <= i) & (i - j < 200)

    q, k, v = operands(batch=1, groups=2, queries=300, keys=3000)
    blocks = create_block_mask(window, None, None, 300, 3000, "cpu")
    expected, _ = reference(q, k, v, alibi, window)
    v[:, :, 2048:] = math.nan  # a tile that is multiplied gives 0 * NaN
    assert_close(compiled()(q, k, v, alibi, blocks, enable_gqa=True), expected)


@LONG
@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_generated_code(score, mask, dtype):
    groups = (1, 2, HEADS)[len(score + mask) % 3]
    q, k, v = operands(dtype, groups=groups)
    blocks, options = blocks_of(MASKS[mask], q, k), {"enable_gqa": True, "return_aux": AuxRequest(lse=True)}
    out, aux = compiled()(q, k, v, SCORES[score], blocks, **options)
    expected = reference(q, k, v, SCORES[score], MASKS[mask])
    assert_close(out, expected[0], dtype)
    assert_close(aux.lse, expected[1])
