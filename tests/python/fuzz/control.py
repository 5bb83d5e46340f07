"""Loops, branches and helpers. A block is generated once, and its reference is replayed per iteration."""

import numpy as np

from support import INTEGERS

from . import reference as ref
from .operations import BOOL, NUMBERS, grow, weight
from .program import CALLS, ONE, Node, broadcasts, spell
from .reference import require

MAX_DEPTH = 2
MAX_ITERATIONS = 11


def variable(p):
    """A fresh tensor or scalar for a block to rebind."""
    require(p.depth < MAX_DEPTH)
    x = p.pick(NUMBERS)
    dtype = ref.computed_as(x.dtype)
    if p.chance(0.25):
        x = p.emit(f"{x}.sum()", ref.total, x)
    return p.emit(f"{x}.astype({spell(dtype)})", lambda x: ref.astype(x, dtype), x, writable=False)


def condition(p):
    """Its source, and what evaluates it in a call."""
    terms = []
    for _ in range(p.rng.randint(1, 2)):
        if p.chance(0.3):
            terms.append(p.partner((), BOOL))
        else:
            x, k = p.partner((), INTEGERS), p.rng.randint(2, 3)
            terms.append(p.emit(f"{x} % {k} == 0", lambda x, k=k: ref.make(np.bool_, x.data % k == 0), x))
        terms[-1].used = True
    word, combine = p.rng.choice([(" and ", all), (" or ", any)])
    return word.join(map(str, terms)), lambda call: combine(term.values[call].data for term in terms)


def work(p, onto):
    """Some statements, and a value that depends on the last and broadcasts onto the shape."""
    grow(p, p.rng.randint(1, 3))
    y = p.nodes[-1]
    return y if broadcasts(y.shape, onto) else p.emit(f"{y}.sum()", ref.total, y)


def rebind(p, x, form="{x} = {new}"):
    """Some statements, and then a new value for x."""
    y = work(p, x.shape)
    y = p.emit(f"{y}.astype({spell(x.dtype)})", lambda y: ref.astype(y, x.dtype), y)
    symbol, function = p.rng.choice([("+", np.add), ("-", np.subtract)])
    if y.shape == x.shape and p.chance(0.3):
        line, function = form.format(x=x, new=y), None
    elif form.startswith("{x}") and p.chance(0.3):
        line = f"{x} {symbol}= {y}"
    else:
        line = form.format(x=x, new=f"{x} {symbol} {y}")

    def step(call):
        x.values[call] = (
            ref.arithmetic(function, x.values[call], y.values[call]) if function else y.values[call]
        )

    p.add(line, x, y)
    p.steps.append(step)


def replay(steps, call):
    """Gives the jump that ended the block, if any."""
    return next(filter(None, (step(call) for step in steps)), None)


def finish(p, x, step):
    """Runs a block as the kernel will. So far it has only been generated, as if for one iteration."""
    for call in range(CALLS):
        step(call)
    p.steps.append(step)
    x.used = False


@weight(4)
def branch(p):
    x = variable(p)
    source, holds = condition(p)
    with p.block(f"if {source}:") as then:
        rebind(p, x)
    otherwise = []
    if p.chance(0.5):
        with p.block("else:") as otherwise:
            rebind(p, x)
    finish(p, x, lambda call: replay(then if holds(call) else otherwise, call))


@weight(2)
def helper(p):
    x = variable(p)
    source, holds = condition(p)
    with p.block(f"def new_{x}({x}):") as body:
        p.add(f"if {source}: return {x}")
        rebind(p, x, "return {new}")
    p.add(f"{x} = new_{x}({x})")
    finish(p, x, lambda call: None if holds(call) else replay(body, call))


def rows(p):
    """A tensor and one of its axes, with how many of its rows a loop takes."""
    x = p.pick(rank=1)
    axis = p.rng.randrange(x.rank)
    require(max(x.shape[axis]) > 0)
    return (
        x,
        axis,
        f"min({p.size(x.shape[axis])}, {MAX_ITERATIONS})",
        [min(n, MAX_ITERATIONS) for n in x.shape[axis]],
    )


def enter_iteration(p, i, x, axis):
    def row(x, i):
        edge = [(0, axis == other) for other in range(x.data.ndim)]  # a call may have no iterations
        return x.moved(lambda a: np.pad(a, np.array(edge, int)).take(i.data, axis))

    p.emit(f"tw.full((), {i}, tw.int32)", lambda i: i, i, writable=False)
    p.emit(f"{x}[{':, ' * axis}{i}]", row, x, i, writable=False)


def counter(x):
    return Node(f"i_{x}", [ref.make(np.int32, 0)] * CALLS)


@weight(8)
def loop(p):
    (table, axis, count, counts), x = rows(p), variable(p)
    i, form = counter(x), p.rng.choice(["for", "for", "reversed", "while"])
    header = {
        "for": f"for {i} in range({count}):",
        "reversed": f"for {i} in reversed(range({count})):",
        "while": f"while {i} + 1 < {count}:",
    }
    if form == "while":
        p.add(f"{i} = -1")
    with p.block(header[form]) as body:
        if form == "while":
            p.add(f"{i} += 1")
        enter_iteration(p, i, table, axis)
        if p.chance(0.4):
            (source, holds), jump = condition(p), p.rng.choice(["break", "continue"])
            p.add(f"if {source}: {jump}")
            p.steps.append(lambda call: holds(call) and jump)
        rebind(p, x)

    def step(call):
        for iteration in range(counts[call])[:: -1 if form == "reversed" else 1]:
            i.values[call] = ref.make(np.int32, iteration)
            if replay(body, call) == "break":
                break

    finish(p, x, step)


@weight(4)
def parallel(p):
    require(p.depth < MAX_DEPTH)
    table, axis, count, counts = rows(p)
    shape = tuple(dim if other == axis or p.chance(0.8) else ONE for other, dim in enumerate(table.shape))
    sizes = [[dim[call] for dim in shape] for call in range(CALLS)]
    out = p.emit(f"tw.zeros({p.sizes(shape)})", lambda size: ref.make(np.float32, np.zeros(size)), sizes)
    p.nodes.remove(out)  # an iteration must not read what the others write
    i = counter(out)
    with p.block(f"for {i} in tw.parallel({count}):") as body:
        enter_iteration(p, i, table, axis)
        y = work(p, shape[:axis] + shape[axis + 1 :])
        p.add(f"{out}[{':, ' * axis}{i}] = {y}", y)
    p.nodes.append(out)

    def step(call):
        for iteration in range(counts[call]):
            i.values[call] = ref.make(np.int32, iteration)
            replay(body, call)
            new, old, key = ref.astype(y.values[call], np.float32), out.values[call], (slice(None),) * axis
            old.data[*key, iteration], old.error[*key, iteration] = new.data, new.error

    finish(p, out, step)
