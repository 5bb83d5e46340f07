"""Calling the user's reference, with the kind of tensors and the types that it wants."""

import importlib
import importlib.util
import inspect
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tilewright.language import trees
from tilewright.language.arguments import is_tensor
from tilewright.language.dtypes import DType, as_dtype
from tilewright.tools.arrays import Array, to_numpy
from tilewright.tools.verify.call import Call, is_float
from tilewright.tools.verify.errors import describe

_LIBRARIES = {"numpy": "NumPy", "torch": "PyTorch"}


class Rejected(Exception):
    """What the reference raised."""


class Answer(NamedTuple):
    returned: list[Array]
    arguments: dict[str, Array]  # after the call


@dataclass(frozen=True)
class Reference:
    function: Callable[..., Any]
    library: str
    wide: bool  # whether floats go in as float64
    paths: Sequence[str] | None = None  # of the kernel's results, if they are nested

    def __str__(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return f"{name} ({_LIBRARIES[self.library]}, {'float64' if self.wide else 'the original types'})"

    def __call__(self, call: Call) -> Answer:
        copies = call.replacing({name: self._convert(value) for name, value in call.values.items()})
        try:
            with warnings.catch_warnings(action="ignore"):  # as of the mean of no items
                returned = copies.pass_to(self.function)
            items = self._results(returned)
            return Answer(
                list(map(_to_array, items)), {name: to_numpy(copies.values[name]) for name in call.tensors}
            )
        except (Exception, SystemExit) as error:
            raise Rejected(describe(error)) from None

    def _results(self, returned: object) -> Sequence[object]:
        """In the kernel's order. After them may come the new values of the arguments that it writes."""
        if self.paths is None:
            return returned if isinstance(returned, tuple | list) else [] if returned is None else [returned]
        leaves = dict(trees.flatten(returned)[0])
        for prefix in "", "[0]":
            if all(prefix + path in leaves for path in self.paths):
                own = [leaves.pop(prefix + path) for path in self.paths]
                return [*own, *filter(is_tensor, leaves.values())]
        if any(not re.fullmatch(r"(\[\d+\])*", path) for path in leaves):
            raise ValueError(
                f"it must return {', '.join(f'result{path}' for path in self.paths)}, or a tuple of those"
            )
        return [x for x in leaves.values() if x is not None]

    def _convert(self, value: Any) -> Any:
        is_dtype = isinstance(value, np.dtype) or type(value).__name__ == "dtype"
        if isinstance(value, np.ndarray):
            value = value.astype(
                np.float64 if self.wide and is_float(value.dtype) else value.dtype, order="C"
            )
        if self.library == "numpy":
            return as_dtype(value) if is_dtype else value
        torch = importlib.import_module("torch")
        if isinstance(value, np.ndarray):
            return torch.from_numpy(value.view(f"i{value.itemsize}")).view(getattr(torch, value.dtype.name))
        return getattr(torch, as_dtype(value).name) if is_dtype else value


def adapt(
    function: Callable[..., Any], example: Call, example_is_torch: bool, paths: Sequence[str] | None = None
) -> tuple[Reference, set[DType]]:
    """The likeliest way to call it that works on the example, and the types that it then returns."""
    rejections = []
    for library in _libraries(function, "torch" if example_is_torch else "numpy"):
        for wide in (True, False):
            reference = Reference(function, library, wide, paths)
            try:
                return reference, {x.dtype for x in reference(example).returned}
            except Rejected as rejection:
                rejections.append(f"{reference} fails on the example: {rejection}")
    raise Rejected(rejections[1])  # with the very types of the example, there is least to doubt


def _to_array(item: object) -> Array:
    array = np.asarray(to_numpy(item))
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise TypeError(
            f"a reference must return real tensors or numbers, not {type(item).__name__} of {array.dtype}"
        )
    return array


def _libraries(function: Callable[..., Any], default: str) -> list[str]:
    """Trying is not enough: `x.var()` and `x.transpose(0, 1)` work in both, with different meanings."""
    inner = inspect.unwrap(getattr(function, "func", function))
    scope, code = getattr(inner, "__globals__", {}), getattr(inner, "__code__", None)
    annotations = " ".join(map(str, getattr(inner, "__annotations__", {}).values()))
    used = [scope.get(name, name) for name in code.co_names] if code else [inner, *type(inner).__mro__]
    evidence = (
        {{"np": "numpy", "ndarray": "numpy"}.get(word, word) for word in re.findall(r"\w+", annotations)},
        {item if isinstance(item, str) else _package(item) for item in used} - {"numpy"},
        {_package(item) for item in used},
        {_package(item) for item in scope.values()},
    )
    for names in evidence:
        if len(named := names & set(_LIBRARIES)) == 1:
            (default,) = named
            break
    installed = [name for name in _LIBRARIES if importlib.util.find_spec(name)]
    return sorted(installed, key=lambda name: name != default)


def _package(item: object) -> str:
    module = item.__name__ if isinstance(item, ModuleType) else getattr(item, "__module__", "")
    return str(module).partition(".")[0]
