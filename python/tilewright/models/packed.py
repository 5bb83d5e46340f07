"""A quantised weight as a tensor, so that any PyTorch module can hold it."""

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import Any, NoReturn, Protocol, cast

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.utils._pytree import tree_leaves, tree_map_only

import tilewright as tw
from tilewright.formats import Weight

_aten = torch.ops.aten
_CPU = torch.device("cpu")
_FLOATS = (torch.bfloat16, torch.float16, torch.float32, torch.float64)


class Origin(Protocol):
    """What a packed tensor was made from, if saving it needs that."""

    def follow(self, other: object) -> bool:
        """Gets ready for its parts to become those of a tensor with that origin, or says that it cannot."""

    def snapshot(self) -> object:
        """What `follow` needs to come back to this state."""


class _ReadOnly(Tensor):
    """PyTorch's operators read `dequantize()` in its place, and may not write to it."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if func is torch._C._nn.linear and args:  # or else PyTorch repeats the weight for a batch
                args = args[0].contiguous(), *args[1:]
            elif func in _READS:
                args = args[0].dequantize(), *args[1:]
            elif func in (Tensor.share_memory_, Tensor.is_shared):  # its own storage has no data
                answers = [func(part) for part in args[0].parts]
                return args[0] if func is Tensor.share_memory_ else all(answers)
            elif func is Tensor.copy_ and _replaced(*args[:2]):
                return args[0]
            elif func is Tensor.__setitem__ and isinstance(args[0], _ReadOnly):
                _refuse("item assignment")
            elif func == _SET_DATA:  # which is how a module changes its type
                if getattr(args[0], "weight", 0) is not getattr(args[1], "weight", 1):
                    _refuse("assignment to .data")
                vars(args[0]).update(decoded_as=args[1].dtype, is_transposed=args[1].is_transposed)
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        for declared, x in _bound(func, args, kwargs):
            is_written = declared.alias_info is not None and declared.alias_info.is_write
            if is_written and any(isinstance(each, _ReadOnly) for each in tree_leaves(x)):
                _refuse(func.__name__.partition(".")[0])
        rule = _RULES.get(func.name()) if list(types) == [PackedTensor] else None
        for attempt in (rule, func.decompose) if rule else (func.decompose,):
            if (result := attempt(*args, **kwargs)) is not NotImplemented:
                return result
        with torch.inference_mode(args[0].is_inference()) if func.is_view else nullcontext():
            args, kwargs = tree_map_only(_ReadOnly, lambda x: x.dequantize(), (args, kwargs))
            result = func(*args, **kwargs)
            return tree_map_only(Tensor, _View, result) if func.is_view else result


class _View(_ReadOnly):
    """Of a packed tensor. It holds a decoded copy, where a write would be lost."""

    _decoded: Tensor

    def __new__(cls, values: Tensor) -> "_View":
        self = Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=_CPU
        )
        self._decoded = values
        return self

    @property
    def parts(self) -> list[Tensor]:
        return [self._decoded]

    def dequantize(self) -> Tensor:
        return self._decoded

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._decoded)


class PackedTensor(_ReadOnly):
    """It has the shape and type of the decoded values, but stores only `weight`'s parts.

    Products and embeddings decode as they read. Any other read decodes all of it. The only write is
    `load_state_dict`'s, from a tensor of the same format.
    """

    weight: Weight
    is_transposed: bool  # whether it is weight.mT
    origin: Origin | None = None
    cloned_from: object = None  # a snapshot of an origin, for a parameter that takes these parts back
    decoded_as: torch.dtype  # its dtype, where a change can be seen without a call into PyTorch

    def __new__(
        cls, weight: Weight, shape: Sequence[int], dtype: torch.dtype, is_transposed: bool = False
    ) -> "PackedTensor":
        like = torch.empty(tuple(shape), device="meta")
        like = like.mT if is_transposed else like
        self = Tensor._make_wrapper_subclass(cls, like.shape, like.stride(), dtype=dtype, device=_CPU)
        self.weight, self.is_transposed, self.decoded_as = weight, is_transposed, dtype
        return self

    @property
    def parts(self) -> list[Tensor]:
        """The tensors that it stores."""
        return [part for part in tree_leaves(self.weight.parts) if isinstance(part, Tensor)]

    @property
    def format(self) -> object:
        """Equal, in any process, for two weights that are decoded alike."""
        decode, parts = self.weight.decode, tree_map_only(Tensor, _layout_of, self.weight.parts)
        name = decode.__module__, getattr(decode, "__qualname__", None)
        return name, parts, self.weight.int8_activations, self.is_transposed

    def dequantize(self) -> Tensor:
        values: Tensor = _decoder_for(self.shape)(self.weight, self.dtype)
        return values.mT if self.is_transposed else values

    def __repr__(self) -> str:  # type: ignore[override]
        name = getattr(self.weight.decode, "__name__", "").strip("_")
        return f"PackedTensor({name}, size={tuple(self.shape)}, dtype={self.dtype})"


_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
_READS = (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__)


def packed(weight: Weight, shape: Sequence[int], dtype: torch.dtype) -> PackedTensor:
    """`weight` has PyTorch's tensors for parts, and decodes to `shape`: [out, in], or a stack of those."""
    if len(shape) < 2 or dtype not in _FLOATS:
        raise ValueError(f"a packed tensor is a matrix of floats or a stack, not {list(shape)} of {dtype}")
    return PackedTensor(weight, shape, dtype)


