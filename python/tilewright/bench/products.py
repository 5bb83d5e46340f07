"""Other routes for the products in a PyTorch function: in float32, through oneDNN, and on packed weights.

PyTorch multiplies float32 with MKL, which on some AMD processors has a third of oneDNN's speed, and it is
slow at bfloat16 on a processor with no instructions for that.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import ModuleType
from typing import Any, NamedTuple

from tilewright import _core

ONEDNN, PACKED = "oneDNN", "oneDNN packed"

_MATMULS = ("matmul", "__matmul__", "mm", "linear")
_PRODUCTS = (*_MATMULS, "bmm", "conv1d", "scaled_dot_product_attention")

Function = Callable[..., Any]


class Product(NamedTuple):
    """What decides the routes that a float32 or bfloat16 product can take."""

    is_bfloat16: bool
    has_one_row: bool
    suits_onednn: bool  # its second operand is one matrix
    has_weight: bool  # and that matrix is a Parameter, or a view of one


class Route(NamedTuple):
    widens: bool = False
    library: str = ""

    @property
    def name(self) -> str:
        return ", ".join(filter(None, ["widened" * self.widens, self.library]))

    def taken_by(self, product: Product, torch: ModuleType) -> "Route":
        """As much of this route as can help the product."""
        packs = self.library == PACKED and product.has_weight
        # For one row, widening the other operand during the call costs more than the product does.
        widens = self.widens and product.is_bfloat16 and (packs or not product.has_one_row)
        is_float32 = widens or not product.is_bfloat16
        if packs and (is_float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()):
            return Route(widens, PACKED)
        # PyTorch itself gives bfloat16 to oneDNN, where that can take it.
        return Route(widens, ONEDNN if self.library and product.suits_onednn and is_float32 else "")


def survey(run: Function, found: set[Product], torch: ModuleType) -> Function:
    """`run`, which adds each of its products to `found`."""

    def note(product: Product, function: Function, arguments: Sequence[Any], options: Any) -> Any:
        found.add(product)
        return function(*arguments, **options)

    return _intercepted(run, note, torch)


def routes(products: set[Product], torch: ModuleType) -> list[Route]:
    """Those that differ from PyTorch's own, and from each other, for these products on this processor."""
    candidates = (
        Route(widens, library)
        for widens in ([False, True] if _lacks_bfloat16() else [False])
        for library in ("", ONEDNN, PACKED)
        if widens or library
    )
    return [route for route in candidates if any(route.taken_by(each, torch) == route for each in products)]


def packed(run: Function, torch: ModuleType) -> Function:
    """A model's `run` on oneDNN's best route for this processor. Its first call packs the weights."""
    return routed(run, Route(_lacks_bfloat16(), PACKED), torch)


def routed(run: Function, route: Route, torch: ModuleType) -> Function:
    """`run` with its products on `route`. A weight is packed when it is first met, and must not change."""
    if route == Route():
        return run
    packs: dict[object, Any] = {}
    opaque = _opaque_onednn(torch)

    def widen(x: Any) -> Any:
        return x.float() if isinstance(x, torch.Tensor) and x.dtype == torch.bfloat16 else x

    def pack(w: Any, x: Any) -> Any:
        key = w.data_ptr(), w.shape, w.stride()
        if key not in packs:
            rows = x.numel() // x.shape[-1]
            packs[key] = torch.ops.mkldnn._reorder_linear_weight(w.detach().to(x.dtype).contiguous(), rows)
        return packs[key]

    def multiply(product: Product, function: Function, arguments: Sequence[Any], options: Any) -> Any:
        widens, library = route.taken_by(product, torch)
        cast = widen if widens else lambda x: x
        if library:
            x, w = cast(arguments[0]), arguments[1] if function.__name__ == "linear" else arguments[1].T
            bias = cast(arguments[2] if len(arguments) > 2 else options.get("bias"))
            w = pack(w, x) if library == PACKED else cast(w)
            result = opaque(x, w, bias) if torch.compiler.is_compiling() else _onednn(torch, x, w, bias)
        else:
            result = function(*map(cast, arguments), **{name: cast(x) for name, x in options.items()})
        return result.bfloat16() if widens else result

    return _intercepted(run, multiply, torch)


def _onednn(torch: ModuleType, x: Any, w: Any, bias: Any) -> Any:
    return torch.ops.mkldnn._linear_pointwise(x, w, bias, "none", [], "")


@cache
def _opaque_onednn(torch: ModuleType) -> Any:
    """An operator of our own, because Inductor refuses PyTorch's unless the second operand is a constant."""
    name = "tilewright_bench::onednn_linear"
    torch.library.define(name, "(Tensor x, Tensor w, Tensor? bias) -> Tensor")
    torch.library.impl(name, "cpu", partial(_onednn, torch))
    torch.library.register_fake(name, lambda x, w, bias: x.new_empty(*x.shape[:-1], w.shape[0]))
    return torch.ops.tilewright_bench.onednn_linear.default


def _lacks_bfloat16() -> bool:
    return _core.target_name() != "avx512_bf16"


def _intercepted(run: Function, multiply: Function, torch: ModuleType) -> Function:
    """torch.compile traces through this, and so sees the products that `multiply` makes."""
    has_onednn = torch.backends.mkldnn.is_available()

    def describe(name: str, x: Any, w: Any) -> Product:
        is_flat = name in _MATMULS and w.ndim == 2
        suits_onednn = has_onednn and is_flat and x.numel() > 0 and w.numel() > 0
        has_weight = (
            suits_onednn
            and not torch.compiler.is_compiling()
            and isinstance(w if w._base is None else w._base, torch.nn.Parameter)
        )
        has_one_row = x.numel() == x.shape[-1] if is_flat else x.shape[-2] == 1
        return Product(x.dtype == torch.bfloat16, has_one_row, suits_onednn, has_weight)

    class Interception(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined, misc]
        def __torch_function__(
            self, function: Any, _: Any, arguments: Any = (), options: Mapping[str, Any] | None = None
        ) -> Any:
            options = options or {}
            if function.__name__ in _PRODUCTS and len(arguments) > 1 and "out" not in options:
                x, w = arguments[:2]
                if x.ndim > 1 and x.dtype in (torch.float32, torch.bfloat16):
                    return multiply(describe(function.__name__, x, w), function, arguments, options)
            return function(*arguments, **options)

    interception = Interception()

    def intercepted(*arguments: object) -> object:
        with interception:
            return run(*arguments)

    return intercepted
