"""Whether the kernel's outputs are the reference's, for one call."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.language.dtypes import DType
from tilewright.tools import units
from tilewright.tools.arrays import Array
from tilewright.tools.verify import differences, precision
from tilewright.tools.verify.call import Call, is_float
from tilewright.tools.verify.reference import Answer, Reference, Rejected
from tilewright.tools.verify.runs import Outputs, argument_name, result_names

_NUDGES, _NUDGING_SECONDS = 8, 10  # pairs of calls of the reference, and when to stop short of that
_HAIR = 2**-50  # a nudge that moves only what is discontinuous


class Standard(NamedTuple):
    """What a kernel is held to."""

    reference: Reference
    tolerance: float
    steps: Mapping[str, float]  # how far to nudge each float input
    thresholds_are_exact: bool = False  # the kernel rounds nothing that it compares or truncates


class _Different(Exception):
    """In more than values."""


class Judge:
    """Raises Rejected if the reference does not take the call."""

    def __init__(self, standard: Standard, call: Call) -> None:
        self._reference, self._tolerance, self._steps, self._thresholds_are_exact = standard
        self._call = call
        start = time.thread_time()  # which a busy machine does not stretch
        self._answer = self._reference(call)
        self.seconds = time.thread_time() - start
        self._nudged: Iterator[Answer] | None = None
        self._expected: dict[str, _Expected] = {}
        self._literal: Judge | None = None
        self.is_conclusive = True  # until outputs are right only because most of one is excused

    @property
    def unresolved(self) -> int:
        """How many elements have been right only within the reference's own uncertainty."""
        return sum(int(expected.excused.sum()) for expected in self._expected.values())

    @property
    def evidence(self) -> int:
        """How many elements could have been wrong."""
        return sum(expected.evidence for expected in self._expected.values())

    def forget(self) -> None:
        """Drops what it has excused, and keeps the reference's answers, to judge another kernel."""
        self.is_conclusive = True
        for expected in self._expected.values():
            expected.excused = np.zeros_like(expected.excused)

    def objection(self, outputs: Outputs) -> str:
        """Empty if they are right."""
        try:
            objection = self._compare(outputs)
        except _Different as difference:
            return str(difference)
        is_excused = any(expected.is_mostly_excused for expected in self._expected.values())
        # A reference may round to its arguments' types, or look at them. To match it on those is as good.
        if (objection or is_excused) and self._reference.wide:
            with suppress(Rejected, _Different):
                literal = Standard(replace(self._reference, wide=False), self._tolerance, steps={})
                self._literal = self._literal or Judge(literal, self._call)
                if not self._literal._compare(outputs):
                    return ""
        self.is_conclusive &= not is_excused
        return objection

    def _compare(self, outputs: Outputs) -> str:
        self._expected = self._expected or self._expect(outputs)
        self._nudged = self._nudged or self._nudge(outputs)
        for name, actual in outputs.items():
            expected = self._expected[name]
            while (wrong := expected.wrong(actual)).any():
                if (answer := next(self._nudged, None)) is None:
                    return f"{name} differs from the reference's: " + differences.describe(
                        wrong, actual, expected.values, expected.allowed
                    )
                for other, values in self._pair(answer, outputs).items():
                    self._expected[other].widen(values)
        return ""

    def _expect(self, outputs: Outputs) -> "dict[str, _Expected]":
        before = {argument_name(name): x for name, x in self._call.tensors.items()}
        for name, after in self._answer.arguments.items():
            x = self._call.values[name]
            if argument_name(name) not in outputs and ((after != x) & (x == x)).any():
                raise _Different(f"the reference writes to {argument_name(name)}, and the kernel does not")
        expected = {}
        for name, values in self._pair(self._answer, outputs).items():
            actual = outputs[name]
            if actual.size == values.size == 0:  # a reference that gathers a list loses the shape and type
                values = actual
            if actual.shape != values.shape:
                raise _Different(f"{name} has shape {actual.shape}, but the reference's has {values.shape}")
            if name not in before and not self._type_suits(actual.dtype, values.dtype):
                raise _Different(f"{name} is {actual.dtype}, but the reference's is {values.dtype}")
            expected[name] = _Expected(values, actual.dtype, before.get(name), self._tolerance)
        return expected

    def _pair(self, answer: Answer, outputs: Outputs) -> Outputs:
        """A reference may write to its arguments as the kernel does, or return their new values last."""
        arguments = {argument_name(name): x for name, x in answer.arguments.items()}
        written = {name: arguments[name] for name in outputs if name in arguments}
        count = len(outputs) - len(written)
        if len(answer.returned) == len(outputs):
            return dict(zip(outputs, answer.returned, strict=True))
        if len(answer.returned) == count:
            return dict(zip(result_names(count), answer.returned, strict=True)) | written
        raise _Different(
            f"the kernel returns {units.count(count, 'tensor')}, but the reference {len(answer.returned)}"
        )

    def _type_suits(self, actual: DType, expected: DType) -> bool:
        """A narrow type is a choice, but a wide one may only be what NumPy or float64 inputs made."""
        if actual == expected:
            return True
        if is_float(actual) != is_float(expected):
            return False
        if expected.itemsize < 4:
            return is_float(actual) and not self._reference.wide and self._is_given(expected)
        if is_float(actual):
            return actual.itemsize >= 4 or self._is_given(actual)
        return actual.kind != "b"

    def _is_given(self, dtype: DType) -> bool:
        """As a tensor's type, or as a constant."""
        names = (
            str(value.dtype if isinstance(value, np.ndarray) else getattr(value, "__name__", value))
            for value in self._call.values.values()
        )
        return any(name.removeprefix("torch.") == dtype.name for name in names)

    def _nudge(self, outputs: Outputs) -> Iterator[Answer]:
        """The reference's answers for inputs that the kernel's arithmetic can hardly tell from the call's."""
        steps = {
            name: step
            for name, step in self._steps.items()
            if name in self._call.tensors and not self._is_used_exactly(name, outputs)
        }
        for pair in range(_NUDGES if steps else 0):
            if pair > 1 and 2 * pair * self.seconds > _NUDGING_SECONDS:
                return
            yield from self._opposites(steps, seed=pair)

    def _opposites(self, steps: Mapping[str, float], seed: int) -> Iterator[Answer]:
        """One of the two crosses any boundary that is near enough."""
        for sign in (1, -1):
            rng, nudged = np.random.default_rng(seed), {}
            for name, step in steps.items():
                x = self._call.values[name]
                values = np.asarray(x.astype(float) * (1 + sign * step * rng.uniform(-1, 1, x.shape)))
                nudged[name] = values if self._reference.wide else values.astype(x.dtype)
            with suppress(Rejected):
                yield self._reference(self._call.replacing(nudged))

    def _is_used_exactly(self, name: str, outputs: Outputs) -> bool:
        """Whole numbers that are compared or truncated, as masks and positions are, suffer no rounding.

        Nor does any value, where the kernel compares or truncates it as it is.
        """
        x = self._call.values[name]
        is_whole = not (x.astype(float) % 1 > 0).any()
        if not self._reference.wide:  # which cannot be given a hair
            return is_whole or x.itemsize == 1
        if not (is_whole or self._thresholds_are_exact):
            return False
        answers = [self._pair(answer, outputs) for answer in self._opposites({name: _HAIR}, seed=0)]
        return len(answers) < 2 or any(
            self._expected[output].differs_from(values)
            for answer in answers
            for output, values in answer.items()
        )


