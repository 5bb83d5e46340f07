"""A hill climb from the compiler's own choices, a few candidates at a time."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

from tilewright import _core
from tilewright.tools.copies import Copies
from tilewright.tools.tune.agenda import Agenda
from tilewright.tools.tune.trials import Trials

Settings: TypeAlias = dict[str, _core.Setting]

# A candidate must gain this much to become the best, and the last best must again to be recorded.
_MARGIN = 0.975
_MOST_COMPILERS = 8
_NEGLIGIBLE_SHARE = 0.02


class Search:
    def __init__(self, copies: Copies, seconds: float) -> None:
        self._start, self._seconds = time.monotonic(), seconds
        self._prepared = copies.prepared
        self._default = self._best = _core.Code(self._prepared.program, {})
        self._trials = Trials(copies, self._default)
        self._settings: Settings = {}
        self.ratio = 1.0  # of the best's time to the default's
        self.tried = self.rejected = 0

    def run(self, earlier: Sequence[Settings]) -> Iterator[float]:
        """Yields the seconds so far, after each candidate. `earlier` winners are tried first."""
        for settings in earlier:
            self._challenge(settings, _core.Code(self._prepared.program, settings))
        shares, estimate = self._trials.survey(self._default)
        agenda = Agenda(shares)
        negligible = [key for key, share in shares.items() if share < _NEGLIGIBLE_SHARE]
        planned_for = None
        while not self._is_late():
            if planned_for is not self._settings:
                planned_for = self._settings
                agenda.offer(self._prepared.propose(planned_for, estimate, negligible))
            proposals = agenda.take(min(_core.get_num_threads(), _MOST_COMPILERS))
            if not proposals:
                return
            batch = [planned_for | {proposal.key: proposal.setting} for proposal in proposals]
            for proposal, settings, code in zip(proposals, batch, self._compile(batch), strict=True):
                if code and not self._is_late():
                    agenda.learn(proposal, self._challenge(settings, code))
                    yield time.monotonic() - self._start

    def confirm(self) -> tuple[float, float, Settings]:
        """The default's seconds, and the best's with its settings.

        Of many noisy measurements the lowest is too low, so the winner has to win afresh.
        """
        ratio, seconds = self._trials.compare(self._best, self._default, thorough=True)
        if self._settings and ratio < _MARGIN:
            return seconds, seconds * ratio, self._settings
        return seconds, seconds, {}

    def _is_late(self) -> bool:
        return time.monotonic() - self._start + self._trials.seconds_to_confirm() > self._seconds

    def _compile(self, batch: Sequence[Settings]) -> list[_core.Code | None]:
        """All at once, and while nothing is being timed. None for those that were not done in time."""
        abandoned = threading.Event()

        def build(settings: Settings) -> _core.Code | None:
            try:
                return _core.Code(
                    self._prepared.program, settings, lambda: abandoned.is_set() or self._is_late()
                )
            except KeyboardInterrupt:
                return None

        with ThreadPoolExecutor(len(batch)) as pool:
            try:
                return list(pool.map(build, batch))
            finally:
                abandoned.set()

    def _challenge(self, settings: Settings, code: _core.Code) -> float | None:
        """Its time over the best's, or None if its results are wrong."""
        self.tried += 1
        if not self._trials.agrees(code):
            self.rejected += 1
            return None
        ratio, _ = self._trials.compare(code, self._best)
        if ratio < _MARGIN:
            ratio, _ = self._trials.compare(code, self._best, thorough=True)
        if ratio < _MARGIN:
            self._best, self._settings = code, settings
            self.ratio *= ratio
        return ratio
