"""`tilewright agent --reference`: from a PyTorch function, with no model."""

import subprocess
import sys

from tilewright.agent.state import State

OPERATOR = """\
import torch
from helpers import gate


def gated(x, y, scale=0.5):
    return gate(x) * y * scale


def example_inputs(rows=1, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return {"x": torch.randn(rows, 20, generator=generator), "y": torch.randn(20, generator=generator)}
"""
USE = """\
import numpy as np, sys
from kernel import gated
x, y = np.random.default_rng(0).normal(size=(2, 11, 20)).astype(np.float32)
np.testing.assert_allclose(gated(x, y[0]), y[0] / (2 + 2 * np.exp(-x.astype(float))), rtol=1e-5)
assert "torch" not in sys.modules
"""


def test_a_difference_in_floats_points_to_the_tolerance(command, tmp_path):
    (tmp_path / "op.py").write_text(
        "import torch\n"
        "def wave(x):\n    return x.exp().sin()\n"
        "def example_inputs():\n    return torch.linspace(0, 1, 200)\n"
    )
    failure = command("--reference", f"{tmp_path / 'op.py'}:wave", "--tolerance", 1e-12)
    assert "differs from the reference" in failure and "a larger --tolerance, in another" in failure


def test_from_a_function_to_an_operator(command, spawn, out, tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "op.py").write_bytes(b"\xef\xbb\xbf" + OPERATOR.replace("\n", "\r\n").encode())
    (source / "helpers.py").write_text("import time\ntime.sleep(60)\n")
    arguments = ["--reference", f"{source / 'op.py'}:gated", "--tune-seconds", 0.5]
    misspelt = ["--reference", f"{source / 'op.py'}:gate_d"]
    assert "its 0.5 s are spent; raise --max-seconds" in command(*misspelt, "--max-seconds", 0.5)
    (source / "helpers.py").write_text("def gate(x):\n    return x.nonzero()\n")
    failure = command(*arguments, "--resume", "--max-seconds", 3600)
    assert "failed at stage 1 (plan): gated cannot be captured" in failure and "nonzero" in failure

    (source / "helpers.py").write_text("def gate(x):\n    return x.sigmoid()\n")
    assert command(*arguments, "--resume") == 0
    state = State.read(out / "state.json")
    assert [entry.stage.number for entry in state.journal if entry.passed] == [1, 2, 3, 4, 5, 6, 7]
    assert state.spec.outputs[0].shape == ["rows", 20] and state.verdict.mutants.killed
    assert "Also passed with scale = 0." in state.verdict.report
    assert (out / "export/include/tw_gated.h").exists() and list((out / "tuning").iterdir())

    assert "has another reference" in command(*misspelt, "--resume")
    (source / "helpers.py").write_text("def gate(x):\n    return x.tanh()\n")
    assert "helpers.py has changed since it was frozen" in command(*arguments, "--resume")
    (source / "op.py").write_text(OPERATOR.replace("0.5", "2"))
    assert "op.py has changed since it was frozen" in command(*arguments, "--resume")
    source.rename(tmp_path / "gone")
    subprocess.run([sys.executable, "-c", USE], cwd=out, check=True)
    verify = spawn("verify", out / "kernel.py:gated", "--reference", out / "reference.py:gated")
    assert "rows = 0, 1, 3" in verify.communicate()[0] and verify.returncode == 0