class _Expected:
    """One output of the reference, and how far from it each element may be."""

    def __init__(self, values: Array, dtype: DType, before: Array | None, tolerance: float) -> None:
        self._is_float = is_float(dtype)
        self.values = values.astype(float) if self._is_float else values
        self._spread = np.zeros(values.shape)
        self._allowance: Array | float = 0.0
        self.excused = np.zeros(values.shape, bool)
        # Of an argument, such as a pool of states, a call may compute only a small part.
        self._fresh = np.full(values.shape, True) if before is None else values != before.astype(float)
        if self._is_float:
            self._allowance = precision.allowance(self.values, self.values[self._fresh], dtype, tolerance)

    @property
    def allowed(self) -> Array | None:
        return self._allowance + self._spread if self._is_float else None

    @property
    def evidence(self) -> int:
        return int((~np.isnan(self.values)).sum()) if self._is_float else self.values.size

    @property
    def is_mostly_excused(self) -> bool:
        return bool(2 * self.excused.sum() > (self._fresh | self.excused).sum())

    def differs_from(self, other: Array) -> bool:
        return other.shape != self.values.shape or bool((self._distance(other) > self._allowance).any())

    def widen(self, nudged: Array) -> None:
        """Allows as much as the reference's own answer moved. An integer that moved may be anything."""
        if nudged.shape == self.values.shape:
            self._spread = np.maximum(self._spread, self._distance(nudged))

    def wrong(self, actual: Array) -> Array:
        distance = self._distance(actual)
        if self._is_float:  # where the type overflows, it should
            distance = np.where(np.isinf(actual) & (actual == self.values.astype(actual.dtype)), 0, distance)
        allowance = np.nan_to_num(self._allowance, posinf=0)
        wrong = np.asarray(distance > allowance + self._spread)
        self.excused = self.excused | ((distance > allowance) & ~wrong)
        return wrong

    def _distance(self, other: Array) -> Array:
        if not self._is_float:
            return np.where(other == self.values, 0, np.inf)
        other = other.astype(float)
        same = (other == self.values) | (np.isnan(other) & np.isnan(self.values))
        return np.where(same, 0, np.nan_to_num(np.abs(other - self.values), nan=np.inf, posinf=np.inf))
