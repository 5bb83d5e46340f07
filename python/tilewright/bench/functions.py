"""A race against a plain PyTorch function, for the benchmarks that have one in place of a workload."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from tilewright.bench import peers
from tilewright.bench.errors import BenchError
from tilewright.bench.measure import OURS, Peer
from tilewright.bench.products import Function
from tilewright.bench.workloads.workload import COMPILED, EAGER, Form, outputs, with_parameters
from tilewright.tools import units
from tilewright.tools.timing import interleave

# Enough to notice a product that went astray, and no matter how a peer rounds or breaks ties.
_TOLERANCE, _MOST_DIFFERENT = 0.03, 0.1


class Race(NamedTuple):
    """Our time, and the fastest form of each peer."""

    seconds: float
    eager: Peer
    inductor: Peer
    frozen: Peer | None  # if there are weights to freeze

    @property
    def speedup(self) -> float:
        """Over the best of the peers."""
        return min(peer.speedup for peer in (self.eager, self.inductor, self.frozen) if peer)

    def cells(self) -> list[str]:
        """Under HEADINGS."""
        each = [
            units.speedup(peer.speedup) + f" ({peer.form})" * bool(peer.form) if peer else ""
            for peer in (self.eager, self.inductor, self.frozen)
        ]
        return [units.duration(self.seconds), *each, units.speedup(self.speedup)]


HEADINGS = ("Time", "Against eager", "Against Inductor", "With freezing", "Against the best")


@dataclass(frozen=True)
class _Call:
    forms: Sequence[Form]
    arguments: Sequence[Any]
    expected: object
    rotation: Sequence[object] = ()

    def bind(self, run: Function, torch: ModuleType, weights: Sequence[int]) -> Callable[[], object]:
        return partial(run, *with_parameters(self.arguments, weights, torch))

    def check(self, who: str, result: object, *, peer: bool) -> None:
        for found, wanted in zip(outputs(result), outputs(self.expected), strict=True):
            if wanted is not None:
                allowed = _TOLERANCE * wanted.abs().max() if wanted.is_floating_point() else 0
                is_close = (found.double() - wanted.double()).abs() <= allowed
                if is_close.float().mean() < 1 - _MOST_DIFFERENT:
                    raise BenchError(f"{who} gave a wrong result")


def race(
    ours: Function,
    function: Function,
    arguments: Sequence[Any],
    torch: ModuleType,
    *,
    weights: Sequence[int] = (),
    modes: Sequence[str | None] = (None,),
) -> Race:
    """`weights` are the positions of the arguments that the peers may pack or freeze.

    The peers are checked against `function`, so its result must not depend on earlier calls.
    """
    call = _Call([Form(lambda _: function, weights=weights)], arguments, function(*arguments))
    entries = peers.entries(call, torch, modes)
    ours(*arguments)  # if it is from torch.compile, it has just been forgotten
    timings = interleave({OURS: partial(ours, *arguments), **{entry.name: entry.run for entry in entries}})

    def forms(peer: str, *, frozen: bool = False) -> list[Peer]:
        return [
            Peer(
                timings[entry.name].seconds,
                timings[entry.name].ratio_to(timings[OURS]),
                entry.form.removesuffix(peers.FROZEN).removesuffix(", "),
            )
            for entry in entries
            if entry.peer == peer and entry.form.endswith(peers.FROZEN) == frozen
        ]

    def speedup(form: Peer) -> float:
        return form.speedup

    return Race(
        timings[OURS].seconds,
        min(forms(EAGER), key=speedup),
        min(forms(COMPILED), key=speedup),
        min(forms(COMPILED, frozen=True), key=speedup, default=None),
    )
