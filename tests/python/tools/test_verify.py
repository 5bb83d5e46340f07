"""Right kernels pass, and wrong ones fail with a report that says where."""

import re
import sys
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import bfloat16, random, softmax, topk
from tilewright import Tensor
from tilewright.tools.verify import campaign, cases, nudges
from tilewright.tools.verify.call import Call
from tilewright.tools.verify.example import Example

Matrix = Annotated[Tensor, "t d"]
Vector = Annotated[Tensor, "n"]
SOURCE = "the kernel's source differs from the reference"


@pytest.fixture(autouse=True)
def short_ladders(monkeypatch):
    monkeypatch.setattr(cases, "_LONGEST", 2000)


def passed(verdict):
    assert verdict, verdict
    assert str(verdict).startswith("PASSED")
    return str(verdict)


def failed(verdict):
    assert not verdict, verdict
    assert str(verdict).startswith("FAILED")
    return str(verdict)


@tw.jit(dynamic="t")
def norm(x: Matrix, eps: tw.Float = 1e-2):
    return x * tw.rsqrt((x * x).mean(axis=-1, keepdims=True) + eps)


def norm_reference(x, eps=1e-2):
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps)


@tw.jit(dynamic="n")
def double(x: Vector):
    return x * 2


def test_a_right_kernel_passes_at_odd_empty_and_large_sizes_and_leaves_everything_as_it_was(threads):
    threads(3)
    x = random(8, 12)
    report = passed(norm.verify(norm_reference, x, eps=0.5))
    assert "norm against norm_reference (NumPy, float64)" in report
    assert "t = 0, 1, 3, 8, 9, 67, 271, 1087" in report
    assert "Skipped" not in report
    assert np.array_equal(x, random(8, 12))
    assert tw.get_num_threads() == 3


def test_a_small_error_fails_unless_the_tolerance_allows_it():
    def other(x):
        return norm_reference(x, 1.02e-2)

    assert SOURCE in failed(norm.verify(other, random(8, 12)))
    assert "tolerance 0.01." in passed(norm.verify(other, random(8, 12), tolerance=1e-2))


def test_the_report_shows_which_elements_differ():
    def other(x):
        y = norm_reference(x)
        y[2:5, 1::3] += 1
        y[4:5, 7] += 1
        return y

    report = failed(norm.verify(other, random(8, 12), seed=7))
    for line in (
        "Seed 7",
        "Case: the example (t = 8), the example's layout, 1 thread",
        "12 of 96 elements",
        "first   [2, 1] is",
        "worst   [4, 7] is",
        "axis 0  2 to 4, of 8",
        "axis 1  1 to 10 in steps of 3, of 12",
    ):
        assert line in report