def operand(x: Any) -> Any:
    """What a kernel takes for it: a packed tensor's `Weight`, and anything else as it is."""
    if not isinstance(x, PackedTensor):
        return x
    return x.dequantize() if x.is_transposed else x.weight


def map_parts(function: Callable[[Tensor], Tensor], weight: Weight) -> Weight:
    parts = tree_map_only(Tensor, function, weight.parts)
    return Weight(weight.decode, *parts, int8_activations=weight.int8_activations)


def _layout_of(part: Tensor) -> object:
    return str(part.dtype), tuple(part.shape), part.stride()


def _stored_shape(x: PackedTensor) -> tuple[int, ...]:
    *stack, a, b = x.shape
    return (*stack, b, a) if x.is_transposed else (*stack, a, b)


def _like(
    x: PackedTensor,
    weight: Weight | None = None,
    stack: Sequence[int] | None = None,
    dtype: torch.dtype | None = None,
    swaps: bool = False,
) -> PackedTensor:
    """With what is given in place of its own. `stack` is the shape of its leading axes."""
    *own, rows, columns = _stored_shape(x)
    shape = *(own if stack is None else stack), rows, columns
    with torch.inference_mode(x.is_inference()):  # as a view must be
        made = PackedTensor(weight or x.weight, shape, dtype or x.dtype, x.is_transposed != swaps)
    made.origin, made.cloned_from = (None, None) if weight else (x.origin, x.cloned_from)
    return made


def _replaced(x: Tensor, source: Tensor | None = None) -> bool:
    """Copies the parts into a whole parameter, if they mean the same there."""
    if not (isinstance(x, PackedTensor) and isinstance(source, PackedTensor) and isinstance(x, Parameter)):
        return False
    is_alike = x.weight.decode is source.weight.decode and x.format == source.format
    if not is_alike:
        _refuse("copy_ from a packed tensor of another format, or one interleaved for other vectors,")
    if x.origin and not x.origin.follow(source.origin or source.cloned_from):
        _refuse("copy_ from a packed tensor that did not come from a checkpoint of the same layout")
    with torch.inference_mode():  # either kind of tensor may be written in it
        for own, part in zip(x.parts, source.parts, strict=True):
            own.copy_(part)
    return True


