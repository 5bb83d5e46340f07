"""A graph as a kernel, which runs its nodes when it is traced."""

import builtins
import inspect
import operator
from typing import Annotated, Any

import tilewright as tw
import tilewright.ops.pooled
import tilewright.ops.steps
from tilewright import ops
from tilewright.formats import Weight
from tilewright.language.control.hooks import assert_, callee, truth
from tilewright.language.tracing import give_name
from tilewright.torch.aten import helpers
from tilewright.torch.aten.graph import Graph, Kind, Node, map_nodes

_MODULES = {Kind.OPERATOR: operator, Kind.FUNCTION: tw, Kind.HELPER: helpers, Kind.BUILT_IN: builtins}
_TYPES = {"Int": tw.Int, "Weight": Weight}


def _call(node: Node, args: Any, kwargs: Any) -> Any:
    match node.kind, node.target:
        case Kind.METHOD, method:
            return getattr(args[0], method)(*args[1:], **kwargs)
        case Kind.ATTRIBUTE, attribute:
            return getattr(args[0], attribute)
        case Kind.LIBRARY, path:
            return callee(operator.attrgetter(path)(ops))(*args, **kwargs)
        case Kind.KEYWORD, "assert":
            return assert_(truth(args[0]), lambda: [args[1]])
    return callee(getattr(_MODULES[node.kind], node.target))(*args, **kwargs)


def kernel_of(graph: Graph) -> Any:
    """It takes the graph's parameters, and gives a tuple of its results."""

    def fused(*arguments: Any) -> Any:
        values = dict(zip(graph.parameters, arguments, strict=True))
        for node in graph.nodes:
            if node not in values:
                values[node] = _call(node, *map_nodes(values.get, (node.args, node.kwargs)))
                give_name(values[node], node.name)
        return map_nodes(values.get, graph.results)

    parameters = [
        inspect.Parameter(
            f"{node.name}{number}",
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            annotation=_TYPES.get(node.target) or Annotated[tw.Tensor, " ".join(node.args)],
        )
        for number, node in enumerate(graph.parameters)
    ]
    fused.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    words = [word for node in graph.parameters for word in node.args]
    return tw.jit(fused, dynamic=filter(str.isidentifier, words))
