"""The run-time values of a kernel, with their operators and methods."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any, cast

from tilewright import _core
from tilewright._core import CompileError
from tilewright.language import operands
from tilewright.language.dtypes import DType, as_dtype
from tilewright.language.operands import Axes, Operand, TracedIndex, optional_value, value
from tilewright.language.refusals import Refusals
from tilewright.language.tracing import Traced, here

Binary = Callable[[_core.Value, _core.Value], _core.Value]
Reduction = Callable[[_core.Value, list[int] | None, bool, _core.Value | None], _core.Value]


def is_counted(x: object) -> bool:
    """Whether it is an integer or a bool, or would be if the loops with constant bounds were unrolled."""
    return isinstance(x, int | Counter | CountedBool)


def _result(result: _core.Value, *inputs: object) -> Tensor:
    if not all(map(is_counted, inputs)) or result.dtype.kind == "f":
        return Tensor(result)
    # A Counter has a scalar's operators.
    return CountedBool(result) if result.dtype.kind == "b" else cast(Tensor, Counter(_core.to_index(result)))


def _operator(function: Binary, *, reflected: bool = False) -> Callable[[Any, Operand], Tensor]:
    def method(self: Any, other: Operand) -> Tensor:
        a, b = (other, self) if reflected else (self, other)
        return _result(function(value(a), value(b)), a, b)

    return method


def _in_place(function: Binary) -> Callable[[Any, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        target = value(self)
        updated = _core.update(target, function(target, value(other)))
        return self if updated.address == target.address else Tensor(updated)

    return method


def reduce(function: Reduction, x: Operand, axis: Axes, keepdims: bool, where: Operand | None) -> Tensor:
    return Tensor(function(value(x), operands.axes(axis), bool(keepdims), optional_value(where)))


class _Operators(Refusals):
    __slots__ = ()

    __add__ = _operator(_core.add)
    __radd__ = _operator(_core.add, reflected=True)
    __sub__ = _operator(_core.subtract)
    __rsub__ = _operator(_core.subtract, reflected=True)
    __mul__ = _operator(_core.multiply)
    __rmul__ = _operator(_core.multiply, reflected=True)
    __truediv__ = _operator(_core.divide)
    __rtruediv__ = _operator(_core.divide, reflected=True)
    __floordiv__ = _operator(_core.floor_divide)
    __rfloordiv__ = _operator(_core.floor_divide, reflected=True)
    __mod__ = _operator(_core.remainder)
    __rmod__ = _operator(_core.remainder, reflected=True)
    __pow__ = _operator(_core.power)
    __rpow__ = _operator(_core.power, reflected=True)
    __matmul__ = _operator(_core.matmul)
    __rmatmul__ = _operator(_core.matmul, reflected=True)
    __lshift__ = _operator(_core.left_shift)
    __rlshift__ = _operator(_core.left_shift, reflected=True)
    __rshift__ = _operator(_core.right_shift)
    __rrshift__ = _operator(_core.right_shift, reflected=True)
    __xor__ = _operator(_core.bitwise_xor)
    __rxor__ = _operator(_core.bitwise_xor, reflected=True)
    __and__ = _operator(_core.bitwise_and)
    __rand__ = _operator(_core.bitwise_and, reflected=True)
    __or__ = _operator(_core.bitwise_or)
    __ror__ = _operator(_core.bitwise_or, reflected=True)
    __lt__ = _operator(_core.less)
    __le__ = _operator(_core.less_equal)
    __gt__ = _operator(_core.greater)
    __ge__ = _operator(_core.greater_equal)
    __eq__ = _operator(_core.equal)  # type: ignore[assignment]
    __ne__ = _operator(_core.not_equal)  # type: ignore[assignment]

    def __neg__(self) -> Tensor:
        return Tensor(_core.negative(value(self)))

    def __pos__(self) -> Tensor:
        return Tensor(_core.copy(value(self)))

    def __invert__(self) -> Tensor:
        return _result(_core.invert(value(self)), self)

    def __abs__(self) -> Tensor:
        return Tensor(_core.functions.abs(value(self)))

    def astype(self, dtype: object) -> Tensor:
        """Convert to another type. A float that is too large for an integer or for FP8 saturates."""
        return Tensor(_core.astype(value(self), as_dtype(dtype)))


class Tensor(Traced, _Operators):
    """A tensor inside a kernel: it has a type and a shape, and gets its data when the kernel runs.

    Annotate a parameter with `Annotated[Tensor, "t h d"]` to name its axes. Each method is described under
    the function of the same name.
    """

    __slots__ = ()

    __iadd__ = _in_place(_core.add)
    __isub__ = _in_place(_core.subtract)
    __imul__ = _in_place(_core.multiply)
    __itruediv__ = _in_place(_core.divide)
    __ifloordiv__ = _in_place(_core.floor_divide)
    __imod__ = _in_place(_core.remainder)
    __ipow__ = _in_place(_core.power)
    __imatmul__ = _in_place(_core.matmul)
    __ilshift__ = _in_place(_core.left_shift)
    __irshift__ = _in_place(_core.right_shift)
    __ixor__ = _in_place(_core.bitwise_xor)
    __iand__ = _in_place(_core.bitwise_and)
    __ior__ = _in_place(_core.bitwise_or)

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        """An int for each static size, and a tw.Int for each dynamic one."""
        return tuple(map(integer_of, self._value.shape))

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        return self.swapaxes(-1, -2)

    def __repr__(self) -> str:
        sizes = ", ".join(map(str, self._value.shape))
        return f"{self._value.name or 'Tensor'}: {self.dtype}[{sizes}]"

    def __len__(self) -> int:
        if self.ndim == 0 or isinstance(self.shape[0], Int):
            raise CompileError(
                f"len() and iteration need a first axis of static size, which {self!r} lacks: use .shape[0], "
                "or a `for` statement"
            )
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def _subscripts(self, key: object) -> list[operands.Subscript]:
        items: list[Any] = list(key) if isinstance(key, tuple) else [key]
        taking = [i for i, item in enumerate(items) if item is not None]
        from_end = 0
        for axis, i in enumerate(taking):
            if items[i] is Ellipsis:
                from_end = len(taking)
            elif isinstance(items[i], Counter) and -self.ndim <= axis - from_end < self.ndim:
                items[i] = items[i].wrapped(self.shape[axis - from_end])
        return [operands.subscript(item) for item in items]

    def __getitem__(self, key: object) -> Tensor:
        return Tensor(_core.subscript(value(self), self._subscripts(key)))

    def __setitem__(self, key: object, new: Operand) -> None:
        _core.assign(value(self), self._subscripts(key), value(new))

    def copy(self) -> Tensor:
        """A tensor that later writes to this one do not change."""
        return Tensor(_core.copy(value(self)))

    def bitcast(self, dtype: object) -> Tensor:
        return Tensor(_core.bitcast(value(self), as_dtype(dtype)))

    def view(self, dtype: object) -> Tensor:
        """A copy of its bytes as another type, with more or fewer items along the last axis."""
        if isinstance(dtype, (int, tuple, list, Int)):
            raise _core.CompileError("view takes a type, as in NumPy; for another shape, use reshape")
        return Tensor(_core.reinterpret(value(self), as_dtype(dtype)))

    def clip(self, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        return Tensor(_core.clip(value(self), optional_value(min), optional_value(max)))

    def round(self) -> Tensor:
        return Tensor(_core.functions.round(value(self)))

    def argsort(self, axis: int | None = -1, *, descending: bool = False) -> Tensor:
        return Tensor(_core.argsort(value(self), operands.optional_axis(axis), bool(descending)))

    def any(self, axis: Axes = None, *, keepdims: bool = False, where: Operand | None = None) -> Tensor:
        return reduce(_core.sum, self != 0, axis, keepdims, where) > 0

    def all(self, axis: Axes = None, *, keepdims: bool = False, where: Operand | None = None) -> Tensor:
        return reduce(_core.sum, self == 0, axis, keepdims, where) < 1

    def flatten(self) -> Tensor:
        return self.reshape(-1).copy()

    def reshape(self, *shape: Any) -> Tensor:
        return Tensor(_core.reshape(value(self), operands.shape(shape[0] if len(shape) == 1 else shape)))

    def transpose(self, *axes: Axes) -> Tensor:
        order = operands.axes(axes[0] if len(axes) == 1 else axes or None)
        if len(axes) == self.ndim == 2 and order in ([0, 1], [0, -1], [-2, 1], [-2, -1]):
            raise CompileError(
                f"transpose{axes} swaps a matrix's axes in PyTorch, but leaves them as they are in NumPy: "
                "write .T to swap them"
            )
        if len(axes) == 2 < self.ndim:
            raise CompileError(
                f"transpose takes the order of all {self.ndim} axes, as in NumPy: "
                f"to swap two, as PyTorch's does, write .swapaxes{axes}"
            )
        return Tensor(_core.transpose(value(self), order))

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        return Tensor(_core.swapaxes(value(self), operands.axis(axis1), operands.axis(axis2)))

    def squeeze(self, axis: Axes = None) -> Tensor:
        return Tensor(_core.squeeze(value(self), operands.axes(axis)))

    def repeat(self, repeats: int | Int | Tensor, axis: int | None = None) -> Tensor:
        return Tensor(
            _core.repeat(value(self), operands.index(repeats, "repeats"), operands.optional_axis(axis))
        )

    def cumsum(self, axis: int | None = None) -> Tensor:
        return Tensor(_core.cumsum(value(self), operands.optional_axis(axis)))

    def cumprod(self, axis: int | None = None) -> Tensor:
        return Tensor(_core.cumprod(value(self), operands.optional_axis(axis)))

    def sum(self, axis: Axes = None, *, keepdims: bool = False, where: Operand | None = None) -> Tensor:
        return reduce(_core.sum, self, axis, keepdims, where)

    def mean(self, axis: Axes = None, *, keepdims: bool = False, where: Operand | None = None) -> Tensor:
        return reduce(_core.mean, self, axis, keepdims, where)

    def prod(self, axis: Axes = None, *, keepdims: bool = False, where: Operand | None = None) -> Tensor:
        return reduce(_core.prod, self, axis, keepdims, where)

    def var(
        self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False, where: Operand | None = None
    ) -> Tensor:
        lost = operands.real(ddof, "ddof")
        return reduce(
            lambda x, axes, keep, mask: _core.var(x, axes, keep, mask, lost), self, axis, keepdims, where
        )

    def std(
        self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False, where: Operand | None = None
    ) -> Tensor:
        lost = operands.real(ddof, "ddof")
        return reduce(
            lambda x, axes, keep, mask: _core.std(x, axes, keep, mask, lost), self, axis, keepdims, where
        )

    def max(self, axis: Axes = None, *, keepdims: bool = False, where: Operand | None = None) -> Tensor:
        return reduce(_core.max, self, axis, keepdims, where)

    def min(self, axis: Axes = None, *, keepdims: bool = False, where: Operand | None = None) -> Tensor:
        return reduce(_core.min, self, axis, keepdims, where)

    def argmax(
        self, axis: int | None = None, *, keepdims: bool = False, where: Operand | None = None
    ) -> Tensor:
        return reduce(_core.argmax, self, axis, keepdims, where)

    def argmin(
        self, axis: int | None = None, *, keepdims: bool = False, where: Operand | None = None
    ) -> Tensor:
        return reduce(_core.argmin, self, axis, keepdims, where)


class Float(Tensor):
    """Annotates a parameter that is a run-time number. Like a float, it takes the type that it meets."""

    __slots__ = ()


class CountedBool(Tensor):
    """A condition on Counters."""

    __slots__ = ()


def integer_of(index: _core.Index, kind: type[Int] | None = None) -> int | Int:
    constant = index.constant()
    return (kind or Int)(index) if constant is None else constant


def is_integer(x: object) -> bool:
    return isinstance(x, Int | numbers.Integral) and not isinstance(x, bool)


def index_operation(function: Binary, a: object, b: object) -> Any:
    builder = here()
    scalars = (builder.scalar(_core.Value(operands.index(x, "an integer"))) for x in (a, b))
    index = _core.to_index(function(*scalars))
    return integer_of(index, Int if Int in (type(a), type(b)) else Counter)


def _index_operator(name: str, *, reflected: bool = False) -> Callable[[Any, Operand], Any]:
    function = getattr(_core, name)
    on_tensors = _operator(function, reflected=reflected)

    def method(self: Int, other: Operand) -> Any:
        if not is_integer(other):
            return on_tensors(self, other)
        return index_operation(function, other, self) if reflected else index_operation(function, self, other)

    return method


class Int(TracedIndex, _Operators):
    """A run-time integer: a dynamic size, a loop's variable, or a parameter with this annotation.

    With other integers, `+ - * // %` give an Int, which can be a size, an index or a slice's bound. With
    floats and tensors it is a scalar that takes the type that it meets.
    """

    __slots__ = ()

    __add__ = _index_operator("add")
    __radd__ = _index_operator("add", reflected=True)
    __sub__ = _index_operator("subtract")
    __rsub__ = _index_operator("subtract", reflected=True)
    __mul__ = _index_operator("multiply")
    __rmul__ = _index_operator("multiply", reflected=True)
    __floordiv__ = _index_operator("floor_divide")
    __rfloordiv__ = _index_operator("floor_divide", reflected=True)
    __mod__ = _index_operator("remainder")
    __rmod__ = _index_operator("remainder", reflected=True)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __neg__(self) -> Any:
        return 0 - self

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return index_operation(_core.functions.maximum, self, -self)

    # Where the answer is the same in every call it is a bool, so that `x.shape == y.shape` can be tested.
    def __eq__(self, other: Any) -> Any:
        distance = self._index.distance(operands.index(other, "an integer")) if is_integer(other) else None
        return super().__eq__(other) if distance is None else distance == 0

    def __ne__(self, other: Any) -> Any:
        equal = self == other
        return not equal if isinstance(equal, bool) else ~equal

    def __repr__(self) -> str:
        return str(self._index)


def _as_python_would(name: str) -> Callable[[Any, Any], Any]:
    def method(self: Counter, other: Any) -> Any:
        if is_integer(other):
            self.__index__()  # the result could be a fraction, or have more than 64 bits
        return getattr(Int, name)(self, other)

    return method


class Counter(Int):
    """An integer that is a run-time value only because a loop with constant bounds was kept rolled.

    It acts as the constant would, or else raises an error, upon which the loop is unrolled.
    """

    __slots__ = ()

    __pow__ = _as_python_would("__pow__")
    __rpow__ = _as_python_would("__rpow__")
    __lshift__ = _as_python_would("__lshift__")
    __rlshift__ = _as_python_would("__rlshift__")

    def __str__(self) -> str:
        return str(self.__index__())

    def wrapped(self, size: int | Int) -> Any:
        """The position that it names along an axis: a negative constant counts from the end."""
        at_most_zero = index_operation(_core.functions.minimum, self, 0)
        return self - size * index_operation(_core.functions.maximum, at_most_zero, -1)


def as_tensor(x: Operand) -> Tensor:
    return x if isinstance(x, Tensor) else Tensor(value(x))
