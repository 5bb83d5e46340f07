"""A checkpoint with the three ways to run it: ours, transformers' own and float64."""

from functools import cached_property

import torch
from transformers import AutoModelForCausalLM

from models import formulas, published
from support import assert_close
from tilewright.torch import accelerate


class Case:
    def __init__(self, directory, config, dtype=torch.float32, tensors=None):
        self.directory, self.config, self.dtype = directory, config, dtype
        self.tensors = published.write(directory, config, tensors)

    def load(self, **options):
        return AutoModelForCausalLM.from_pretrained(self.directory, dtype=self.dtype, **options)

    @cached_property
    def stock(self):
        return self.load()

    @cached_property
    def ours(self):
        return accelerate(self.load())

    def widened(self):
        """Its tensors, with FP8 weights in float32."""
        weights = formulas.Weights(self.tensors)
        return {
            name: torch.from_numpy(weights[name]).float() if x.dtype == torch.float8_e4m3fn else x
            for name, x in self.tensors.items()
            if not name.endswith("_scale_inv")
        }

    def exact(self, ids, positions=None):
        return formulas.logits(self.config, self.tensors, ids, positions)


def tokens(*shape, seed=0):
    return torch.randint(1, 97, shape, generator=torch.Generator().manual_seed(seed))


def assert_logits(actual, expected):
    """Within float32's rounding over a few layers."""
    assert_close(actual.detach().numpy(), expected, tolerance=2e-5)
