"""One call of a rewritten function: its variables, and the jumps that it has taken.

`break`, `continue` and `return` only set flags, and the statements after them are guarded by those. So a jump
under a run-time condition needs nothing but variables, and works in an unrolled loop as in a rolled one.
"""

import re
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any, Self, TypeAlias

from tilewright._core import CompileError
from tilewright.language.control.branches import Truth, choose, negation
from tilewright.language.control.regions import check_effects
from tilewright.language.control.variables import UNBOUND, UNNEEDED, Lost, State
from tilewright.language.effects import Snapshot, cell_value
from tilewright.language.rewriting.statements import Site

Block: TypeAlias = Callable[[], object]

# The frame's own variables, as messages and generated code call them.
JUMPED = "has jumped"  # by any of the three
LEAVING = "is leaving"  # the innermost loop, by break or return
RETURNED = "has returned"
RESULT = "the returned value"
RUNNING: State = {JUMPED: False, LEAVING: False, RETURNED: False, RESULT: UNNEEDED}


class Frame:
    def __init__(self, variables: Any) -> None:
        """`variables` is a function that closes over every local variable."""
        self._cells = dict(zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True))
        self._others = dict(RUNNING)  # the frame's own variables, and what stands for the unbound ones

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, NameError) and (name := re.search(r"variable '(\w+)'", str(error))):
            lost = self[name[1]]
            if isinstance(lost, Lost) and lost.reason:
                raise CompileError(lost.reason).with_traceback(traceback) from None

    def __getitem__(self, name: str) -> Any:
        other = self._others.get(name, UNBOUND)
        return cell_value(self._cells[name], other) if name in self._cells else other

    def state(self, names: Iterable[str]) -> State:
        return {name: self[name] for name in sorted(names)}

    def update(self, state: State) -> None:
        for name, x in state.items():
            cell = self._cells.get(name)
            if cell is not None:
                cell.cell_contents = x
            if cell is None or isinstance(x, Lost):
                self._others[name] = x
            if cell is not None and isinstance(x, Lost):
                del cell.cell_contents

    def snapshot(self, site: Site, *blocks: object) -> Snapshot:
        return Snapshot(blocks, [cell for name, cell in self._cells.items() if name in site.rebound])

    @property
    def result(self) -> Any:
        return self[RESULT]

    def continue_(self) -> None:
        self.update({JUMPED: True})

    def break_(self) -> None:
        self.update({JUMPED: True, LEAVING: True})

    def return_(self, result: object) -> None:
        check_effects()
        self.update({JUMPED: True, LEAVING: True, RETURNED: True, RESULT: result})

    def if_(self, site: Site, condition: Truth, then: Block, otherwise: Block, *blocks: object) -> None:
        """`blocks` are the user's, if `then` and `otherwise` only wrap them."""
        if isinstance(condition, bool):
            (then if condition else otherwise)()
            return
        everything = self.state({*site.rebound, *RUNNING})
        names = site.needed | site.needed_again | (RUNNING.keys() if site.jumps else set())

        def arm(holds: bool) -> State:
            self.update(everything)
            (then if holds else otherwise)()
            needed = set(RUNNING)
            needed |= site.needed if self[JUMPED] is not True else set()
            needed |= site.needed_again if self[JUMPED] is not False and self[RETURNED] is not True else set()
            return {name: self[name] if name in needed else UNNEEDED for name in sorted(names)}

        after = choose(condition, self.state(names), arm, self.snapshot(site, then, otherwise, *blocks))
        self.update(dict.fromkeys(site.rebound, UNNEEDED) | after)
        if isinstance(self.result, Lost) and self.result.reason:
            raise CompileError(self.result.reason)

    def unless(self, flag: str, site: Site, block: Block, skipped: State, *blocks: object) -> None:
        """Runs `block` unless the flag is set. If it is, `skipped` says what else is then known."""

        def run() -> None:
            self.update(RUNNING)
            block()

        self.if_(site, negation(self[flag]), run, lambda: self.update(skipped), block, *blocks)

    def unless_jumped(self, site: Site, rest: Block) -> None:
        known = (JUMPED, LEAVING, RETURNED)[
            : 1 if "continue" in site.jumps else 2 if "break" in site.jumps else 3
        ]
        self.unless(JUMPED, site, rest, dict.fromkeys(known, True))

    def end_loop(self, site: Site | None, otherwise: Block) -> None:
        """Only a return outlasts its loop. `site` is that of the loop's `else`, if there is one."""

        def settle() -> None:
            self.update({JUMPED: self[RETURNED], LEAVING: self[RETURNED]})

        if site is None:
            settle()
            return

        def run() -> None:
            self.update(RUNNING)
            otherwise()

        self.if_(site._replace(jumps=site.jumps | {"break"}), negation(self[LEAVING]), run, settle, otherwise)
