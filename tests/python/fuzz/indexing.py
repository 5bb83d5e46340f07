"""Statements that index by run-time values."""

import functools

import numpy as np

import support
from support import FLOATS, INTEGERS, bfloat16

from . import reference as ref
from .operations import NUMBERS, factor, one_of, weight
from .program import CALLS, ONE, elements, spell
from .reference import require


def integers(p, shape, expression, function, *operands):
    """`expression` of a signed integer tensor of this shape."""
    x = p.partner(shape, [np.int8, np.int32, np.int64], broadcast=False)
    dtype = p.rng.choice([np.int32, np.int64])
    return p.emit(
        expression.format(f"{x}.astype({spell(dtype)})"),
        lambda x, *rest: ref.make(dtype, function(ref.astype(x, dtype).data, *rest)),
        x,
        *operands,
    )


def positions(p, dim, shape=None, padded=False):
    """Indices along a dimension. If they are `padded`, some are -1."""
    require(padded or min(dim) > 0)
    if shape is None:
        shape = tuple(p.rng.choice(p.dims) for _ in range(p.rng.choices([0, 1, 2], [1, 6, 2])[0]))
    if padded:
        return integers(
            p, shape, f"{{}} * 37 % ({p.size(dim)} + 1) - 1", lambda i, n: i * 37 % (n + 1) - 1, dim
        )
    return integers(p, shape, f"{{}} * 37 % {p.size(dim)}", lambda i, n: i * 37 % n, dim)


def with_axis(p, dtypes=support.DTYPES, **options):
    x = p.pick(dtypes, rank=1, **options)
    axis = p.rng.randrange(x.rank)
    return x, axis, ":, " * axis


def indexed_shape(p, x, axis, i):
    shape = (*x.shape[:axis], *i.shape, *x.shape[axis + 1 :])
    require(len(shape) <= 6 and elements(shape) <= p.most_elements)
    return shape


@weight(6)
def gather(p):
    x, axis, skip = with_axis(p)
    padded = p.chance(0.4)
    i = positions(p, x.shape[axis], padded=padded)
    indexed_shape(p, x, axis, i)

    def take(x, i):
        edge = [(0, axis == other) for other in range(x.data.ndim)]
        return x.moved(lambda a: np.pad(a, np.array(edge, int)).take(i.data, axis))

    source = f"tw.take({x}, {i}, axis={axis}, fill={x.dtype != np.bool_ and 0})"
    require(padded or i.rank > 0)  # or else it would be a view
    p.emit(source if padded else f"{x}[{skip}{i}]", take, x, i, writable=i.rank > 0)


@weight(2)
def take_along_axis(p):
    x, axis, _ = with_axis(p)
    i = positions(p, x.shape[axis], (*x.shape[:axis], p.rng.choice(p.dims), *x.shape[axis + 1 :]))
    source = f"tw.take_along_axis({x}, {i}, axis={axis})"
    p.emit(source, lambda x, i: x.moved(lambda a: np.take_along_axis(a, i.data, axis)), x, i)


@weight(1)
def bincount(p):
    dim = p.rng.choice(p.pick(rank=1).shape)
    i = positions(p, dim, (p.rng.choice(p.dims),))
    source = f"tw.bincount({i}, minlength={p.size(dim)})"
    p.emit(source, lambda i, n: ref.make(np.int32, np.bincount(i.data, minlength=n)), i, dim)


@weight(1)
def searchsorted(p):
    v, side = p.pick(INTEGERS), p.rng.choice(["left", "right"])
    a = p.partner((p.rng.choice(p.dims),), [v.dtype], broadcast=False)
    source = f'tw.searchsorted(tw.sort({a}), {v}, side="{side}")'
    p.emit(source, lambda a, v: ref.make(np.int32, np.searchsorted(np.sort(a.data), v.data, side)), a, v)


@weight(5, writes=True)
def scatter(p):
    form = p.rng.choice(["assign", "put", "add_at"])
    dtypes = [np.float32, np.float64, np.int32, np.int64] if form == "add_at" else support.DTYPES
    x, axis, skip = with_axis(p, dtypes, accept=lambda node: node.writable)
    require(elements(x.shape) > 1)  # or else it may be a view of a scalar, which cannot be scattered into
    i = positions(p, x.shape[axis], (p.rng.choice(p.dims),), padded=form == "put")
    y = p.partner(indexed_shape(p, x, axis, i), [x.dtype])
    updates = []
    for old, at, new in zip(x.values, i.values, y.values, strict=True):
        data, error = old.data.copy(), old.error.copy()
        shape = (*data.shape[:axis], len(at.data), *data.shape[axis + 1 :])
        new = new.moved(lambda a, shape=shape, at=at: np.broadcast_to(a, shape).compress(at.data >= 0, axis))
        key = (*[slice(None)] * axis, at.data[at.data >= 0])
        if form == "add_at":
            magnitude = np.abs(support.wide(data))
            for total, terms in (
                (data, new.data),
                (error, new.error),
                (magnitude, np.abs(support.wide(new.data))),
            ):
                np.add.at(total, key, terms)
            if support.is_float(x.dtype):
                scale = max(ref.grid(old), ref.grid(new))
                error = ref.summed(x.dtype, data, error, magnitude, scale, len(at.data)).error
        else:
            data[key], error[key] = new.data, new.error
        updates.append(ref.make(x.dtype, data, error))
    source = {
        "assign": f"{x}[{skip}{i}] = {y}",
        "put": f"tw.put({x}, {i}, {y}, axis={axis})",
        "add_at": f"tw.add_at({x}, ({'slice(None), ' * axis}{i},), {y})",
    }
    p.store(source[form], x.values, updates, i, y)


