"""Gate 2: the reference runs in float64, gives what the specification says, and can tell kernels apart."""

from collections.abc import Mapping

import numpy as np

from tilewright.agent.domains import SEED_PERIOD
from tilewright.agent.errors import Refused
from tilewright.agent.expressions import spell
from tilewright.agent.jobs import constants, sizes
from tilewright.agent.jobs.loading import Function, load_operator
from tilewright.agent.specification import Interface, Specification, TensorType
from tilewright.agent.state import State
from tilewright.language.dtypes import as_dtype, library
from tilewright.tools.arrays import Array, is_torch, to_numpy
from tilewright.tools.verify import floats, precision
from tilewright.tools.verify.call import Call, is_float, unpack
from tilewright.tools.verify.reference import Reference, Rejected, adapt


def gate(state: State, source: str) -> str:
    function, inputs = load_operator(state, source)
    if state.given:
        return _check_users(state.spec, function, inputs)
    specification, reference = state.spec, Reference(function, "numpy", wide=True)
    for dynamic, seed in sizes.rehearsal(specification):
        call = named(specification, inputs(**dynamic, seed=seed))
        try:
            answer(reference, specification, call, specification.example | dynamic)
        except Refused as refusal:
            raise Refused(f"at {spell(dynamic)}, with seed {seed}: {refusal}") from None
    _check_informative(specification, reference, inputs)
    constants.check_read(source, specification)
    return "The reference runs in float64, and depends on every input. It is frozen with the specification."


def named(interface: Interface, values: tuple[object, ...]) -> Call:
    return Call({each.name: x for each, x in zip(interface.inputs, values, strict=True)}, len(values))


def answer(reference: Reference, interface: Interface, call: Call, at: Mapping[str, int]) -> dict[str, Array]:
    """The results and the written inputs by name, once they are seen to be what the interface says."""
    try:
        returned, arguments = reference(call)
    except Rejected as error:
        raise Refused(f"{interface.name} raises {error}") from None
    if len(returned) != len(interface.outputs):
        wanted = ", ".join(output.name for output in interface.outputs) or "nothing"
        raise Refused(f"{interface.name} must return {wanted}, but it returns {len(returned)} arrays")
    for name, x in arguments.items():
        if name not in interface.written and not np.array_equal(x, call.values[name], equal_nan=True):
            raise Refused(f"{interface.name} changes its input {name}, which is not declared as written")
    results = {}
    for output, x in zip(interface.outputs, returned, strict=True):
        _check_type(interface, output, x)
        if x.shape != output.shape_at(at):
            raise Refused(f"{output.name} has shape {x.shape}, but is declared as {output.shape_at(at)}")
        results[output.name] = x
    results |= {name: arguments[name] for name in interface.written}
    for name, x in results.items():
        if np.isnan(x).any():
            raise Refused(f"{name} has NaN, against which nothing can be compared")
    return results


def _check_type(interface: Interface, output: TensorType, x: Array) -> None:
    """As `verify` will see it: a narrow float must be an input's type, or else the reference's."""
    dtype = as_dtype(output.dtype)
    if not is_float(dtype):
        is_right = x.dtype == dtype or (dtype.kind != "b" and x.dtype.kind == "i" and x.itemsize >= 4)
        wanted = f"cast it with .astype(np.{dtype})"
    elif dtype.itemsize < 4 and all(tensor.dtype != output.dtype for tensor in interface.tensors):
        is_right = x.dtype == dtype
        wanted = f"compute in float64, and cast last with .astype({library(dtype)}.{dtype})"
    else:
        is_right = x.dtype == np.float64
        wanted = "floats come in as float64, and must stay so: do not cast them"
    if not is_right:
        raise Refused(f"{output.name} is declared as {dtype}, and comes out as {x.dtype}; {wanted}")


def _check_informative(specification: Specification, reference: Reference, inputs: Function) -> None:
    def run(call: Call) -> dict[str, Array]:
        return answer(reference, specification, call, specification.example)

    def differ(a: Array, b: Array) -> bool:
        """By more than a kernel may."""
        if not is_float(a.dtype):
            return not np.array_equal(a, b)
        a, b = a.astype(float), b.astype(float)
        allowed = np.nan_to_num(precision.allowance(a, a, a.dtype, specification.tolerance), posinf=0)
        with np.errstate(invalid="ignore"):
            return bool((np.abs(a - b) > allowed).any())

    call = named(specification, inputs())
    others = [named(specification, inputs(seed=iteration * SEED_PERIOD)) for iteration in (1, 2, 3)]
    first, again = run(call), run(call)
    for name, x in first.items():
        if not np.array_equal(x, again[name]):
            raise Refused(f"{name} differs between two calls on the same inputs")
        if name in specification.written and not differ(x, call.values[name]):
            raise Refused(f"the input {name} is declared as written, and is not changed: use {name}[...] =")
        if x.size > 16 and not differ(x, np.full_like(x, x.flat[0])):
            raise Refused(f"the reference is degenerate: every element of {name} is {x.flat[0]}")
        if is_float(x.dtype) and not np.isfinite(x).any():
            raise Refused(f"the reference is degenerate: no element of {name} is finite")
    for name, x in call.tensors.items():
        changed = [other.values[name] for other in others if not np.array_equal(other.values[name], x)]
        answers = (run(call.replacing({name: new})) for new in changed)
        if changed and not any(differ(first[key], each[key]) for each in answers for key in first):
            raise Refused(f"the reference is degenerate: other values of {name} change none of its results")


def _check_users(specification: Specification, function: Function, inputs: Function) -> str:
    """The user says what the operator is. It need only be something that a kernel could get wrong."""
    args, kwargs = unpack(inputs())
    names = [each.name for each in specification.inputs]
    given = dict(zip(names, args, strict=False)) | kwargs
    call = Call({name: to_numpy(value) for name, value in given.items()}, len(args))
    rng = np.random.default_rng(0)
    fresh = {name: floats.like(x, x.shape, rng) for name, x in call.tensors.items() if is_float(x.dtype)}
    try:
        reference, _ = adapt(function, call, any(map(is_torch, given.values())))
        answers = [reference(call), reference(call.replacing(fresh))]
    except Rejected as error:
        raise Refused(f"the reference {error}") from None
    results = [[*each.returned, *map(each.arguments.get, specification.written)] for each in answers]
    values = [
        np.concatenate([np.ravel(x).astype(float) for x in pair]) for pair in zip(*results, strict=True)
    ]
    if all(len(np.unique(x[np.isfinite(x)])) < 2 for x in values) and (fresh or values[0].size > 2):
        raise Refused("the reference is degenerate: on the example, each result has one finite value or none")
    kind = "in float64" if reference.wide else "only in the example's own types, so it is compared in those"
    return f"The reference runs {kind}. It is frozen with the specification."
