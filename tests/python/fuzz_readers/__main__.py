import argparse
import collections
import faulthandler
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from . import NAMES, SECONDS, attempt, reader_of

parser = argparse.ArgumentParser(description="Give a reader mutated inputs, one for each seed.")
parser.add_argument("name", choices=NAMES)
parser.add_argument("--minutes", type=float, default=10)
parser.add_argument("--start", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=sys.maxsize, help="the most seeds to try")
parser.add_argument("--gib", type=int, default=2, help="the address space that it may add once it is set up")
parser.add_argument("--seed-file", type=Path, help="holds the present seed, in case the process dies")
options = parser.parse_args()


def limit(kind, most):
    resource.setrlimit(kind, (most, resource.getrlimit(kind)[1]))


faulthandler.enable()
faulthandler.register(signal.SIGXCPU, chain=True)
note = os.open(options.seed_file or os.devnull, os.O_WRONLY | os.O_CREAT, 0o666)
counts, findings = collections.Counter(), collections.Counter()
with tempfile.TemporaryDirectory() as directory:
    os.environ["TILEWRIGHT_TUNING_DIR"] = os.path.join(directory, "tuning")
    reader = reader_of(options.name, Path(directory))
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limit(resource.RLIMIT_AS, pages * resource.getpagesize() + (options.gib << 30))
    start = time.monotonic()
    for seed in range(options.start, options.start + options.count):
        if time.monotonic() - start > 60 * options.minutes:
            break
        os.pwrite(note, b"%20d\n" % seed, 0)
        limit(resource.RLIMIT_CPU, int(time.process_time()) + 4 * SECONDS)  # for a loop in C++
        try:
            counts["accepted" if attempt(reader, seed) else "refused"] += 1
        except KeyboardInterrupt:
            break
        except BaseException as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = next((x for x in reversed(frames) if "/tilewright/" in x.filename), frames[-1])
            place = f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}"
            if not findings[place]:
                print(f"seed {seed}: {place}: {str(error)[:200]!a}", flush=True)
                if options.count == 1:
                    traceback.print_exc()
            findings[place] += 1
print(
    f"{options.name}: {counts.total() + findings.total():,} inputs in "
    f"{(time.monotonic() - start) / 60:.1f} minutes: {counts['accepted']:,} accepted, "
    f"{counts['refused']:,} refused, {findings.total():,} findings"
)
sys.exit(bool(findings))
