"""Regroups a program's arguments and results in containers, and calls it from another kernel.

Its own generator leaves the program as it is.
"""

import random
from typing import NamedTuple

from .program import is_dynamic

KINDS = ["tuple", "list", "TypedDict", "NamedTuple", "dataclass", "dataclass(frozen=True, slots=True)"]


# How the program is run on `given`. The second call of a kernel is kept as a call in the IR.
CALLERS = [
    "x = kernel.__wrapped__(*given)",
    "kernel(*[a.copy() for a in given])\n    x = kernel(*given)",
    "copies = [a.copy() for a in given]\n    kernel(*given)\n    x = kernel(*copies)",
]


class Group(NamedTuple):
    kind: str
    name: str
    items: list  # groups, and the positions of leaves

    def step(self, i):
        return {"tuple": f"[{i}]", "list": f"[{i}]", "TypedDict": f"['f{i}']"}.get(self.kind, f".f{i}")


class Nesting:
    """Its `source` follows the program's script, and defines `nested`, which computes the same."""

    def __init__(self, program):
        self.rng, self.classes, self.count = random.Random(f"nesting {program.seed}"), [], 0
        self.is_used = self.rng.random() < 0.5
        names = program.dim_names()
        shapes = [" ".join(names[dim] for dim in argument.node.shape) for argument in program.arguments]
        arguments = self.split(self.rng.sample(range(len(shapes)), len(shapes)), depth=0)
        results = self.group(list(range(len(program.results))), depth=0)
        self.bound = [f"p{i}" for i in range(len(arguments)) if self.rng.random() < 0.3]

        tensors = [f'Annotated[Tensor, "{shape}"]' for shape in shapes]
        parameters = ", ".join(f"p{i}: {self.annotation(x, tensors)}" for i, x in enumerate(arguments))
        self.annotation(results, ["Tensor"] * len(program.results))
        leaves = sorted(pair for i, x in enumerate(arguments) for pair in self.paths(x, f"p{i}"))
        dynamic = " ".join(name for dim, name in names.items() if is_dynamic(dim))
        packed = ", ".join(f"p{i}={self.display(x)}" for i, x in enumerate(arguments))
        self.source = (
            "from dataclasses import dataclass\nfrom typing import NamedTuple, TypedDict\n"
            f"{''.join(self.classes)}"
            f'@tw.jit(dynamic="{dynamic}", tiles={program.tiles})\ndef nested({parameters}):\n'
            f"    given = [{', '.join(path for _, path in leaves)}]\n    {self.rng.choice(CALLERS)}\n"
            f"    return {self.display(results)}\n"
            f"def pack(*x):\n    return dict({packed})\n"
            f"def unpack(r):\n    return [{', '.join(path for _, path in self.paths(results, 'r'))}]\n"
        )

    def split(self, leaves, depth):
        items = []
        while leaves:
            size = self.rng.randint(1, len(leaves))
            part, leaves = leaves[:size], leaves[size:]
            if depth == 3 or (size == 1 and self.rng.random() < 0.6):
                items += part
            else:
                items.append(self.group(part, depth + 1))
        return items

    def group(self, leaves, depth):
        self.count += 1
        return Group(self.rng.choice(KINDS), f"Group{self.count}", self.split(leaves, depth))

    def annotation(self, x, tensors):
        if not isinstance(x, Group):
            return tensors[x]
        inner = [self.annotation(item, tensors) for item in x.items]
        if x.kind == "list" and len(set(inner)) == 1:
            return f"list[{inner[0]}]"
        if x.kind in ("tuple", "list"):
            return f"tuple[{', '.join(inner) or '()'}]"
        head = f"@{x.kind}\nclass {x.name}" if "dataclass" in x.kind else f"class {x.name}({x.kind})"
        fields = "".join(f"    f{i}: {text}\n" for i, text in enumerate(inner))
        self.classes.append(f"{head}:\n{fields}    pass\n")
        return x.name

    def display(self, x):
        if not isinstance(x, Group):
            return f"x[{x}]"
        if x.kind in ("tuple", "list"):
            return f"{x.kind}([{', '.join(map(self.display, x.items))}])"
        return f"{x.name}({', '.join(f'f{i}={self.display(item)}' for i, item in enumerate(x.items))})"

    def paths(self, x, path):
        if not isinstance(x, Group):
            return [(x, path)]
        return [pair for i, item in enumerate(x.items) for pair in self.paths(item, path + x.step(i))]

    def call(self, module, interprets, *arrays):
        """Takes and gives what the flat kernel would."""
        kernel, given = module["nested"], module["pack"](*arrays)
        if self.bound:
            kernel = kernel.bind(**{name: given.pop(name) for name in self.bound})
        return module["unpack"]((kernel.interpret if interprets else kernel)(*given.values()))
