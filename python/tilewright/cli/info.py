"""`tilewright info`: what kernels are compiled with, for and into."""

import shlex
import subprocess
from collections.abc import Callable, Iterator
from importlib.metadata import version

import tilewright as tw
from tilewright import _core
from tilewright.language import records
from tilewright.tools import machine, units


def describe() -> Iterator[str]:
    """A line for each fact. One that cannot be had says why: this is what to run when nothing works."""
    facts: dict[str, Callable[[], object]] = {
        "Version": lambda: version("tilewright"),
        "CPU": machine.processor,
        "Target": _target,
        "Compiler": _compiler,
        "Threads": tw.get_num_threads,
        "Cache": _cache,
        "Tunings": records.directory,
    }
    for label, find in facts.items():
        try:
            fact = find()
        except (tw.CompileError, ValueError, OSError, subprocess.SubprocessError) as error:
            fact = f"unavailable: {error}"
        yield f"{label:10}{fact}"


def cache_contents() -> str:
    kernels, size = _core.cache_usage()
    return f"{units.count(kernels, 'kernel')}, {units.size(size)}"


def _target() -> str:
    target = _core.target_name()
    others = [name for name in _core.usable_targets() if name != target]
    return f"{target} (also usable: {', '.join(others)})" if others else target


def _compiler() -> str:
    command = _core.compiler()
    answer = subprocess.run(
        [*command, "--version"], capture_output=True, text=True, errors="replace", check=True, timeout=30
    )
    banner = answer.stdout.partition("\n")[0]
    return f"{shlex.join(command)}: {banner}"


def _cache() -> str:
    return f"{_core.cache_location()} ({cache_contents()})"
