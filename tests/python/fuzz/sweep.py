"""Checks many random programs, on all the cores. CONTRIBUTING.md has the method and the commands."""

import argparse
import collections
import faulthandler
import functools
import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from multiprocessing.connection import wait

import tilewright as tw

from .trials import TARGETS, attempt, trial_of

SEEDS_PER_PROCESS = 250  # since a process never unloads a kernel


class TooSlow(BaseException):
    pass


def too_slow(*_):
    raise TooSlow


def outcome_of(trial, seconds):
    signal.signal(signal.SIGALRM, too_slow)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        return ("right" if attempt(trial) else "refused"), ""
    except TooSlow as error:
        return "slow", traceback.extract_tb(error.__traceback__)[-2].line
    except Exception as error:
        return "fault", f"{type(error).__name__}: {str(error)[:300]!a}"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def work(trials, seconds, pipe):
    tw.set_num_threads(1 + 2 * (trials[0].seed // SEEDS_PER_PROCESS % 2))
    for trial in trials:
        faulthandler.dump_traceback_later(2 * seconds + 10, exit=True)  # for a loop in C++
        pipe.send(outcome_of(trial, seconds))


def outcomes(trials, seconds, jobs):
    """Each trial and its outcome. A process that dies is blamed on its trial, and the rest go to another."""
    queue = [trials[i : i + SEEDS_PER_PROCESS] for i in range(0, len(trials), SEEDS_PER_PROCESS)][::-1]
    context, running = multiprocessing.get_context("fork"), {}
    while queue or running:
        while queue and len(running) < jobs:
            share, (ours, theirs) = queue.pop(), context.Pipe(duplex=False)
            process = context.Process(target=work, args=(share, seconds, theirs), daemon=True)
            process.start()
            theirs.close()
            running[ours] = process, collections.deque(share)
        for pipe in wait(running):
            process, left = running[pipe]
            try:
                yield left[0], *pipe.recv()
                left.popleft()
                if left:
                    continue
            except EOFError:
                process.join()
                yield left.popleft(), "fault", f"the process ended with status {process.exitcode}"
                queue.extend([list(left)] if left else [])
            process.join()
            del running[pipe]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int, nargs="?", help="without it, replay one seed and show its program")
    parser.add_argument("--compiled", action="store_true", help="in place of interpreting the Tile IR")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=60, help="give a program up after so long")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS, help="default: all")
    options = parser.parse_args()
    make = functools.partial(trial_of, compiled=options.compiled, targets=options.targets)
    print("--targets", *options.targets, flush=True)
    if options.stop is None:
        print(trial := make(options.start), flush=True)
        print("right" if attempt(trial) else "refused")
        return
    trials = list(map(make, range(options.start, options.stop)))
    counts, kinds = collections.Counter(), collections.Counter()
    gc.freeze()
    for trial, outcome, detail in outcomes(trials, options.seconds, options.jobs):
        counts[outcome] += 1
        if detail:
            print(f"{outcome} {trial.seed} {trial.target}: {detail}", flush=True)
        elif outcome == "right":
            kinds.update([trial.target])
            kinds.update(
                {"large": not trial.is_small, "offered random schedules": trial.has_random_schedules}
            )
    print(f"seeds {options.start} to {options.stop}: {dict(counts)}; of the right ones: {dict(kinds)}")
    sys.exit(bool(counts["fault"] + counts["slow"]))


if __name__ == "__main__":
    faulthandler.enable()
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(TILEWRIGHT_CACHE_DIR=directory, TILEWRIGHT_TUNING_DIR=f"{directory}/tuning")
        main()
