"""The kinds of statement. Each function adds one to a program, or raises Unfit."""

import functools
import math
import operator

import numpy as np

import support
from language_tables import FUNCTIONS
from support import DTYPES, FLOATS, INTEGERS, bfloat16, erf, float8, is_float

from . import reference as ref
from .program import CALLS, ONE, Node, Program, elements, is_dynamic, spell
from .reference import require

NUMBERS = FLOATS + INTEGERS
BOOL = [np.bool_]
WEIGHTS = {}
WRITERS = set()


def weight(value, writes=False):
    def register(operation):
        WEIGHTS[operation] = value
        WRITERS.update([operation] * writes)
        return operation

    return register


def grow(p, lines):
    """Adds at least so many lines. A block is replayed, so it does not write to what is outside it."""
    weights = {operation: w for operation, w in WEIGHTS.items() if not (p.depth and operation in WRITERS)}
    length = len(p.lines) + lines
    while len(p.lines) < length:
        p.attempt(p.rng.choices(list(weights), list(weights.values()))[0])


@functools.lru_cache(maxsize=4)
def generate(seed, small=False):
    p = Program(seed, small)
    p.argument(p.new_shape())
    grow(p, p.rng.randint(2, 6) if small else p.rng.randint(3, 18))
    p.finish()
    return p


def pair(p, dtypes):
    """Two operands, in any order. One may be a Python number, which takes the other's type."""
    a = p.pick(dtypes)
    if a.dtype != np.bool_ and p.chance(0.3):
        floating = np.float32 in dtypes and p.chance(0.5)
        number = p.rng.choice([-1.5, 0.25, 0.5, 2.0]) if floating else p.rng.randint(1, 5)
        dtype = ref.computed_as(a.dtype, np.float32 if floating else a.dtype)
        b = Node(f"({number})", [ref.make(dtype, number)] * CALLS)
    else:
        shape = tuple(p.rng.choice(p.dims) if dim == ONE and p.chance(0.5) else dim for dim in a.shape)
        require(elements(shape) <= p.most_elements)
        b = p.partner(shape, dtypes, other_than=a if p.chance(0.8) else None)
    return (a, b) if p.chance(0.5) else (b, a)


def some_axis(p, x):
    return p.rng.randrange(-x.rank, x.rank)


def mask(p, x):
    """Maybe a `where=`: its source, and its operand."""
    keep = [p.partner(x.shape, BOOL)] if p.chance(0.3) else []
    return "".join(f", where={node}" for node in keep), keep


def one_of(p, table):
    return p.rng.choice(list(table.items()))


ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply}


@weight(12)
def arithmetic(p):
    (symbol, function), (a, b) = one_of(p, ARITHMETIC), pair(p, DTYPES)
    require(a.dtype != np.bool_ or b.dtype != np.bool_)
    p.emit(f"{a} {symbol} {b}", functools.partial(ref.arithmetic, function), a, b)


@weight(4)
def division(p):
    floored = {"//": np.floor_divide, "%": np.remainder}
    table = {"/": ref.divide} | {s: functools.partial(ref.floor_division, f) for s, f in floored.items()}
    (symbol, function), (a, b) = one_of(p, table), pair(p, NUMBERS)
    p.emit(f"{a} {symbol} {b}", function, a, b)


@weight(1)
def square(p):
    x = p.pick(NUMBERS)
    p.emit(f"{x} ** 2", lambda x: ref.arithmetic(np.multiply, x, x), x)


@weight(3)
def bits(p):
    table = {
        "&": np.bitwise_and,
        "|": np.bitwise_or,
        "^": np.bitwise_xor,
        "<<": np.left_shift,
        ">>": np.right_shift,
    }
    symbol, function = one_of(p, table)
    a, b = pair(p, INTEGERS if len(symbol) == 2 else INTEGERS + BOOL)
    p.emit(f"{a} {symbol} {b}", functools.partial(ref.arithmetic, function), a, b)


