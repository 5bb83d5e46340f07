"""Generated code under the oldest Clang that is supported. A missing tool is a failure."""

import platform
from functools import partial

import pytest

import tilewright as tw
from fuzz import BACKENDS, check, generate
from portability import cases
from portability.exported import Exporter

COMPILED = BACKENDS[1:]


@pytest.fixture(autouse=True)
def clang(monkeypatch):
    monkeypatch.setenv("CXX", "clang++-16")


@pytest.mark.parametrize("case", cases.CASES)
def test_an_operator(case):
    case(lambda kernel, *args, **kwargs: kernel(*args, **kwargs))


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(10, 100))]
)
def test_a_random_program(seed):
    check(generate(seed), COMPILED[seed % len(COMPILED)])


def test_a_division_of_constants_that_include_zero(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "portable")

    @tw.jit
    def kernel():
        x = tw.arange(2)
        return x % (abs(x) + x)

    assert kernel().tolist() == [0, 1]


@pytest.mark.parametrize("case", [cases.indexer_int8, cases.sparse_attention])
def test_an_export_builds_for_the_widest_target_on_any_processor(tmp_path, case):
    widest = {"x86_64": "avx512_bf16", "aarch64": "neon_bf16"}[platform.machine()]
    case(partial(Exporter(tmp_path, [widest, "portable"]).call, []))
