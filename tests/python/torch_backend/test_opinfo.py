"""PyTorch's OpInfo inputs and variations of them: a seeded sample, and all the operators as a long sweep."""

import random

import pytest

from torch_backend.cases import OPERATORS, draw, mistakes
from torch_backend.opinfo import check

GROUPS, EACH, SEEDS = 4, 16, 12
CHOSEN = random.Random(0).sample(sorted(OPERATORS), GROUPS * EACH)


@pytest.mark.parametrize("group", range(GROUPS))
def test_a_sample_of_operators_agrees_with_pytorch(group):
    cases = [draw(OPERATORS[name], seed=group) for name in CHOSEN[group::GROUPS]]
    compiled = [check(case, interpret=number > 1) for number, case in enumerate(cases)]
    assert sum(compiled) > EACH / 2  # mistakes and empty tensors stay with PyTorch


@pytest.mark.parametrize("name", ["index_add", "masked_fill", "scatter_add"])
def test_pytorchs_examples_of_mistakes_are_errors(name):
    cases = list(mistakes(OPERATORS[name]))
    assert cases
    for case in cases:
        check(case, interpret=True)


@pytest.mark.long
@pytest.mark.parametrize("name", OPERATORS)
def test_every_operator_agrees_with_pytorch(name):
    for seed in range(SEEDS):
        check(draw(OPERATORS[name], seed), interpret=seed > 0)
    for case in mistakes(OPERATORS[name]):
        check(case, interpret=True)