def test_a_dropped_tail_fails_though_the_example_has_none():
    @tw.jit(dynamic="t")
    def column_sums(x: Matrix):
        return x[: x.shape[0] // 8 * 8].sum(axis=0)

    report = failed(column_sums.verify(lambda x: x.sum(axis=0), random(16, 4, dtype=bfloat16)))
    assert "Case: odd (t = 3)" in report
    assert "t = 16" in report.partition("Passed")[2]


def test_a_mistake_that_only_a_large_size_shows_is_found():
    report = failed(double.verify(lambda x: x * np.where(np.arange(len(x)) < 1024, 2, 3), random(8)))
    assert "Case: large (n = 1087)" in report
    assert "axis 0  1024 to 1086" in report


@pytest.mark.parametrize("example", [np.zeros(8, "f4"), random(8) * 1e-12], ids=["placeholder", "tiny"])
def test_zeros_do_not_pass_for_an_answer(example):
    @tw.jit(dynamic="n")
    def zeros(x: Vector):
        return tw.zeros_like(x)

    assert "is 0, not" in failed(zeros.verify(lambda x: x * 2, example))


def test_a_huge_mask_value_does_not_hide_other_errors():
    @tw.jit
    def masked(x):
        return tw.where(x > 0, x * 1.01, -1e30)

    assert SOURCE in failed(masked.verify(lambda x: np.where(x > 0, x, -1e30), random(64)))


def test_unwritten_elements_are_caught_even_where_the_poison_is_the_right_answer():
    @tw.jit(dynamic="n")
    def padding(x: Vector):
        out = tw.empty(x.shape, tw.int32)
        out[1:] = -1
        return out

    report = failed(padding.verify(lambda x: np.full(len(x), -1), random(8)))
    assert "the result is left unwritten" in report
    assert "axis 0  0, of 8" in report
    assert "source" in report


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_nan_and_inf_must_match(special):
    x = random(8)
    x[3] = special
    passed(double.verify(lambda x: x * 2, x))
    assert f"[3] is {special}, not" in failed(double.verify(lambda x: np.nan_to_num(x * 2, posinf=9), x))
    assert f", not {special}" in failed(double.verify(lambda x: np.where(x > 0, special, x * 2), random(8)))


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda x: (x * 2)[:, None], "has shape (8,), but the reference's has (8, 1)"),
        (lambda x: (x * 2).astype(np.float16), "is float32, but the reference's is float16"),
        (lambda x: (x * 2).astype(np.int64), "is float32, but the reference's is int64"),
        (lambda x: (x * 2, x), "returns 1 tensor, but the reference 2"),
        (lambda x: None, "returns 1 tensor, but the reference 0"),
        (lambda x: np.multiply(x, 2, out=x), "the reference writes to argument 'x', and the kernel does not"),
        (lambda x: "twice", "must return real tensors or numbers, not str"),
        (lambda x: sys.exit(0), "fails on the example: SystemExit: 0"),
        (lambda x, y: x, "missing 1 required positional argument"),
        (lambda x: x[99], "IndexError: index 99 is out of bounds for axis 0 with size 8 (test_verify.py:"),
    ],
)
def test_a_reference_of_another_form_is_named(reference, message):
    assert message in failed(double.verify(reference, random(8)))


def test_a_kernel_cannot_loosen_its_tolerance_by_rounding():
    @tw.jit
    def coarse(x, dtype: str):
        return (x * 3).astype(tw.bfloat16).astype(dtype if dtype == "float32" else tw.bfloat16)

    assert "for float32" in failed(coarse.verify(lambda x, _: x * 3, random(8), "float32"))
    assert "the result is bfloat16, but" in failed(coarse.verify(lambda x, _: x * 3, random(8), "narrow"))


def test_bfloat16_operand_precision_is_allowed_only_where_something_is_rounded():
    @tw.jit
    def attention(q, k):
        return tw.softmax(q @ k.T).astype(k.dtype) @ k

    q, k = random(5, 16, dtype=bfloat16), random(33, 16, dtype=bfloat16)
    assert "for bfloat16" in passed(attention.verify(lambda q, k: softmax(q @ k.T) @ k, q, k))
    assert SOURCE in failed(attention.verify(lambda q, k: softmax(q @ k.T * 1.1) @ k, q, k))
    assert "for float32" in failed(double.verify(lambda x: x * np.float32(2.002), random(8, dtype=bfloat16)))


def test_written_arguments_are_compared_whether_the_reference_writes_or_returns_them():
    @tw.jit(dynamic="n")
    def accumulate(total: Vector, x: Vector):
        total += x

    def in_place(total, x):
        total += x

    total, x = np.zeros(8, "f4"), random(8)
    passed(accumulate.verify(in_place, total, x))
    passed(accumulate.verify(lambda total, x: total + x, total, x))
    assert "argument 'total' differs" in failed(accumulate.verify(lambda total, x: x, total, x))
    assert not total.any()


