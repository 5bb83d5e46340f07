from itertools import pairwise

import numpy as np
import pytest

from ops import recurrent
from ops.batches import i32
from ops.recurrent import offsets
from support import assert_close, assert_equal, bfloat16, fenced, random
from tilewright.ops import kda, kda_step

HEADS, KEY, VALUE = 3, 20, 13


def inputs(tokens, heads=HEADS, key=KEY, value=VALUE, dtype=np.float32):
    q, k, g = (random(tokens, heads, key, seed=seed) for seed in range(3))
    v, beta = random(tokens, heads, value, seed=3), recurrent.sigmoid(random(tokens, heads))
    arrays = q.astype(dtype), k.astype(dtype), v.astype(dtype), -np.exp(2 * g - 3), beta.astype(dtype)
    return [fenced(x, "end") for x in arrays]


def part(tensors, tokens):
    return [x[tokens] for x in tensors]


def states(count):
    return random(count, HEADS, KEY, VALUE)


@pytest.mark.parametrize("tokens", [0, 1, 5, 96, 200])
def test_one_sequence(run, tokens):
    call = inputs(tokens)
    (o, state), expected = run(kda, *call), recurrent.kda(*call)
    assert_close(o, expected[0])
    assert_close(state[0], expected[1])


def test_the_models_heads_in_bfloat16_keep_a_float32_state_at_any_thread_count(threads):
    call = inputs(70, 4, 128, 128, bfloat16)
    threads(1)
    (o, state), expected = kda(*call), recurrent.kda(*call)
    assert_close(o, expected[0], bfloat16)
    assert_close(state[0], expected[1])
    threads(5)
    for actual, alone in zip(kda(*call), (o, state), strict=True):
        assert_equal(actual, alone)


@pytest.mark.parametrize("logs", [[0], [-30], [-np.inf], [0, -5, -30, -200, -np.inf]])
def test_any_decay(run, logs):
    call = inputs(70)
    call[3][...] = np.random.default_rng(0).choice(logs, call[3].shape)
    (o, state), expected = run(kda, *call), recurrent.kda(*call)
    assert_close(o, expected[0])
    assert_close(state[0], expected[1])


def test_strong_decay_does_not_overflow(run):
    ones, v = np.ones((70, 1, 1), np.float32), np.arange(70, dtype=np.float32).reshape(70, 1, 1)
    o, _ = run(kda, ones, ones, v, -30 * ones, ones[:, 0] / 2, scale=1, l2norm=False)
    assert_close(o, v / 2)


def test_keys_that_are_not_normalised_and_a_scale(run):
    call = inputs(9, 1, 1, 1)
    expected, _ = recurrent.kda(*call, scale=0.3, l2norm=False)
    assert_close(run(kda, *call, scale=0.3, l2norm=False)[0], expected)


def test_queries_and_keys_of_zeros_give_zeros(run):
    call = inputs(3)
    call[0][...] = call[1][...] = 0
    assert not any(x.any() for x in run(kda, *call))


@pytest.mark.parametrize("lengths", [(0, 70, 1, 0, 3, 129, 0), (0,), ()])
def test_a_ragged_batch(run, lengths):
    call, starts, initial = inputs(sum(lengths)), offsets(*lengths), states(len(lengths))
    o, state = run(kda, *call, initial_state=initial, cu_seqlens=starts)
    assert (o.shape, state.shape) == (call[2].shape, initial.shape)
    assert_equal(initial, states(len(lengths)))
    for n, bounds in enumerate(pairwise(starts)):
        expected = recurrent.kda(*part(call, slice(*bounds)), initial[n])
        assert_close(o[slice(*bounds)], expected[0])
        assert_close(state[n], expected[1])


def test_split_calls_equal_one(run):
    call, state, pieces = inputs(100), 0 * states(1), []
    for lo, hi in pairwise([0, 1, 1, 30, 97, 100]):
        o, state = run(kda, *part(call, slice(lo, hi)), initial_state=state, cu_seqlens=offsets(hi - lo))
        pieces.append(o)
    whole = run(kda, *call)
    assert_close(np.concatenate(pieces), whole[0])
    assert_close(state, whole[1])


def check_step(run, call, pool, slots, **batch):
    def advance(tokens, state):
        return recurrent.kda(*part(call, tokens), state)

    before = pool.copy()
    expected, after = recurrent.step(advance, call[2].shape, pool, slots, **batch)
    assert_close(run(kda_step, *call, pool, slots, **batch), expected, call[2].dtype)
    assert_close(pool, after)
    assert_equal(pool[after == before], before[after == before])


@pytest.mark.parametrize("slots", [(4, -1, 0, 5, -1), (2,), (-1,), ()])
def test_a_step_updates_only_its_slots_and_skips_padding(run, slots):
    call, slots = inputs(len(slots)), i32(*slots)
    for x in call:
        x[slots == -1] = np.nan
    check_step(run, call, fenced(states(6), "end"), slots)


