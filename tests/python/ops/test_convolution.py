from itertools import pairwise

import numpy as np
import pytest

from ops import recurrent
from ops.batches import i32
from ops.recurrent import offsets
from support import assert_close, assert_equal, bfloat16, fenced, random
from tilewright.ops import causal_conv, causal_conv_step

CHANNELS = 37
WEIGHT = random(CHANNELS, 1, 4, dtype=bfloat16)


def rows(*shape):
    return fenced(random(*shape, CHANNELS, dtype=bfloat16), "start")


@pytest.mark.parametrize("tokens", [0, 1, 3, 4, 50])
@pytest.mark.parametrize("width", [1, 3])
def test_one_sequence_without_the_activation(run, width, tokens):
    x, weight = random(tokens, CHANNELS), random(CHANNELS, width)
    y, state = run(causal_conv, x, weight, silu=False)
    expected = recurrent.conv(x, weight, activation=lambda y: y)
    assert_close(y, expected[0])
    assert_equal(state[0], expected[1], np.float32)


@pytest.mark.parametrize("lengths", [(0, 1, 2, 3, 4, 0, 70, 1), (0,), ()])
def test_a_ragged_batch_with_sequences_shorter_than_the_state(run, lengths):
    x, starts, initial = rows(sum(lengths)), offsets(*lengths), rows(len(lengths), 3)
    y, state = run(causal_conv, x, WEIGHT, initial_state=initial, cu_seqlens=starts)
    assert (y.shape, state.shape) == (x.shape, initial.shape)
    assert_equal(initial, rows(len(lengths), 3))
    for n, (lo, hi) in enumerate(pairwise(starts)):
        expected = recurrent.conv(x[lo:hi], WEIGHT, initial[n])
        assert_close(y[lo:hi], expected[0], bfloat16)
        assert_equal(state[n], expected[1], bfloat16)


def test_split_calls_equal_one(run):
    x, state, pieces = rows(20), np.zeros_like(rows(1, 3)), []
    for lo, hi in pairwise([0, 1, 1, 3, 12, 13, 20]):
        y, state = run(causal_conv, x[lo:hi], WEIGHT, initial_state=state, cu_seqlens=offsets(hi - lo))
        pieces.append(y)
    assert_close(np.concatenate(pieces), recurrent.conv(x, WEIGHT)[0], bfloat16)
    assert_equal(state[0], x[-3:])


def check_step(run, x, pool, slots, **batch):
    def advance(tokens, state):
        return recurrent.conv(x[tokens], WEIGHT, state)

    expected, after = recurrent.step(advance, x.shape, pool, slots, **batch)
    assert_close(run(causal_conv_step, x, WEIGHT, pool, slots, **batch), expected, bfloat16)
    assert_equal(pool, after)


@pytest.mark.parametrize("slots", [(4, -1, 0, 5, -1), (2,), ()])
def test_a_step_updates_only_its_slots_and_skips_padding(run, slots):
    x, slots = rows(len(slots)), i32(*slots)
    x[slots == -1] = np.nan
    check_step(run, x, rows(6, 3), slots)


def test_several_tokens_in_one_slot_of_a_float32_pool_stored_by_channel(run):
    pool = random(6, CHANNELS, 3).swapaxes(1, 2)
    check_step(run, rows(9), pool, i32(5, 0, -1, 2), cu_seqlens=offsets(5, 0, 2, 2))


def test_ragged_drafts_carry_on_from_the_accepted_one(run):
    slots = i32([7, 1, 3], [-1, 99, 7], [0, 8, 2], [4, 5, -1], [9, 10, 11])
    batch = {"cu_seqlens": offsets(3, 2, 1, 2, 0), "accepted": i32(2, 0, 3, 1, 2)}
    check_step(run, rows(8), rows(12, 3), slots, **batch)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: causal_conv(rows(2), random(CHANNELS, 2, 4)), r"weight must be .* not \[37, 2, 4\]"),
        (lambda: causal_conv(rows(2), random(CHANNELS)), r"weight must be .* not \[37\]"),
        (lambda: causal_conv(rows(2), random(CHANNELS, 0)), "W at least 1"),
        (lambda: causal_conv(rows(2), WEIGHT, initial_state=rows(1, 4)), "initial_state must have 3 rows"),
        (
            lambda: causal_conv(rows(2), WEIGHT, initial_state=rows(1, 3), cu_seqlens=offsets(1, 1)),
            "initial_state must have 2 states",
        ),
        (
            lambda: causal_conv(rows(2), WEIGHT, initial_state=rows(1, 3), cu_seqlens=offsets(3)),
            "cu_seqlens must go from 0 to 2",
        ),
        (lambda: causal_conv_step(rows(1), WEIGHT, rows(2, 4), i32(0)), "states must have 3 rows, not 4"),
        (lambda: causal_conv_step(rows(2), WEIGHT, rows(2, 3), i32(1, 1)), "slots holds 1 twice"),
        (lambda: causal_conv_step(rows(1), WEIGHT, rows(2, 3), i32(2)), "holds 2, but states has 2 slots"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
