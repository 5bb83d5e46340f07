"""Keeps `for i in range(...)` a loop.

The body runs twice, with a symbol for `i`. If the second iteration does what the first did, and leaves the
function's variables as the first left them, apart from the values that each made, then so would every
iteration. What the second read from the first is carried. If they differ, the capture starts again with the
first iteration set apart, and after that with the loop unrolled.
"""

import ast
import enum
import functools
import itertools
import linecache
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NoReturn

import sympy
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Node
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_flatten_with_path, tree_leaves

from tilewright.agent.capture.errors import Again, Refusal, place
from tilewright.agent.capture.symbols import Asker, Variable
from tilewright.agent.capture.trace import Iteration, Statement, Trace
from tilewright.torch.aten.tensors import Size, fake, shape_of, size_of

_FEWEST_ITERATIONS = 3
_MOST_CHECKED = 256  # iterations at each end of a loop. The kernel checks them all.
_JOINS = ("stack", "cat", "concat", "concatenate")


class Form(enum.Enum):
    ROLLED = enum.auto()
    PEELED = enum.auto()
    UNROLLED = enum.auto()


@dataclass
class Site:
    """A `for` statement, and what the attempts so far have found out about it."""

    variable: str
    place: str
    lists: set[str]  # which it appends to
    form: Form = Form.ROLLED
    reason: str = ""

    def give_up(self, reason: str, form: Form | None = None) -> NoReturn:
        self.form = form or (Form.PEELED if self.form is Form.ROLLED else Form.UNROLLED)
        self.reason = reason
        raise Again


# By the code and the instruction that call `range`.
Sites = dict[tuple[CodeType, int], Site | None]


@functools.lru_cache(maxsize=8)
def _parse(source: str) -> ast.Module:
    return ast.parse(source)


def _range_of(loop: ast.For) -> ast.expr:
    match loop.iter:
        case ast.Call(ast.Name("reversed"), [inner]):
            return inner
    return loop.iter


def _site(frame: FrameType) -> Site | None:
    """The loop over the `range` that this frame is calling, if there is one."""
    code = frame.f_code
    position = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None))
    module = _parse("".join(linecache.getlines(code.co_filename, frame.f_globals)))
    for function in reversed([x for x in ast.walk(module) if isinstance(x, ast.FunctionDef)]):
        for loop in ast.walk(function):
            if isinstance(loop, ast.For) and isinstance(loop.target, ast.Name):
                call = _range_of(loop)
                if (call.lineno, call.end_lineno, call.col_offset, call.end_col_offset) == position:
                    site = Site(loop.target.id, place(frame, loop.lineno), set(_appended(loop)))
                    if reason := _obstacle(function, loop, site.lists, code.co_varnames):
                        site.form, site.reason = Form.UNROLLED, reason
                    return site
    return None


def _appended(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name(name), "append"):
                yield name


def _obstacle(
    function: ast.FunctionDef, loop: ast.For, lists: set[str], local: Collection[str]
) -> str | None:
    """What could make a later iteration differ, without showing in the function's variables."""
    for node in ast.walk(loop):
        if isinstance(node, ast.Break | ast.Return | ast.Yield | ast.YieldFrom):
            return "it may end early"
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            return "it sets an attribute"
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            declared = (x.names for x in ast.walk(function) if isinstance(x, ast.Global | ast.Nonlocal))
            if node.id in itertools.chain(*declared):
                return f"it sets {node.id}, which is not local"
    uses, plain = [], list(_appended(function))
    for node in ast.walk(function):
        match node:
            case ast.Name(name, ast.Load()):
                uses.append(name)
            case ast.Call(ast.Attribute(_, join), [ast.Name(name), *_], options) if join in _JOINS:
                plain += [name] * all(option.arg in ("dim", "axis") for option in options)
    for name in lists:
        if name not in local or uses.count(name) != plain.count(name):
            return (
                f"the list {name} is not just a local that is appended to, and then stacked or concatenated"
            )
    return None


@dataclass
class _State:
    """A frame's variables, with nodes for tensors."""

    writes: int  # how many there had been
    leaves: dict[tuple[Any, ...], object] = field(default_factory=dict)
    lists: dict[str, tuple[list[Any], int]] = field(default_factory=dict)  # with their lengths then


