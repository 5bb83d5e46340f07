"""Which of the cost model's proposals to time next. There is time for a few dozen, out of hundreds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from tilewright._core import Proposal

# One thing that a proposal changes: the key, what, and which way.
_Move: TypeAlias = tuple[str, str, object]


def _moves(proposal: Proposal) -> Iterator[_Move]:
    new, old = proposal.setting, proposal.present
    if new.forms != old.forms:  # block sizes mean something else in another form
        yield proposal.key, "forms", tuple(new.forms)
        return
    for knob, (size, before) in enumerate(zip(new.blocks, old.blocks, strict=True)):
        if size != before:
            yield proposal.key, f"block {knob}", size > before
    for field in ("parallel", "order", "split", "tasks_per_worker"):
        if getattr(new, field) != getattr(old, field):
            yield proposal.key, field, str(getattr(new, field))


def _identity(proposal: Proposal) -> str:
    s = proposal.setting
    return str((proposal.key, s.blocks, s.parallel, s.order, s.forms, s.split, s.tasks_per_worker))


class Agenda:
    """Ranks by a group's share of the time, the model's prediction, and how like moves have done so far."""

    def __init__(self, shares: Mapping[str, float]) -> None:
        self._shares = shares
        self._open: list[tuple[Proposal, list[_Move]]] = []
        self._taken: set[str] = set()
        self._promise: defaultdict[_Move, float] = defaultdict(lambda: 1.0)

    def offer(self, proposals: Sequence[Proposal]) -> None:
        """These replace what was on offer."""
        self._open = [
            (proposal, list(_moves(proposal)))
            for proposal in proposals
            if _identity(proposal) not in self._taken
        ]

    def take(self, count: int) -> list[Proposal]:
        taken: list[Proposal] = []
        while self._open and len(taken) < count:
            proposal, moves = self._open.pop(max(range(len(self._open)), key=self._priority))
            self._taken.add(_identity(proposal))
            for move in moves:  # so that the next one is different
                self._promise[move] *= 0.4 ** (1 / len(moves))
            taken.append(proposal)
        return taken

    def learn(self, proposal: Proposal, ratio: float | None) -> None:
        """`ratio` is its measured time over the best's, or None if it was wrong."""
        gain = -1.0 if ratio is None else (1 - ratio) / self._share(proposal)
        moves = list(_moves(proposal))
        for move in moves:
            self._promise[move] *= (4.0 if gain > 0.025 else 0.3 if gain < -0.05 else 1.0) ** (1 / len(moves))

    def _share(self, proposal: Proposal) -> float:
        return self._shares.get(proposal.key, 1.0)  # a recurrence is not a group, and has no share

    def _priority(self, position: int) -> float:
        proposal, moves = self._open[position]
        # The model is less to be trusted between one form and another than between sizes.
        predicted = 2 / proposal.ratio**3 if proposal.distant else 1 / proposal.ratio**6
        promise = math.prod(self._promise[move] for move in moves)
        return (
            self._share(proposal)
            * predicted
            * promise
            / math.sqrt(max(len(moves), 1) if not proposal.distant else 1)
        )