def _bound(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[tuple[Any, Any]]:
    declared = func._schema.arguments
    return [*zip(declared, args, strict=False), *((x, kwargs[x.name]) for x in declared if x.name in kwargs)]


def _refuse(write: str) -> NoReturn:
    raise ValueError(
        f"{write} would write to a quantised weight, which is packed and read-only: "
        "replace the parameter, for instance with its .dequantize()"
    )


# By the operator's name. One that returns NotImplemented leaves the operator to the decoded values.
_RULES: dict[str, Callable[..., Any]] = {}


def _rule(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        _RULES.update({name if "::" in name else f"aten::{name}": function for name in names})
        return function

    return register


@_rule("detach", "alias")
def _same(x: PackedTensor) -> PackedTensor:
    return _like(x)


@_rule("clone")
def _clone(x: PackedTensor, memory_format: object = None) -> Any:
    if x.is_transposed and memory_format == torch.contiguous_format:
        return NotImplemented
    made = _like(x, map_parts(Tensor.clone, x.weight))
    made.cloned_from = x.origin.snapshot() if x.origin else x.cloned_from
    return made


@_rule("_to_copy")
def _convert(x: PackedTensor, dtype: Any = None, device: Any = None, **_layout: object) -> Any:
    if (dtype or x.dtype) not in _FLOATS or torch.device(device or "cpu").type != "cpu":
        return NotImplemented
    return _like(x, dtype=dtype)


@_rule("t", "transpose.int")
def _transpose(x: PackedTensor, a: int = 0, b: int = 1) -> Any:
    if {a % x.ndim, b % x.ndim} != {x.ndim - 2, x.ndim - 1}:
        return NotImplemented
    return _like(x, swaps=True)


@_rule("permute")
def _permute(x: PackedTensor, dims: Sequence[int]) -> Any:
    is_swap = [axis % x.ndim for axis in dims] == [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
    return _transpose(x, -1, -2) if is_swap else NotImplemented


def _of_stack(x: PackedTensor, key: Any) -> Any:
    """x[key]. A part with fewer axes than the stack, such as a table, serves all of its matrices."""
    if x.ndim < 3 or any(part.ndim >= x.ndim and len(part) != len(x) for part in x.parts):
        return NotImplemented
    stack = torch.empty(x.shape[:-2], dtype=torch.bool)[key].shape
    return _like(x, map_parts(lambda part: part[key] if part.ndim >= x.ndim else part, x.weight), stack)


@_rule("select.int")
def _select(x: PackedTensor, dim: int, index: int) -> Any:
    return _of_stack(x, index) if dim % x.ndim == 0 else NotImplemented


@_rule("slice.Tensor")
def _slice(x: PackedTensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    return _of_stack(x, slice(start, end, step)) if dim % x.ndim == 0 else NotImplemented


@_rule("index.Tensor")
def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    ids = indices[0]
    if not isinstance(x, PackedTensor) or len(indices) > 1 or ids is None or ids.dtype != torch.int64:
        return NotImplemented
    return _embedding(x, torch.where(ids < 0, ids + len(x), ids)) if x.ndim == 2 else _of_stack(x, ids)


@_rule("embedding")
def _embedding(table: PackedTensor, ids: Tensor, *_training: object) -> Any:
    if table.is_transposed or table.ndim != 2 or ids.numel() == 0:
        return NotImplemented
    if ids.min() < 0 or ids.max() >= len(table):
        raise IndexError(f"an id is out of range for an embedding of {len(table)} rows")
    return table.weight.take(ids.reshape(-1).long(), table.dtype).view(*ids.shape, table.shape[1])


@functools.cache
def linear_for(shape: torch.Size) -> Callable[..., Tensor]:
    """`linear`, apart for each shape: a model has so many that one kernel would warn of recompiling."""
    return tw.jit(tw.ops.linear.__wrapped__, dynamic="...")


@functools.cache
def _decoder_for(shape: torch.Size) -> Callable[..., Tensor]:
    """The same for `Weight.dequantize`."""

    def dequantize(w: Weight, dtype: torch.dtype) -> Any:
        return w.values().astype(dtype)

    return tw.jit(dequantize)


def _is_product(x: Tensor, w: Tensor) -> bool:
    """Whether x @ w is what `linear` does. Mistakes are left for PyTorch to report."""
    is_packed = isinstance(w, PackedTensor) and w.is_transposed and not isinstance(x, PackedTensor)
    return is_packed and x.ndim == 2 and x.dtype == w.dtype and x.shape[1] == w.shape[-2] and x.is_cpu


@_rule("mm")
def _mm(x: Tensor, w: Any, bias: Tensor | None = None) -> Any:
    if not _is_product(x, w) or w.ndim != 2:
        return NotImplemented
    if len(x) == 0:
        return x.new_empty(0, w.shape[1])
    return linear_for(w.shape[::-1])(x.detach(), w.weight, None if bias is None else bias.detach())


@_rule("addmm")
def _addmm(bias: Tensor, x: Tensor, w: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    is_usual = beta == alpha == 1 and bias.shape == w.shape[1:] and bias.dtype == x.dtype
    return _mm(x, w, bias) if is_usual else NotImplemented


@_rule("_grouped_mm", "transformers::grouped_mm_fallback")
def _grouped_mm(x: Tensor, w: Tensor, offs: Tensor | None = None, *others: object, **named: object) -> Any:
    """Rows from offs[e - 1] to offs[e] are for w[e]."""
    is_usual = offs is not None and all(other is None for other in (*others, *named.values()))
    if not (is_usual and _is_product(x, w) and w.ndim == 3):
        return NotImplemented
    out = x.new_zeros(len(x), w.shape[2])
    for expert, (lo, hi) in enumerate(pairwise([0, *cast(Tensor, offs).tolist()])):
        if lo < hi:
            out[lo:hi] = _aten.mm(x[lo:hi], _aten.select(w, 0, expert))
    return out
