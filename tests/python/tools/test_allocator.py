"""A peer must not pay for fresh pages, and no other process may change."""

import os
import subprocess
import sys

import pytest

from tilewright.tools import allocator

PRELUDE = """
import ctypes, resource
import tilewright.cli.bench, tilewright.cli.demo
from tilewright.tools import allocator

def faults():
    bytearray(100 << 20)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    bytearray(100 << 20)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
"""


def lines_of(code, environment=None):
    return subprocess.check_output([sys.executable, "-c", PRELUDE + code], env=environment, text=True).split(
        "\n"
    )


def test_memory_is_reused_after_the_call_and_not_after_an_import():
    before, is_reused, after, _ = lines_of(
        "print(faults(), allocator.reuse_freed_memory(), faults(), sep='\\n')"
    )
    assert is_reused == "True"
    assert int(after) < 10 < int(before)


def test_the_environment_does_the_same_for_another_program():
    assert int(lines_of("print(faults())", os.environ | allocator.ENVIRONMENT)[0]) < 10


def test_an_allocator_that_cannot_be_set_is_reported():
    warning, *_, is_reused, _ = lines_of(
        "ctypes.CDLL = lambda _: None; print(allocator.reuse_freed_memory())"
    )
    assert "times include page faults" in warning
    assert is_reused == "False"


def test_too_many_fresh_pages_are_a_memory_error():
    with pytest.raises(MemoryError, match="cannot map"):
        allocator.fresh_pages(1 << 60)
