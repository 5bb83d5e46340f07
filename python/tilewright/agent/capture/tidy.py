"""From a statement for each operation to what a person would write."""

import ast
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

from tilewright.agent.capture.printer import Block, fits, variants

_UPDATES = (ast.Add, ast.Sub, ast.Mult, ast.Div)


def _assigned(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Assign([ast.Name(name)]) | ast.For(ast.Name(name)):
            return name
    return None


def _is_size(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(_, ast.Subscript(ast.Attribute(_, "shape"))):
            return True
    return False


def _reads(statement: ast.stmt) -> list[str]:
    """Not counting those in a loop's body."""
    tree: ast.AST = statement
    match statement:
        case ast.Assign([ast.Name()], tree) | ast.For(_, tree):
            pass
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]


def _walk(block: Block) -> Iterator[ast.stmt]:
    for statement in block:
        yield statement
        if isinstance(statement, ast.For):
            yield from _walk(statement.body)


def _liveness(block: Block, live: set[str], after: dict[ast.stmt, set[str]]) -> set[str]:
    """Fills in the variables that are needed after each statement, and gives those needed at the start."""
    for statement in reversed(block):
        name = _assigned(statement)
        if isinstance(statement, ast.For):
            while not (inside := _liveness(statement.body, live, after) - {name}) <= live:
                live = live | inside
        after[statement] = live
        live = live.difference([name]).union(_reads(statement))
    return live


def _without_idle(block: Block) -> Iterator[ast.stmt]:
    """`x = x` is left where two variables have come to share a name."""
    for statement in block:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Name(source)) if name == source:
                continue
            case ast.For():
                statement.body = list(_without_idle(statement.body))
                if not statement.body:
                    continue
        yield statement


def _number(node: ast.expr) -> ast.expr | None:
    """The number in a tensor of rank 0 that is made from one."""
    match node:
        case ast.Call(ast.Attribute(ast.Name("tw"), "full"), [ast.Tuple([]), value, _]):
            return value
        case ast.Call(ast.Attribute(ast.Name("tw"), "zeros" | "ones" as name), [ast.Tuple([]), *dtype]):
            is_bool = list(map(ast.unparse, dtype)) == ["tw.bool"]
            return ast.Constant((bool if is_bool else int)(name == "ones"))
    return None


def _is_past_a_type(node: ast.expr) -> bool:
    """An integer type holds its negative, but not it."""
    return isinstance(node, ast.Constant) and node.value in (2**7, 2**15, 2**31, 2**63)


class _Idioms(ast.NodeTransformer):
    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        match node.targets:
            case [ast.Subscript(ast.Name() | ast.Subscript() as whole, ast.Constant(key))] if key is ...:
                match node.value:
                    case ast.BinOp(left, op, right) if ast.unparse(left) == ast.unparse(whole):
                        if isinstance(op, _UPDATES):
                            return ast.AugAssign(whole, op, right)
                if isinstance(whole, ast.Subscript):
                    node.targets = [whole]
        if isinstance(node.targets[0], ast.Subscript):
            node.value = _number(node.value) or node.value
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.BinOp(
                ast.BinOp(ast.Constant(1), ast.Div(), divisor), ast.Mult(), ast.Constant() as number
            ):
                return ast.BinOp(number, ast.Div(), divisor)  # which PyTorch takes apart
            case ast.BinOp(left, ast.Add(), ast.UnaryOp(ast.USub(), right)) if not _is_past_a_type(right):
                return ast.BinOp(left, ast.Sub(), right)
            case ast.BinOp(ast.UnaryOp(ast.USub(), ast.Constant(1)), ast.Mult(), ast.Name() as right):
                return ast.UnaryOp(ast.USub(), right)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Call(
                ast.Attribute(
                    ast.Call(ast.Attribute(ast.Name("tw"), "zeros" | "ones" | "full")) as new, "copy"
                )
            ):
                return new
            case ast.Call(ast.Attribute(ast.Name("tw"), "where"), items):
                node.args = [_number(x) or x if ast.unparse(x).endswith("tw.float32)") else x for x in items]
        return node


class _Substitute(ast.NodeTransformer):
    def __init__(self, name: str, value: ast.expr) -> None:
        self._name, self._value = name, value

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._value if node.id == self._name else node


def _with(statement: ast.stmt, name: str, value: ast.expr) -> ast.stmt:
    copy = ast.parse(ast.unparse(statement)).body[0]
    result: ast.stmt = ast.fix_missing_locations(_Idioms().visit(_Substitute(name, value).visit(copy)))
    return result


