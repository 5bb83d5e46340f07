"""PyTorch's spellings get an error whose first line gives ours."""

import re

import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright.language import pytorch_spellings

X = np.ones((2, 3, 4), np.float32)
SPELLINGS = {
    "x.sum(dim=-1)": "sum takes no dim=: write axis=",
    "tw.softmax(x, dim=-1)": "write axis=",
    "x.mean(-1, keepdim=True)": "write keepdims=",
    "x.max(-1, True)": "keepdims=",
    "x.var(unbiased=False)": "ddof=",
    "x.max(-1).values": "argmax",
    "x.exp()": "a tensor has no .exp: write tw.exp(",
    "x.topk(2)": "tw.topk(",
    "x.float()": "x.astype(tw.float32)",
    "x.to(tw.float16)": "x.astype(dtype)",
    "x.size(0)": "x.shape[axis]",
    "x.dim()": "x.ndim",
    "x.view(-1)": "reshape",
    "x.view(6, 4)": "x.reshape(",
    "x.flatten(1)": "x.reshape(",
    "x.unsqueeze(0)": "tw.expand_dims(",
    "x.permute(2, 0, 1)": "x.transpose(",
    "x.transpose(-1, -2)": ".swapaxes(-1, -2)",
    "tw.transpose(x, 0, 1)": "tw.swapaxes(",
    "x.contiguous()": "leave it out",
    "x.clamp(0, 1)": "tw.clip(",
    "x.masked_fill(x > 0, 0)": "tw.where(",
    "x.masked_fill_(x > 0, 0)": "tw.where(mask, value, x), and store that with x[...] =",
    "x.pow(2)": "x ** y",
    "tw.cat([x, x])": "there is no tw.cat: write tw.concatenate(",
    "x.astype(tw.long)": "write tw.int64",
    "tw.zeros(2, 3)": "tw.zeros((2, 3))",
    "tw.zeros(2, 3, 4)": "tw.zeros((2, 3))",
    "tw.arange(3, device='cpu')": "leave it out",
    "tw.randn(3)": "tw.random.normal(",
    "torch.cat([x, x])": "tw.concatenate(",
    "torch.nn.functional.softmax(x, dim=-1)": "tw.softmax(",
}


@pytest.mark.parametrize("dynamic", ["", "..."])
@pytest.mark.parametrize(("spelling", "ours"), SPELLINGS.items())
def test_the_first_line_gives_ours(spelling, ours, dynamic):
    with pytest.raises(tw.CompileError) as error:
        tw.jit(eval(f"lambda x: {spelling}", {"tw": tw, "torch": torch}), dynamic=dynamic).interpret(X)
    assert ours in str(error.value).splitlines()[0]


def test_the_error_shows_the_line_even_in_a_called_kernel_and_a_run_time_branch():
    @tw.jit
    def inner(x):
        return x.unsqueeze(0)

    @tw.jit
    def outer(x, n: tw.Int):
        for i in range(n):
            if i > 0:
                x = inner(x)
        return x

    with pytest.raises(tw.CompileError, match=r"expand_dims.*spellings.py:\d+\)\n +return x.unsqueeze\(0\)"):
        outer.interpret(X, 2)


def test_code_that_looks_for_pytorchs_methods_does_not_find_them():
    def kernel(x):
        assert not hasattr(x, "float") and getattr(tw, "cat", None) is None
        try:
            return x.detach()
        except AttributeError:
            return x + 1

    assert (tw.jit(kernel).interpret(X) == 2).all()


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x.nonsense, AttributeError),
        (lambda x: x.shape.exp(), AttributeError),
        (lambda x: x.sum(nonsense=0), TypeError),
        (lambda x: x.ndim(), TypeError),
        (lambda x: (lambda y: y)(x, dim=0), TypeError),
    ],
)
def test_other_mistakes_keep_pythons_error(function, error):
    with pytest.raises(error):
        tw.jit(function).interpret(X)


def test_the_table_recommends_only_what_exists():
    advice = " ".join(pytorch_spellings._TABLE.values())
    assert set(re.findall(r"\btw\.(\w+)", advice)) <= set(tw.__all__)
    assert set(re.findall(r"\btw\.random\.(\w+)", advice)) <= set(tw.random.__all__)
    assert set(re.findall(r"\bx\.(\w+)", advice)) <= set(dir(tw.Tensor))
