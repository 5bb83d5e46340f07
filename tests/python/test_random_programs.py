import os

import numpy as np
import pytest

import tilewright as tw
from fuzz import BACKENDS, check, generate, sweep
from fuzz.growth import check_growth
from fuzz.program import CALLS
from fuzz.trials import DEVICES, attempt, trial_of
from support import assert_close, bfloat16, random, wide
from tilewright import _core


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


def test_a_packed_product_may_take_its_depth_one_item_at_a_time():
    x, w = random(5, 3, dtype=bfloat16), random(3, 20, dtype=bfloat16, seed=1)
    kernel = tw.jit(lambda x, w: tw.exp(x) @ w.astype(tw.float32))
    bound = kernel._prepare(x, w)
    setting = _core.Setting([8, 1, 24], [0], [], ["pack_right"], -1, 1)
    bound.program.set_tunings([({}, {proposal.key: setting for proposal in bound.propose({})})])
    assert any(group.tuned for group in bound.plan().groups)
    assert_close(kernel(x, w), np.exp(wide(x)) @ wide(w))


@pytest.mark.parametrize("seed", range(20_000, 20_040))
def test_a_sweeps_program_is_right_at_the_tile_ir(seed):
    trial = trial_of(seed, compiled=False, targets=["portable", "_emulated"])
    assert attempt(trial) or trial.target in DEVICES


def test_a_sweep_blames_a_dead_process_on_its_seed_and_goes_on(monkeypatch):
    def fragile(trial):
        return os._exit(3) if trial.seed == 1 else 1 / (trial.seed - 2)

    monkeypatch.setattr(sweep, "attempt", fragile)
    found = sweep.outcomes([trial_of(seed, compiled=False) for seed in range(4)], seconds=60, jobs=1)
    assert [(trial.seed, outcome, detail[:17]) for trial, outcome, detail in found] == [
        (0, "right", ""),
        (1, "fault", "the process ended"),
        (2, "fault", "ZeroDivisionError"),
        (3, "right", ""),
    ]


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
