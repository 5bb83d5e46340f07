"""A program as it is being made. Every statement is evaluated at once, for each of the calls to come.

A dimension is the tuple of its sizes in those calls, and is dynamic if they differ.
"""

import contextlib
import math
import random
from dataclasses import dataclass

import numpy as np

from support import DTYPES, is_float, type_name

from . import reference
from .reference import require

CALLS = 3
ONE = (1,) * CALLS
LAYOUTS = ["dense"] * 6 + ["padded", "stepped", "reversed", "permuted", "repeated"]


def is_dynamic(dim):
    return len(set(dim)) > 1


def elements(shape):
    return max(math.prod(max(dim[call], 1) for dim in shape) for call in range(CALLS))


def broadcasts(shape, onto):
    pairs = zip(reversed(shape), reversed(onto), strict=False)
    return len(shape) <= len(onto) and all(dim in (ONE, other) for dim, other in pairs)


def spell(dtype):
    return f"tw.{type_name(dtype)}"


@dataclass(eq=False)
class Node:
    name: str
    values: list  # one for each call
    base: "Node | None" = None  # of a view
    writable: bool = True
    used: bool = False

    def __post_init__(self):
        self.dtype = self.values[0].dtype
        self.shape = tuple(zip(*(value.data.shape for value in self.values), strict=True))
        self.rank = len(self.shape)

    def __str__(self):
        return self.name


@dataclass
class Argument:
    node: Node
    inputs: list
    layout: str
    axes: list  # which axes the layout affects, or their order in memory

    def array(self, call):
        """A fresh input, and all the memory around it."""
        data = self.inputs[call]
        if self.layout == "repeated":
            memory = data[tuple(slice(1 if axis in self.axes else None) for axis in range(data.ndim))].copy()
            return np.broadcast_to(memory, data.shape), memory
        if self.layout == "permuted":
            memory = data.transpose(self.axes).copy()
            return memory.transpose(np.argsort(self.axes)), memory
        sizes, index = list(data.shape), [slice(None)] * data.ndim
        for axis in self.axes:
            sizes[axis], index[axis] = {
                "dense": (sizes[axis], slice(None)),
                "padded": (sizes[axis] + 3, slice(1, -2)),
                "stepped": (sizes[axis] * 2, slice(None, None, 2)),
                "reversed": (sizes[axis], slice(None, None, -1)),
            }[self.layout]
        memory = np.full(sizes, np.nan if is_float(data.dtype) else 1, data.dtype)
        view = memory[(*index, ...)]
        view[...] = data
        return view, memory