@weight(3)
def comparison(p):
    table = {
        "<": operator.lt,
        "<=": operator.le,
        ">": operator.gt,
        ">=": operator.ge,
        "==": operator.eq,
        "!=": operator.ne,
    }
    (symbol, function), (a, b) = one_of(p, table), pair(p, NUMBERS)
    p.emit(f"{a} {symbol} {b}", functools.partial(ref.compare, function), a, b)


@weight(3)
def where(p):
    a = p.pick()
    condition, b = p.partner(a.shape, BOOL), p.partner(a.shape, other_than=a)
    p.emit(f"tw.where({condition}, {a}, {b})", ref.where, condition, a, b)


EXACT = {
    "-{}": (np.negative, NUMBERS),
    "~{}": (np.invert, INTEGERS + BOOL),
    "abs({})": (np.abs, NUMBERS),
    "tw.clip({}, 1, 3)": (lambda x: np.clip(x, 1, 3), NUMBERS),
}


@weight(2)
def exact_operation(p):
    form, (function, dtypes) = one_of(p, EXACT)
    x = p.pick(dtypes)
    p.emit(form.format(x), functools.partial(ref.exact, function, ref.computed_as(x.dtype)), x)


# Each with the size of what cancels in it.
SMOOTH = {
    "(abs({}) + 0.5) ** 1.5": (lambda x: (abs(x) + 0.5) ** 1.5, np.square),
    "tw.gelu({})": (lambda x: x * (1 + erf(x / math.sqrt(2))) / 2, np.abs),
}


@weight(1)
def smooth_operation(p):
    form, (function, floor) = one_of(p, SMOOTH)
    x = p.pick(FLOATS if "abs" in form else NUMBERS)
    p.emit(form.format(x), functools.partial(ref.smooth, function, floor=floor), x)


@weight(15)
def function_of_the_table(p):
    function = p.rng.choice(FUNCTIONS)
    dtypes = DTYPES if function.result == "Bool" else FLOATS if function.is_bounded else NUMBERS
    operands = pair(p, dtypes) if function.arity == 2 else [p.pick(dtypes)]

    def on_data(*data):
        return function.reference(*map(function.fold, data))

    evaluate = {
        "Real": functools.partial(ref.smooth, on_data, floor=function.cancelled),
        "Exact": functools.partial(ref.exact, on_data, ref.computed_as(*(x.dtype for x in operands))),
        "Bool": functools.partial(ref.predicate, on_data),
    }[function.result]
    # The reference folds each operand into the function's domain in the result's type, so the kernel must.
    widens = function.folded("x") != "x" and any(x.dtype == np.float64 for x in operands)
    sources = [f"{x}.astype(tw.float64)" if widens and x in p.nodes else x for x in operands]
    p.emit(f"tw.{function.name}({', '.join(map(function.folded, sources))})", evaluate, *operands)


@weight(5)
def astype(p):
    x, dtype = p.pick(), p.rng.choice(DTYPES)
    p.emit(f"{x}.astype({spell(dtype)})", lambda x: ref.astype(x, dtype), x)


@weight(1)
def bitcast(p):
    """Of fresh inputs only: the sign of a computed zero, and the payload of a NaN, may be anything."""
    x = p.argument(p.pick().shape, [*FLOATS, np.uint8])
    dtype = np.dtype(f"i{np.dtype(x.dtype).itemsize}").type
    require(all(np.isfinite(value.data).all() for value in x.values))
    p.emit(
        f"tw.bitcast({x}, {spell(dtype)})", lambda x: ref.make(dtype, x.data.astype(x.dtype).view(dtype)), x
    )


@weight(2)
def creation(p):
    x = p.pick(rank=1)
    dim, dtype = p.rng.choice(x.shape), p.rng.choice(DTYPES)
    form = p.rng.choice(["arange", "size", "zeros", "full"])
    if form == "arange":
        p.emit(f"tw.arange({p.size(dim)})", lambda n: ref.make(np.int64, np.arange(n)), dim)
    elif form == "size":
        require(is_float(x.dtype))
        dtype = ref.computed_as(x.dtype)
        p.emit(f"{x} + {p.size(dim)}", lambda x, n: ref.arithmetic(np.add, x, ref.make(dtype, n)), x, dim)
    else:
        fill, sizes = int(form == "full"), [value.data.shape for value in x.values]
        source = f"tw.{form}({p.sizes(x.shape)}, {'1, ' * fill}dtype={spell(dtype)})"
        p.emit(source, lambda shape: ref.make(dtype, np.full(shape, fill)), sizes)