def test_near_ties_are_excused_and_a_wrong_choice_is_not():
    @tw.jit
    def best(x, y):
        return tw.topk(x + y, 4).indices

    x, y = random(16, 64), random(16, 64, seed=1)
    x[0, 5:7], y[0, 5:7] = 100, [0, 1e-7]  # equal in float32
    assert "2 of the elements differ" in passed(best.verify(lambda x, y: topk(x + y, 4)[1], x, y))
    assert SOURCE in failed(best.verify(lambda x, y: topk(x + 0.95 * y, 4)[1], x, y))


def test_an_ill_conditioned_result_is_judged_by_its_inputs_precision():
    @tw.jit
    def wave(x):
        return tw.sin(x * 1.1)

    assert "rounding moves the reference too" in passed(
        wave.verify(lambda x: np.sin(x * 1.1), random(64) * 1e3)
    )


def test_a_wide_input_is_not_nudged_as_if_it_were_narrow():
    def rotated(x, positions, frequencies, shift, lib):
        return x * lib.cos((positions[:, None] + shift) * frequencies)

    @tw.jit
    def scores(x, positions, frequencies):
        return rotated(x, positions, frequencies, 0, tw).astype(x.dtype) @ x.T

    def reference(shift):
        return lambda x, *angles: rotated(x, *angles, shift, np) @ x.T

    args = random(8, 32, dtype=bfloat16), np.arange(4000, 4008), np.geomspace(1, 1e-4, 32, dtype="f4")
    assert "for bfloat16" in passed(scores.verify(reference(0), *args))
    assert SOURCE in failed(scores.verify(reference(1), *args))


def test_inputs_are_nudged_coarsely_only_if_something_rounded_is_computed_on():
    def steps(function):
        args = random(4, 4), random(4, 4, dtype=bfloat16), random(4)
        kernel = tw.jit(function)
        return list(nudges.steps(Example(kernel, Call.of(kernel, args, {})), True, 2**-7).values())

    assert steps(lambda q, k, w: (q * k * w).astype(k.dtype)) == [2**-21] * 3
    assert steps(lambda q, k, w: (q * k * w).sum(axis=0).astype(k.dtype)) == [5e-6] * 3
    assert steps(lambda q, k, w: (q * w).astype(k.dtype) * k) == [2**-21, 2**-8, 2**-21]
    assert steps(lambda q, k, w: (q.astype(k.dtype) @ k) * w) == [2**-8, 2**-8, 5e-6]
    assert steps(lambda q, k, w: (q @ k) * w) == [5e-6] * 3


def test_whole_numbers_are_not_nudged_where_they_are_used_exactly():
    @tw.jit
    def zeros(x, mask):
        return x * 0

    mask = (random(16, 8, seed=1) > 0.5).astype("f4")
    assert SOURCE in failed(zeros.verify(lambda x, mask: np.where(mask == 1, x, 0), random(16, 8), mask))
    wave = tw.jit(lambda x: tw.sin(x * 1.1))
    passed(wave.verify(lambda x: np.sin(x.astype(float) * 1.1), np.arange(512, dtype="f4")))


def test_a_wrong_rule_for_halves_or_equality_is_not_excused():
    x = random(64)
    x[:3] = 0.5, 2.5, 0.75
    above, nearest = tw.jit(lambda x: tw.where(x > 0.75, x * 1.1, 0)), tw.jit(lambda x: tw.round(x))
    passed(above.verify(lambda x: np.where(x > 0.75, x * 1.1, 0), x))
    assert "[2] is 0, not 0.825" in failed(above.verify(lambda x: np.where(x >= 0.75, x * 1.1, 0), x))
    assert "[0] is 0, not 1" in failed(nearest.verify(lambda x: np.floor(x + 0.5), x))


