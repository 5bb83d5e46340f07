"""The first artefact: what the operator takes and gives. The descriptions are what a model reads."""

import keyword
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from tilewright.agent.expressions import Expression, evaluate, names
from tilewright.language.dtypes import FloatName, IntegerName


def _check_name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name) or len(name) > 80:
        raise ValueError(f"{name[:80]!r} is not a Python identifier")
    return name


Name: TypeAlias = Annotated[str, AfterValidator(_check_name)]
Text: TypeAlias = Annotated[str, Field(max_length=4000)]
TypeName: TypeAlias = Literal[IntegerName, FloatName]
Share: TypeAlias = Annotated[float, Field(ge=0, lt=1)]
Positive: TypeAlias = Annotated[float, Field(gt=0)]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Artefact(Model):
    notes: Text = ""
    """What you decided, and why. After a refusal: the cause and the cure, as a lesson for other operators."""


class Normal(Model):
    kind: Literal["normal"]
    mean: float = 0
    std: Positive = 1
    other_stds: list[Positive] = Field(default=[], max_length=3)
    """Some draws use each of these instead: a tiny one tests an epsilon, and a large one overflow."""
    zero_rows: bool = False
    """Whether some draws have rows, along the last axis, of zeros."""


class Uniform(Model):
    kind: Literal["uniform"]
    low: float
    high: float


class Unit(Model):
    """Each row, along the last axis, has Euclidean length 1."""

    kind: Literal["unit"]


class Integers(Model):
    kind: Literal["integers"]
    low: Expression = 0
    high: Expression
    """Inclusive: "s - 1" for an index into an axis of size s."""
    distinct: Literal["no", "in each row", "everywhere"] = "no"
    ascending: bool = False
    padding: Share = 0
    """The share of the items that are -1."""


class Offsets(Model):
    """A vector that rises from 0 to `total`, as cu_seqlens does. Pieces may be empty."""

    kind: Literal["offsets"]
    total: Expression


class Mask(Model):
    kind: Literal["mask"]
    true_share: Share = 0.5


Domain: TypeAlias = Annotated[
    Normal | Uniform | Unit | Integers | Offsets | Mask, Field(discriminator="kind")
]


class Size(Model):
    value: int = Field(ge=0, lt=2**31)
    """For a dynamic size, a typical value: the operator is timed and tuned there."""
    dynamic: bool = False
    minimum: int = Field(default=1, ge=0)
    """Of a dynamic size."""


class TensorType(Model):
    name: Name
    dtype: TypeName
    shape: list[Expression] = Field(max_length=6)
    """A size, an integer or an expression for each axis: ["t", "d // 2", 2]."""

    def shape_at(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(evaluate(axis, sizes) for axis in self.shape)


class TensorInput(TensorType):
    kind: Literal["tensor"]
    domain: Domain | None
    """What its values are drawn from. It is null only if the user has supplied example_inputs()."""
    written: bool = False
    """Whether the operator updates it in place."""


class IntInput(Model):
    """An integer that may change at each call. Both bounds are inclusive."""

    kind: Literal["int"]
    name: Name
    low: Expression
    high: Expression


class FloatInput(Model):
    """A real number that may change at each call."""

    kind: Literal["float"]
    name: Name
    low: float
    high: float


class Constant(Model):
    """A value that is compiled in, such as an epsilon."""

    kind: Literal["constant"]
    name: Name
    value: bool | int | float | Text


Input: TypeAlias = Annotated[TensorInput | IntInput | FloatInput | Constant, Field(discriminator="kind")]


class Interface(Model):
    """Of the operator, or of one of its modules."""

    name: Name
    inputs: list[Input] = Field(min_length=1, max_length=64)
    """The parameters, in order."""
    outputs: list[TensorType] = Field(max_length=64)
    """The results, in order. An input that is updated in place is not among them."""

    @property
    def tensors(self) -> list[TensorInput]:
        return [each for each in self.inputs if isinstance(each, TensorInput)]

    @property
    def written(self) -> list[str]:
        return [tensor.name for tensor in self.tensors if tensor.written]


class Specification(Artefact, Interface):
    summary: Text
    """The formula, with every choice that the request left open."""
    sizes: dict[Name, Size] = Field(max_length=384)
    requires: list[Expression] = Field(default=[], max_length=16)
    """Conditions on the dynamic sizes, such as "k <= s" or "t % 64 == 0"."""
    tolerance: float = Field(gt=0, lt=0.5)
    """A float may be off by tolerance * (|expected| + its output's typical size). Integers must be equal,
    except where rounding the inputs changes the reference's too, as at a near-tie."""

    @property
    def example(self) -> dict[str, int]:
        return {name: size.value for name, size in self.sizes.items()}

    @property
    def dynamic(self) -> dict[str, int]:
        return {name: size.value for name, size in self.sizes.items() if size.dynamic}

    @property
    def conditions(self) -> list[Expression]:
        least = [f"{name} >= {size.minimum}" for name, size in self.sizes.items() if size.dynamic]
        return [*least, *self.requires]

    def allows(self, dynamic: Mapping[str, int]) -> bool:
        return all(evaluate(condition, self.example | dict(dynamic)) for condition in self.conditions)

    def is_dynamic(self, axis: Expression) -> bool:
        return not names(axis).isdisjoint(self.dynamic)

    @model_validator(mode="after")
    def _check(self) -> Self:
        declared = [each.name for each in (*self.inputs, *self.outputs)]
        if twice := [name for name in declared if declared.count(name) > 1]:
            raise ValueError(f"two of the inputs and outputs are named {twice[0]!r}")
        if not self.outputs and not self.written:
            raise ValueError("the operator must have an output, or write to an input")
        for expression in self._expressions():
            evaluate(expression, self.example)
        return self

    def _expressions(self) -> Iterator[Expression]:
        yield from self.requires
        for each in (*self.inputs, *self.outputs):
            bounds = each.domain if isinstance(each, TensorInput) else each
            if isinstance(each, TensorType):
                yield from each.shape
            if isinstance(bounds, Integers | IntInput):
                yield from (bounds.low, bounds.high)
            if isinstance(bounds, Offsets):
                yield bounds.total
