"""Runs a program on one back end, and compares what it returns and writes with the reference."""

import functools
import linecache
import os
from unittest import mock

import numpy as np

from support import is_float, wide
from tilewright import _core
from tilewright.language import calls

from .nesting import Nesting
from .program import CALLS
from .schedules import use_random_schedules

BACKENDS = ["interpret", *_core.usable_targets(), "_emulated"]


def compare(what, actual, expected):
    found, wanted = (actual.dtype, actual.shape), (np.dtype(expected.dtype), expected.data.shape)
    assert found == wanted, f"{what} is {found}, not {wanted}"
    right = actual == expected.data
    if is_float(expected.dtype):
        with np.errstate(invalid="ignore"):
            actual = wide(actual)
            right |= (np.abs(actual - expected.data) <= expected.error) | (
                np.isnan(actual) & np.isnan(expected.data)
            )
    if not right.all():
        at = tuple(np.argwhere(~right)[0].tolist())
        raise AssertionError(
            f"{what} is wrong in {(~right).sum()} of {right.size} places: at {at} it is {actual[at]}, "
            f"not {expected.data[at]} within {expected.error[at]:.3g}"
        )


def check_call(program, kernel, call):
    arrays = [argument.array(call) for argument in program.arguments]
    results = kernel(*(view for view, _ in arrays))
    for node, actual in zip(program.results, results, strict=True):
        compare(f"in call {call}, {node}", actual, node.values[call])
    for argument, (view, memory) in zip(program.arguments, arrays, strict=True):
        compare(f"after call {call}, {argument.node}", view, argument.node.values[call])
        if view.flags.writeable:
            view[...] = argument.inputs[call]
        assert memory.tobytes() == argument.array(call)[1].tobytes(), (
            f"call {call} wrote around {argument.node}"
        )


def load_module(program, more=""):
    script, file, module = program.script() + more, f"<seed {program.seed}>", {"__name__": "program"}
    linecache.cache[file] = len(script), None, script.splitlines(keepends=True), file
    exec(compile(script, file, "exec"), module)
    return module


def load(program):
    return load_module(program)["kernel"]


def check(program, backend, *, random_schedules=False, run=None):
    """Gives how many groups ran under a random schedule. `run(kernel, *args)` replaces the plain call."""
    scheduled, nesting = 0, Nesting(program)
    more = nesting.source if nesting.is_used and not (run or random_schedules) else ""
    try:
        module = load_module(program, more)
        kernel = module["kernel"]
        target = {} if backend == "interpret" else {"TILEWRIGHT_TARGET": backend}
        with mock.patch.dict(os.environ, target), mock.patch.object(calls, "LEAST_OPERATIONS", 0):
            for call in range(CALLS):
                if random_schedules and call == 0:
                    arguments = [argument.array(call)[0] for argument in program.arguments]
                    scheduled = use_random_schedules(kernel._prepare(*arguments), program.seed)
                plain = kernel.interpret if backend == "interpret" else kernel
                if more:
                    plain = functools.partial(nesting.call, module, backend == "interpret")
                check_call(program, functools.partial(run, kernel) if run else plain, call)
    except Exception as error:
        error.add_note(f"# Back end: {backend}\n{program.script()}{more}")
        raise
    return scheduled
