"""The model-written operator in examples/agent."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[3] / "examples" / "agent"


@pytest.fixture
def example():
    scope, reference = (runpy.run_path(str(EXAMPLE / name)) for name in ("kernel.py", "reference.py"))
    arguments = scope["example_inputs"](t=140, seed=1)  # past the window, with scores that reach the cap
    return scope["window_attention"], reference["window_attention"], arguments


def test_the_example_equals_its_reference(example):
    kernel, reference, arguments = example
    expected = reference(*(x.astype(float) for x in arguments[:3]), *arguments[3:])
    np.testing.assert_allclose(
        kernel(*arguments).astype(float), expected, rtol=2**-7, atol=2**-7 * expected.std()
    )


@pytest.mark.long
def test_the_example_still_verifies(example):
    kernel, reference, arguments = example
    verdict = kernel.verify(reference, *arguments)
    assert verdict, verdict
