"""What each gate lets through, and what it says of the rest."""

import copy

import numpy as np
import pytest
from pydantic import ValidationError

from agent import samples
from agent.samples import ARCHITECTURE, HEAD, QUANT, QUANT_REFERENCE, SHIFT, TWO_MODULES, shift_kernel
from tilewright.agent import domains, sources, stages
from tilewright.agent.jobs import sizes
from tilewright.agent.jobs.mutations import mutations
from tilewright.agent.specification import Specification


def changed(artefact, path, value):
    artefact = inner = copy.deepcopy(artefact)
    *parents, last = [int(part) if part.isdecimal() else part for part in path.split(".")]
    for part in parents:
        inner = inner[part]
    inner[last] = value
    return artefact


def tensor(name, dtype, shape, **domain):
    return {"kind": "tensor", "name": name, "dtype": dtype, "shape": shape, "domain": domain}


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("name", "a b", "not a Python identifier"),
        ("inputs.0.shape", ["t", "e"], "'e', which is not among the sizes"),
        ("inputs.0.shape", ["t", "print(d)"], "may hold only sizes"),
        ("requires", ["9 ** 9 ** 9"], "may hold only sizes"),
        ("inputs.0.shape", ["t", "d // 0"], "divides by zero"),
        ("requires", ["1" + "*1" * 90], "at most 200 characters, with spaces"),
        ("outputs.0.name", "x", "two of the inputs and outputs are named 'x'"),
        ("outputs", [], "must have an output"),
    ],
)
def test_an_invalid_specification(path, value, message):
    with pytest.raises(ValidationError, match=message):
        Specification.model_validate(changed(SHIFT, path, value))


def test_a_size_cannot_hide_a_function():
    with pytest.raises(ValidationError, match="no size may have that name"):
        Specification.model_validate(changed(SHIFT, "sizes.min", {"value": 2}) | {"requires": ["min(t, d)"]})


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("inputs.0.name", "np", "'np' is reserved"),
        ("inputs.0.domain", None, "must be one of: normal, uniform, unit"),
        ("inputs.0.domain", {"kind": "uniform", "low": 1, "high": 1}, "has only one value"),
        ("inputs.0.domain", {"kind": "normal", "other_stds": [1e300]}, "float32 cannot hold"),
        ("inputs.1", tensor("b", "int8", ["d"], kind="integers", high=200), "cannot hold the range 0 to 200"),
        ("inputs.1", tensor("b", "int32", ["d"], kind="integers", high="t - 1"), "can be drawn at t = 0"),
        (
            "inputs.1",
            tensor("b", "int64", ["d"], kind="integers", high=2**50, distinct="in each row"),
            "can be drawn",
        ),
        ("requires", ["t == 40"], "hardly any other value of t"),
        ("requires", ["t < d"], "break the condition t < d"),
        ("inputs.0.shape", ["t + 1", "d"], "must be, by itself, an axis"),
        ("sizes.t.value", 2**30, "must have from 1 to 134,217,728 elements"),
    ],
)
def test_a_specification_that_gives_no_good_inputs(gates, path, value, message):
    assert message in gates.refusal(changed(SHIFT, path, value))


def test_every_domain_is_drawn_as_it_says(gates):
    sizes = {"t": {"value": 128, "dynamic": True}, "n": {"value": 5, "dynamic": True, "minimum": 2}}
    gates.passes(
        SHIFT
        | {
            "sizes": sizes | {"d": {"value": 24}},
            "requires": ["t % 64 == 0"],
            "inputs": [
                tensor("a", "bfloat16", ["t", "d"], kind="normal", other_stds=[100], zero_rows=True),
                tensor("b", "float32", ["t", "d"], kind="unit"),
                tensor("c", "int32", ["n"], kind="offsets", total="t"),
                tensor("e", "int32", ["n - 1", 9], kind="integers", high="t - 1", distinct="in each row"),
                tensor("f", "int64", [30], kind="integers", high=31, distinct="everywhere", ascending=True),
                tensor("g", "int32", ["t"], kind="integers", low=3, high=4, padding=0.5),
                tensor("h", "bool", ["t"], kind="mask", true_share=0.9),
                {"kind": "int", "name": "i", "low": "t", "high": "t + 1"},
                {"kind": "float", "name": "j", "low": 2, "high": 3},
                {"kind": "constant", "name": "k", "value": '"\n'},
            ],
        }
    )
    scope = {}
    exec(domains.example_inputs(gates.state.spec), scope)
    a, b, c, e, f, g, h, i, j, k = scope["example_inputs"](t=64, n=7, seed=1)
    assert (a.dtype.name, a.shape, e.shape) == ("bfloat16", (64, 24), (6, 9))
    assert a.astype(float).std() > 50 and not a.any(axis=1).all()
    np.testing.assert_allclose(np.linalg.norm(b, axis=1), 1, rtol=1e-6)
    assert (len(c), c[0], c[-1]) == (7, 0, 64) and (np.diff(c) >= 0).all()
    assert all(len(set(row)) == 9 for row in e) and 0 <= e.min() <= e.max() < 64
    assert (np.diff(f) > 0).all() and set(g) == {-1, 3, 4} and 0.7 < h.mean() < 1
    assert i in (64, 65) and 2 <= j <= 3 and k == '"\n'
    with pytest.raises(ValueError, match="requires t % 64 == 0"):
        scope["example_inputs"](t=65)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return x + biass", "NameError: name 'biass' is not defined (reference.py:3)"),
        ("return (x + bias).astype(np.float32)", "comes out as float32"),
        ("return (x + bias).T", "y has shape (24, 40), but is declared as (40, 24)"),
        ("return x + bias, x", "must return y, but it returns 2"),
        ("return np.sqrt(x) + bias", "y has NaN"),
        ("return x + 1", "other values of bias change none of its results"),
        ("x += bias; return x", "changes its input x"),
        ("return x + bias - x.max()", "at t = 0"),
        ("return x + bias + np.random.rand()", "may not use `.random`"),
        ("return np.load('y.npy')", "may not use `.load`"),
    ],
)
def test_a_bad_reference(gates, body, message):
    gates.passes(SHIFT)
    assert message in gates.refusal(f"import numpy as np\ndef shift(x, bias):\n    {body}\n")
    assert not gates.state.frozen


