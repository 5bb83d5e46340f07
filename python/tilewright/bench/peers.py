"""PyTorch's side of a comparison: eager and compiled, in each form that might be the fastest."""

import gc
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple, Protocol

import tilewright as tw
from tilewright.bench import products
from tilewright.bench.errors import BenchError
from tilewright.bench.products import PACKED, Function, Route
from tilewright.bench.workloads.workload import COMPILED, EAGER, Form
from tilewright.tools.timing import time_calls

FROZEN = "frozen"

_SLOW_SECONDS = 1.0  # more than warming up can explain
_BRIEF_SECONDS = 0.05  # too little to be worth saving
_MOST_CALLS, _RETRY_SECONDS = 4, 1.5  # before a form is left out
_MOST_COMPILATIONS = 256  # of one function


class Subject(Protocol):
    """What the peers are called on, and checked by. A Workload is one."""

    @property
    def forms(self) -> Sequence[Form]: ...

    @property
    def rotation(self) -> Sequence[object]: ...

    def bind(self, run: Function, torch: ModuleType, weights: Sequence[int]) -> Callable[[], object]: ...

    def check(self, who: str, result: object, *, peer: bool) -> object: ...


class Entry(NamedTuple):
    peer: str
    form: str
    run: Callable[[], object]

    @property
    def name(self) -> str:
        return f"{self.peer} ({self.form})" if self.form else self.peer


@dataclass
class _Trial:
    """An eager form with its products on one route, and the times of its calls."""

    form: Form
    route: Route
    entry: Entry
    calls: list[float]

    @property
    def seconds(self) -> float:
        return min(self.calls)


def load_torch() -> ModuleType | None:
    """PyTorch, set for inference on as many threads as we use; or None if it is not installed."""
    if not _is_installed("torch"):
        return None
    torch = importlib.import_module("torch")
    torch.set_num_threads(tw.get_num_threads())
    torch.set_grad_enabled(False)
    return torch


def compiled(run: Function, torch: ModuleType, mode: str | None = None) -> Function:
    result: Function = torch.compile(run, mode=mode, dynamic=False, fullgraph=True)
    return result


def entries(subject: Subject, torch: ModuleType, modes: Sequence[str | None] = (None,)) -> list[Entry]:
    """The forms that are worth timing, each warmed up and checked. It forgets all that was compiled before.

    Each form is tried on every route for its products, and compiled in each of Inductor's `modes`.
    """
    _forget_compilations(torch)
    forms = [form for form in subject.forms if _is_installed(form.needs)]
    trials = [trial for form in forms if EAGER in form.peers for trial in _trials(subject, form, torch)]
    found = [trial.entry for trial in _promising(trials)]

    def enter(form: Form, route: Route, *, frozen: bool = False) -> None:
        for mode in modes:
            run = compiled(products.routed(form.make(torch), route, torch), torch, mode)
            name = _joined(form.name, route.name, mode, FROZEN * frozen)
            found.append(Entry(COMPILED, name, subject.bind(run, torch, form.weights if frozen else ())))
            with torch._inductor.config.patch(freezing=frozen):
                _warm_up(subject, found[-1], all_weights=frozen)

    # Compiled code cannot take packed weights as arguments. Freezing packs them in its own way.
    compilable = [trial for trial in trials if COMPILED in trial.form.peers and trial.route.library != PACKED]
    with torch._dynamo.config.patch(recompile_limit=_MOST_COMPILATIONS):
        for trial in _promising(compilable):
            enter(trial.form, trial.route)
        for form in (form for form in forms if COMPILED in form.peers):
            if EAGER not in form.peers:
                enter(form, Route())
            if form.weights:  # freezing widens them once, so eager's times are no guide
                widens = any(trial.route.widens for trial in compilable if trial.form == form)
                enter(form, Route(widens), frozen=True)
    return found


def _trials(subject: Subject, form: Form, torch: ModuleType) -> Iterator[_Trial]:
    plain = form.make(torch)
    found: set[products.Product] = set()
    surveyed = subject.bind(products.survey(plain, found, torch), torch, form.weights)
    seconds = _warm_up(subject, Entry(EAGER, form.name, surveyed))
    yield _Trial(form, Route(), Entry(EAGER, form.name, subject.bind(plain, torch, ())), [seconds])
    for route in products.routes(found, torch):
        run = subject.bind(products.routed(plain, route, torch), torch, form.weights)
        entry = Entry(EAGER, _joined(form.name, route.name), run)
        yield _Trial(form, route, entry, [_warm_up(subject, entry, all_weights=route.library == PACKED)])


def _warm_up(subject: Subject, entry: Entry, *, all_weights: bool = False) -> float:
    """The time of a call, which is checked. With `all_weights`, earlier ones prepare each set of those."""
    try:
        for _ in range(max(len(subject.rotation), 1) if all_weights else 0):
            entry.run()
        seconds, result = time_calls(entry.run)
    except RuntimeError as error:
        raise BenchError(f"{entry.name} failed: {str(error).strip().splitlines()[0]}") from error
    subject.check(entry.name, result, peer=True)
    return seconds


def _promising(trials: Sequence[_Trial]) -> list[_Trial]:
    """Without those that are slow for want of a kernel for their products, which compiling does not supply.

    Those take twice as long as the same form on another route, or lose by seconds to another form.
    """

    def is_slow(trial: _Trial) -> bool:
        own = min(other.seconds for other in trials if other.form == trial.form)
        best = min(other.seconds for other in trials)
        return trial.seconds > min(max(_BRIEF_SECONDS, 2 * own), max(_SLOW_SECONDS, 2 * best))

    for trial in trials:  # a call may have been slow only for fresh pages, or for noise
        while is_slow(trial) and len(trial.calls) < _MOST_CALLS and sum(trial.calls) < _RETRY_SECONDS:
            trial.calls.append(time_calls(trial.entry.run)[0])
    return [trial for trial in trials if not is_slow(trial)]


def _forget_compilations(torch: ModuleType) -> None:
    """Cases share their code, and Inductor's modules hold on to gigabytes of frozen weights."""
    torch.compiler.reset()
    cache = importlib.import_module("torch._inductor.codecache").PyCodeCache
    for module in cache.modules:
        sys.modules.pop(module.__name__, None)
    cache.cache_clear()
    gc.collect()


def _joined(*names: str | None) -> str:
    return ", ".join(filter(None, names))


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # its package is missing
        return False
