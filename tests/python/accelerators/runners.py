"""The ways to call a kernel for an accelerator. Each takes and gives NumPy arrays."""

import contextlib

import numpy as np
import pytest

import fuzz
import tilewright as tw
from fuzz.trials import interpret_for_device, is_refusal


def packed(results):
    return results[0] if len(results) == 1 else tuple(results)


def interpreted(target):
    """Runs the Tile IR that is planned for the target."""
    return lambda kernel, *args, **kwargs: packed(interpret_for_device(target, kernel, *args, **kwargs))


def check_random_program(seed, run):
    """Skips a program that the target refuses."""

    def call(kernel, *args):
        try:
            results = run(kernel, *args)
        except tw.CompileError as error:
            if not is_refusal(error):
                raise
            pytest.skip(str(error))
        return results if isinstance(results, tuple) else (results,)

    fuzz.check(fuzz.generate(seed), "interpret", run=call)


def emitted(case, target):
    """The module for a case's first call."""

    def run(kernel, *args, **kwargs):
        sources.append(kernel.emit(target, *args, **kwargs))
        raise StopIteration

    sources = []
    with contextlib.suppress(StopIteration):
        case(run)
    return sources[0]


def on_device(device, call=lambda kernel, *args, **kwargs: kernel(*args, **kwargs)):
    """Calls the kernel on PyTorch's copies of the arrays, and copies back what it writes."""
    import torch

    def there(x):
        if not isinstance(x, np.ndarray):
            return x
        flat = torch.from_numpy(x.flatten().view(np.uint8)).to(device)
        return torch.empty(x.shape, dtype=getattr(torch, x.dtype.name), device=device).copy_(
            flat.view(getattr(torch, x.dtype.name)).view(x.shape) if x.size else 0
        )

    def back(x):
        if x is None:
            return None
        dtype = np.dtype(str(x.dtype).removeprefix("torch."))
        if not x.numel():
            return np.empty(x.shape, dtype)
        return x.cpu().flatten().view(torch.uint8).numpy().view(dtype).reshape(x.shape)

    def run(kernel, *args, **kwargs):
        moved, named = list(map(there, args)), {name: there(x) for name, x in kwargs.items()}
        try:
            results = call(kernel, *moved, **named)
        finally:
            for x, copy in zip([*args, *kwargs.values()], [*moved, *named.values()], strict=True):
                if isinstance(x, np.ndarray) and x.flags.writeable:
                    x[...] = back(copy)
        return tuple(map(back, results)) if isinstance(results, tuple) else back(results)

    return run