def bounds(p, dim):
    """Two scalars, which may be negative or beyond the end."""
    reach = max(dim) + 2
    return [
        integers(
            p,
            (),
            f"({{}} + {shift}) * 37 % {2 * reach} - {reach}",
            lambda i, s: (i + s) * 37 % (2 * reach) - reach,
            [shift] * CALLS,
        )
        for shift in p.rng.sample(range(9), 2)
    ]


def part(x, axis, start, stop):
    return x.moved(lambda a: a[(*[slice(None)] * axis, slice(int(start.data), int(stop.data)))])


@weight(4)
def run_time_slice(p):
    """The size of a result cannot depend on data, so the slice is reduced at once."""
    x, axis, skip = with_axis(p, NUMBERS)
    start, stop = bounds(p, x.shape[axis])
    table = {
        f"{{}}.sum({axis})": functools.partial(ref.total, axis=axis),
        f"tw.logsumexp({{}}, {axis})": functools.partial(ref.normalised, support.logsumexp, axis=axis),
        f"tw.topk({{}}, 3, {axis}).indices": functools.partial(
            ref.topk, k=3, axis=axis, sorted=True, indices=True
        ),
    }
    form, function = one_of(p, table)
    source = form.format(f"{x}[{skip}{start}:{stop}]")
    p.emit(source, lambda x, a, b: function(part(x, axis, a, b)), x, start, stop)


@weight(2, writes=True)
def write_run_time_slice(p):
    x, axis, skip = with_axis(p, accept=lambda node: node.writable)
    (start, stop), y = bounds(p, x.shape[axis]), p.partner(x.shape, broadcast=False)
    old, new = (
        [part(value, axis, a, b) for value, a, b in zip(node.values, start.values, stop.values, strict=True)]
        for node in (x, y)
    )
    key = f"[{skip}{start}:{stop}]"
    p.store(f"{x}{key} = {y}{key}", old, [ref.astype(value, x.dtype) for value in new], y, start, stop)


# Of the row, the column and a run-time scalar.
MASKS = ["{j} <= {i}", "{j} <= {i} + {n}", "({j} <= {i}) & ({j} > {i} - 9)", "{j} < {n}", "{j} >= {n}"]


@weight(8)
def attention(p):
    q = p.pick([t for t in FLOATS if t != np.float64], rank=2)
    keys, earlier = p.rng.choice(p.dims), p.nodes[:]
    batch = [ONE if p.chance(0.3) else dim for dim in q.shape[:-2]]
    k = factor(p, q, [*batch, keys, q.shape[-1]])
    v = p.partner((*batch, keys, p.rng.choice(p.dims)), [np.float32, bfloat16], broadcast=False)
    require(elements((*q.shape, keys)) <= 50 * p.most_elements)
    z = p.emit(f"{q} @ {k}.mT", functools.partial(ref.contract, lambda a, b: a @ b.mT), q, k)
    keep = []
    if p.chance(0.8):
        form, n, rows = p.rng.choice(MASKS), bounds(p, keys)[0], q.shape[-2]
        source = form.format(i=f"tw.arange({p.size(rows)})[:, None]", j=f"tw.arange({p.size(keys)})", n=n)

        def mask(n, rows, keys):
            names = {"i": np.arange(rows)[:, None], "j": np.arange(keys), "n": n.data}
            return ref.make(np.bool_, eval(form.format(i="i", j="j", n="n"), names))

        keep = [p.emit(source, mask, n, rows, keys)]
    source = f"tw.softmax({z}{''.join(f', where={node}' for node in keep)})"
    weights = p.emit(source, functools.partial(ref.normalised, support.softmax, axis=-1), z, *keep)
    p.forget(earlier)
    if v.dtype == bfloat16 and p.seed % 2:
        source = f"{weights}.astype(tw.bfloat16) @ {v}"
        p.emit(source, lambda w, v: ref.contract(np.matmul, ref.as_factor(w), v), weights, v)
    else:
        p.emit(f"{weights} @ {v}", functools.partial(ref.contract, np.matmul), weights, v)
