"""`kernel.bind`: a kernel with some of its arguments given in advance."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tilewright import _core
from tilewright._core import CompileError
from tilewright.language import trees
from tilewright.language.arguments import Arguments, is_tensor, match, pass_to
from tilewright.language.tracing import current

if TYPE_CHECKING:
    from pathlib import Path

    from tilewright.tools.explain import Explanation
    from tilewright.tools.profile import Profile
    from tilewright.tools.tune import Tuned
    from tilewright.tools.verify import Verdict

_T = TypeVar("_T")


def bind(kernel: _core.Kernel, /, *args: object, **arguments: object) -> "BoundKernel":
    if args:
        raise TypeError("bind takes arguments by name, as in kernel.bind(weight=w)")
    return BoundKernel(kernel, arguments)


class BoundKernel:
    """What `kernel.bind` returns. A call of it takes the remaining arguments, by position or by name.

    It holds the bound tensors themselves, and copies of their containers. Its tools are the kernel's, on the
    bound arguments together with those that they are given.
    """

    def __init__(self, kernel: _core.Kernel, arguments: Mapping[str, object]) -> None:
        self.kernel, self._name, parameters = kernel, kernel._tracer.name, kernel._tracer.parameters
        if unknown := arguments.keys() - {parameter.name for parameter in parameters}:
            raise TypeError(f"{self._name}.bind() got an unexpected keyword argument {min(unknown)!r}")
        self._bound = bound = Arguments(parameters, arguments)
        self._open = [parameter for parameter in parameters if parameter.name not in arguments]
        self._tensors = {name: x for name, x in bound.values.items() if is_tensor(x)}
        self._fast: _core.PartialCall | None = None
        if current().builder is None:
            fast = _core.PartialCall(kernel, bound.nested(), tuple(self._tensors.values()))
            self._check_shapes()
            # A scalar that is held in a tensor, say, may change, so each call must read it.
            scalars = [x for name, x in bound.values.items() if bound.nesting.leaves[name].is_scalar(x)]
            if all(isinstance(x, int | float | np.generic) for x in scalars):
                self._fast = fast

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._fast is not None and (results := self._fast.run(args, kwargs)) is not NotImplemented:
            return results
        return self._forward(self.kernel, args, kwargs)

    def __repr__(self) -> str:
        names = ", ".join(self._bound.nesting.structures)
        return f"<tilewright kernel {self._name}, bound to {names or 'nothing'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundKernel, (self.kernel, self._bound.nested())

    @property
    def __signature__(self) -> inspect.Signature:
        whole = inspect.signature(self.kernel)
        return whole.replace(parameters=[whole.parameters[parameter.name] for parameter in self._open])

    @property
    def constants(self) -> list[object]:
        """Those among the bound arguments, from within containers too."""
        return list(self._bound.constants().values())

    def bind(self, /, **arguments: object) -> "BoundKernel":
        """Binds more arguments."""
        self._refuse_bound(arguments)
        return BoundKernel(self.kernel, self._bound.nested() | arguments)

    def interpret(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._forward(self.kernel.interpret, args, kwargs)

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        return self._forward(self.kernel.source, args, kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> "Explanation":
        return self._forward(self.kernel.explain, args, kwargs)

    def profile(self, /, *args: Any, **kwargs: Any) -> "Profile":
        return self._forward(self.kernel.profile, args, kwargs)

    def tune(self, /, *args: Any, **kwargs: Any) -> "Tuned":
        return self._tool(self.kernel.tune, (), args, kwargs, "seconds")

    def verify(self, reference: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Verdict":
        """The reference takes the bound arguments too, and `inputs=` makes them too."""
        return self._tool(self.kernel.verify, (reference,), args, kwargs, "seed", "tolerance", "inputs")

    def export(self, directory: str | PathLike[str], /, *args: Any, **kwargs: Any) -> "Path":
        """The C function takes the bound tensors too."""
        return self._tool(self.kernel.export, (directory,), args, kwargs, "targets")

    def emit(self, target: str, /, *args: Any, **kwargs: Any) -> str:
        return self._tool(self.kernel.emit, (target,), args, kwargs)

    def _check_shapes(self) -> None:
        for name, x in self._tensors.items():
            if not (parameter := self._bound.nesting.leaves[name]).is_scalar(x):
                parameter.axis_names(x.shape)

    def _refuse_bound(self, names: Mapping[str, object]) -> None:
        if again := names.keys() & self._bound.nesting.structures:
            raise TypeError(f"{self._name}() got argument '{min(again)}', which is bound already")

    def _tool(
        self,
        tool: Callable[..., _T],
        first: Sequence[object],
        args: Sequence[object],
        kwargs: dict[str, object],
        *names: str,
    ) -> _T:
        """`names` are the tool's options, unless the kernel has such parameters."""
        taken = {parameter.name for parameter in self.kernel._tracer.parameters}
        options = {name: kwargs.pop(name) for name in names if name in kwargs and name not in taken}
        return self._forward(lambda *values, **named: tool(*first, *values, **named, **options), args, kwargs)

    def _forward(
        self, function: Callable[..., _T], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> _T:
        self._refuse_bound(kwargs)
        bound = self._bound.nested()
        if (trace := current()).builder is not None:
            if self._tensors:
                raise CompileError(
                    f"a kernel cannot call {self._name} with the bound tensor '{next(iter(self._tensors))}', "
                    "which is not its own argument: pass that in, and bind the outer kernel"
                )
            for name, value in bound.items():
                for path, node in trees.mutable_nodes(name, value):
                    trace.seal(path, node, f"it is a copy of what {self._name} is bound to")
        given = match(self._name, self._open, args, kwargs) | bound
        return pass_to(function, self.kernel._tracer.parameters, given)
