"""What the roles submit after the specification. The descriptions are what a model reads."""

from typing import Annotated, TypeAlias

from pydantic import Field

from tilewright.agent.expressions import Expression
from tilewright.agent.specification import (
    Artefact,
    Input,
    Interface,
    Model,
    Name,
    Specification,
    TensorInput,
    TensorType,
    Text,
    TypeName,
)

Python: TypeAlias = Annotated[str, Field(max_length=200_000)]


class Source(Artefact):
    source: Python
    """The whole text of a Python file."""


class Step(Model):
    computes: Text
    """Its formula."""
    operations: list[Text] = Field(max_length=200)
    """Those of the language that it uses, as in ["*", "mean", "rsqrt", "indexing", "for"]."""
    precision: TypeName
    """The type that its result is kept in."""


class Architecture(Artefact):
    steps: list[Step] = Field(min_length=1, max_length=50)
    flops: Expression
    """The arithmetic that one call cannot avoid, in terms of the sizes. A multiply-add counts as 2."""
    bytes: Expression
    """The traffic to and from memory that one call cannot avoid."""


class Module(Model):
    name: Name
    inputs: list[Name] = Field(min_length=1, max_length=64)
    """Inputs of the operator, and outputs of earlier modules."""
    outputs: list[TensorType] = Field(max_length=64)
    """One with the name of an output of the operator is that output."""
    writes: list[Name] = Field(default_factory=list)
    """The inputs of the operator that this module updates in place."""
    reference: Python | None = None
    """NumPy source that defines a function of the module's name and inputs. Null if it is the only module."""


class Design(Artefact):
    modules: list[Module] = Field(min_length=1, max_length=8)
    """In the order in which they run."""

    def interfaces(self, specification: Specification) -> dict[str, Interface]:
        """Raises KeyError for an input that nothing has made."""
        known: dict[str, Input] = {each.name: each for each in specification.inputs}
        interfaces = {}
        for module in self.modules:
            inputs = [
                each.model_copy(update={"written": each.name in module.writes})
                if isinstance(each, TensorInput)
                else each
                for each in map(known.__getitem__, module.inputs)
            ]
            interfaces[module.name] = Interface(name=module.name, inputs=inputs, outputs=module.outputs)
            known |= {x.name: TensorInput(**dict(x), kind="tensor", domain=None) for x in module.outputs}
        return interfaces

    @staticmethod
    def whole(specification: Specification) -> "Design":
        """One module, which is the operator."""
        module = Module(
            name=specification.name,
            inputs=[each.name for each in specification.inputs],
            outputs=specification.outputs,
            writes=specification.written,
        )
        return Design(modules=[module])


class Rewrite(Artefact):
    source: Python | None = None
    """The whole text of the new kernel's file; or null, to stop rewriting."""
