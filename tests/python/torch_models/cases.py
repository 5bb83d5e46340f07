"""A checkpoint with the three ways to run it: ours, transformers' own and float64."""

from functools import cached_property

import torch
from transformers import AutoModelForCausalLM

from support import assert_close
from tilewright.torch import accelerate
from torch_models import formulas, published


class Case:
    def __init__(self, directory, config, dtype=torch.float32):
        self.directory, self.config, self.dtype = directory, config, dtype
        self.tensors = published.write(directory, config)

    def load(self, **options):
        return AutoModelForCausalLM.from_pretrained(self.directory, dtype=self.dtype, **options)

    @cached_property
    def stock(self):
        return self.load()

    @cached_property
    def ours(self):
        return accelerate(self.load())

    def exact(self, ids, positions=None):
        return formulas.logits(self.config, self.tensors, ids, positions)


def tokens(*shape, seed=0):
    return torch.randint(1, 97, shape, generator=torch.Generator().manual_seed(seed))


def assert_logits(actual, expected):
    """Within float32's rounding over a few layers."""
    assert_close(actual.detach().numpy(), expected, tolerance=2e-5)
