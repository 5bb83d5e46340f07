"""Gate 1: inputs can be drawn from the specification, and it leaves verification something to catch."""

import math

import numpy as np

from tilewright.agent import sources
from tilewright.agent.errors import Refused
from tilewright.agent.expressions import evaluate, spell
from tilewright.agent.jobs import sizes
from tilewright.agent.jobs.loading import load_inputs, load_operator
from tilewright.agent.specification import (
    FloatInput,
    Integers,
    Interface,
    Mask,
    Offsets,
    Specification,
    TensorInput,
)
from tilewright.agent.state import State
from tilewright.language.dtypes import as_dtype
from tilewright.tools.verify.call import unpack

_MOST_ELEMENTS = 1 << 27
# Under the error of the next narrower type, so that no kernel can pass by computing in that.
_LOOSEST = {"bfloat16": 2**-6, "float16": 2**-9}
_LOOSEST_OTHERWISE = 1e-4
_DOMAINS = {"b": ["mask"], "i": ["integers", "offsets"], "u": ["integers", "offsets"]}
_OF_ROWS = {"zero_rows", "distinct", "ascending"}


def gate(state: State) -> None:
    specification = state.spec
    if state.given:
        assert state.given.transcript
        unpack(load_operator(state, state.given.transcript.reference)[1]())
        return
    names = [specification.name, *specification.sizes]
    names += [each.name for each in (*specification.inputs, *specification.outputs)]
    check_names(names)
    _check_tolerance(specification)
    _check_sizes(specification)
    check_shapes(specification, specification)
    for tensor in specification.tensors:
        _check_domain(specification, tensor)
    for each in specification.inputs:
        if isinstance(each, FloatInput) and each.low >= each.high:
            raise Refused(f"{each.name} needs a range, from low to high; or else make it a constant")
    _check_draws(state)


def check_names(names: list[str]) -> None:
    for name in names:
        if name in sources.RESERVED or name.startswith("_") or not name.isascii():
            raise Refused(f"the name {name!r} is reserved, starts with an underscore or is not ASCII")


def check_shapes(specification: Specification, interface: Interface) -> None:
    for tensor in (*interface.tensors, *interface.outputs):
        shape = tensor.shape_at(specification.example)
        if min(shape, default=1) < 1 or math.prod(shape) > _MOST_ELEMENTS:
            raise Refused(
                f"at the sizes' values {tensor.name} has shape {shape}; it must have from 1 to "
                f"{_MOST_ELEMENTS:,} elements, since the reference holds it in float64"
            )


def _check_tolerance(specification: Specification) -> None:
    types = {tensor.dtype for tensor in (*specification.tensors, *specification.outputs)}
    loosest = max(_LOOSEST.get(dtype, _LOOSEST_OTHERWISE) for dtype in types)
    if specification.tolerance > loosest:
        raise Refused(
            f"the tolerance may be at most {loosest:g} for these types, or wrong kernels would pass"
        )


def _check_sizes(specification: Specification) -> None:
    for condition in specification.conditions:
        if not evaluate(condition, specification.example):
            raise Refused(f"the sizes' own values break the condition {condition}")
    axes = {axis for tensor in specification.tensors for axis in tensor.shape}
    draws = list(sizes.drawn(specification, 0))
    for name in specification.dynamic:
        if name not in axes:
            raise Refused(
                f"the dynamic size {name} must be, by itself, an axis of an input tensor. For an axis of "
                f'length "{name} + 1", give that length a name, such as n, and write "n - 1" elsewhere'
            )
        if len({each[name] for each in draws}) < 3:
            raise Refused(
                f"hardly any other value of {name} meets the conditions: make it static, raise its value, or "
                "write sizes that are tied to it as expressions in the shapes"
            )


def _check_domain(specification: Specification, tensor: TensorInput) -> None:
    domain, dtype = tensor.domain, as_dtype(tensor.dtype)
    kinds = _DOMAINS.get(dtype.kind, ["normal", "uniform", "unit"])
    if not domain or domain.kind not in kinds:
        raise Refused(f"{tensor.name} is {tensor.dtype}, so its domain must be one of: {', '.join(kinds)}")
    if isinstance(domain, Offsets) and len(tensor.shape) != 1:
        raise Refused(f"{tensor.name} holds offsets, so it must be a vector")
    if not tensor.shape and (
        domain.kind == "unit" or _OF_ROWS & domain.model_dump(exclude_defaults=True).keys()
    ):
        raise Refused(f"{tensor.name} is a scalar, and its domain is one of rows")
    if isinstance(domain, Mask) and not domain.true_share:
        raise Refused(f"{tensor.name} would be false throughout")
    if isinstance(domain, Integers):
        low, high = (evaluate(bound, specification.example) for bound in (domain.low, domain.high))
        if not np.iinfo(dtype).min <= min(low, -bool(domain.padding)) <= high <= np.iinfo(dtype).max:
            raise Refused(f"{tensor.name} is {tensor.dtype}, which cannot hold the range {low} to {high}")


def _check_draws(state: State) -> None:
    specification, inputs = state.spec, load_inputs(state)
    advice = "If those sizes make no sense, rule them out with `minimum` or `requires`."
    for dynamic, seed in sizes.rehearsal(specification):
        try:
            values = inputs(**dynamic, seed=seed)
        except (ValueError, TypeError, ArithmeticError, MemoryError) as error:
            raise Refused(f"no inputs can be drawn at {spell(dynamic)}: {error}. {advice}") from None
        for each, x in zip(specification.inputs, values, strict=True):
            if not isinstance(each, TensorInput):
                continue
            if x.shape != each.shape_at(specification.example | dynamic):
                raise Refused(f"the domain of {each.name} cannot fill it at {spell(dynamic)}. {advice}")
            if not np.isfinite(x).all():
                raise Refused(f"the domain of {each.name} has values that {each.dtype} cannot hold")
            if seed == 0 and x.size > 64 and (x == x.flat[0]).all():
                raise Refused(f"the domain of {each.name} has only one value, which would test nothing")
