"""From a specification's domains to the source of `example_inputs`, which needs only NumPy."""

from collections.abc import Sequence

from tilewright.agent.expressions import Expression
from tilewright.agent.specification import (
    Constant,
    FloatInput,
    Input,
    Integers,
    IntInput,
    Mask,
    Normal,
    Offsets,
    Specification,
    TensorInput,
    Uniform,
    Unit,
)
from tilewright.language.dtypes import as_dtype, library

SEED_PERIOD = 12  # its multiples draw at the typical scales, as seed 0 does


def example_inputs(specification: Specification) -> str:
    """A function that draws the arguments. Seed 0 gives typical values, and any four in a row every scale."""
    parameters = [*(f"{name}={size}" for name, size in specification.dynamic.items()), "seed=0"]
    values = [_value(each) for each in specification.inputs]
    lines = [f"def example_inputs({', '.join(parameters)}):"]
    lines += ["    import ml_dtypes"] * any("ml_dtypes." in value for value in values)
    lines += ["    import numpy as np", ""]
    lines += [f"    {name} = {size.value}" for name, size in specification.sizes.items() if not size.dynamic]
    for condition in specification.conditions:
        message = f"the specification requires {condition}"
        lines += [f"    if not ({condition}):", f'        raise ValueError("{message}")']
    lines += ["    rng = np.random.default_rng(seed)", "    return ("]
    lines += [f"        {value},  # {x.name}" for value, x in zip(values, specification.inputs, strict=True)]
    return "\n".join([*lines, "    )", ""])


def _tuple(items: Sequence[object]) -> str:
    return f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"


def _value(each: Input) -> str:
    if isinstance(each, Constant):
        return repr(each.value)
    if isinstance(each, IntInput):
        return f"int(rng.integers({each.low}, {each.high}, endpoint=True))"
    if isinstance(each, FloatInput):
        return f"rng.uniform({each.low}, {each.high})"
    return f"np.array({_items(each)}, {library(as_dtype(each.dtype))}.{each.dtype})"


def _items(tensor: TensorInput) -> str:
    shape, rows = _tuple(tensor.shape), _tuple([*tensor.shape[:-1], 1])
    match domain := tensor.domain:
        case Normal():
            stds = (domain.std, *domain.other_stds)
            std = f"{stds}[seed % {len(stds)}]" if domain.other_stds else domain.std
            zeros = f" * (rng.random({rows}) >= seed % 2 / 4)" * domain.zero_rows
            return f"rng.normal({domain.mean}, {std}, {shape}){zeros}"
        case Uniform():
            return f"rng.uniform({domain.low}, {domain.high}, {shape})"
        case Unit():
            return f"(lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True))(rng.normal(0, 1, {shape}))"
        case Mask():
            return f"rng.random({shape}) < {domain.true_share}"
        case Offsets():
            cuts = f"rng.integers(0, {domain.total}, ({tensor.shape[0]}) - 2, endpoint=True)"
            return f"np.sort([0, *{cuts}, {domain.total}])"
        case _:
            assert domain
            return _integers(domain, tensor.shape)


def _integers(domain: Integers, axes: Sequence[Expression]) -> str:
    shape, low, count = _tuple(axes), domain.low, f"({domain.high}) - ({domain.low}) + 1"
    if domain.distinct == "everywhere":
        items = f"({low}) + rng.choice({count}, {shape}, replace=False)"
    elif domain.distinct == "in each row":
        items = f"({low}) + rng.random({_tuple([*axes[:-1], count])}).argsort()[..., :{axes[-1]}]"
    else:
        # Chance alone would seldom reach the ends of a long range, where a kernel is off by one.
        ends = f"rng.choice([{low}, {domain.high}], {shape})"
        items = f"rng.integers({low}, {domain.high}, {shape}, endpoint=True)"
        items = f"np.where(rng.random({shape}) < seed % 2 / 4, {ends}, {items})"
    items = f"np.sort({items})" if domain.ascending else items
    return f"np.where(rng.random({shape}) < {domain.padding}, -1, {items})" if domain.padding else items