REDUCTIONS = {
    "sum": ref.total,
    "mean": ref.mean,
    "max": functools.partial(ref.extreme, np.max),
    "min": functools.partial(ref.extreme, np.min),
    "argmax": functools.partial(ref.arg_extreme, np.max),
    "argmin": functools.partial(ref.arg_extreme, np.min),
    "logsumexp": functools.partial(ref.normalised, support.logsumexp),
}


@weight(12)
def reduction(p):
    name, function = ("sum", ref.total) if p.chance(0.3) else one_of(p, REDUCTIONS)
    x = p.pick(DTYPES if name in ("sum", "max", "min") else NUMBERS, rank=1)
    several = tuple(p.rng.sample(range(x.rank), p.rng.randint(1, x.rank)))
    axis = p.rng.choices([some_axis(p, x), None, several], [6, 1, 0 if "arg" in name else 2])[0]
    keepdims, (source, keep) = p.chance(0.5), mask(p, x)
    function = functools.partial(function, axis=axis, keepdims=keepdims)
    p.emit(f"tw.{name}({x}, axis={axis}, keepdims={keepdims}{source})", function, x, *keep)


@weight(3)
def softmax(p):
    x = p.pick(FLOATS, rank=1)
    axis, (source, keep) = some_axis(p, x), mask(p, x)
    function = functools.partial(ref.normalised, support.softmax, axis=axis)
    p.emit(f"tw.softmax({x}, axis={axis}{source})", function, x, *keep)


@weight(2)
def cumsum(p):
    x = p.pick(rank=1)
    axis = some_axis(p, x)
    p.emit(f"tw.cumsum({x}, axis={axis})", functools.partial(ref.total, add=np.cumsum, axis=axis), x)


@weight(1)
def running_extreme(p):
    x, (name, function) = p.pick(NUMBERS, rank=1), one_of(p, {"cummax": np.maximum, "cummin": np.minimum})
    axis = some_axis(p, x)
    running = functools.partial(function.accumulate, axis=axis)
    p.emit(f"tw.{name}({x}, axis={axis})", functools.partial(ref.exact, running, ref.computed_as(x.dtype)), x)


@weight(4)
def topk(p):
    x = p.pick(NUMBERS, rank=1)
    k, axis, ordered = p.rng.choice([1, 2, 3, 8, 40, 130]), some_axis(p, x), p.chance(0.6)
    field, (source, keep) = p.rng.choice(["values", "indices"]), mask(p, x)
    function = functools.partial(ref.topk, k=k, axis=axis, sorted=ordered, indices=field == "indices")
    p.emit(f"tw.topk({x}, {k}, axis={axis}, sorted={ordered}{source}).{field}", function, x, *keep)


@weight(2)
def sort(p):
    x, name = p.pick(NUMBERS, rank=1), p.rng.choice(["sort", "argsort"])
    axis = some_axis(p, x)
    p.emit(f"tw.{name}({x}, axis={axis})", functools.partial(getattr(ref, name), axis=axis), x)


# What may be multiplied with what, besides a type with itself.
MIXES = {np.float32: [bfloat16, np.float16, np.float64], bfloat16: [np.float32, float8], float8: [bfloat16]}
FACTORS = [*FLOATS, np.int8, np.int32, np.int64]


def factor(p, a, shape):
    dtypes = MIXES[a.dtype] if a.dtype in MIXES and p.chance(0.3) else [a.dtype]
    return p.partner(tuple(shape), dtypes, broadcast=False)


