"""Exported kernels, cross-compiled and run under qemu-user. A missing tool is a failure."""

from functools import partial

import numpy as np
import pytest

import tilewright as tw
from portability.cases import CASES
from portability.exported import HERE, Exporter
from support import assert_equal, bfloat16

# For each target, a processor that has it and no better one.
PROCESSORS = {"neon_bf16": "max", "neon_dot": "cortex-a76", "neon": "cortex-a53"}


@pytest.fixture
def runs(tmp_path):
    """For each target, what calls a kernel on it. They share one library, which chooses by itself."""
    exporter = Exporter(tmp_path, PROCESSORS, "--toolchain", HERE.parents[2] / "cmake" / "aarch64-qemu.cmake")
    return {
        target: partial(exporter.call, ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", processor])
        for target, processor in PROCESSORS.items()
    }


@pytest.mark.parametrize("case", CASES)
def test_every_target(runs, case):
    for target, run in runs.items():
        print(target)  # for the report of a failure
        case(run)


def test_bfdot_is_used_where_it_exists_and_rounds_to_odd(runs):
    @tw.jit
    def product(a, b):
        return a @ b

    a, b = np.zeros((48, 64), bfloat16), np.ones((64, 48), bfloat16)
    a[:, :2] = 1, 2**-30
    for target, run in runs.items():
        assert_equal(run(product, a, b), np.full((48, 48), 1 + 2**-23 if target == "neon_bf16" else 1))