def _nested(block: Block, movable: Collection[str], depth: int) -> Block:
    """Moves each value that is read once to its reader, if no write lies between and the line has room."""
    kept: dict[ast.stmt, None] = {}
    waiting: dict[str, ast.Assign] = {}
    for statement in block:
        if isinstance(statement, ast.For):
            statement.body = _nested(statement.body, movable, depth + 1)
            waiting.clear()
        else:
            statement = ast.fix_missing_locations(_Idioms().visit(statement))
        for name in sorted(
            waiting.keys() & _reads(statement), key=lambda x: (len(ast.unparse(waiting[x])), x)
        ):
            source = waiting.pop(name)
            is_updated = isinstance(statement, ast.AugAssign) and ast.unparse(statement.target) == name
            if is_updated and not isinstance(source.value, ast.Subscript):
                continue
            if fits(candidate := _with(statement, name, source.value), depth):
                statement = candidate
                del kept[source]
        if (target := _assigned(statement)) and isinstance(statement, ast.Assign):
            waiting = {name: source for name, source in waiting.items() if target not in _reads(source)}
            if target in movable:
                waiting[target] = statement
        elif not isinstance(statement, ast.Assert):
            waiting.clear()
        kept[statement] = None
    return list(kept)


def _with_checks_joined(block: Block, depth: int) -> Block:
    kept: Block = []
    for statement in block:
        match kept[-1:], statement:
            case [ast.Assert(first, ast.Constant(a))], ast.Assert(second, ast.Constant(b)) if a == b:
                is_and = isinstance(first, ast.BoolOp) and isinstance(first.op, ast.And)
                terms = first.values if is_and and isinstance(first, ast.BoolOp) else [first]
                if fits(both := ast.Assert(ast.BoolOp(ast.And(), [*terms, second]), ast.Constant(a)), depth):
                    kept[-1] = both
                    continue
            case _, ast.For() as loop:
                loop.body = _with_checks_joined(loop.body, depth + 1)
        kept.append(statement)
    return kept


def _rename(
    block: Block, parameters: Collection[str], stems: Mapping[str, str], given: Collection[str]
) -> None:
    """Variables that are never needed at the same time may share a name, as in the user's `x = x * 2`."""
    after: dict[ast.stmt, set[str]] = {}
    _liveness(block, set(), after)
    rivals: dict[str, set[str]] = defaultdict(set)
    readers: dict[str, list[str | None]] = defaultdict(list)
    own = [name for name in dict.fromkeys(map(_assigned, _walk(block))) if name]
    for statement in _walk(block):
        for read in _reads(statement):
            readers[read].append(_assigned(statement))
        if name := _assigned(statement):
            is_move = isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Name)
            needed = set(own) if _is_size(statement) else after[statement]  # a size's name means one thing
            for other in needed.difference([name], _reads(statement) if is_move else ()):
                rivals[name].add(other)
                rivals[other].add(name)
    chosen = {name: name for name in parameters}
    users = {*parameters, *(stems[name] for name in own if name in given)}
    for name in [name for name in own if name in given] + [name for name in own[::-1] if name not in given]:
        taken = {chosen.get(rival) for rival in rivals[name]}
        options = variants(stems[name])
        if name not in given:
            # A step towards one of the user's values may have its name. Nothing else may.
            (reader, *others) = readers[name]
            goal = [chosen[reader]] if not others and reader in chosen else []
            options = itertools.chain(
                set(goal) & users, (option for option in options if option not in users)
            )
        chosen[name] = next(option for option in options if option not in taken)
    for node in ast.walk(ast.Module(block, [])):
        if isinstance(node, ast.Name):
            node.id = chosen.get(node.id, node.id)


def tidy(
    block: Block, parameters: Collection[str], stems: Mapping[str, str], given: Collection[str]
) -> Block:
    """`stems` has the name that each variable would like. Those in `given` keep a statement of their own."""
    for _ in range(2):  # `x[...] = x + y` reads x twice, and `x += y` once
        writes = Counter(map(_assigned, _walk(block)))
        reads = Counter(name for statement in _walk(block) for name in _reads(statement))
        block = _nested(
            block, {name for name in stems if name not in given and writes[name] == reads[name] == 1}, 1
        )
    _rename(block, parameters, stems, given)
    return _with_checks_joined(list(_without_idle(block)), 1)
