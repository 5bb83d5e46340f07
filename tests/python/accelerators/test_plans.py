"""The Tile IR that is planned for each accelerator, in our interpreter."""

import numpy as np
import pytest

import tilewright as tw
from accelerators import cases
from accelerators.runners import check_random_program, emitted, interpreted
from support import assert_equal, erf, f32, wide

TARGETS = ["cuda", "ascend-a2"]


@pytest.mark.parametrize(
    ("case", "target"),
    [(case, x) for case in cases.CASES for x in TARGETS if x == "cuda" or case not in cases.ONLY_ON_CUDA],
)
def test_a_plan_matches_the_reference(case, target):
    case(interpreted(target))


@pytest.mark.parametrize("case", [cases.layer_norm, cases.matmul_with_an_epilogue, cases.indexer, cases.kda])
def test_the_two_ascend_chips_have_one_plan(case):
    a2, a3 = (emitted(case, f"ascend-a{n}").partition("# tilewright-sha256")[0] for n in (2, 3))
    assert a2.replace("ascend-a2", "ascend-a3").replace('"A2"', '"A3"') == a3


@pytest.mark.parametrize("target", [*TARGETS, "ascend-a3"])
@pytest.mark.parametrize("seed", range(30))
def test_a_random_program_agrees_with_numpy(seed, target):
    check_random_program(seed + 30 * (target == "ascend-a3"), interpreted(target))


@pytest.mark.parametrize(
    ("name", "reference"), [("tanh", np.tanh), ("erf", erf), ("log1p", np.log1p), ("tan", np.tan)]
)
def test_a_function_that_ascend_lacks_is_made_from_others(name, reference):
    sizes = np.geomspace(1e-30, 1e30, 1000)
    x = f32(*sizes, *-sizes, *np.linspace(-5, 5, 2001), np.inf, -np.inf, np.nan)
    actual = interpreted("ascend-a2")(tw.jit(lambda x: getattr(tw, name)(x)), x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, reference(wide(x)), rtol=5e-7)


def test_integers_compare_exactly_on_ascend_though_it_compares_only_floats():
    edges = np.array([-(2**31), -(2**31) + 1, -1, 0, 1, 2**24, 2**24 + 1, 2**31 - 2, 2**31 - 1], np.int32)
    a, b = np.meshgrid(edges, edges)
    kernel = tw.jit(lambda a, b: (a < b, a <= b, a == b, tw.where(a != b, a, b - 1)))
    for actual, expected in zip(
        interpreted("ascend-a2")(kernel, a, b),
        (a < b, a <= b, a == b, np.where(a != b, a, b - 1)),
        strict=True,
    ):
        assert_equal(actual, expected)