class Loops:
    def __init__(self, trace: Trace, mode: FakeTensorMode, sites: Sites) -> None:
        self.trace, self.mode, self._sites = trace, mode, sites

    def range(self, *bounds: Any) -> Iterable[Any]:
        """Takes the place of the built-in."""
        frame = sys._getframe(1)
        key = frame.f_code, frame.f_lasti
        if key not in self._sites:
            self._sites[key] = _site(frame)
        site = self._sites[key]
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        are_integers = all(isinstance(x, int | torch.SymInt) for x in (start, stop, step))
        if site is None or not are_integers:
            with self.trace.symbols.asked_by(Asker.USER, "a range that is not a `for` statement's"):
                return range(*bounds)
        return _Loop(self, site, frame, start, stop, int(step))


class _Loop:
    def __init__(self, loops: Loops, site: Site, frame: FrameType, start: Any, stop: Any, step: int) -> None:
        self._loops, self._site, self._frame = loops, site, frame
        self.trace, self._symbols = loops.trace, loops.trace.symbols
        self._start, self._stop, self._step = start, stop, step

    def __reversed__(self) -> Iterator[Any]:
        last = self._start + (self._count() - 1) * self._step
        self._start, self._stop, self._step = last, self._start - (1 if self._step > 0 else -1), -self._step
        return iter(self)

    def __iter__(self) -> Iterator[Any]:
        site = self._site
        if site.form is Form.UNROLLED or len(self._example()) < _FEWEST_ITERATIONS:
            yield from self._unrolled()
            return
        if site.form is Form.PEELED:
            torch._check(self._count() >= 1)
            yield self._start
            self._start += self._step
        trace, outer = self.trace, self.trace.iteration
        states, bodies, variables, iterations = [self._state()], [], [], []
        middle = (len(self._example()) - 1) // 2
        for value in self._example()[middle : middle + 2]:
            begun = len(trace.graph.nodes)
            iterations.append(Iteration(site.give_up))
            variables.append(self._variable(value))
            trace.iteration = iterations[-1]
            yield variables[-1]
            states.append(self._state())
            trace.iteration = outer
            bodies.append(list(trace.graph.nodes)[begun:])
            self._symbols.variables[size_of(variables[-1])].is_gone = True
        self._roll(states, bodies, variables, iterations[-1])
        for iteration in iterations:
            iteration.is_over = True

    def _example(self) -> range:
        start, stop = (int(self._symbols.at_example(size_of(x))) for x in (self._start, self._stop))
        return range(start, stop, self._step)

    def _count(self) -> Any:
        distance = self._stop - self._start if self._step > 0 else self._start - self._stop
        return (distance + abs(self._step) - 1) // abs(self._step)

    def _unrolled(self) -> Iterator[int]:
        site = self._site
        reason = site.reason or f"it has fewer than {_FEWEST_ITERATIONS} iterations in the example"
        bounds = sympy.Tuple(size_of(self._start), size_of(self._stop))
        if bounds.free_symbols and all(self._symbols.variables[s].is_size for s in bounds.free_symbols):
            raise Refusal(
                f"this loop is over a dynamic size, but cannot stay a loop, as {reason}{site.place}"
            )
        if site.reason:
            self.trace.unrolled = f", with this loop unrolled, as {reason}{site.place}"
        return iter(range(self._start, self._stop, self._step))

    def _variable(self, example: int) -> Any:
        def pin(what: str) -> NoReturn:
            self._site.give_up(f"{what} needs the value of {self._site.variable}", Form.UNROLLED)

        is_static = isinstance(self._start, int) and isinstance(self._stop, int)
        last = self._example()[-1] if is_static else size_of(self._stop - (1 if self._step > 0 else -1))
        first = size_of(self._start)
        least, greatest = (first, last) if self._step > 0 else (last, first)
        return self._symbols.new(Variable(self._site.variable, example, pin, least, greatest))

    def _state(self) -> _State:
        self.trace.note_names()
        state = _State(len(self.trace.writes))
        for name, value in self._frame.f_locals.items():
            if name in self._site.lists and type(value) is list:
                state.lists[name] = value, len(value)
                continue
            for path, leaf in tree_flatten_with_path(value)[0]:
                if isinstance(leaf, torch.Tensor):
                    leaf = self.trace.find(leaf) or id(leaf)
                elif isinstance(leaf, Iterator | Collection) and not isinstance(
                    leaf, str | bytes | range | torch.Size
                ):
                    self._site.give_up(f"{name} could change without its showing", Form.UNROLLED)
                state.leaves[name, *path] = leaf
        return state

    def _roll(
        self, states: list[_State], bodies: list[list[Node]], variables: list[Any], iteration: Iteration
    ) -> None:
        trace, graph, give_up = self.trace, self.trace.graph, self._site.give_up
        first, second = bodies
        if [node.target for node in first] != [node.target for node in second]:
            give_up("its iterations do different things")
        pairs = _Pairs(first, second, variables)
        names = self._find_carries(states, pairs)
        collected = list(self._appended(states))
        if not (pairs.bodies_match() and all(pairs.match(a, b) for _, a, b in collected)):
            give_up("its iterations do different things")
        if any(trace.base(node) in trace.writes[states[1].writes :] for node in names):
            give_up("a variable is both rebound and written in place", Form.UNROLLED)

        with graph.inserting_before(second[0] if second else None):
            carries = {
                node: trace.add(Statement.CARRY, (pairs.initial[node],), value=fake(node)) for node in names
            }
            head = trace.add(Statement.FOR, (variables[1], self._start, self._stop, self._step))
        head.meta["conditions"] = self._conditions(variables)
        outer, trace.iteration = trace.iteration, iteration
        advances = [trace.add(Statement.ADVANCE, (carries[node], pairs.later[node])) for node in names]
        end = trace.add(Statement.END)
        trace.iteration = outer
        for node, carry in carries.items():
            later = pairs.later[node]
            trace.names[carry], trace.after_loop[later] = names[node], carry
            trace.names.setdefault(later, names[node])  # so that no carry is read after it has advanced
            if later in trace.base_of:
                trace.base_of[carry] = trace.base(later)
            for user in [user for user in node.users if user not in pairs.later]:
                user.replace_input_with(node, carry)
        for node in reversed(first):
            graph.erase_node(node)
        position = (variables[1] - self._start if self._step > 0 else self._start - variables[1]) // abs(
            self._step
        )
        for name, _, item in collected:
            item = carries.get(item, item)
            if trace.base(item) not in second and trace.base(item) in trace.writes:
                give_up(f"an item of {name} is written in place", Form.UNROLLED)
            items = states[-1].lists[name][0]
            iterations = _Collected(
                self._loops, name, item, position, self._count(), head, [*advances, end][0], iteration
            )
            items[-2:] = [iterations]

    def _find_carries(self, states: list[_State], pairs: "_Pairs") -> dict[Node, str]:
        """The values of the first iteration that variables take into the next, with their names."""
        before, middle, after = (state.leaves for state in states)
        names = {}
        for path in [*after, *(middle.keys() - after.keys())]:
            initial, a, b = before.get(path), middle.get(path), after.get(path)
            if path not in middle or path not in after or not pairs.match(a, b, carried=False):
                self._site.give_up(
                    f"{path[0]} changes from iteration to iteration in a way that cannot be followed"
                )
            if not (isinstance(a, Node) and a in pairs.later and isinstance(initial, Node)):
                continue
            is_alike = (fake(initial).dtype, shape_of(fake(initial))) == (fake(a).dtype, shape_of(fake(a)))
            if is_alike and not (self.trace.is_gone(initial) or self.trace.is_gone(a)):
                if pairs.initial.setdefault(a, initial) is not initial:
                    self._site.give_up("its iterations do different things")
                names[a] = path[0]
        return names

    def _appended(self, states: list[_State]) -> Iterator[tuple[str, Node, Node]]:
        """For each list that outlasts the iterations, what each of them added."""
        for name, (items, length) in states[-1].lists.items():
            before, middle = (state.lists.get(name, (None, 0)) for state in states[:2])
            if middle[0] is not items:
                continue
            is_one_each = before[0] is items and (before[1] + 2, middle[1] + 1) == (length, length)
            if not (is_one_each and all(isinstance(item, torch.Tensor) for item in items[-2:])):
                self._site.give_up(f"an iteration does not append just one tensor to {name}")
            yield name, self.trace.node(items[-2]), self.trace.node(items[-1])

    def _conditions(self, variables: list[Any]) -> list[Size]:
        """What was assumed about the loop's variable, which must hold in every iteration of the example."""
        first, second = map(size_of, variables)
        own = [condition for condition in self._symbols.conditions if condition.has(first, second)]
        for condition in own:
            del self._symbols.conditions[condition]
        conditions = list(dict.fromkeys(condition.xreplace({first: second}) for condition in own))
        values = self._example()
        for value in {*values[:_MOST_CHECKED], *values[-_MOST_CHECKED:]}:
            for condition in conditions:
                if not self._symbols.at_example(condition.xreplace({second: sympy.Integer(value)})):
                    self._site.give_up(
                        f"the iteration with {self._site.variable} = {value} is unlike the others"
                    )
        return conditions


