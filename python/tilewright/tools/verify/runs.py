"""Running the kernel on guarded copies of its arguments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from tilewright import _core, forks
from tilewright.tools import units
from tilewright.tools.arrays import Array
from tilewright.tools.verify.call import Call
from tilewright.tools.verify.example import Example
from tilewright.tools.verify.memory import Guarded, Layout, bits, strides

# The results, and then the arguments that are written.
Outputs: TypeAlias = dict[str, Array]

_PATIENCE = 180  # seconds for one run, which may have to compile
_POISON, _OTHER_FILL = 0xFF, 0x55  # the first is NaN in every float type


class Run(NamedTuple):
    layout: Layout
    threads: int
    poisoned: bool = True  # and flush with the guard page at the end; or else at the start

    def __str__(self) -> str:
        return f"{self.layout}, {units.count(self.threads, 'thread')}"


@dataclass
class Outcome:
    outputs: Outputs = field(default_factory=dict)
    refusal: Exception | None = None
    damage: str = ""  # what the run did that no kernel may
    hung: bool = False


def schedule(all_layouts: bool) -> list[Run]:
    """The second differs from the first only in its memory, and the next few from it only in threads."""
    threads = max(_core.get_num_threads(), 2)
    layouts = [Layout.SLICED, *(Layout.REVERSED, Layout.TRANSPOSED) * all_layouts]
    return [
        Run(Layout.GIVEN, 1, poisoned=False),
        *(Run(Layout.GIVEN, count) for count in sorted({1, 2, 5, threads})),
        *(Run(layout, threads) for layout in layouts),
    ]


def result_names(count: int) -> list[str]:
    return ["the result"] if count == 1 else [f"result {i}" for i in range(count)]


def argument_name(name: str) -> str:
    return f"argument '{name}'"


def compiled(example: Example, call: Call, runs: Sequence[Run]) -> dict[Run, Outcome]:
    """The outcome of each run, up to one that kills its process."""

    def produce() -> Iterator[Outcome]:
        for run in runs:
            yield execute(example, call, run, _run_compiled)

    outcomes: list[Outcome] = []
    try:
        for outcome in forks.stream(produce):
            outcomes.append(outcome)
    except forks.Died as death:
        side = "ends" if runs[len(outcomes)].poisoned else "starts"
        damage = (
            f"the kernel did not finish in {_PATIENCE} s"
            if death.timed_out
            else f"the kernel died ({death}) where every tensor {side} at a page that cannot be touched"
        )
        outcomes.append(Outcome(damage=damage, hung=death.timed_out))
    return dict(zip(runs, outcomes, strict=False))


def _run_compiled(prepared: _core.PreparedCall, results: list[Array], run: Run) -> None:
    with forks.time_limit(_PATIENCE):
        prepared.run(results, poison=run.poisoned)


def execute(
    example: Example, call: Call, run: Run, action: Callable[[_core.PreparedCall, list[Array], Run], None]
) -> Outcome:
    """For a child process: it changes the number of threads, and may fault."""
    _core.set_num_threads(run.threads)
    fill = _POISON if run.poisoned else _OTHER_FILL
    arguments = {}
    for name, x in call.tensors.items():
        steps = strides(x.shape, example.call.tensors.get(name, x), run.layout)
        arguments[name] = Guarded(x.shape, x.dtype, steps, fill, at_end=run.poisoned)
        arguments[name].array[...] = x
    try:
        prepared = call.replacing({name: x.array for name, x in arguments.items()}).pass_to(
            example.kernel._prepare
        )
        results = [
            Guarded(tuple(shape), dtype, strides(tuple(shape), None, Layout.GIVEN), fill, at_end=run.poisoned)
            for dtype, shape in prepared.results
        ]
        action(prepared, [result.array for result in results], run)
    except (ValueError, IndexError, MemoryError) as error:
        return Outcome(refusal=error)

    guarded = dict(zip(result_names(len(results)), results, strict=True))
    guarded |= {argument_name(name): x for name, x in arguments.items() if name in prepared.written}
    outcome = Outcome({name: x.array.copy() for name, x in guarded.items()})
    for name, copy in arguments.items():
        guarded[argument_name(name)] = copy
        if name not in prepared.written and not np.array_equal(bits(copy.array), bits(call.values[name])):
            outcome.damage = f"the kernel changed {argument_name(name)}, which its source does not write"
    for name, copy in guarded.items():
        if not copy.check_canaries():
            outcome.damage = f"the kernel wrote outside the elements of {name}"
    return outcome
