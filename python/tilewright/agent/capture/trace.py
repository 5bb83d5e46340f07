"""What a function did: an FX graph of ATen operators, and of the statements below.

Unlike the back end's graphs it is not functional, since the language has views and writes too.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch.fx import Graph, Node

from tilewright.agent.capture.errors import Refusal, here, user_frames
from tilewright.agent.capture.symbols import Symbols

MOST_OPERATIONS = 1000


class Statement(enum.StrEnum):
    """Targets of nodes, with their arguments."""

    EMPTY = "()"
    STORE = "(target, value)"
    CARRY = "(initial value)"  # a variable of the loop that follows
    FOR = "(variable, start, stop, step)"
    COLLECT = "(buffer, axis, position, item)"
    ADVANCE = "(carry, next value)"
    END = "() of the innermost loop"


@dataclass(eq=False)
class Iteration:
    """One pass through a loop's body, which stands for many."""

    give_up: Callable[[str], NoReturn]
    is_over: bool = False


class Trace:
    def __init__(self, symbols: Symbols) -> None:
        self.graph = Graph()
        self.symbols = symbols
        self.iteration: Iteration | None = None
        self.iteration_of: dict[Node, Iteration | None] = {}
        self.after_loop: dict[Node, Node] = {}  # the carry that has a value of the last iteration
        self.base_of: dict[Node, Node] = {}  # for views
        self.writes: list[Node] = []  # to bases
        self.names: dict[Node, str] = {}
        self.unrolled = ""  # why the last long loop was
        self._depths: dict[Node, int] = {}
        self._nodes: dict[int, tuple[torch.Tensor, Node]] = {}

    def add(self, target: Any, args: tuple[Any, ...] = (), kwargs: Any = None, value: object = None) -> Node:
        if len(self.graph.nodes) >= MOST_OPERATIONS:
            raise Refusal(
                f"the function has more than {MOST_OPERATIONS:,} operations{self.unrolled or here()}"
            )
        kind = "call_method" if isinstance(target, Statement) else "call_function"
        node = self.graph.create_node(kind, target, name="node")
        node.args, node.kwargs = args, kwargs or {}  # with symbols as they are, which create_node warns of
        node.meta["val"], self.iteration_of[node] = value, self.iteration
        return node

    def add_parameter(self, name: str, tensor: torch.Tensor) -> None:
        node = self.graph.placeholder(name)
        node.meta["val"], self.iteration_of[node] = tensor, None
        self.bind(tensor, node)

    def bind(self, tensor: torch.Tensor, node: Node) -> None:
        self._nodes[id(tensor)] = tensor, node

    def find(self, tensor: torch.Tensor) -> Node | None:
        node = self._nodes.get(id(tensor), (None, None))[1]
        while node in self.after_loop:
            node = self.after_loop[node]
        return node

    def is_gone(self, node: Node) -> bool:
        iteration = self.iteration_of[node]
        return bool(iteration and iteration.is_over)

    def node(self, tensor: torch.Tensor) -> Node:
        if (node := self.find(tensor)) is None:
            raise Refusal(
                f"{self.symbols.operation} reads a tensor that is not an argument, such as a global or a "
                f"module's weight: make it a parameter of the function{here()}"
            )
        if (iteration := self.iteration_of[node]) and iteration.is_over:
            iteration.give_up("a tensor that was first made in it is read after it")
        return node

    def base(self, node: Node) -> Node:
        return self.base_of.get(node, node)

    def note_names(self) -> None:
        """A value takes the name of the first variable that holds it in the outermost function."""
        for depth, frame in enumerate(reversed(list(user_frames()))):
            for name, value in frame.f_locals.items():
                if not name.isidentifier() or name.startswith("_"):
                    continue
                if (
                    isinstance(value, torch.Tensor)
                    and (node := self.find(value))
                    and node.op != "placeholder"
                ):
                    if depth < self._depths.get(node, depth + 1):
                        self.names[node], self._depths[node] = name, depth
                elif isinstance(value, torch.SymInt) and (
                    variable := self.symbols.variables.get(value.node.expr)
                ):
                    variable.name = variable.name or name