def test_a_threshold_is_exact_only_if_nothing_is_rounded_on_the_way_to_it():
    def is_exact(function, dtype=np.float32):
        kernel = tw.jit(function)
        return nudges.thresholds_are_exact(Example(kernel, Call.of(kernel, [random(40, 4, dtype=dtype)], {})))

    def looping(x):
        total, count = x[0], tw.zeros(4)
        for row in x:
            count += tw.where(total > 1, row, 0)
            total = total + row
        return count

    def scattering(x):
        y = x.copy()
        tw.add_at(y, tw.zeros(40, tw.int32), x)
        return y > 1

    assert is_exact(lambda x: tw.where(-x > x.max(axis=0), x * x, 0).sum(), bfloat16)
    assert is_exact(lambda x: x.astype(tw.int32), np.float64)
    assert not is_exact(lambda x: x.astype(tw.float32) > 1, np.float64)
    rounding = [lambda x: x * 3, lambda x: x.sum(axis=0), lambda x: x @ x.T, lambda x: tw.cumsum(x, axis=0)]
    for before in *rounding, lambda x: x.astype(bfloat16):
        assert not is_exact(lambda x, before=before: before(x) > 1)
    for function in looping, scattering, lambda x: tw.sort(x) > 1, lambda x: x - x.mean():
        assert not is_exact(function)


def test_large_angles_do_not_excuse_a_wrong_kernel():
    @tw.jit
    def shifted(angles):
        return tw.cos(angles + 0.1)

    @tw.jit
    def summed(angles):
        return tw.cos(angles + 0.1).sum(axis=1), angles

    angles = 1e5 + 1e3 * random(16, 2)
    assert SOURCE in failed(shifted.verify(np.cos, angles))
    report = failed(summed.verify(lambda a: (np.cos(a).sum(axis=1), a), angles))
    assert "Too little could be compared" in report
    assert "the example: most of an output differs" in report
    # It is evidence again that the reference, on float32, rounds in the same way.
    passed(shifted.verify(lambda a: np.cos(a + 0.1), angles))


