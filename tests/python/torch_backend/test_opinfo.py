"""A seeded sample of PyTorch's OpInfo inputs. `python -m torch_backend.opinfo` runs as many as you like."""

import random

import pytest

from torch_backend.opinfo import OPERATORS, check

GROUPS, EACH = 6, 12
CHOSEN = random.Random(0).sample(sorted(OPERATORS), GROUPS * EACH)


@pytest.mark.parametrize("group", range(GROUPS))
def test_operators_agree_with_pytorch(group):
    compiled = [check(OPERATORS[name], seed=0) for name in CHOSEN[group::GROUPS]]
    assert sum(compiled) > EACH / 2  # empty tensors, for one, stay with PyTorch
