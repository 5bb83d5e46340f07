"""Runs the agent on the tasks, and scores what it made. Prints the table of docs/agent-tasks.md.

Each task has the directory OUT/NAME. One that is there already, from an earlier run or through MCP, is scored
as it is. Other options, such as --tune-seconds, go to `tilewright agent`; with --base-url and --model, the
agent is given only the request.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
from suite import TASKS, Task

import tilewright as tw
from tilewright import modules
from tilewright.bench import functions
from tilewright.tools import allocator, machine

_MODES = (None, "max-autotune")
# The positions of the weights, in each task that has a product with some.
_WEIGHTS = {"gated_mlp": (1, 2, 3), "int8_linear": (1, 2)}


def build(task: Task, directory: Path, options: list[str]) -> None:
    has_model = any(option.startswith("--base-url") for option in options)
    given = [task.request] if has_model else ["--reference", f"{task.path}:{task.name}"]
    command = [sys.executable, "-m", "tilewright", "agent", *given, "--out", str(directory), *options]
    subprocess.run(command, stdout=sys.stderr, check=False)


def checked_kernel(task: Task, directory: Path) -> Any:
    if not (directory / "export").is_dir():
        raise FileNotFoundError("the agent did not finish")
    os.environ["TILEWRIGHT_TUNING_DIR"] = str(directory / "tuning")
    kernel = getattr(modules.from_file(directory / "kernel.py"), task.name)
    task.check(kernel)
    return kernel


def measure(task: Task, kernel: Any) -> functions.Race:
    weights = _WEIGHTS.get(task.name, ())
    return functions.race(kernel, task.reference, task.inputs(), torch, weights=weights, modes=_MODES)


@torch.no_grad()
def score(tasks: list[Task], out: Path, is_timed: bool) -> None:
    tw.set_num_threads(torch.get_num_threads())
    print(f"{machine.describe()}, PyTorch {torch.__version__}\n")
    allocator.reuse_freed_memory()
    columns = len(functions.HEADINGS)
    print(f"| Task | Correct | {' | '.join(functions.HEADINGS)} |\n|---|---|{'--:|' * columns}")
    correct, speedups = 0, []
    for task in tasks:
        cells = ["yes", *[""] * columns]
        try:
            kernel = checked_kernel(task, out / task.name)
        except Exception as error:
            cells[0] = f"no: {error!r:.120}"
        else:
            correct += 1
            if is_timed:
                race = measure(task, kernel)
                cells[1:] = race.cells()
                speedups.append(race.speedup)
        print(f"| {' | '.join([task.name, *cells])} |", flush=True)
    print(f"\nCorrect: {correct} of {len(tasks)} ({correct / len(tasks):.0%}).")
    if speedups:
        wins = sum(speedup > 1 for speedup in speedups)
        print(f"Correct, and faster than the best: {wins} of {len(tasks)} ({wins / len(tasks):.0%}).")
        print(f"Geometric mean against the best, of the correct: {geometric_mean(speedups):.2f}x.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="the tasks with one in their names"
    )
    parser.add_argument("--no-build", action="store_true", help="count a missing directory as a failure")
    parser.add_argument("--no-timing", action="store_true")
    arguments, options = parser.parse_known_args()
    if not (tasks := [task for task in TASKS if any(text in task.path.stem for text in arguments.only)]):
        parser.error("--only matches no task")
    for task in tasks:
        if not (arguments.no_build or (arguments.out / task.name).exists()):
            build(task, arguments.out / task.name, options)
    score(tasks, arguments.out, not arguments.no_timing)


if __name__ == "__main__":
    main()