def test_an_architecture_with_operations_that_do_not_exist(gates):
    gates.passes(SHIFT, samples.SHIFT_REFERENCE)
    refusal = gates.refusal(changed(ARCHITECTURE, "steps.0.operations", ["+", "tw.exp3", "fft"]))
    assert "no operation 'exp3' (the nearest: exp" in refusal
    assert "no operation 'fft'" in refusal
    assert "'n', which is not among the sizes" in gates.refusal(ARCHITECTURE | {"flops": "n * t"})
    assert "960 FLOP and 7.68 kB" in gates.passes(ARCHITECTURE)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("modules.0.reference", "def norm(x, weight, eps):\n    return x * weight\n", "do not equal the"),
        ("modules.0.reference", None, "norm needs a reference"),
        ("modules.1.inputs", ["z"], "quantise takes z, which is no input"),
        ("modules.1.outputs.0.dtype", "int16", "no module gives the output q"),
        ("modules.1.name", "norm_quant", "'norm_quant' is used twice"),
        ("modules.0.writes", ["x"], "norm writes x, which is not a written input"),
    ],
)
def test_a_bad_design(gates, path, value, message):
    gates.passes(QUANT, QUANT_REFERENCE, ARCHITECTURE)
    assert message in gates.refusal(changed(TWO_MODULES, path, value))


def test_a_design_may_not_round_between_modules_by_more_than_the_tolerance(gates):
    gates.passes(QUANT, QUANT_REFERENCE, ARCHITECTURE)
    design = changed(TWO_MODULES, "modules.0.outputs.0.dtype", "float16")
    design["modules"][0]["reference"] = design["modules"][0]["reference"][:-1] + ".astype(np.float16)\n"
    assert "do not equal the reference" in gates.refusal(design)


def test_a_kernel_must_have_the_interface(gates):
    gates.up_to_construction()
    static = samples.SHIFT_KERNEL.replace('(dynamic="t")', "")
    assert 'It must start:\n@tw.jit(dynamic="t")\ndef shift(' in gates.refusal(static)
    assert "must take (x, bias), not (x, b)" in gates.refusal(samples.SHIFT_KERNEL.replace("bias", "b"))
    assert "(40, 24) and (40, 24) (kernel.py:9)" in gates.refusal(shift_kernel("return x @ x"))


def test_a_kernel_may_not_give_a_constant_another_default(gates):
    """Every case passes the constant, so none would notice."""
    gates.passes(QUANT, QUANT_REFERENCE, ARCHITECTURE, TWO_MODULES)
    refusal = gates.refusal(samples.NORM_KERNEL.replace("1e-06", "1e-2"))
    assert "the kernel gives eps the default 0.01, not 1e-06" in refusal


