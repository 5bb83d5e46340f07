"""A call that has no cache, such as an encoder's, as one kernel on its padded tokens."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tilewright.integrations.transformers.inference import inferred
from tilewright.integrations.transformers.traced import plug_ins
from tilewright.integrations.transformers.traced.steps import Sizes, Steps
from tilewright.integrations.transformers.traced.twin import by_name, make_twin, unchanged
from tilewright.models.traced.program import Program, Step
from tilewright.models.traced.tracing import Tracing, check_no_squeeze
from tilewright.torch.aten.tensors import need

Output = tuple[type[Any], dict[str, int | None]]  # its class, and the length of each field that is a tuple


def _trace(
    model: Any,
    weights: Sequence[Tensor],
    examples: dict[str, Tensor],
    options: dict[str, Any],
    examples_of_sizes: Sizes,
) -> Program[Output]:
    tracing = Tracing()
    sizes = [tracing.size(name, example) for name, example in examples_of_sizes.items()]
    given = {name: tracing.empty(*sizes, *x.shape[2:], dtype=x.dtype) for name, x in examples.items()}
    fakes = [tracing.like(weight) for weight in weights]
    twin = make_twin(model, dict(zip(map(id, weights), fakes, strict=True)), experts=plug_ins.NAME)
    output: Any = None

    def run() -> list[Tensor]:
        nonlocal output
        output = twin.forward(**given, **options, return_dict=True)
        results: list[Tensor] = []
        for name, field in output.items():
            items = field if type(field) is tuple else (field,)
            need(all(isinstance(x, Tensor) for x in items), f"it returns {name}")
            results += items
        return results

    with unchanged(twin):
        graph = tracing.graph(run, given | by_name(fakes))
    check_no_squeeze(graph)
    lengths = {name: len(field) if type(field) is tuple else None for name, field in output.items()}
    return tracing.program(graph, (type(output), lengths))


class EncoderCall:
    """Raises Unsupported, with nothing changed, unless a step can serve the call."""

    def __init__(self, model: Any, steps: Steps, arguments: dict[str, Any]) -> None:
        self._weights = steps.state.tensors
        self._given = given = {name: x for name, x in sorted(arguments.items()) if isinstance(x, Tensor)}
        options = {name: x for name, x in sorted(arguments.items()) if name not in given}
        for name, option in options.items():
            is_recorded = name.startswith("output_") and option is not False  # by hooks
            need(isinstance(option, bool) and not is_recorded, f"the call has {name}")
        need("input_ids" in given or "inputs_embeds" in given, "the call has no tokens")
        shape = given["input_ids" if "input_ids" in given else "inputs_embeds"].shape[:2]
        for name, x in given.items():
            is_usual = (
                type(x) is Tensor and x.is_cpu and x.ndim >= 2 and x.shape[:2] == shape and x.numel() > 0
            )
            need(is_usual and name != "labels", f"the call has {name} of {list(x.shape)}")
            need(not (x.requires_grad and torch.is_grad_enabled()), f"its {name} need a gradient")
        need(shape[1] > 1, "the call has only one column")
        kind = "encoder", *options.items(), *((name, x.dtype, x.shape[2:]) for name, x in given.items())
        trace = partial(_trace, model, self._weights, given, options)
        self._step: Step[Output] = steps.find(kind, trace, rows=shape[0], columns=shape[1])

    def run(self) -> Any:
        with torch.no_grad():
            made = self._step({name: x.contiguous() for name, x in self._given.items()})
        results = (inferred(x, self._weights) for x in made)
        output, lengths = self._step.facts
        return output(
            **{
                name: next(results) if length is None else tuple(next(results) for _ in range(length))
                for name, length in lengths.items()
            }
        )
