"""Measures each marked block of the manual, and writes it into its page as soon as it is done."""

import argparse
import datetime
import re
import subprocess
import sys
from pathlib import Path

from tilewright.tools import machine

from . import pages
from .bench import ROOT, Bench
from .jobs import JOBS


def captioned(text: str, processor: str) -> str:
    """Under one line that says where and when. A script may have begun it."""
    first, _, rest = text.partition("\n")
    setup, body = (first, rest) if first.startswith(machine.processor()) else (machine.describe(), text)
    setup = re.sub(r"[. ]*$", "", setup.replace(machine.processor(), processor, 1))
    return f"{setup}. Taken on {datetime.date.today()}.\n\n{body.strip()}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.figures", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(JOBS)}; by default, all")
    parser.add_argument("--processor", default=machine.processor(), help="its name in the captions")
    parser.add_argument("--llama", type=Path, help="a checkout of ik_llama.cpp, built in its folder `build`")
    parser.add_argument("--converter", type=Path, help="convert_hf_to_gguf.py, in a checkout of llama.cpp")
    parser.add_argument("--text", type=Path, help="for the perplexity")
    parser.add_argument("--work", type=Path, default=ROOT / "build/figures", help="keeps 12 GB of GGUF files")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in JOBS]:
        parser.error(f"there is no block {unknown[0]!r}; the blocks are {', '.join(JOBS)}")
    options.work.mkdir(parents=True, exist_ok=True)
    paths = options.work, options.llama, options.converter, options.text
    bench = Bench(*(path and path.resolve() for path in paths))
    blocks, failures = pages.blocks(ROOT / "docs"), []
    for name in options.names or JOBS:
        try:
            pages.fill(blocks[name], name, captioned(JOBS[name](bench), options.processor))
        except Exception as error:  # hours of other jobs are still worth having
            failures.append(f"{name} was left as it was: {type(error).__name__}: {error}")
    try:
        bench.script("headline")
    except subprocess.CalledProcessError as error:
        failures.append(f"the README's chart was left as it was: {error}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
