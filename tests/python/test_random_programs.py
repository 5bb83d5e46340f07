import numpy as np
import pytest

from fuzz import BACKENDS, check, generate
from fuzz.growth import check_growth
from fuzz.program import CALLS


def cases(first, interpreted, shared, own):
    """Every compiled back end runs the first programs, and then some of its own."""
    return sorted(
        [(first + seed, "interpret") for seed in range(interpreted)]
        + [
            (first + seed, target)
            for i, target in enumerate(BACKENDS[1:])
            for seed in (*range(shared), *range(shared + i * own, shared + (i + 1) * own))
        ]
    )


LONG = [pytest.param(*case, marks=pytest.mark.long) for case in cases(1000, 1000, 40, 100)]


@pytest.mark.parametrize(("seed", "backend"), [*cases(0, 200, 2, 70 // len(BACKENDS)), *LONG])
def test_a_random_program_agrees_with_numpy(seed, backend):
    check(generate(seed), backend)


@pytest.mark.parametrize("backend", [BACKENDS[1], "_emulated"])
@pytest.mark.parametrize("seeds", [range(7), pytest.param(range(7, 100), marks=pytest.mark.long)])
def test_random_schedules_give_the_same_answers(backend, seeds):
    assert sum(check(generate(seed), backend, random_schedules=True) for seed in seeds) > len(seeds)


@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 2000), marks=pytest.mark.long)])
def test_work_and_memory_grow_no_faster_than_the_program(seeds):
    assert sum(check_growth(generate(seed)) for seed in seeds) > len(seeds) / 5


def test_the_bounds_are_tight():
    values = [node.values[CALLS - 1] for seed in range(40) for node in generate(seed).results]
    inexact = [
        v.error.max() / np.abs(v.data[np.isfinite(v.data)]).max(initial=1e-30)
        for v in values
        if v.error.any()
    ]
    assert len(inexact) > 20
    assert np.median(inexact) < 1e-5
