"""Which names a piece of syntax reads and binds."""

import ast
from collections.abc import Iterable, Iterator

Function = ast.FunctionDef | ast.Lambda
_Scope = Function | ast.AsyncFunctionDef | ast.ClassDef


def within(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and their descendants, without the insides of functions and classes."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):  # its target is its own
            yield from within([node.iter, *node.ifs])
        elif not isinstance(node, _Scope):
            yield from within(ast.iter_child_nodes(node))


def bound(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that the nodes bind or delete, in their own scope."""
    names = set[str | None]()
    for node in within(nodes):
        match node:
            case ast.Name(ctx=ast.Store() | ast.Del()):
                names.add(node.id)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.MatchMapping():
                names.add(node.rest)
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
                names.add(node.name)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
    return {name for name in names if name}


def parameters(function: Function) -> list[str]:
    args = function.args
    every = (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg)
    return [argument.arg for argument in every if argument]


def declared(nodes: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for node in nodes if isinstance(node, kind) for name in node.names}


def read(*nodes: ast.AST | None) -> set[str]:
    """The names that the nodes may read, and that the functions in them may read from outside."""
    names = set[str]()
    for node in filter(None, nodes):
        inner = read(*ast.iter_child_nodes(node))
        match node:
            case ast.Name(ctx=ast.Load() | ast.Del()):
                inner.add(node.id)
            case ast.AugAssign(target=ast.Name(id=name)):
                inner.add(name)
            case ast.FunctionDef() | ast.Lambda():
                inner = captured(node) | read(node.args, *getattr(node, "decorator_list", ()))
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                inner -= bound(generator.target for generator in node.generators)
                inner |= read(node.generators[0].iter)
        names |= inner
    return names


def captured(function: Function) -> set[str]:
    body: list[ast.AST] = [function.body] if isinstance(function, ast.Lambda) else [*function.body]
    own = (bound(body) | set(parameters(function))) - declared(within(body), ast.Nonlocal)
    return read(*body) - own


def jumps(nodes: Iterable[ast.AST]) -> set[type[ast.stmt]]:
    """The kinds of statement by which control may leave the nodes early."""
    kinds = set[type[ast.stmt]]()
    for node in nodes:
        if isinstance(node, ast.Break | ast.Continue | ast.Return):
            kinds.add(type(node))
        elif isinstance(node, ast.For | ast.While):
            kinds |= (jumps(node.body) & {ast.Return}) | jumps(node.orelse)
        elif not isinstance(node, _Scope | ast.expr):
            kinds |= jumps(ast.iter_child_nodes(node))
    return kinds
