"""Timing on a noisy machine.

Contenders take turns in rounds, and are compared within each round, so that a slow spell touches both sides
of a ratio. One whose calls take seconds sits out the later rounds.
"""

import itertools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median

_BATCH_SECONDS = 2e-4  # long enough to hide the cost of reading the clock
_TURN_SECONDS = 0.03
_MIN_ROUNDS, _MAX_ROUNDS = 5, 25
_BUDGET_SECONDS = 4.0  # for all the rounds beyond the minimum; and for any one contender


@dataclass
class Timing:
    """Seconds per call in each round that it took part in, and what the last timed call returned."""

    rounds: list[float] = field(default_factory=list)
    result: object = None

    @property
    def seconds(self) -> float:
        return median(self.rounds)

    def ratio_to(self, other: "Timing") -> float:
        return median(mine / theirs for mine, theirs in zip(self.rounds, other.rounds, strict=False))


def time_calls(run: Callable[[], object], calls: int = 1) -> tuple[float, object]:
    """Seconds per call, and the last result."""
    result = None
    start = time.perf_counter()
    for _ in itertools.repeat(None, calls):
        result = run()
    return (time.perf_counter() - start) / calls, result


def interleave(contenders: Mapping[str, Callable[[], object]]) -> dict[str, Timing]:
    """Times each contender, which must already be compiled."""
    timings = {name: Timing() for name in contenders}
    calls = dict.fromkeys(contenders, 1)
    deadline = time.perf_counter() + _BUDGET_SECONDS
    for done in range(_MAX_ROUNDS):
        if done >= _MIN_ROUNDS and time.perf_counter() > deadline:
            break
        for name, run in contenders.items():
            if sum(timings[name].rounds) < _BUDGET_SECONDS:
                calls[name] = _take_turn(run, calls[name], timings[name])
    return timings


def _take_turn(run: Callable[[], object], calls: int, timing: Timing) -> int:
    """Adds a round to `timing`. Returns the calls in a batch, which the first turn finds."""
    batches: list[float] = []
    while sum(batches) * calls < _TURN_SECONDS:
        seconds, timing.result = time_calls(run, calls)
        if batches or timing.rounds or seconds * calls >= _BATCH_SECONDS:
            batches.append(seconds)
        else:
            calls *= 4
    timing.rounds.append(median(batches))
    return calls