class _Pairs:
    """How the values of the first iteration correspond to those of the second."""

    def __init__(self, first: list[Node], second: list[Node], variables: list[Any]) -> None:
        self.later = dict(zip(first, second, strict=True))
        self.initial: dict[Node, Node] = {}  # for the carried values of the first iteration
        inner = [(a.args[0], b.args[0]) for a, b in self.later.items() if a.target is Statement.FOR]
        self._symbols = {size_of(a): size_of(b) for a, b in (variables, *inner)}

    def match(self, a: Any, b: Any, carried: bool = True) -> bool:
        if isinstance(a, Node) and isinstance(b, Node):
            return self.later.get(a, a) is b or (carried and self.initial.get(b) is a)
        if isinstance(a, torch.SymInt | torch.SymFloat) and type(a) is type(b):
            return bool(a.node.expr.xreplace(self._symbols) == b.node.expr)
        if isinstance(a, slice) and isinstance(b, slice):
            return self._all_match((a.start, a.stop, a.step), (b.start, b.stop, b.step))
        is_value = isinstance(a, int | float | str | range | torch.Size | torch.dtype | torch.device)
        return a is b or (type(a) is type(b) and is_value and repr(a) == repr(b))

    def bodies_match(self) -> bool:
        def facts(node: Node) -> object:
            results = [x for x in tree_leaves(fake(node)) if isinstance(x, torch.Tensor)]
            return node.args, node.kwargs, node.meta.get("in_place"), [(x.dtype, *x.shape) for x in results]

        return all(self._all_match(facts(a), facts(b)) for a, b in self.later.items())

    def _all_match(self, a: object, b: object) -> bool:
        first, second = tree_leaves(a), tree_leaves(b)
        return len(first) == len(second) and all(map(self.match, first, second))


