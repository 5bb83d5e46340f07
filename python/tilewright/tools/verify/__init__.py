"""Checking a kernel against a reference function, on inputs that its author did not choose."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from tilewright import _core
from tilewright.language.arguments import Arguments
from tilewright.tools.arrays import is_torch
from tilewright.tools.verify import nudges, precision
from tilewright.tools.verify.call import Call, unpack
from tilewright.tools.verify.campaign import Campaign
from tilewright.tools.verify.draws import Drawer
from tilewright.tools.verify.example import Example
from tilewright.tools.verify.judge import Standard
from tilewright.tools.verify.reference import Rejected, adapt
from tilewright.tools.verify.verdict import Verdict

__all__ = ["Verdict", "verify"]


def verify(kernel: _core.Kernel, reference: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Verdict:
    """Compare the kernel with a NumPy or PyTorch function, on these arguments and on others like them.

    The arguments are not changed. These keywords are options, unless the kernel has a parameter of that name:
        seed: of the random inputs; 0 by default.
        tolerance: the error to allow, as a fraction of an output's size. By default it follows the types.
        inputs: a function that makes the arguments, given the dynamic sizes and `tw.Int`s that it names.
    """
    taken = {parameter.name for parameter in kernel._tracer.parameters}
    options = {name: kwargs.pop(name) for name in {"seed", "tolerance", "inputs"} - taken if name in kwargs}
    return check(kernel, reference, args, kwargs, **options)


def check(
    kernel: _core.Kernel,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    seed: int = 0,
    tolerance: float | None = None,
    inputs: Callable[..., object] | None = None,
) -> Verdict:
    """`verify`, with the options apart from the kernel's arguments."""
    _check_options(function, seed, tolerance, inputs)
    if inputs and not args and not kwargs:
        args, kwargs = unpack(inputs())
    example = Example(kernel, Call.of(kernel, args, kwargs))
    name = kernel._tracer.name
    has_torch = any(map(is_torch, Arguments.of(kernel, args, kwargs).values.values()))
    with np.errstate(all="ignore"):
        try:
            reference, types = adapt(function, example.call, has_torch, example.result_paths)
        except Rejected as rejection:
            return Verdict(name, _cause=f"The reference {rejection}")
        origin = ""
        if tolerance is None:
            dtype = precision.working_type(example, reference.wide, types)
            tolerance, origin = precision.TOLERANCES[dtype], f", for {dtype}"
        steps = nudges.steps(example, reference.wide, tolerance)
        standard = Standard(reference, tolerance, steps, nudges.thresholds_are_exact(example))
        campaign = Campaign(example, standard, Drawer(example, inputs, seed))
        campaign.run()
        settings = f"Seed {seed}; tolerance {tolerance:.2g}{origin}."
        return Verdict(f"{name} against {reference}", settings, campaign.records, campaign.cause())


def _check_options(function: object, seed: object, tolerance: object, inputs: object) -> None:
    if not callable(function):
        raise TypeError(f"the reference must be a function, not {type(function).__name__}")
    if not (inputs is None or callable(inputs)):
        raise TypeError(f"inputs must be a function, not {type(inputs).__name__}")
    if not (isinstance(seed, Integral) and int(seed) >= 0):
        raise ValueError(f"the seed must be an integer of 0 or more, not {seed!r}")
    if not (tolerance is None or (isinstance(tolerance, Real) and 0 <= float(tolerance) < 0.5)):
        raise ValueError(f"the tolerance must be at least 0 and less than 0.5, not {tolerance!r}")
