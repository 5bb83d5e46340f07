"""PyTorch's own sample inputs, and seeded variations of them that look for trouble."""

import functools
import math
import random
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

FLOATS = [torch.float32, torch.float32, torch.bfloat16, torch.bfloat16, torch.float16, torch.float64]
DTYPES = [*FLOATS, torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool]
NAMES = """
    abs add addcdiv addcmul addmm addr all amax amin aminmax any arange argmax argmin argsort baddbmm
    bitwise_and bitwise_not bitwise_or bitwise_xor bmm cat ceil clamp clamp_max clamp_min constant_pad_nd cos
    cosh count_nonzero cumsum deg2rad div dot einsum eq exp exp2 expm1 fill flip floor floor_divide frac full
    full_like gather ge gt heaviside index_add index_copy index_fill index_put index_select isinf isnan
    isposinf le lerp linalg.vector_norm log log10 log1p log2 log_softmax logaddexp logical_and logical_not
    logical_or logical_xor logit logsumexp lt masked_fill matmul max maximum mean min minimum mm mul mv
    nan_to_num nansum native_layer_norm ne neg new_full outer pow reciprocal remainder repeat round rsqrt rsub
    scatter scatter_add select_scatter sgn sigmoid sign sin sinh slice_scatter softmax sort sqrt square stack
    std std_mean sub sum take_along_dim tan tanh tensordot topk tril triu trunc var var_mean where xlogy erf
    __getitem__ __rdiv__ __rmod__ __rpow__ __rsub__ bfloat16 bool byte float half long
    acos asin atan atan2 cummax cummin cumprod isfinite norm prod roll
"""
FUNCTIONAL = """
    batch_norm binary_cross_entropy binary_cross_entropy_with_logits celu cosine_similarity cross_entropy elu
    embedding gelu glu group_norm hardshrink hardsigmoid hardswish hardtanh huber_loss layer_norm leaky_relu
    linear logsigmoid mish mse_loss normalize prelu relu relu6 rms_norm scaled_dot_product_attention selu silu
    smooth_l1_loss softplus softshrink softsign threshold avg_pool1d avg_pool2d conv1d conv2d max_pool2d
    pad pairwise_distance conv3d conv_transpose1d conv_transpose2d conv_transpose3d avg_pool3d max_pool1d
    max_pool3d adaptive_avg_pool2d adaptive_avg_pool3d
"""
WANTED = {*NAMES.split(), *(f"nn.functional.{name}" for name in FUNCTIONAL.split())}
OPERATORS = {
    op.full_name: op for op in op_db if op.name in WANTED and set(DTYPES) & op.supported_dtypes("cpu")
}
NUMBERS = [
    0,
    1,
    -1,
    2,
    3,
    100,
    -100,
    300,
    70000,
    2**31,
    True,
    0.0,
    0.5,
    1.7,
    -1.7,
    1e-9,
    -1e9,
    1e39,
    math.inf,
]
FACTORS = {
    **dict.fromkeys(["add", "sub", "rsub", "index_add"], ("alpha",)),
    **dict.fromkeys(["addmm", "addr", "baddbmm"], ("alpha", "beta")),
    **dict.fromkeys(["addcmul", "addcdiv"], ("value",)),
}
FILLS = {"constant_pad_nd": 2, "fill": 1, "full": 1, "full_like": 1, "masked_fill": 2, "new_full": 2}


@dataclass
class Case:
    """Calls of one compiled function. The later ones have the first one's types, shapes and strides."""

    op: Any
    function: Any
    calls: list[Any]  # of (args, kwargs)
    dynamic: bool = False
    is_mutating: bool = False
    notes: list[str] = field(default_factory=list)

    def __str__(self):
        first = tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}{x.stride()}", self.calls[0])
        return f"{self.op.full_name} {self.notes} dynamic={self.dynamic} {first}"


def tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def is_elementwise(op):
    return isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo)


def with_storage(x):
    """A copy with the same strides and offset, and the same items in its gaps."""
    return x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())


def _scattered(rng, x):
    """The same items in a larger tensor, whose axes lie in another order."""
    order = rng.sample(range(x.ndim), x.ndim)
    steps = [rng.choice([1, 1, 2]) for _ in order]
    starts = [rng.choice([0, 1]) for _ in order]
    sizes = [start + size * step for start, size, step in zip(starts, x.shape, steps, strict=True)]
    whole = torch.empty_permuted(sizes, order, dtype=x.dtype).fill_(1)
    return whole[tuple(map(slice, starts, sizes, steps))].copy_(x).detach()


def _extremes(op, dtype, numbers):
    if not dtype.is_floating_point:
        return torch.tensor([torch.iinfo(dtype).min + 1, torch.iinfo(dtype).max, 0, 1]).to(dtype)
    limits = torch.finfo(dtype)
    values = [math.nan, math.inf, 0.0]
    if is_elementwise(op):  # or else the order of a sum would decide
        largest = 1e4 if op.name in FACTORS else limits.max  # and here, whether a product is rounded
        values += [largest, limits.tiny, limits.eps, 1, 30, 88.5, 200, *numbers]
    return torch.tensor([*values, *(-x for x in values)], dtype=torch.float64).to(dtype)


