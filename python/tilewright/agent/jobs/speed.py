"""Gate 7, and what guides it: timing, tuning and the export. No submitted code runs while a clock does."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tilewright import _core
from tilewright.agent import domains, sources
from tilewright.agent.errors import STALE, Refused
from tilewright.agent.expressions import evaluate
from tilewright.agent.jobs.loading import lay_out, load, load_inputs, load_kernel, load_operator
from tilewright.agent.state import Measurement, State, Tuning
from tilewright.tools import machine, timing
from tilewright.tools.copies import Copies
from tilewright.tools.export import export_call
from tilewright.tools.tune import tune_call
from tilewright.tools.verify.call import unpack

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_PROFILES = 5  # of one call each, which anything else on the machine can hold up


def _delivered(state: State) -> tuple[_core.Kernel, _Arguments]:
    """From the very files that the user gets, which must give the very program that was verified."""
    assert state.kernel and state.verdict
    load_kernel(state.kernel.source, state.spec, "screened.py")
    load_operator(state)
    files = dict(sources.files(state))
    lay_out(files)
    scope = load(files["kernel.py"], "kernel.py")
    kernel, (args, kwargs) = scope[state.spec.name], unpack(scope["example_inputs"]())
    if kernel._prepare(*args, **kwargs).program.fingerprint() != state.verdict.program:
        raise Refused(STALE)
    return kernel, (args, kwargs)


def _time(kernels: dict[str, _core.Kernel], arguments: _Arguments) -> dict[str, timing.Timing]:
    def contender(kernel: _core.Kernel) -> Callable[[], object]:
        copies = Copies(kernel, *arguments)
        copies.prepared.run(copies.results)
        return lambda: copies.prepared.run(copies.results)

    return timing.interleave({name: contender(kernel) for name, kernel in kernels.items()})


def measure(state: State) -> Measurement:
    assert state.architecture
    kernel, (args, kwargs) = _delivered(state)
    seconds = _time({"kernel": kernel}, (args, kwargs))["kernel"].seconds
    profiles = (kernel.profile(*args, **kwargs) for _ in range(_PROFILES))
    profile = str(min(profiles, key=lambda each: each.seconds))
    flops, traffic = (
        evaluate(x, state.spec.example) for x in (state.architecture.flops, state.architecture.bytes)
    )
    peak = machine.best_rate("float32", _core.get_num_threads())
    bandwidth = machine.best_rate("memory", _core.get_num_threads())
    return Measurement(
        machine=machine.describe(),
        seconds=seconds,
        least_seconds=max(flops / peak, traffic / bandwidth) if peak and bandwidth else None,
        explanation=str(kernel.explain(*args, **kwargs)),
        profile=profile,
    )


def race(state: State, source: str, seed: int) -> list[float]:
    """The rewrite's time over the kernel's, twice. On new values: it might hold the example's answer."""
    assert state.kernel
    kernel = load_kernel(state.kernel.source, state.spec)
    arguments = unpack(load_inputs(state)(seed=domains.SEED_PERIOD * seed))
    kernels = {"old": kernel, "new": load_kernel(source, state.spec, "rewrite.py")}
    return [each["new"].ratio_to(each["old"]) for each in (_time(kernels, arguments) for _ in range(2))]


def tune(state: State, seconds: float) -> Tuning:
    kernel, (args, kwargs) = _delivered(state)
    tuned = tune_call(kernel, args, kwargs, seconds)
    return Tuning(
        records={tuned.record.name: tuned.record.read_text()},
        default_seconds=tuned.default_seconds,
        tuned_seconds=tuned.tuned_seconds,
        candidates=tuned.candidates,
    )


def export(state: State) -> dict[str, str]:
    kernel, (args, kwargs) = _delivered(state)
    root = export_call(kernel, Path("export"), args, kwargs, ())
    return {str(path): path.read_text("utf-8") for path in sorted(root.rglob("*")) if path.is_file()}
