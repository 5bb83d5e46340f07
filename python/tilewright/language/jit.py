"""The decorator."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, overload

from tilewright import _core
from tilewright.language import operands
from tilewright.language.signature import ELLIPSIS, check_names, read_parameters
from tilewright.language.tracer import Tracer
from tilewright.language.tracing import Location, showing_source, user_frame


@overload
def jit(
    function: Callable[..., Any],
    /,
    *,
    dynamic: str | Iterable[str] = "",
    tiles: Mapping[str, int] | None = None,
) -> _core.Kernel: ...
@overload
def jit(
    *, dynamic: str | Iterable[str] = "", tiles: Mapping[str, int] | None = None
) -> Callable[[Callable[..., Any]], _core.Kernel]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    dynamic: str | Iterable[str] = "",
    tiles: Mapping[str, int] | None = None,
) -> Any:
    """Make a function on whole tensors into a kernel, which is compiled when it is first called.

    The kernel takes NumPy arrays or CPU PyTorch tensors, and returns the same kind. `kernel.interpret(...)`
    runs the reference interpreter instead, and `kernel.source(...)` gives the generated C++.

    Args:
        dynamic: the dimensions, as the annotations name them, whose sizes are read at each call: "t s". Every
            other size is compiled in. "..." stands for all unnamed axes.
        tiles: tile sizes to prefer, by dimension. They never change the meaning.
    """
    names = frozenset(dynamic.split() if isinstance(dynamic, str) else dynamic)
    if function is None:
        return functools.partial(jit, dynamic=names, tiles=tiles)
    if not callable(function):
        raise TypeError(f"tw.jit takes a function, not {function!r}; options go by name, as in dynamic=")
    frame = user_frame()
    code = getattr(function, "__code__", None)
    location = (
        Location(code.co_filename, code.co_firstlineno)
        if code
        else Location(frame.f_code.co_filename, frame.f_lineno)
    )
    with showing_source(location):
        parameters = read_parameters(function, names, frame.f_locals)
        sizes = {
            name: operands.integer(size, f"the tile size of {name!r}") for name, size in (tiles or {}).items()
        }
        check_names("dynamic=", names - {ELLIPSIS}, parameters)
        check_names("tiles=", sizes, parameters)
    kernel = _core.Kernel(Tracer(function, parameters, names, sizes, location))
    functools.update_wrapper(kernel, function)
    return kernel