def test_a_pool_that_is_stored_as_value_by_key(run):
    pool = random(4, 2, 128, 128).swapaxes(2, 3)
    check_step(run, inputs(3, 2, 128, 128, bfloat16), pool, np.array([3, 0, 1]))


def test_several_tokens_may_share_a_requests_one_slot(run):
    check_step(run, inputs(9), states(6), i32(5, 0, -1, 2), cu_seqlens=offsets(4, 0, 2, 3))


def test_ragged_drafts(run):
    slots = i32([7, 1, 3], [-1, 99, 7], [0, 8, 2], [4, 5, -1], [9, 10, 11])
    batch = {"cu_seqlens": offsets(3, 2, 1, 2, 0), "accepted": i32(2, 0, 3, 1, 2)}
    check_step(run, inputs(8), states(12), slots, **batch)


def test_rejected_drafts_leave_no_trace(run):
    call, pool, slots = inputs(12), np.full_like(states(4), np.nan), i32([2, 0, 3])
    pool[2], accepted, kept, outputs = 0, 1, [], []
    for first, stand in zip(range(0, 12, 3), (2, 1, 3, 2), strict=True):
        o = run(kda_step, *part(call, slice(first, first + 3)), pool, slots, accepted=i32(accepted))
        accepted = stand
        kept.extend(range(first, first + stand))
        outputs.extend(o[:stand])
    expected = recurrent.kda(*part(call, kept))
    assert_close(np.array(outputs), expected[0])
    assert_close(pool[slots[0, accepted - 1]], expected[1])


def drafts(slots=((0, 1, 2), (3, 4, 5)), lengths=(3, 1), accepted=(1, 2)):
    return {"slots": i32(*slots), "cu_seqlens": offsets(*lengths), "accepted": i32(*accepted)}


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"slots": i32(0, 3, 1, 3)}, "slots holds 3 twice"),
        ({"slots": i32(0, 1, 2, 6)}, "slots holds 6, but states has 6 slots"),
        ({"slots": i32(0, 1, 2, -2)}, "slots holds -2"),
        ({"slots": i32(0, 1, 2, 2**31 - 1)}, "slots holds 2147483647"),
        ({"slots": i32(0, 1, 2)}, "slots is for 3 tokens, not 4"),
        ({"slots": i32(0, 1, 2, 3), "accepted": i32(1, 1, 1, 1)}, r"accepted needs slots of \[B, S\]"),
        ({"slots": random(4)}, "slots must be int32 or int64"),
        ({"slots": np.zeros((4, 1, 1), np.int32)}, r"slots must be \[B\], or \[B, S\]"),
        (drafts(slots=((0, 1, 2), (3, 2, 5))), "slots holds 2 twice"),
        (drafts(slots=((0, 1, -1), (3, 4, 5))), "slots holds -1"),
        (drafts(accepted=(0, 1)), "accepted holds 0, not 1 to 3"),
        (drafts(accepted=(1, 4)), "accepted holds 4, not 1 to 3"),
        (drafts(lengths=(0, 4)), "request 1 has too many tokens"),
        (drafts(lengths=(3, 2)), "cu_seqlens must go from 0 to 4"),
        (drafts(lengths=(2, 1, 1)), r"cu_seqlens must have 2 \+ 1 items"),
    ],
)
def test_bad_slots_are_named_and_leave_the_pool_alone(run, batch, message):
    pool = states(6)
    with pytest.raises((TypeError, ValueError), match=message):
        run(kda_step, *inputs(4), pool, **batch)
    assert_equal(pool, states(6))


@pytest.mark.parametrize(
    ("count", "starts", "message"),
    [
        (1, (0, 1, 4), "initial_state must have one state for each of 2 sequences"),
        (2, (0, 5, 4), "cu_seqlens holds 5"),
        (2, (1, 2, 4), "cu_seqlens must go from 0 to 4, not 1 to 4"),
        (0, (), r"cu_seqlens of shape \(0,\)"),
    ],
)
def test_bad_sequences_are_named(run, count, starts, message):
    with pytest.raises(ValueError, match=message):
        run(kda, *inputs(4), initial_state=states(count), cu_seqlens=i32(*starts))


def test_a_narrow_pool_is_refused():
    with pytest.raises(TypeError, match="states must be float32, not bfloat16"):
        kda_step(*inputs(1), states(1).astype(bfloat16), i32(0))


def test_pytorch_tensors_agree_with_transformers():
    torch = pytest.importorskip("torch")
    kimi = pytest.importorskip("transformers.models.kimi_linear.modeling_kimi_linear")
    call, initial = [torch.from_numpy(x) for x in inputs(41)], torch.from_numpy(states(1))
    expected, last = kimi.recurrent_kimi_delta_attention(*(x[None] for x in call), initial, True, True)
    o, pool = kda(*part(call, slice(40)), initial_state=initial, cu_seqlens=offsets(40))
    o = torch.cat([o, kda_step(*part(call, slice(40, 41)), pool, i32(0))])
    assert_close(o.numpy(), expected[0])
    assert_close(pool.numpy(), last)
