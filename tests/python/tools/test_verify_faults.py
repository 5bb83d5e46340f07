"""Faults that only a bug in the compiler could cause, put in by a stand-in for a prepared call."""

import signal
from types import SimpleNamespace
from typing import Annotated

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tilewright as tw
from support import random
from tilewright import Tensor
from tilewright.tools.verify import promises, runs, verify


@tw.jit
def double(x: Annotated[Tensor, "t d"]):
    return x * 2


class Miscompiled:
    """`double`, but for a `fault(x, result)` in the compiled code, and in the IR from a pass on."""

    def __init__(self, fault, since=None):
        self._tracer, self.fault, self.since = double._tracer, fault, since

    def _prepare(self, x):
        return FaultyCall(self, x)


class FaultyCall:
    def __init__(self, kernel, x):
        self.kernel, self.x, self.real = kernel, x, double._prepare(x)

    def __getattr__(self, name):
        return getattr(self.real, name)

    def run(self, results, **options):
        self.real.run(results, **options)
        self.kernel.fault(self.x, *results)

    def interpret(self, results, after=None):
        self.real.interpret(results, after)
        names = [name for name, _ in self.passes()]
        if after and self.kernel.since in names[: names.index(after) + 1]:
            self.kernel.fault(self.x, *results)


def report_of(fault, since=None):
    verdict = verify(Miscompiled(fault, since), lambda x: x * 2, random(4, 6))
    assert not verdict
    return str(verdict)


def spoil(x, result):
    result[-1, -1] += 1


def beside(x, step):
    """The element after the last, or before the first."""
    return as_strided(x[-1, -1:] if step > 0 else x[0, :1], (2,), (step * x.itemsize,))[1:]


@pytest.mark.parametrize(
    ("since", "culprit"),
    [
        ("inline_maps", "pass 'inline_maps'"),
        ("plan_buffers", "pass 'plan_buffers'"),
        (None, "code generation"),
    ],
)
def test_the_first_pass_that_parts_from_the_interpreter_is_named(since, culprit):
    assert f"parts from it at {culprit}" in report_of(spoil, since)


@pytest.mark.parametrize(("step", "side"), [(1, "ends"), (-1, "starts")])
def test_a_read_beyond_an_edge_is_a_report_and_not_a_crash(step, side):
    report = report_of(lambda x, result: beside(x, step).sum())
    assert f"died ({signal.strsignal(signal.SIGSEGV)}) where every tensor {side} at a page" in report
    assert "code generation" in report


def test_a_write_between_rows_is_caught_by_a_canary():
    def fault(x, result):
        if x.strides[0] > x[0].nbytes:
            beside(x[:1], 1)[...] = 0

    report = report_of(fault)
    assert "wrote outside the elements of argument 'x'" in report
    assert "sliced" in report


def test_a_change_to_an_input_is_caught():
    assert "changed argument 'x'" in report_of(lambda x, result: x.fill(0))


@pytest.mark.parametrize(
    ("layout", "applies"),
    [("reversed", lambda x: x.strides[0] < 0), ("transposed", lambda x: x.strides[0] == x.itemsize)],
)
def test_a_fault_in_one_layout_names_it(layout, applies):
    assert f"fresh values, {layout}" in report_of(lambda x, result: applies(x) and spoil(x, result))


def test_one_bit_that_follows_the_thread_count_fails():
    def fault(x, result):
        result.view(np.int32)[1, 2] ^= tw.get_num_threads() == 5

    report = report_of(fault)
    assert "5 threads" in report
    assert "has other bits than at 1 thread: 1 of 24 elements" in report


def test_a_kernel_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(runs, "_PATIENCE", 1)
    double(random(4, 6))
    assert "did not finish in 1 s" in report_of(lambda x, result: signal.pause())


@tw.jit(dynamic="n")
def racy(x: Annotated[Tensor, "n"]):
    total = tw.zeros((1,))
    for i in tw.parallel(x.shape[0]):
        total[0] += x[i]
    return total


@pytest.mark.parametrize(("error", "size"), [(1, 8), (0, 1)])
def test_a_race_is_the_sources_fault_even_if_the_answer_is_right(error, size):
    verdict = racy.verify(lambda x: x.sum(keepdims=True) + error, random(size))
    assert not verdict
    assert "kernel's source is at fault" in str(verdict)
    assert "iterations of a parallel loop must be independent" in str(verdict)


def test_a_check_for_races_that_takes_too_long_is_reported(monkeypatch):
    monkeypatch.setattr(promises, "PATIENCE", 1)
    monkeypatch.setattr(promises, "_core", SimpleNamespace(Kernel=lambda tracer: signal.pause()))
    verdict = double.verify(lambda x: x * 2, random(4, 6))
    assert verdict
    assert "the check for races: the interpreter is too slow" in str(verdict)
