"""A PyTorch function's loop stays a loop in its kernel, or else is unrolled or refused."""

import inspect
import runpy

import pytest
import torch

from agent.captured import ROWS, assert_same, first_turn_apart, loops_in, nested, normal
from tilewright.agent.capture import CaptureError


def two_states(x):
    h = c = torch.zeros(4)
    out = []
    for t in range(x.shape[0]):
        h, c = torch.tanh(c + x[t]), h * 0.5 + c
        out.append(h - c)
    return torch.stack(out, dim=1), h


def backwards_in_place(x):
    total, state, out = torch.zeros(()), torch.ones(4), torch.zeros_like(x)
    for t in reversed(range(len(x))):
        state *= 0.5
        state += x[t] * t
        total += state.sum()
        out[t] = state
    return out, total


def swaps_in_a_tuple(x):
    state = x.sum(0), x.mean(0)
    for _ in range(len(x)):
        state = state[1].clone(), state[0].clone()
    return state


def in_the_argument(x):
    for t in range(1, x.shape[0]):
        x[t] += 0.5 * x[t - 1]


@pytest.mark.parametrize(
    ("function", "loops"),
    [
        (two_states, 1),
        (backwards_in_place, 1),
        (first_turn_apart, 1),
        (nested, 2),
        (swaps_in_a_tuple, 1),
        (in_the_argument, 1),
    ],
)
def test_a_loop_stays_a_loop_over_a_dynamic_size(capture, function, loops):
    kernel, source = capture(function, normal(5000, 4), dynamic=ROWS)
    assert loops_in(source) == loops
    for rows in (1, 2, 13):
        assert_same(kernel, function, normal(rows, 4))


def test_a_loop_over_chunks_stays_a_loop(capture):
    def running_mean(x, chunk=4):
        mean, out = torch.zeros(4), []
        for start in range(0, x.shape[0], chunk):
            block = x[start : start + chunk]
            mean = 0.9 * mean + block.mean(0)
            out.append(block - mean)
        return torch.cat(out)

    kernel, source = capture(running_mean, normal(24, 4))
    assert loops_in(source) == 1
    assert_same(kernel, running_mean, normal(24, 4))
    assert_same(capture(running_mean, normal(22, 4))[0], running_mean, normal(22, 4))


def test_a_loop_in_another_module_stays_a_loop(capture, tmp_path):
    (tmp_path / "library.py").write_text(inspect.getsource(in_the_argument))
    scan = runpy.run_path(tmp_path / "library.py")["in_the_argument"]
    kernel, _ = capture(lambda x: scan(x), normal(9, 4), dynamic=ROWS)
    assert_same(kernel, scan, normal(5, 4))
    assert "range" not in scan.__globals__


def counts(x):
    seen = 0
    for t in range(len(x)):
        seen = seen + 1
        x = x * 2 if seen == 6 else x + x[t]
    return x


def looks_two_back(x):
    a = b = x[0]
    for t in range(len(x)):
        a, b = b, a + b * x[t]
    return b


def reads_its_list(x):
    out = []
    for t in range(len(x)):
        out.append(x[t] * (2 if len(out) == 6 else 1))
    return torch.stack(out)


def has_an_odd_turn(x):
    for t in range(len(x)):
        x = x.sin() if t % 7 == 6 else x.cos()
    return x


def has_an_iterator(x):
    factors = iter([1, 1, 1, 1, 1, 1, 2, 3])
    for _ in range(len(x)):
        x = x * next(factors)
    return x


def appends_one_tensor_again(x):
    state, out = torch.zeros(4), []
    for t in range(len(x)):
        state += x[t]
        out.append(state)
    return torch.stack(out)


def ends_early(x):
    for t in range(len(x)):
        if t == 6:
            break
        x = x.cos()
    return x


def writes_what_it_carries(x):
    state, out = x[0] * 1, []
    for t in range(len(x)):
        state *= 2
        state = state + x[t]
        out.append(state)
    return torch.stack(out)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (counts, "seen changes from iteration to iteration"),
        (looks_two_back, "a changes from iteration to iteration"),
        (reads_its_list, "the list out is not just"),
        (has_an_odd_turn, "the iteration with t = 6 is unlike the others"),
        (has_an_iterator, "factors could change"),
        (appends_one_tensor_again, "an item of out is written in place"),
        (ends_early, "it may end early"),
        (writes_what_it_carries, "both rebound and written in place"),
    ],
)
def test_a_loop_whose_turns_differ_is_unrolled_or_refused(capture, function, reason):
    kernel, source = capture(function, normal(8, 4))
    assert loops_in(source) == 0
    assert_same(kernel, function, normal(8, 4))
    with pytest.raises(CaptureError, match=rf"cannot stay a loop, as .*{reason}.*\n +for \w in range"):
        capture(function, normal(8, 4), dynamic=ROWS)


def test_too_long_an_unrolled_loop_is_refused(capture):
    with pytest.raises(CaptureError, match=r"more than 1,000 operations, with this loop unrolled, as seen"):
        capture(counts, normal(100_000, 2))
