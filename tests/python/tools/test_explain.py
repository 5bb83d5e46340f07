"""`kernel.explain`: the report's figures against counts made by hand."""

import copy
import inspect
import pickle
import re
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import bfloat16, random
from tilewright import Tensor


@tw.jit(dynamic="t")
def layers(x: Annotated[Tensor, "t d"], w: Annotated[Tensor, "d e"]):
    with tw.label("project"):
        hidden = tw.relu(x @ w)
    with tw.label("centre"):
        means = hidden.mean(axis=0)
        return hidden - means


@pytest.fixture(autouse=True)
def target(monkeypatch):
    """Its caches and cores are the same on every machine, and so are its plans."""
    monkeypatch.setenv("TILEWRIGHT_TARGET", "_emulated")


def line_of(kernel, words):
    lines, first = inspect.getsourcelines(kernel.__wrapped__)
    return f"test_explain.py:{first + next(n for n, line in enumerate(lines) if words in line)}"


def test_the_report_is_a_string_in_the_users_words():
    report = layers.explain(random(1000, 500), w=random(500, 200))
    assert repr(report) == str(report) == report
    assert re.match(r"layers, for \w+, with t = 1000\n", report)
    for words in ("project", "centre", "hidden", line_of(layers, "x @ w"), line_of(layers, ".mean(")):
        assert words in report
    for field in ("tiles", "matmul", "scratch", "workspace", "waits for", "stored:", "no record applies"):
        assert field in report
    assert "computed data" not in report


@pytest.mark.parametrize(
    ("rows", "flops", "nbytes"), [(1000, "200 MFLOP", "3.20 MB"), (10, "2.00 MFLOP", "428 kB")]
)
def test_the_figures_follow_the_arguments(rows, flops, nbytes):
    @tw.jit(dynamic="t")
    def product(x: Annotated[Tensor, "t d"], w):
        return x @ w

    totals = product.explain(random(rows, 500), random(500, 200)).splitlines()[1]
    assert f"{flops} in float32 matmuls" in totals
    assert f"{nbytes} read or written" in totals


def test_work_that_depends_on_computed_data_is_said_to():
    @tw.jit
    def positive_rows(x):
        count = (x[:, 0] > 0).sum()
        return (x[:count] @ x.T).sum()

    assert "depends on computed data" in positive_rows.explain(random(300, 64)).splitlines()[1]


def test_a_tuned_schedule_is_reported():
    product, arguments = tw.jit(lambda x, w: x @ w), (random(1000, 500), random(500, 200))
    default, bound = product.explain(*arguments), product._prepare(*arguments)
    proposal = bound.propose({})[0]
    bound.program.set_tunings([({}, {proposal.key: proposal.setting})])
    assert "no record applies" in default
    assert "a record sets 1 of 1 schedule" in product.explain(*arguments)


def test_a_record_that_sets_only_a_recurrences_blocks_applies():
    @tw.jit(dynamic="t")
    def decay(x: Annotated[Tensor, "t h d"]):
        state = tw.zeros(x.shape[1:])
        for row in x:
            state = tw.tanh(state + row)
        return state

    x = random(500, 64, 256)
    bound = decay._prepare(x)
    groups = {group.key for group in bound.plan().groups}
    proposal = next(proposal for proposal in bound.propose({}) if proposal.key not in groups)
    bound.program.set_tunings([({}, {proposal.key: proposal.setting})])
    assert re.search("tuning +a record applies", decay.explain(x))


def test_a_widened_matmul_says_so(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "portable")
    product, x = tw.jit(lambda x: x @ x), random(64, 64)
    assert "bfloat16 operands are widened" in product.explain(x.astype(bfloat16))
    assert "widened" not in product.explain(x)


def test_it_can_be_copied_and_pickled():
    report = layers.explain(random(10, 5), random(5, 2))
    assert copy.deepcopy(report) == pickle.loads(pickle.dumps(report)) == report


def test_it_neither_compiles_nor_runs(monkeypatch):
    @tw.jit
    def double(x):
        x *= 2

    monkeypatch.setenv("CXX", "/no/such/compiler")
    x = np.ones(5000, np.float32)
    assert "x = store" in double.explain(x)
    assert (x == 1).all()


def test_a_label_cannot_command_the_terminal():
    @tw.jit
    def labelled(x):
        with tw.label("a\x1b[2J\nb"):
            return x + 1

    assert r"a\x1b[2J\nb" in labelled.explain(random(5000))


def test_bad_arguments_are_refused_as_a_call_refuses_them():
    with pytest.raises(ValueError, match=r"\bw\b"):
        layers.explain(random(4, 5), random(6, 7))
