"""The model-written operator in examples/agent."""

import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples" / "agent"


def test_the_example_still_verifies():
    scope, reference = (runpy.run_path(str(EXAMPLE / name)) for name in ("kernel.py", "reference.py"))
    arguments = scope["example_inputs"](t=140, seed=1)  # past the window, with scores that reach the cap
    verdict = scope["window_attention"].verify(reference["window_attention"], *arguments)
    assert verdict, verdict
