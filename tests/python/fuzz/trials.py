"""What a sweep does with each seed. The seed picks the program, one of the targets, and the schedules."""

import functools
import os
import random
import re
from typing import NamedTuple
from unittest import mock

import numpy as np

import tilewright as tw

from .check import BACKENDS, check
from .operations import generate

TARGETS = BACKENDS[1:]
DEVICES = ["cuda", "ascend-a3"]


class Trial(NamedTuple):
    seed: int
    is_compiled: bool
    target: str
    cores: int
    is_small: bool
    has_random_schedules: bool


def trial_of(seed, *, compiled, targets=TARGETS):
    rng = random.Random(f"trial {seed}")
    if compiled:  # the emulated target takes twice as long to compile
        target = rng.choice([*targets, *(x for x in targets if x != "_emulated")])
    else:
        target = rng.choice(DEVICES if rng.random() < 0.1 else targets)
    is_small = rng.random() < (0.95 if compiled else 0.99)  # a large one takes ten times as long
    is_random = target not in DEVICES and rng.random() < 0.5
    return Trial(seed, compiled, target, rng.choice([4, 4, 64]), is_small, is_random)


def unwritten(bound):
    results = [np.empty(shape, dtype.name) for dtype, shape in bound.results]
    for result in results:
        result.reshape(-1).view(np.uint8).fill(1 if result.dtype == bool else 0xFF)
    return results


def interpret_plan(plans, kernel, *args):
    bound = kernel._prepare(*args)
    if bound.program not in plans:
        plans[bound.program] = bound.plan()
    results = unwritten(bound)
    bound.interpret_plan(results, plans[bound.program])
    return results


def interpret_for_device(target, kernel, *args, **kwargs):
    dense = [x.copy() if isinstance(x, np.ndarray) else x for x in args]
    bound = kernel._prepare(*dense, **kwargs)
    results = unwritten(bound)
    try:
        bound.interpret(results, "offload_scalars", target)
    finally:
        for x, copy in zip(args, dense, strict=True):
            if isinstance(x, np.ndarray) and x.flags.writeable:
                x[...] = copy
    return results


def is_refusal(error):
    """Whether a CompileError says that the accelerator lacks something."""
    return re.match(r"\S+ (has no|cannot) ", str(error))


def attempt(trial):
    """Whether the program was checked: an accelerator refuses some. A fault is raised."""
    program = generate(trial.seed, trial.is_small)
    if trial.target in DEVICES:
        try:
            check(program, "interpret", run=functools.partial(interpret_for_device, trial.target))
        except tw.CompileError as error:
            if not is_refusal(error):
                raise
            return False
        return True
    run = None if trial.is_compiled else functools.partial(interpret_plan, {})
    with mock.patch.dict(os.environ, TILEWRIGHT_CORES=str(trial.cores)):
        check(program, trial.target, random_schedules=trial.has_random_schedules, run=run)
    return True
