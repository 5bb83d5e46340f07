"""What the user's one call says about the calls that are like it."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from math import prod
from typing import TypeAlias

import numpy as np

from tilewright import _core
from tilewright.language.results import is_flat
from tilewright.language.signature import ELLIPSIS, Parameter
from tilewright.language.trees import LEAF
from tilewright.tools.verify.call import Call, is_float

Sizes: TypeAlias = Mapping[str, int]


class Example:
    def __init__(self, kernel: _core.Kernel, call: Call) -> None:
        self.kernel, self.call = kernel, call
        self.prepared = call.pass_to(kernel._prepare)
        self.kinds = {each.name: each.kind for each in _parameters(kernel, call)}
        self.integers = self.integers_of(call)
        # For each axis of each tensor, its dynamic dimension or None.
        self.axes = _name_axes(kernel, call)
        self.sizes = self.sizes_of(call)
        # Tensors such as cu_seqlens, and the dimension (or the static size) that each cuts into pieces.
        self.offsets = {name: total for name in call.tensors if (total := self._total_of(name)) is not None}
        # Their lengths, and the dimension that counts their pieces, if there is one.
        self._fenceposts = {
            dim: next((other for other, size in self.sizes.items() if size == self.sizes[dim] - 1), None)
            for name in self.offsets
            if (dim := self.axes[name][0]) and self._is_private(dim)
        }

    @cached_property
    def tensor_ir(self) -> str:
        return self.prepared.passes()[0][1]

    @property
    def result_paths(self) -> list[str] | None:
        """None unless the results are nested."""
        traced = self.prepared.specialisation
        return None if is_flat(traced.results) else traced.result_paths

    @property
    def free_sizes(self) -> Sizes:
        """The dimensions that do not follow from another."""
        return {dim: size for dim, size in self.sizes.items() if self._fenceposts.get(dim) is None}

    @property
    def static_sizes(self) -> set[int]:
        return {
            size
            for name, x in self.call.tensors.items()
            for dim, size in zip(self.axes[name], x.shape, strict=True)
            if dim is None
        }

    def complete(self, free: Sizes) -> Sizes:
        sizes = {**self.sizes, **free}
        for dim in sorted(self._fenceposts, key=self.sizes.__getitem__):
            pieces = self._fenceposts[dim]
            sizes[dim] = sizes[pieces] + 1 if pieces else max(sizes[dim], 1)
        return sizes

    def sizes_of(self, call: Call) -> Sizes:
        return {
            dim: size
            for name, x in call.tensors.items()
            for dim, size in zip(self.axes.get(name, ()), x.shape, strict=False)
            if dim
        }

    def integers_of(self, call: Call) -> Sizes:
        """The arguments of type `tw.Int`."""
        given = call.values.items()
        return {
            name: int(value) for name, value in given if value is not None and self.kinds.get(name) == "Int"
        }

    def unchanged_in(self, call: Call) -> tuple[str, ...]:
        """The parameters that have the example's values. Those that are None are as good as absent."""
        defaults = {parameter.name: parameter.default for parameter in _parameters(self.kernel, self.call)}
        ours, theirs = ({**defaults, **each.values} for each in (self.call, call))
        return tuple(
            name for name, value in ours.items() if value is not None and _same(value, theirs.get(name))
        )

    def shape(self, name: str, sizes: Sizes) -> tuple[int, ...]:
        axes = zip(self.axes[name], self.call.values[name].shape, strict=True)
        return tuple(sizes[dim] if dim else size for dim, size in axes)

    def elements(self, sizes: Sizes) -> int:
        return sum(prod(self.shape(name, sizes)) for name in self.axes)

    def _total_of(self, name: str) -> str | int | None:
        x = self.call.values[name]
        if is_float(x.dtype) or x.itemsize == 1 or x.ndim != 1 or len(x) < 2:
            return None
        if x[0] != 0 or (x[1:] < x[:-1]).any():
            return None
        dims = [dim for dim, size in self.sizes.items() if size == x[-1] and dim not in self.axes[name]]
        return dims[0] if dims else int(x[-1]) if x[-1] in self.static_sizes else None

    def _is_private(self, dim: str) -> bool:
        return all(name in self.offsets for name, dims in self.axes.items() if dim in dims)


def _parameters(kernel: _core.Kernel, call: Call) -> list[Parameter]:
    """The kernel's, with its leaves in place of each container that the call passes."""
    structures = call.nesting.structures if call.nesting else {}
    flat = [each for each in kernel._tracer.parameters if not structures.get(each.name, LEAF).kind]
    return list(({each.name: each for each in flat} | dict(call.leaves)).values())


def _same(a: object, b: object) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a.shape == b.shape and a.tobytes() == b.tobytes()
    return repr(a) == repr(b)


def _name_axes(kernel: _core.Kernel, call: Call) -> dict[str, list[str | None]]:
    """Unnamed axes of different tensors are taken for one dimension if the example gives them one size."""
    axes: dict[str, list[str | None]] = {}
    unnamed: dict[tuple[int, int], str] = {}
    for parameter in _parameters(kernel, call):
        if (x := call.tensors.get(parameter.name)) is None:
            continue
        dynamic, seen = iter(parameter.dynamic_axes), Counter[int]()
        dims = axes[parameter.name] = []
        for axis, (word, size) in enumerate(zip(parameter.axis_names(x.shape), x.shape, strict=True)):
            if word != ELLIPSIS:
                dims.append(word if next(dynamic) else None)
            elif parameter.dynamic_ellipsis:
                seen[size] += 1
                dims.append(unnamed.setdefault((size, seen[size]), f"{parameter.name}.shape[{axis}]"))
            else:
                dims.append(None)
    return axes