def test_modules_that_update_an_input_and_take_derived_sizes(gates):
    cache = tensor("cache", "float32", ["t + 1", "d"], kind="normal") | {"written": True}
    specification = SHIFT | {"inputs": [*SHIFT["inputs"], cache], "outputs": []}
    add = {"name": "add", "inputs": ["x", "bias"], "outputs": SHIFT["outputs"]}
    store = {"name": "store", "inputs": ["y", "cache"], "outputs": [], "writes": ["cache"]}
    add["reference"] = "def add(x, bias):\n    return x + bias\n"
    store["reference"] = "def store(y, cache):\n    cache[1:] = y\n"
    reference = "def shift(x, bias, cache):\n    cache[1:] = x + bias\n"
    gates.passes(specification, reference, ARCHITECTURE, {"modules": [add, store]})
    interfaces = gates.state.design.interfaces(gates.state.spec)
    for name, body in (("add", "return x + bias"), ("store", "cache[1:] = y")):
        gates.passes(f"{HEAD}{sources.kernel_head(gates.state.spec, interfaces[name])}\n    {body}\n")
    assert "It passes verify" in gates.passes(stages.assembly(gates.state).source)


def test_a_kernel_that_is_wrong_only_at_the_least_size(gates):
    gates.up_to_verification(changed(SHIFT, "sizes.t.minimum", 2))
    refusal = gates.refusal(shift_kernel("return x + bias * tw.where(x.shape[0] == 2, 0, 1)"))
    assert "Case: the least sizes (t = 2)" in refusal


def test_the_least_sizes_include_those_that_are_equal():
    plan = changed(SHIFT, "sizes.d", {"value": 64, "dynamic": True, "minimum": 16})
    assert {"t": 16, "d": 16} in sizes.edges(Specification.model_validate(plan))


def test_a_kernel_that_is_wrong_only_at_the_end_of_a_long_range(gates):
    specification = changed(SHIFT, "inputs.1", tensor("bias", "int32", ["d"], kind="integers", high=10**9))
    gates.up_to_verification(
        specification, "def shift(x, bias):\n    return x * (bias >= 0) * (bias % 2 + 1)\n"
    )
    refusal = gates.refusal(shift_kernel("return x * (bias > 0) * (bias % 2 + 1)"))
    assert "differs from the reference" in refusal


def test_equivalent_mutants_are_reported_and_are_no_failure(gates):
    gates.up_to_verification().passes(shift_kernel("return tw.minimum(x + bias, 1e9)"))
    mutants = gates.state.verdict.mutants
    assert mutants.survived == ["line 9: in tw.minimum(x + bias, 1000000000.0), 1000000000.0 -> 2000000000.0"]
    assert sorted(mutants.killed) == ["line 9: tw.minimum -> tw.maximum", "line 9: x + bias -> x - bias"]
    assert mutants.faults == 2
    assert len({each["t"] for each in gates.state.verdict.drawn} - {40}) == 4


def test_a_kernel_whose_mutants_survive_is_refused(gates):
    source = shift_kernel("y = x.clip(-1e3, 1e3).clip(-1e4, 1e4).clip(-1e5, 1e5)", "return y + bias")
    assert "6 mutants of the kernel passed, and only 1 failed" in gates.up_to_verification().refusal(source)


def test_cases_that_cannot_fail_are_no_evidence(gates):
    """`verify` accepts what a reference gives on the original types, and this one then gives zeros."""
    reference = "def shift(x, bias):\n    return (x + bias) * (x.itemsize == 8)\n"
    refusal = gates.up_to_verification(SHIFT, reference).refusal(samples.SHIFT_KERNEL)
    assert "it also passes if the result is zero throughout" in refusal


def test_each_mutation_changes_one_thing_that_computes():
    source = "@jit(n=1)\ndef f(x: T[2], k=3):\n    assert k < 4\n    return x.sum(0) @ x\n"
    returned = [mutation.apply(source).splitlines()[-1].strip() for mutation in mutations(source)]
    assert sorted(returned) == ["return x.mean(0) @ x", "return x.sum(0) @ -x", "return x.sum(1) @ x"]
    assert len(mutations(source + "def g(x):\n    return x + 1\n", only="f")) == 3


def test_a_rewrite_is_kept_only_if_it_is_faster(gates, monkeypatch):
    """The race is run, and its ratios are replaced: a test cannot rely on a clock."""
    gates.up_to_verification().passes(samples.SHIFT_KERNEL)
    run, ratios, results = gates.sandbox.run, [], {}

    def rigged(job, *args, **kwargs):
        if (key := (job, kwargs["source"])) not in results:
            results[key] = run(job, *args, **kwargs)
        if job != "speed.race":
            return results[key]
        assert len(results[key]) == 2 and min(results[key]) > 0
        return ratios

    monkeypatch.setattr(gates.sandbox, "run", rigged)
    assert "the same program" in gates.refusal(samples.SHIFT_KERNEL + "# faster\n")
    rewrite, ratios[:] = shift_kernel("return bias + x"), [0.5, 0.99]
    assert "2.00x and 1.01x as fast as the kernel" in gates.refusal(rewrite)
    ratios[:] = [0.5, 0.8]
    assert "so it is kept" in gates.passes(rewrite)
    assert gates.state.kernel.source == rewrite and gates.state.is_verified
