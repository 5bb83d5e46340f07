"""A Griffe extension that shows each parameter's annotation as it is written.

Griffe would take the shape in `Annotated[Tensor, "h"]` for a forward reference, and `bool` for `tw.bool`.
"""

import ast
from typing import Any

import griffe


class AnnotationsAsWritten(griffe.Extension):
    def on_function_instance(self, *, node: Any, func: griffe.Function, **kwargs: Any) -> None:
        for argument in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs):
            if argument.annotation:
                func.parameters[argument.arg].annotation = ast.unparse(argument.annotation)
