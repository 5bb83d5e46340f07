"""Checking and timing candidates, on copies."""

import threading
import time
from collections import defaultdict
from statistics import median

import numpy as np

from tilewright import _core
from tilewright.tools.arrays import Array
from tilewright.tools.copies import Copies
from tilewright.tools.recording import MOST_TASKS, is_recording
from tilewright.tools.verify.precision import allowance

# The fewest pairs of turns, and how long to go on for after those.
_QUICK, _THOROUGH = (3, 0.1), (5, 0.5)
_TURN_SECONDS = 0.002
_SAMPLE = 100_003  # items, from which to judge the size of an output
# Of that size, for a kernel that has this type anywhere.
_TOLERANCES = {"float8": 2**-6, "bfloat16": 2**-6, "float16": 2**-9, "float32": 2**-15}
# The share of integers that may differ, as the ranks and the roundings of floats that are all but equal do.
_NEAR_TIES = 0.005
_CHEAP_TO_RESTORE = 1 << 20  # before every call, as a counter must be; larger arrays, before every turn


class Trials:
    def __init__(self, copies: Copies, default: _core.Code) -> None:
        self._copies = copies

        self._expected = [x.copy() for x in self._outputs(default)]
        self._seconds = self._turn(default)
        # A schedule may reorder sums, and so change which way a later step rounds to a narrow type.
        text = copies.prepared.program.tensor_ir()
        self._tolerance = max((error for name, error in _TOLERANCES.items() if name in text), default=2**-40)
        self._near_ties = _NEAR_TIES if "float" in text else 0

    def agrees(self, code: _core.Code) -> bool:
        """Whether `code` gives what the default does, within rounding."""
        return all(map(self._is_close, self._outputs(code), self._expected))

    def compare(self, code: _core.Code, other: _core.Code, *, thorough: bool = False) -> tuple[float, float]:
        """The median ratio of their times over turns that alternate, and the other's seconds."""
        pairs, seconds = _THOROUGH if thorough else _QUICK
        deadline = time.monotonic() + seconds
        ratios: list[float] = []
        times: list[float] = []
        while len(ratios) < pairs or time.monotonic() < deadline:
            if len(ratios) % 2:
                mine, theirs = self._turn(code), self._turn(other)
            else:
                theirs, mine = self._turn(other), self._turn(code)
            ratios.append(mine / theirs)
            times.append(theirs)
            if not thorough and min(ratios) > (1.3 if sum(times) < seconds else 1.02):
                break
        return median(ratios), median(times)

    def seconds_to_confirm(self) -> float:
        pairs, seconds = _THOROUGH
        return max(seconds, 2 * pairs * self._seconds)

    def survey(self, code: _core.Code) -> tuple[dict[str, float], _core.Estimate | None]:
        """The share of the time that each fused group takes, by its key, and the call's estimate."""
        if is_recording():
            return {}, None
        _core.start_tracing(MOST_TASKS)
        try:
            self._copies.restore()
            self._copies.prepared.run(self._copies.results, code)
        finally:
            calls = [call for call in _core.stop_tracing()[0] if call.caller == threading.get_native_id()]
        if not calls:
            return {}, None
        stages, groups = calls[0].plan.stages, calls[0].plan.groups
        spent: defaultdict[int, float] = defaultdict(float)
        for launch in (launch for graph in calls[0].graphs for launch in graph.launches):
            spent[launch.stage] += sum(task.end - task.start for task in launch.tasks)
        leaves = set(range(1, len(stages))) - {stage.parent for stage in stages}
        total = sum(spent[leaf] for leaf in leaves) or 1
        shares = {group.key: 0.0 for group in groups}
        for leaf in leaves:
            for group in stages[leaf].groups:
                shares[groups[group].key] = spent[leaf] / total / len(stages[leaf].groups)
        return shares, calls[0].estimate

    def _outputs(self, code: _core.Code) -> list[Array]:
        self._copies.restore()
        for result in self._copies.results:  # or the last candidate's would pass for this one's
            result.reshape(-1).view(np.uint8).fill(1 if result.dtype == bool else 0xFF)
        self._copies.prepared.run(self._copies.results, code, poison=True)
        return [*self._copies.results, *self._copies.written.values()]

    def _is_close(self, found: Array, expected: Array) -> bool:
        bits = f"u{found.itemsize}"
        differs = found.view(bits) != expected.view(bits)
        if "float" not in found.dtype.name or not differs.any():
            return int(np.count_nonzero(differs)) <= self._near_ties * found.size
        with np.errstate(invalid="ignore"):
            mine, theirs = found[differs].astype(np.float64), expected[differs].astype(np.float64)
            sample = expected.flat[:: max(expected.size // _SAMPLE, 1)].astype(np.float64)
            allowed = allowance(theirs, sample, expected.dtype, self._tolerance)
            is_near = np.isfinite(theirs) & (np.abs(mine - theirs) <= allowed)
            return bool((is_near | (mine == theirs) | (np.isnan(mine) & np.isnan(theirs))).all())

    def _turn(self, code: _core.Code) -> float:
        """The seconds of one call."""
        self._copies.restore()
        times = [self._copies.prepared.run(self._copies.results, code)]
        deadline = time.monotonic() + _TURN_SECONDS - times[0]
        while time.monotonic() < deadline:
            self._copies.restore(_CHEAP_TO_RESTORE)
            times.append(self._copies.prepared.run(self._copies.results, code))
        return median(times)
