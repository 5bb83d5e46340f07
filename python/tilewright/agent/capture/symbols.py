"""Numbers that stay variables in the kernel, and what the trace assumed about them.

PyTorch's own ShapeEnv learns from each guard, and takes sizes to be at least 2, so the user's `if n == 1`
could leave no record. This one learns nothing. It answers from the example, and notes each answer that the
kernel would then depend on.
"""

import enum
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import sympy
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.functions import FloorDiv
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from tilewright.torch.aten.tensors import Size


class Asker(enum.Enum):
    USER = enum.auto()
    # PyTorch takes short cuts for sizes of 0 and 1, where its general code is right too.
    PYTORCH = enum.auto()
    # The language checks such things for itself.
    SHAPE_RULE = enum.auto()


@dataclass
class Variable:
    name: str | None
    example: int | float
    # Called with a description of whatever needs its value.
    pin: Callable[[str], NoReturn]
    least: Size | None = None
    greatest: Size | None = None
    is_size: bool = False
    is_parameter: bool = False
    is_gone: bool = False  # as a loop's variable is, after its iteration


def _without_quotients(condition: Size) -> Size:
    """`n // c` is some q, where n is `c * q + r`."""
    for quotient in condition.atoms(FloorDiv):
        size, divisor = quotient.args
        if size.is_Symbol and size.is_nonnegative and divisor.is_nonnegative:
            q, r = (sympy.Dummy(integer=True, nonnegative=True) for _ in "qr")
            condition = condition.xreplace({quotient: q}).xreplace({size: divisor * q + r})
    return condition


def _expanded(condition: Size) -> Size:
    return (
        condition.func((condition.lhs - condition.rhs).expand(), 0) if condition.is_Relational else condition
    )


class Symbols(ShapeEnv):
    def __init__(self) -> None:
        super().__init__()
        self.variables: dict[Size, Variable] = {}
        self.conditions: dict[Size, None] = {}
        # Sizes that a shape rule found equal to a constant, which may be by chance.
        self.suspects: set[Size] = set()
        self.asker, self.operation = Asker.USER, "the Python code"

    def new(self, variable: Variable) -> Any:
        number, example = len(self.variables), variable.example
        if isinstance(example, float):
            symbol = sympy.Symbol(f"zf{number}", real=True)
            self.backed_var_to_val[symbol] = sympy.Float(example)
            self.var_to_range[symbol] = ValueRanges.unknown()
            self.variables[symbol] = variable
            return self.create_symfloatnode(symbol, hint=example)
        is_natural = variable.least is not None and sympy.sympify(variable.least).is_nonnegative
        symbol = sympy.Symbol(f"s{number}", integer=True, nonnegative=is_natural or None)
        self.backed_var_to_val[symbol] = sympy.Integer(example)
        self.var_to_range[symbol] = ValueRanges(0 if is_natural else -int_oo, int_oo)
        self.variables[symbol] = variable
        if variable.is_parameter and is_natural:
            self.conditions[sympy.Ge(symbol, 0, evaluate=False)] = None
        return self.create_symintnode(symbol, hint=example)

    @contextmanager
    def asked_by(self, asker: Asker, operation: str | None = None) -> Iterator[None]:
        before = self.asker, self.operation
        self.asker, self.operation = asker, operation or self.operation
        try:
            yield
        finally:
            self.asker, self.operation = before

    def at_example(self, expression: Size) -> Any:
        return sympy.sympify(expression).xreplace(self.backed_var_to_val)

    def pin(self, expression: Size, what: str) -> NoReturn:
        """Gives up the variable that costs least: a loop's, or else a parameter, or else a size."""
        symbol = max(
            expression.free_symbols,
            key=lambda s: (not self.variables[s].is_size, list(self.variables).index(s)),
        )
        self.variables[symbol].pin(what)

    def check_present(self, expression: Size) -> None:
        for symbol in getattr(expression, "free_symbols", ()):
            if self.variables[symbol].is_gone:
                self.variables[symbol].pin("something after its iteration")

    def evaluate_expr(self, orig_expr: Any, hint: Any = None, *_: Any, **__: Any) -> Any:
        answer = self.at_example(orig_expr) if hint is None else sympy.sympify(hint)
        if not orig_expr.free_symbols:
            return answer
        if answer is sympy.true or answer is sympy.false:
            for condition in sympy.And.make_args(sympy.to_nnf(orig_expr if answer else ~orig_expr, False)):
                self._assume(condition)
        elif self.asker is not Asker.SHAPE_RULE or answer.is_Integer:
            self.pin(orig_expr, self.operation)
        return answer

    def _assume(self, condition: Size) -> None:
        is_pin = isinstance(condition, sympy.Eq) and {
            x.is_Symbol for x in condition.args if not x.is_Number
        } == {True}
        is_pin = is_pin and len(condition.free_symbols) == 1
        if self.asker is Asker.SHAPE_RULE:
            if is_pin:
                self.suspects |= {s for s in condition.free_symbols if self.variables[s].is_size}
            return
        if is_pin:
            self.pin(condition, self.operation)
        is_short_cut = self.asker is Asker.PYTORCH and isinstance(condition, sympy.Ne)
        if not (is_short_cut or self._is_proved(condition)):
            self.check_present(condition)
            self.conditions[condition] = None

    def _is_proved(self, condition: Size) -> bool:
        """From the variables' bounds: each in turn becomes a bound plus or minus any natural number."""
        for from_above in (False, True):
            restated = condition
            for symbol, variable in reversed(self.variables.items()):
                distance = sympy.Dummy(integer=True, nonnegative=True)
                least = 2 if variable.is_size and self.asker is Asker.PYTORCH else variable.least
                if from_above and variable.greatest is not None:
                    restated = _without_quotients(restated.xreplace({symbol: variable.greatest - distance}))
                elif least is not None:
                    restated = restated.xreplace({symbol: least + distance})
            if _expanded(restated) is sympy.true:
                return True
        return False
