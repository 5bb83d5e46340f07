import numpy as np
import pytest

from fuzz import BACKENDS, check, generate
from fuzz.program import CALLS

# Every compiled back end runs the first programs, and then some of its own.
SHARED, OWN = 20, 25
CASES = [(seed, "interpret") for seed in range(300)] + [
    (seed, target)
    for i, target in enumerate(BACKENDS[1:])
    for seed in (*range(SHARED), *range(SHARED + i * OWN, SHARED + (i + 1) * OWN))
]


@pytest.mark.parametrize(("seed", "backend"), sorted(CASES))
def test_a_random_program_agrees_with_numpy(seed, backend):
    check(generate(seed), backend)


@pytest.mark.parametrize("backend", [BACKENDS[1], "_emulated"])
def test_random_schedules_give_the_same_answers(backend):
    assert sum(check(generate(seed), backend, random_schedules=True) for seed in range(15)) > 15


def test_the_bounds_are_tight():
    values = [node.values[CALLS - 1] for seed in range(40) for node in generate(seed).results]
    inexact = [
        v.error.max() / np.abs(v.data[np.isfinite(v.data)]).max(initial=1e-30)
        for v in values
        if v.error.any()
    ]
    assert len(inexact) > 20
    assert np.median(inexact) < 1e-5


@pytest.mark.parametrize(("seed", "backend"), [(1545, BACKENDS[1]), (1735, BACKENDS[1]), (5587, "portable")])
def test_a_store_stays_inside_a_loop_that_has_no_turns(seed, backend):
    check(generate(seed), backend)