def test_an_integer_argument_is_varied_by_itself():
    @tw.jit
    def head(x, n: tw.Int):
        return x[: n // 8 * 8].sum(axis=0) if n < 40 else -x[0]

    x = random(64, 4)
    assert "Case: another n (n = 1)" in failed(head.verify(lambda x, n: x[:n].sum(axis=0), x, 32))
    assert "n = 0, 1, 5, 19, 31, 32, 33\n" in passed(head.verify(lambda x, n: x[: n // 8 * 8].sum(0), x, 32))
    report = failed(head.verify(lambda x, n: x[: n // 8 * 8].sum(axis=0) if n < 4 else x[0], x, 1))
    assert "Case: another n (n = 5)" in report


def test_a_value_of_an_integer_that_is_refused_is_no_evidence():
    @tw.jit
    def previous(x, n: tw.Int):
        return x[n - 1]

    report = passed(previous.verify(lambda x, n: x[n - 1], random(3, 8), 2))
    assert "n = 1, 2, 3\n" in report
    assert "another n (n = 0): the kernel alone refuses it: IndexError" in report
    assert "another n (n = 5): both refuse it" in report


def test_the_report_names_what_was_held_fixed():
    @tw.jit
    def rows(x, at, n: tw.Int, scale=2, unused=None):
        return x[at] * n * scale

    def reference(x, at, n):
        return x[at] * n * 2

    def seeded(seed=0):
        return random(8, seed=seed), np.int32([1, 6]), 3

    def counted(n=3):
        return *seeded()[:2], n

    assert passed(rows.verify(reference, *seeded())).endswith("Held fixed: the static sizes, at, scale")
    assert passed(rows.verify(reference, inputs=seeded)).endswith("sizes, at, n, scale")
    assert "n = 0, 1, 2, 3, 4, 5\n" in passed(rows.verify(reference, inputs=counted))
    assert passed(tw.jit(lambda x: x * 2).verify(lambda x: x * 2, np.ones((), "f4"))).endswith("2 elements.")


def test_a_reference_may_need_the_original_types():
    def by_bits(x):
        return (x.view(np.int32).reshape(x.shape) + (1 << 23)).view(np.float32)

    assert "the original types" in passed(double.verify(by_bits, random(8)))
    passed(double.verify(lambda x: x * (x.itemsize // 2), random(8)))


def test_a_pytorch_reference_is_recognised_whatever_the_example_is():
    torch = pytest.importorskip("torch")

    @tw.jit
    def variance(x):
        return ((x - x.mean()) ** 2).sum() / (len(x) - 1)

    def annotated(x: torch.Tensor):
        return x.var()  # NumPy's would divide by n

    x = random(8)
    for reference in (annotated, torch.var, lambda x: x.double().var()):
        assert "(PyTorch, float64)" in passed(variance.verify(reference, x))
    tensor = torch.from_numpy(x)
    assert "(NumPy, float64)" in passed(variance.verify(lambda x: np.var(x, ddof=1), tensor))


def test_a_refusal_counts_against_the_kernel_unless_the_reference_refuses_too():
    @tw.jit(dynamic="n")
    def largest(x: Vector):
        return x.max()

    assert "empty (n = 0): both refuse it" in passed(largest.verify(np.max, random(8)))
    report = failed(largest.verify(lambda x: x.max(initial=-np.inf), random(8)))
    assert "the kernel alone refuses it: ValueError: max: axis 0" in report


def test_an_assertion_may_relate_sizes_but_not_rule_out_odd_ones():
    @tw.jit(dynamic="m n")
    def head(x: Annotated[Tensor, "m"], y: Vector, even: bool):
        assert x.shape[0] <= y.shape[0], "x is longer"
        assert not even or x.shape[0] % 2 == 0, "x is odd"
        return y[: x.shape[0]] * 2

    def reference(x, y, even):
        return y[: len(x)] * 2

    assert (
        "x is longer" in passed(head.verify(reference, random(4), random(8), False)).partition("Skipped")[2]
    )
    assert "make the reference raise too" in failed(head.verify(reference, random(4), random(8), True))


def test_a_square_example_does_not_hide_a_wrong_axis():
    @tw.jit(dynamic="t d")
    def centre(x: Matrix):
        return x - (x + x.T).mean()

    assert "dynamic sizes must match" in failed(centre.verify(lambda x: x - 2 * x.mean(), random(4, 4)))


def test_a_run_that_compares_nothing_does_not_pass():
    assert "Nothing could be compared" in failed(tw.jit(lambda x: x * 2).verify(lambda x: x, random(0)))


def test_a_slow_reference_is_not_given_large_sizes(monkeypatch):
    monkeypatch.setattr(campaign, "_MOST_SECONDS", -1)
    assert "large (n = 67): the reference would take too long" in passed(
        double.verify(lambda x: x * 2, random(8))
    )


def test_a_function_of_the_sizes_makes_the_inputs():
    seen = []

    def inputs(n=8, seed=0):
        seen.append(seed)
        return np.full(n, seed % 7 + 1, np.float32)

    def reference(x):
        return np.full_like(x, 2 * x.max(initial=0))

    assert "n = 0, 1, 3, 8, 9, 67" in passed(double.verify(reference, inputs=inputs))
    assert len(set(seen)) == len(seen)


def test_the_kernels_own_keywords_come_before_the_options():
    @tw.jit
    def shift(x, seed, reference):
        return x + seed + reference

    report = passed(shift.verify(lambda x, seed, reference: x + 5, random(8), seed=2, reference=3))
    assert "Seed 0" in report


@pytest.mark.parametrize(
    ("reference", "options", "error", "message"),
    [
        (np.ones(8), {}, TypeError, "the reference must be a function, not ndarray"),
        (abs, {"seed": -1}, ValueError, "the seed must be an integer of 0 or more, not -1"),
        (abs, {"tolerance": float("nan")}, ValueError, "the tolerance must be at least 0"),
        (abs, {"inputs": 3}, TypeError, "inputs must be a function, not int"),
        (abs, {"rtol": 1}, TypeError, "unexpected keyword argument 'rtol'"),
    ],
)
def test_bad_options_are_refused(reference, options, error, message):
    with pytest.raises(error, match=re.escape(message)):
        double.verify(reference, random(8), **options)
