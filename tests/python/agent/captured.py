"""What the tests of transcribed kernels share."""

import ast

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

ROWS = {"x": {0: "n"}}


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def copied(arguments, dtype=None):
    def copy(x):
        return x.to(dtype, copy=True) if dtype and x.dtype == torch.float32 else x.clone()

    return tree_map_only(torch.Tensor, copy, arguments)


def assert_same(kernel, function, *args, **kwargs):
    """The results, their types, and what becomes of the arguments."""
    ours, theirs = copied(args), copied(args, torch.float64)
    found = tree_leaves(kernel.interpret(*ours, **kwargs))
    expected = tree_leaves(function(*theirs, **kwargs))
    assert [x.dtype for x in found if x is not None] == [
        x.dtype for x in tree_leaves(function(*copied(args), **kwargs)) if x is not None
    ]
    for a, b in zip([*found, *ours], [*expected, *theirs], strict=True):
        if isinstance(b, torch.Tensor):
            scale = b.double().nan_to_num(0, 0, 0).abs().max().item() if b.numel() else 0
            tolerance = (
                {2: 1, 4: 8, 8: 8}.get(a.itemsize, 0) * torch.finfo(a.dtype).eps * scale
                if a.is_floating_point()
                else 0
            )
            torch.testing.assert_close(a.double(), b.double(), rtol=0, atol=tolerance, equal_nan=True)


def loops_in(source):
    return sum(isinstance(node, ast.For) for node in ast.walk(ast.parse(source)))


def first_turn_apart(x):
    total, out = 0, []
    for t in range(x.shape[0]):
        step = x[t] - x[t - 1] if t > 0 else x[0]
        total = total + step * step
        out.append(total[None])
    return torch.cat(out), step


def nested(x):
    rows = []
    for t in range(x.shape[0]):
        y, parts = x[: t + 1].mean(0), []
        for j in range(1, 4):
            y = y + y[j] / 2
            parts.append(y.sum())
        rows.append(torch.stack(parts))
    return torch.stack(rows)
