"""Faults that other kernel compilers have had, where no test of a single feature has the probe."""

import subprocess
import sys
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_equal, f32
from tilewright import Tensor


def test_nested_tails_do_not_overlap(jit):
    @jit(dynamic="n")
    def increment(x: Annotated[Tensor, "n"]):
        for start in tw.parallel(0, x.shape[0], 6):
            outer = x[start : start + 6]
            for first in range(0, outer.shape[0], 4):
                outer[first : first + 4] += 1

    memory = np.zeros(20, np.float32)
    increment(memory[:13])
    assert_equal(memory, [1] * 13 + [0] * 7)


def test_run_time_integers_divide_as_pythons_do(jit):
    @jit
    def divide(a: tw.Int, b: tw.Int):
        return a // b, a % b, a // 4, a % 4, a // -4, a % -4, -9 // b, -9 % b

    for a, b in (-9, 4), (9, -4), (-9, -4), (-8, 4), (1 - 2**62, 7):
        assert divide(a, b) == (*divmod(a, b), *divmod(a, 4), *divmod(a, -4), *divmod(-9, b))
    assert divide(7, 0) == (0, 0, 1, 3, -2, -1, 0, 0)
    with pytest.raises(ValueError, match="overflow"):
        divide(-(2**63), -1)


def test_tuning_has_no_side_effects(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TUNING_DIR", str(tmp_path))

    @tw.jit
    def double(x):
        x *= 2

    x = f32(1, 3)
    double.tune(x, seconds=2)
    double(x)
    assert_equal(x, [2, 6])


def test_a_kernel_in_the_repl_works_or_says_why_not():
    typed = (
        "import numpy as np, tilewright as tw\n"
        "print(tw.jit(lambda x: x * 2)(np.arange(3)))\n"
        "print(tw.jit(lambda x: x if x[0] > 0 else -x)(np.arange(3)))\n"
    )
    done = subprocess.run([sys.executable, "-i"], input=typed, capture_output=True, text=True, timeout=300)
    assert done.stdout.startswith("[0 2 4]\n")
    assert done.stdout.endswith("[ 0 -1 -2]\n") or "its source is needed" in done.stderr