@weight(8)
def matmul(p):
    a, n = p.pick(FACTORS, rank=1), p.rng.choice(p.dims)
    require(elements((*a.shape, n)) <= 50 * p.most_elements)
    batch = [ONE if p.chance(0.2) else dim for dim in a.shape[:-2]] if p.chance(0.5) else []
    form, shape, function = p.rng.choices(
        [
            ("{} @ {}", [*batch, a.shape[-1], n], np.matmul),
            ("{} @ {}.mT", [*batch, n, a.shape[-1]], lambda a, b: a @ b.mT),
            ("{} @ {}", a.shape[-1:], np.matmul),
            ("{1} @ {0}", [*batch, n, a.shape[-min(a.rank, 2)]], lambda a, b: b @ a),
        ],
        [3, 3, 1, 2],
    )[0]
    b = factor(p, a, shape)
    p.emit(form.format(a, b), functools.partial(ref.contract, function), a, b)


@weight(3)
def einsum(p):
    a = p.pick(FACTORS, rank=1)
    dims = dict(zip("abcdef", a.shape, strict=False)) | {"z": p.rng.choice(p.dims)}
    require(elements(dims.values()) <= 50 * p.most_elements)
    left = "abcdef"[: a.rank]
    right = p.rng.sample(list(dims), p.rng.randint(1, min(len(dims), 3)))
    kept = [c for c in dict.fromkeys([*left, *right]) if (c in left) != (c in right) or p.chance(0.25)]
    equation = f"{left},{''.join(right)}->{''.join(p.rng.sample(kept, len(kept)))}"
    b = factor(p, a, [dims[c] for c in right])
    function = functools.partial(ref.contract, functools.partial(np.einsum, equation))
    p.emit(f'tw.einsum("{equation}", {a}, {b})', function, a, b)


def subscripts(p, x):
    """Basic indices, and their source. A dynamic axis stays dynamic, and so can never pass for a static 1."""
    items = []
    for dim in x.shape:
        if p.chance(0.1):
            items.append(None)
        if min(dim) > 0 and p.chance(0.15):
            items.append(p.rng.randrange(-min(dim), min(dim)))
            continue
        start, stop = (p.rng.choice([None, None, None, 1, 2, 5, -1, -3]) for _ in range(2))
        item = slice(start, stop, p.rng.choice([None, None, None, -1, 2, -2, 3]))
        sizes = [len(range(size)[item]) for size in dim]
        fit = is_dynamic(sizes) == is_dynamic(dim) and (max(sizes) > 0 or p.chance(0.1))
        items.append(item if fit and p.chance(0.7) else slice(None))
    texts = [
        f"{i.start or ''}:{i.stop or ''}{f':{i.step}' if i.step else ''}" if isinstance(i, slice) else str(i)
        for i in items
    ]
    return (*items, ...), ", ".join([*texts, "..."])


@weight(6)
def index(p):
    x = p.pick(rank=1)
    items, source = subscripts(p, x)
    require(not all(isinstance(item, int) for item in items[:-1]))
    p.emit(f"{x}[{source}]", lambda x: x.moved(lambda a: a[items]), x, view=True)


@weight(4)
def transpose(p):
    x = p.pick(rank=2)
    axes = tuple(p.rng.sample(range(x.rank), x.rank))
    p.emit(f"{x}.transpose({axes})", lambda x: x.moved(lambda a: a.transpose(axes)), x, view=True)


def reshaped(p, x, source, function, shape):
    sizes = [[dim[call] for dim in shape] for call in range(CALLS)]
    p.emit(
        source, lambda x, to: x.moved(lambda a: function(a, to).copy()), x, sizes, view=True, writable=False
    )


