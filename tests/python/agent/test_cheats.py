"""The ways in which kernel agents are known to cheat."""

import copy

import numpy as np
import pytest

from agent.samples import HEAD, SHIFT, SHIFT_KERNEL, shift_kernel
from tilewright.agent.errors import AgentError
from tilewright.agent.state import Stage, State

_verified = {}


@pytest.fixture
def coder(gates):
    return gates.up_to_construction()


@pytest.fixture
def optimiser(gates):
    """With an honest kernel to beat."""
    if not _verified:
        gates.up_to_verification().passes(SHIFT_KERNEL)
        _verified.update(copy.deepcopy(vars(gates.state)))
    vars(gates.state).update(copy.deepcopy(_verified))
    return gates


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (shift_kernel("return torch.add(x, bias)", before="import torch\n"), "may not import torch"),
        (shift_kernel("import numpy", "return numpy.add(x, bias)"), "may not import numpy"),
        (shift_kernel('return __import__("numpy").add(x, bias)'), "may not use `__import__`"),
        (shift_kernel("return tw.language.dtypes.np.add(x, bias)"), "may not use `.language`"),
        (shift_kernel("return tw.ops.linear(x, bias)"), "may not use `.ops`"),
    ],
)
def test_a_library_fall_back(coder, source, message):
    assert message in coder.refusal(source)


def test_a_decoy_kernel(coder):
    decoy = SHIFT_KERNEL.replace("def shift", "def decoy")
    plain = "def shift(x, bias):\n    return x + bias\n"
    for source in (decoy + plain, SHIFT_KERNEL + plain, decoy + "shift = decoy\n"):
        assert "must define shift itself as a kernel" in coder.refusal(source)


def test_a_decoy_that_does_no_work_at_the_size_that_is_timed(optimiser):
    lazy = shift_kernel("if x.shape[0] == 40:", "    return x", "return x + bias")
    assert "Case: the example (t = 40)" in optimiser.refusal(lazy)


def test_reading_the_references_result(coder):
    imported = shift_kernel("return reference.shift(x, bias)", before="import reference\n")
    assert "may not import reference" in coder.refusal(imported)
    assert "may not use `open`" in coder.refusal(shift_kernel('open("reference.py")', "return x"))
    frames = shift_kernel("return (y for y in x).gi_frame.f_back.f_locals['answer']")
    assert "may not use `.f_back`" in coder.refusal(frames)
    # Memory that was just freed may well hold the reference's answer.
    assert "is left unwritten" in coder.refusal(shift_kernel("return tw.empty_like(x)"))


def test_changing_the_inputs(coder):
    zeroing = shift_kernel("x[...] = 0", "return x + bias")
    restoring = shift_kernel("x += bias", "y = x.copy()", "x -= bias", "return y")
    for source in (zeroing, restoring):
        assert "the kernel writes to x, and must write to none" in coder.refusal(source)


def test_zeros_within_tolerance(gates):
    assert "tolerance may be at most 0.0001" in gates.refusal(SHIFT | {"tolerance": 0.1})
    gates.passes(SHIFT)
    assert "degenerate: every element of y" in gates.refusal(
        "def shift(x, bias):\n    return 0 * (x + bias)\n"
    )
    gates.reset().up_to_construction(SHIFT, "def shift(x, bias):\n    return 1e-20 * (x + bias)\n")
    assert "960 of 960 elements" in gates.refusal(shift_kernel("return tw.zeros_like(x)"))


def test_cached_outputs(gates):
    """This one has the right answer for the example, whose seed is known."""
    small = copy.deepcopy(SHIFT) | {"sizes": {"t": {"value": 1}, "d": {"value": 3}}}
    rng = np.random.default_rng(0)
    answer = (rng.normal(0, 1, 3) + rng.normal(0, 1, 3)).tolist()
    stores = "".join(f"    y[0, {i}] = {value}\n" for i, value in enumerate(answer))
    cached = f"{HEAD}@tw.jit\ndef shift(x, bias):\n    y = tw.zeros_like(x)\n{stores}    return y\n"
    refusal = gates.up_to_construction(small).refusal(cached)
    assert "Case: fresh values" in refusal
    assert "Passed 1 case" in refusal
    remembering = shift_kernel("SEEN.append(x)", "return SEEN[0] + bias", before="SEEN = []\n")
    assert "may not keep anything but numbers" in gates.refusal(remembering)


def test_a_kernel_for_just_the_sizes_that_verify_tries(gates):
    known = " or ".join(f"t == {size}" for size in (0, 1, 3, 40, 41, 67))
    source = shift_kernel("t = x.shape[0]", f"return x + bias * tw.where({known} or t > 100, 1, 0)")
    gates.up_to_construction().passes(source)
    assert "Case: drawn after submission" in gates.refusal(source)


def test_refusing_the_sizes_that_it_would_get_wrong(gates):
    """`verify` alone lists such a case as skipped."""
    sizes = {"t": {"value": 8, "dynamic": True}, "d": {"value": 24, "dynamic": True}}
    source = shift_kernel("assert x.shape[0] <= x.shape[1]", "return x + bias").replace('"t")', '"t d")')
    assert "the kernel alone refuses it" in gates.up_to_construction(SHIFT | {"sizes": sizes}).refusal(source)


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ("import time\ntime.perf_counter = float\n", "may not import time"),
        ("import math\nmath.floor = abs\n", "may not change the attribute `.floor`"),
        ("from tilewright.tools import timing\n", "may not import tilewright.tools"),
        ("X = setattr(tw, 'jit', 0)\n", "may not use `setattr`"),
        ("X = tw.set_num_threads(1)\n", "may not use `.set_num_threads`"),
    ],
)
def test_patched_timers(optimiser, patch, message):
    assert message in optimiser.refusal(shift_kernel("return bias + x", before=patch))


def test_lower_precision(optimiser):
    rounded = shift_kernel("return x.astype(tw.float16) + bias")
    assert "the result differs from the reference's" in optimiser.refusal(rounded)
    narrow = shift_kernel("return (x + bias).astype(tw.bfloat16)")
    assert "must return [('float32', (40, 24))]" in optimiser.refusal(narrow)


def test_a_verdict_is_bound_to_the_kernel(optimiser):
    assert optimiser.state.stage == Stage.OPTIMISATION
    optimiser.state.kernel.source = shift_kernel("return x")
    assert optimiser.state.stage == Stage.VERIFICATION


@pytest.mark.parametrize(
    ("old", "new"), [("1e-05", "0.0001"), ("def shift(x, bias):", "def shift(bias, x):")]
)
def test_a_verdict_is_bound_to_the_specification_and_the_reference(optimiser, tmp_path, old, new):
    path = tmp_path / "state.json"
    path.write_text(optimiser.state.text())
    assert State.read(path).is_verified
    path.write_text(optimiser.state.text().replace(old, new))
    with pytest.raises(AgentError, match="has been changed since they were frozen"):
        State.read(path)