class Program:
    def __init__(self, seed, small):
        self.seed, self.small = seed, small
        self.most_elements, self.long = (800, (41, 70, 200)) if small else (60_000, (100, 300, 2500))
        self.rng = random.Random(seed)
        self.arguments, self.nodes, self.lines, self.results = [], [], [], []
        self.steps = []  # for each statement of the present block, what evaluates it again for a call
        self.names = self.depth = 0
        self.tiles = {}
        self.dims = [self.new_dim() for _ in range(4)]

    def chance(self, probability):
        return self.rng.random() < probability

    def new_dim(self):
        rng = self.rng
        odd, large = (
            rng.choice([2, 3, 4, 5, 7, 8, 13, 16, 17, 33, 64]),
            rng.randint(self.long[0], rng.choice(self.long[1:])),
        )
        if self.chance(0.4):
            return (rng.choice([0, 1, 1, 2, 3]), odd, large if self.chance(0.5) else rng.randint(18, 40))
        return (rng.choices([0, 1, odd, large], [1, 2, 20, 6])[0],) * CALLS

    def new_shape(self):
        rank = self.rng.choices(range(7), [1, 5, 12, 8, 3, 1, 1])[0]
        shape = [self.rng.choice(self.dims) for _ in range(rank)]
        while elements(shape) > self.most_elements:
            shape[self.rng.randrange(rank)] = (self.rng.randint(1, 3),) * CALLS
        return tuple(shape)

    def new_data(self, dtype, shape):
        rng = np.random.default_rng(self.rng.getrandbits(32))
        style = self.rng.choices(["small", "any", "special"], [10, 10, 1])[0]
        for call in range(CALLS):
            sizes = [dim[call] for dim in shape]
            if dtype == np.bool_:
                data = rng.random(sizes) < 0.7
            elif not is_float(dtype):
                limits = np.iinfo(dtype)
                low, high = (limits.min, limits.max) if style == "special" else (max(limits.min, -9), 9)
                data = rng.integers(low, high, sizes, endpoint=True)
            else:  # sums of quarters are exact, so that discontinuous operations can follow them
                data = rng.integers(-12, 13, sizes) / 4 if style == "small" else rng.standard_normal(sizes)
                if style == "special":
                    data = np.where(
                        rng.random(sizes) < 0.05, rng.choice([np.nan, np.inf, -np.inf], sizes), data
                    )
            yield np.asarray(data).astype(dtype)

    def argument(self, shape, dtypes=DTYPES):
        require(elements(shape) <= self.most_elements and len(shape) <= 6 and len(self.arguments) < 8)
        dtype = np.float32 if np.float32 in dtypes and self.chance(0.4) else self.rng.choice(dtypes)
        layout = self.rng.choice(LAYOUTS) if shape else "dense"
        count = len(shape) if layout == "permuted" else self.rng.randint(bool(shape), min(len(shape), 2))
        argument = Argument(
            None, list(self.new_data(dtype, shape)), layout, self.rng.sample(range(len(shape)), count)
        )
        values = [reference.make(dtype, argument.array(call)[0]) for call in range(CALLS)]
        argument.node = Node(f"a{len(self.arguments)}", values, writable=layout != "repeated")
        self.arguments.append(argument)
        self.nodes.append(argument.node)
        return argument.node

    def pick(self, dtypes=DTYPES, rank=0, accept=lambda node: True):
        """An earlier value; most often a late one that nothing uses yet."""
        nodes = [node for node in self.nodes if node.dtype in dtypes and node.rank >= rank and accept(node)]
        require(bool(nodes))
        return self.rng.choices(nodes, [(i + 1) * (1 if node.used else 6) for i, node in enumerate(nodes)])[0]

    def partner(self, shape, dtypes=DTYPES, broadcast=True, other_than=None):
        """A value of this shape, or one that broadcasts onto it: an earlier one, or a new argument."""

        def fits(node):
            return node is not other_than and (
                broadcasts(node.shape, shape) if broadcast else node.shape == shape
            )

        if self.chance(0.7) and any(node.dtype in dtypes and fits(node) for node in self.nodes):
            return self.pick(dtypes, accept=fits)
        if broadcast and self.chance(0.5):
            shape = tuple(
                ONE if self.chance(0.3) else dim for dim in shape[self.rng.randint(0, len(shape)) :]
            )
        return self.argument(shape, dtypes)

    def size(self, dim):
        """An expression for the dimension."""
        if not is_dynamic(dim):
            return str(dim[0])
        node = self.pick(accept=lambda node: dim in node.shape)
        return f"{node}.shape[{node.shape.index(dim)}]"

    def sizes(self, shape):
        return f"({''.join(f'{self.size(dim)}, ' for dim in shape).rstrip()})"

    def emit(self, expression, function, *operands, view=False, writable=True):
        """Adds a statement. An operand is a Node, or a sequence with an item for each call."""
        columns = [x.values if isinstance(x, Node) else x for x in operands]
        values = [function(*(column[call] for column in columns)) for call in range(CALLS)]
        self.names += 1
        node = Node(f"v{self.names}", values, operands[0] if view else None, writable)
        node.writable &= not view or node.base.writable
        require(node.rank <= 6 and elements(node.shape) <= 4 * self.most_elements)
        self.add(f"{node} = {expression}", *operands)
        self.nodes.append(node)

        def step(call):
            values[call] = function(*(column[call] for column in columns))

        self.steps.append(step)
        return node

    def store(self, line, targets, updates, *operands):
        for old, new in zip(targets, updates, strict=True):
            old.data[...], old.error[...] = new.data, new.error
        self.add(line, *operands)
        # The reference copies where it makes a read-only view, so those would not see this write.
        self.nodes = [node for node in self.nodes if node.writable or node.base is None]

    def forget(self, earlier):
        """Puts the values since `earlier` out of reach, apart from arguments."""
        self.nodes = [node for node in self.nodes if node in earlier or node.name.startswith("a")]

    @contextlib.contextmanager
    def block(self, header):
        """Gives the steps of the statements that are added within it."""
        self.add(header)
        earlier, outer, self.steps = self.nodes[:], self.steps, []
        self.depth += 1
        try:
            yield self.steps
        finally:
            self.depth -= 1
            self.steps = outer
            self.forget(earlier)

    def add(self, line, *operands):
        self.lines.append("    " * self.depth + line)
        for x in operands:
            if isinstance(x, Node):
                x.used = True

    def attempt(self, operation):
        """Adds the operation's statements, or else leaves the program as it was."""
        saved = self.arguments[:], self.nodes[:], self.lines[:]
        steps = len(self.steps)
        used = [node.used for node in self.nodes]
        try:
            with np.errstate(all="ignore"):
                operation(self)
        except reference.Unfit:
            self.arguments, self.nodes, self.lines = saved
            del self.steps[steps:]
            for node, was_used in zip(self.nodes, used, strict=True):
                node.used = was_used

    def dim_names(self):
        dims = dict.fromkeys(dim for argument in self.arguments for dim in argument.node.shape)
        return {dim: f"d{i}" for i, dim in enumerate(dims)}

    def finish(self):
        inputs = [argument.node for argument in self.arguments]
        self.results = [x for x in self.nodes if (not x.used and x not in inputs) or self.chance(0.08)]
        if self.chance(0.4):
            sizes = [1, 2, 3, 6, 16, 24, 100, 4096]
            self.tiles = {
                name: self.rng.choice(sizes) for name in self.dim_names().values() if self.chance(0.6)
            }

    def script(self):
        """A module that defines `kernel`, and that calls it on the program's inputs when it is run."""
        names = self.dim_names()
        dynamic = " ".join(name for dim, name in names.items() if is_dynamic(dim))
        parameters = "".join(
            f'    {a.node}: Annotated[Tensor, "{" ".join(names[dim] for dim in a.node.shape)}"],'
            f"  # {type_name(a.node.dtype)}, {a.layout} {a.axes}\n"
            for a in self.arguments
        )
        body = "".join(f"    {line}\n" for line in self.lines)
        return (
            f"# Seed {self.seed}. Sizes in each call: { ({name: dim for dim, name in names.items()}) }\n"
            "from typing import Annotated\n\nimport tilewright as tw\nfrom tilewright import Tensor\n\n\n"
            f'@tw.jit(dynamic="{dynamic}", tiles={self.tiles})\ndef kernel(\n{parameters}):\n{body}'
            f"    return ({''.join(f'{x}, ' for x in self.results).rstrip()})\n\n\n"
            'if __name__ == "__main__":\n    from fuzz import generate\n\n'
            f"    print(kernel(*generate({self.seed}, small={self.small}).inputs(call={CALLS - 1})))\n"
        )

    def inputs(self, call):
        return [argument.array(call)[0] for argument in self.arguments]