@dataclass
class _Collected:
    """Stands in a list for all that a loop appended. Stacking it makes the loop fill a buffer."""

    loops: Loops
    name: str
    item: Node
    position: Any
    count: Any
    head: Node
    end: Node
    iteration: Iteration

    def __post_init__(self) -> None:
        self._writes = len(self.loops.trace.writes)

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any, kwargs: Any = None) -> Any:
        items, dim = (
            args[0],
            args[1] if len(args) > 1 else (kwargs or {}).get("dim", (kwargs or {}).get("axis", 0)),
        )
        is_stack = func.__name__ == "stack"
        parts = []
        for item in items:
            if isinstance(item, cls):
                axis = dim % (fake(item.item).dim() + is_stack)
                parts.append(item._stacked(axis) if is_stack else item._stacked(axis).flatten(axis, axis + 1))
            else:
                parts.append(item.unsqueeze(dim) if is_stack else item)
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim)

    def _stacked(self, axis: int) -> torch.Tensor:
        trace, like = self.loops.trace, fake(self.item)
        if {trace.base(self.item), trace.after_loop.get(self.item)} & set(trace.writes[self._writes :]):
            self.iteration.give_up(f"an item of {self.name} is written in place")
        if trace.is_gone(self.head):
            self.iteration.give_up(f"{self.name} is read after an outer loop")
        with trace.symbols.asked_by(Asker.USER):
            torch._check(self.count >= 0)
        with _disable_current_modes(), self.loops.mode, trace.symbols.asked_by(Asker.SHAPE_RULE):
            result = torch.empty((*like.shape[:axis], self.count, *like.shape[axis:]), dtype=like.dtype)
        with trace.graph.inserting_before(self.head):
            buffer = trace.add(Statement.EMPTY, value=result)
        with trace.graph.inserting_before(self.end):
            trace.add(Statement.COLLECT, (buffer, axis, self.position, self.item))
        trace.iteration_of[buffer], trace.names[buffer] = trace.iteration_of[self.head], self.name
        trace.bind(result, buffer)
        return result