def _sprinkled(op, call, dtype):
    """With extreme values among the data, and next to any number that is an operand."""
    numbers = [x for x in tree_leaves(call) if isinstance(x, int | float)]

    def sprinkle(x):
        is_index = x.dtype in (torch.int64, torch.int32) and not is_elementwise(op) and x is not call[0][0]
        # An infinite filter meets the zeros that pad a transposed convolution's phases.
        is_filter = "conv_transpose" in op.name and x is call[0][1]
        if x.dtype != dtype or dtype == torch.bool or is_index or is_filter:
            return x
        values = _extremes(op, dtype, numbers)
        is_chosen = torch.rand(x.shape) < (0.7 if is_elementwise(op) else 0.1)
        return _refilled(x, torch.where(is_chosen, values[torch.randint(len(values), x.shape)], x))

    return tree_map_only(torch.Tensor, sprinkle, call)


def _refilled(x, values):
    return x if 0 in x.stride() else with_storage(x).copy_(values)


def _other_numbers(rng, op, args, kwargs):
    """Unusual scalars, and a second operand that is a number or has another type."""
    if isinstance(op, BinaryUfuncInfo) and len(args) > 1 and isinstance(args[1], torch.Tensor):
        other = rng.choice(DTYPES)
        number = rng.choice(NUMBERS)
        args[1] = rng.choice([number, number, torch.tensor(number), (args[1].float() * 41).long().to(other)])
    else:
        leaves, shape = tree_flatten((args, kwargs))
        changed = [rng.choice(NUMBERS) if type(x) is float and rng.random() < 0.5 else x for x in leaves]
        args, kwargs = tree_unflatten(changed, shape)
    if FILLS.get(op.name, math.inf) < len(args):
        args[FILLS[op.name]] = rng.choice(NUMBERS)
    return args, kwargs | {name: rng.choice(NUMBERS[:6] + NUMBERS) for name in FACTORS.get(op.name, ())}


@functools.lru_cache(maxsize=16)
def _samples(op_name, dtype):
    torch.manual_seed(0)
    return [s for s in OPERATORS[op_name].sample_inputs("cpu", dtype) if not s.kwargs.get("dropout_p")]


def draw(op, seed):
    rng = random.Random(f"{op.full_name} {seed}")
    dtype = rng.choice([dtype for dtype in DTYPES if dtype in op.supported_dtypes("cpu")])
    samples = _samples(op.full_name, dtype)
    rich = [s for s in samples if all(x.numel() > 1 for x in tensors(s.input))]
    sample = rng.choice(rich if rich and rng.random() < 0.9 else samples)
    torch.manual_seed(seed)
    case = Case(op, op.op, [], dynamic=rng.random() < 0.3)
    args, kwargs = [sample.input, *sample.args], dict(sample.kwargs)
    kwargs.pop("inplace", None)
    if op.name in ("sort", "argsort"):  # or else its ties go either way
        kwargs = dict(zip(("dim", "descending"), args[1:], strict=False)) | kwargs | {"stable": True}
        args = args[:1]

    def happens(note, chance):
        case.notes += [note] * (rng.random() < chance)
        return note in case.notes

    lacking = [each for each in DTYPES if each not in op.supported_dtypes("cpu")]
    if lacking and happens("a type that it lacks", 0.1):
        old, dtype = dtype, rng.choice(lacking)
        args, kwargs = tree_map_only(
            torch.Tensor, lambda x: x.to(dtype) if x.dtype == old else x, (args, kwargs)
        )
    if happens("numbers", 0.5):
        args, kwargs = _other_numbers(rng, op, args, kwargs)
    if happens("gaps", 0.5):
        args, kwargs = tree_map_only(torch.Tensor, lambda x: _scattered(rng, x), (args, kwargs))
    if op.inplace_variant and happens("in place", 0.25):
        case.function, case.is_mutating = op.inplace_variant, True
    call = args, kwargs
    case.calls = [call, _sprinkled(op, call, dtype), _sprinkled(op, call, dtype)]
    if case.dynamic and "numbers" in case.notes and is_elementwise(op):
        for number in (0, -3, 2**33 + 1):
            case.calls.append(tree_map_only(lambda x: type(x) is int, lambda _, n=number: n, call))
    return case


def mistakes(op):
    """PyTorch's own examples of calls that must fail."""
    for example in op.error_inputs("cpu") if op.error_inputs_func else ():
        sample = example.sample_input
        if "out" not in sample.kwargs:
            yield Case(op, op.op, [([sample.input, *sample.args], sample.kwargs)], notes=["a mistake"])
