"""Models from GGUF files through `model.generate`, against llama.cpp and its forks on the same files.

python benchmarks/gguf_models.py FILE... --peer NAME 'LLAMA-BENCH [OPTIONS]' [--peer ...]

A name may be repeated, with other options: the fastest of those counts.
"""

import argparse
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from models import cases_of, generate, peer_seconds, timed
from tilewright.torch import load_gguf


def report(path: str, peers: list[tuple[str, str]], prompt: int, rounds: int) -> None:
    model = load_gguf(path)
    for case, (rows, old, new) in cases_of(prompt).items():
        if rows > 1:
            continue
        ours = timed(partial(generate, model, rows, old, new))
        ours()  # which compiles
        runs: list[Callable[[], float]] = [
            ours,
            *(partial(peer_seconds, shlex.split(command), path, old, new) for _, command in peers),
        ]
        own, *theirs = zip(*([run() for run in runs] for _ in range(rounds)), strict=True)
        best = {
            name: min(
                (times for times, peer in zip(theirs, peers, strict=True) if peer[0] == name), key=median
            )
            for name, _ in peers
        }
        rates = [f"{max(old, new) / median(times):,.0f}" for times in (own, *best.values())]
        ratio = median(peer / us for peer, us in zip(min(best.values(), key=median), own, strict=True))
        print("|", " | ".join([Path(path).stem, case, *rates, f"{ratio:.2f}x"]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--peer", nargs=2, action="append", required=True, metavar=("NAME", "COMMAND"))
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    names = list(dict(options.peer))
    best = "it" if len(names) == 1 else "the fastest"
    print("| File | Case | Tokens a second |", " | ".join(names), f"| Against {best} |")
    print("|---|---|" + "--:|" * (len(names) + 2))
    for path in options.files:
        report(path, options.peer, options.prompt, options.rounds)


if __name__ == "__main__":
    main()
