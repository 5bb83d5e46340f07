import argparse
import sys

from . import BACKENDS, check, generate
from .growth import check_growth

parser = argparse.ArgumentParser(description="Check the random programs with seeds in [start, stop).")
parser.add_argument("start", type=int)
parser.add_argument("stop", type=int)
parser.add_argument("--backend", action="append", choices=BACKENDS, help="default: all")
parser.add_argument("--show", action="store_true", help="print each program, and run none")
parser.add_argument("--random-schedules", action="store_true", help="in place of the cost model's")
options = parser.parse_args()

failed = []
for seed in range(options.start, options.stop):
    program = generate(seed)
    if options.show:
        print(program.script())
        continue
    try:
        check_growth(program)
        for backend in options.backend or BACKENDS:
            check(program, backend, random_schedules=options.random_schedules)
    except Exception as error:
        failed.append(seed)
        print(f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ()), sep="\n", flush=True)
sys.exit(f"failed seeds: {failed}" if failed else 0)
