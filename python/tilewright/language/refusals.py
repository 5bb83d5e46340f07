"""What Python and NumPy may ask of a run-time value, and cannot have."""

from collections.abc import Callable
from typing import Any, NoReturn

from tilewright._core import CompileError
from tilewright.language.pytorch_spellings import advice_on
from tilewright.language.tracing import why_not_rewritten


class Refusals:
    """Each would need a value while the kernel is traced, when there is none yet."""

    __slots__ = ()

    # NumPy's arrays and scalars leave `scalar * tensor` to us.
    __array_priority__ = 1000

    def __bool__(self) -> NoReturn:
        raise CompileError(
            why_not_rewritten(f"branch on the run-time value {self!r}")
            or f"{self!r} is a run-time value, which can decide if, while, assert, and, or and not in a "
            "function that the kernel calls, but not a comprehension, `in`, any, all, sorted, a property or "
            "a library's code: use a statement, or tw.where, &, | and ~"
        )

    def __index__(self) -> NoReturn:
        raise CompileError(
            why_not_rewritten(f"count or loop up to the run-time value {self!r}")
            or f"{self!r} is a run-time value, so it cannot be a Python integer, as int() and a list's index "
            "need: use it as it is, convert with astype, or leave the size out of dynamic="
        )

    def __float__(self) -> NoReturn:
        raise CompileError(
            f"{self!r} is a run-time value, so it cannot be a Python number, as float() and math's functions "
            "need: use it as it is, with tw.sqrt and the like"
        )

    def item(self) -> NoReturn:
        self.__float__()

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise CompileError(f"{self!r} is a run-time value, which NumPy cannot read: use tw's functions")

    def __array_function__(self, function: Callable[..., Any], *args: object) -> NoReturn:
        raise CompileError(f"NumPy's {function.__name__} cannot read a run-time value: use tw's functions")

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], *args: object, **kwargs: object) -> NoReturn:
        advice = advice_on(function.__name__) or "use tw's functions"
        raise CompileError(
            f"PyTorch's {function.__name__} cannot read a run-time value: {advice}, and pass "
            "tensors as arguments rather than capturing them"
        )
