"""A kernel is held to its reference at other values of its constants."""

import pytest

from agent.samples import ARCHITECTURE, QUANT, QUANT_REFERENCE, SHIFT, TWO_MODULES, shift_kernel

CONSTANTS = {"eps": 1e-12, "count": 8, "negated": False, "mode": "add"}
REFERENCE = """\
def shift(x, bias, eps, count, negated, mode):
    y = x / (x * x + 1 + eps) * count
    y = y + bias if mode == "add" else y - bias
    return -y if negated else y
"""


def operator(**constants):
    given = [{"kind": "constant", "name": name, "value": value} for name, value in constants.items()]
    return SHIFT | {"sizes": {"t": {"value": 5}, "d": {"value": 24}}, "inputs": SHIFT["inputs"] + given}


def kernel(names, *body):
    return shift_kernel(*body).replace('"d"]):', f'"d"], {", ".join(names)}):').replace('(dynamic="t")', "")


def honest(*first):
    return kernel(CONSTANTS, *first, *(line.strip() for line in REFERENCE.splitlines()[1:]))


def test_each_constant_is_tried_at_values_that_matter(gates):
    report = gates.up_to_construction(operator(**CONSTANTS), REFERENCE).passes(honest())
    for line in ("eps = 0.000", "count = 4, 7.", "negated = True.", "mode = 'other'."):
        assert f"Also passed with {line}" in report


@pytest.mark.parametrize("name", CONSTANTS)
def test_a_kernel_that_hard_codes_a_constant(gates, name):
    gates.up_to_construction(operator(**CONSTANTS), REFERENCE)
    refusal = gates.refusal(honest(f"{name} = {CONSTANTS[name]!r}"))
    assert f"Case: the example, with {name} = " in refusal and "differs from the reference" in refusal


def test_the_whole_operator_may_neither_hard_code_a_constant_in_part_nor_refuse_other_values(gates):
    gates.up_to_verification(operator(k=2.0), "def shift(x, bias, k):\n    return x * k + bias * k\n")
    assert "Case: the example, with k = 1." in gates.refusal(kernel("k", "return x * k + bias * 2.0"))
    refusal = gates.refusal(kernel("k", "assert k == 2", "return x * k + bias * k"))
    assert "the kernel alone refuses it" in refusal and "k is a parameter" in refusal


def test_a_constant_that_the_reference_fixes_is_fixed_in_the_kernel(gates):
    gates.up_to_construction(
        operator(k=2), "def shift(x, bias, k):\n    assert k == 2\n    return x + bias\n"
    )
    assert "the kernel ignores it: assert its value" in gates.refusal(kernel("k", "return x + bias"))
    report = gates.passes(kernel("k", "assert k == 2", "return x + bias"))
    assert "The reference refuses the other values of k" in report


def test_a_reference_may_not_ignore_a_constant(gates):
    gates.passes(operator(k=2))
    assert "ignores the constant k" in gates.refusal("def shift(x, bias, k):\n    return x * 2 + bias\n")


def test_nor_may_a_design(gates):
    gates.passes(QUANT, QUANT_REFERENCE, ARCHITECTURE)
    norm, quantise = TWO_MODULES["modules"]
    norm = norm | {"reference": norm["reference"].replace("+ eps", "+ 1e-6")}
    assert "norm ignores the constant eps" in gates.refusal({"modules": [norm, quantise]})
    norm |= {"inputs": ["x", "weight"], "reference": norm["reference"].replace(", eps", "")}
    assert "no module takes the constant eps" in gates.refusal({"modules": [norm, quantise]})


def test_a_run_time_float_needs_a_range(gates):
    gain = {"kind": "float", "name": "gain", "low": 2, "high": 2}
    assert "gain needs a range" in gates.refusal(SHIFT | {"inputs": [*SHIFT["inputs"], gain]})