@weight(4)
def reshape(p):
    x = p.pick(rank=1)
    dims = list(x.shape)
    at = p.rng.randrange(x.rank)
    divisor = p.rng.choice([d for d in (1, 2, 3, 4, 8) if all(size % d == 0 for size in dims[at])][-2:])
    texts = [p.size(dim) for dim in dims]
    if at + 1 < x.rank and p.chance(0.5):
        texts[at : at + 2] = [f"{texts[at]} * {texts[at + 1]}"]
        dims[at : at + 2] = [tuple(map(operator.mul, dims[at], dims[at + 1]))]
    elif is_dynamic(dims[at]) or p.chance(0.4):
        order = p.rng.sample(range(x.rank), x.rank)
        texts, dims = [texts[i] for i in order], [dims[i] for i in order]
    else:
        dims[at : at + 1] = (dims[at][0] // divisor,) * CALLS, (divisor,) * CALLS
        texts[at : at + 1] = str(dims[at][0]), str(divisor)
    if all(min(dim) > 0 for dim in dims[1:]) and p.chance(0.3):
        texts[0] = "-1"
    reshaped(p, x, f"{x}.reshape({', '.join(texts)})", np.reshape, dims)


@weight(1)
def broadcast_to(p):
    x = p.pick()
    shape = (p.rng.choice(p.dims), *(p.rng.choice(p.dims) if dim == ONE else dim for dim in x.shape))
    require(elements(shape) <= p.most_elements)
    reshaped(p, x, f"tw.broadcast_to({x}, {p.sizes(shape)})", np.broadcast_to, shape)


@weight(1)
def repeat(p):
    x = p.pick(rank=1)
    count, axis = p.rng.randint(1, 4), some_axis(p, x)
    p.emit(f"tw.repeat({x}, {count}, axis={axis})", lambda x: x.moved(lambda a: a.repeat(count, axis)), x)


@weight(2)
def pad(p):
    x, mode = p.pick(rank=1), p.rng.choice(["constant", "edge", "reflect", "symmetric", "wrap"])
    require(mode == "constant" or min(map(min, x.shape)) > 0)
    widths = [tuple(p.rng.choices([0, 1, 2, 9], [4, 2, 1, 1], k=2)) for _ in x.shape]
    p.emit(f'tw.pad({x}, {widths}, "{mode}")', lambda x: x.moved(lambda a: np.pad(a, widths, mode)), x)


@weight(1)
def roll(p):
    x = p.pick(rank=1)
    shift, axis = p.rng.randint(-9, 9), some_axis(p, x)
    p.emit(f"tw.roll({x}, {shift}, axis={axis})", lambda x: x.moved(lambda a: np.roll(a, shift, axis)), x)


@weight(1)
def triangle(p):
    x, name, k = p.pick(rank=2), p.rng.choice(["tril", "triu"]), p.rng.randint(-3, 3)
    p.emit(f"tw.{name}({x}, {k})", lambda x: x.moved(lambda a: getattr(np, name)(a, k)), x)


@weight(4)
def join(p):
    name, first = p.rng.choice(["concatenate", "concatenate", "stack"]), p.pick(rank=1)
    axis, parts = some_axis(p, first), [first]
    for _ in range(p.rng.randint(1, 2)):
        shape = list(first.shape)
        if name == "concatenate" and p.chance(0.5):
            shape[axis] = p.rng.choice(p.dims)
        parts.append(p.partner(tuple(shape), [first.dtype] if p.chance(0.8) else DTYPES, broadcast=False))
    function = functools.partial(getattr(np, name), axis=axis)
    source = f"tw.{name}([{', '.join(map(str, parts))}], axis={axis})"
    p.emit(source, lambda *values: ref.join(function, values), *parts)


@weight(5, writes=True)
def write(p):
    if p.chance(0.4):
        p.argument(p.pick(rank=1).shape)
    x = p.pick(rank=1, accept=lambda node: node.writable)
    items, source = subscripts(p, x) if p.chance(0.6) else ((...,), "...")
    target = Node("", [value.moved(lambda a: a[items]) for value in x.values])
    require(target.rank <= 6)
    y, (symbol, function) = p.partner(target.shape), one_of(p, ARITHMETIC)
    in_place = (is_float(x.dtype) or (x.dtype == y.dtype != np.bool_)) and p.chance(0.5)
    updates = [
        ref.astype(ref.arithmetic(function, old, new) if in_place else new, x.dtype)
        for old, new in zip(target.values, y.values, strict=True)
    ]
    p.store(f"{x}[{source}] {symbol if in_place else ''}= {y}", target.values, updates, y)
