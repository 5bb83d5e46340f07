"""Builds many exports at once, and reads what the compiler made of them."""

import contextlib
import math
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

Outcomes = dict[str, dict[str, Any]]

# Products by a warp group and by a warp; and copies by the copy engine, and asynchronous ones by a thread.
_INSTRUCTIONS = "HGMMA", "HMMA", "UTMALDG", "LDGSTS"


def _run(command: Sequence[str | Path], folder: Path, deadline: float) -> str:
    # timeout(1) ends the programs that nvcc starts too.
    limited = ["timeout", f"{min(max(deadline - time.monotonic(), 0.01), 86400):.2f}", *command]
    done = subprocess.run(limited, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        errors = "\n".join(re.findall(r".*(?:error|fatal).*", done.stdout)[:5])
        raise ChildProcessError(errors or done.stdout[-1500:] or "there was no time left to build it")
    return done.stdout


def _flags(folder: Path) -> list[str]:
    """The export's own, without its files."""
    words = shlex.split((folder / "nvcc.options").read_text())
    return [word for word in words if word.startswith("-") and word not in ("-o", "-shared", "--threads=0")]


def _describe_kernels(log: str, library: Path, deadline: float) -> Outcomes:
    pattern = r"Function properties for (\w+)\n.*?(\d+) bytes spill stores.*\n.*Used (\d+) registers"
    kernels: Outcomes = {
        name: {"spilled bytes": int(spilled), "registers": int(registers)}
        for name, spilled, registers in re.findall(pattern, log)
    }
    with contextlib.suppress(ChildProcessError):  # there may be no cuobjdump
        listings = _run(["cuobjdump", "--dump-sass", library], library.parent, deadline)
        for listing in listings.split("Function : ")[1:]:
            kernel = kernels.setdefault(listing.split(maxsplit=1)[0], {})
            kernel["uses"] = [x for x in _INSTRUCTIONS if f" {x}" in listing]
    return kernels


def _build_together(folders: Sequence[Path], runtime: Path, deadline: float) -> Outcomes:
    """As one library, since the headers take longer to compile than most kernels do."""
    place = Path(tempfile.mkdtemp(dir=runtime.parent))
    for name in "kernels.cu", "interface.cpp":
        (place / name).write_text("".join(f'#include "../../libraries/{x.name}/{name}"\n' for x in folders))
    files: list[str | Path] = [place / "kernels.cu", place / "interface.cpp", runtime, "-o", place / "all.so"]
    includes = [f"-I{folder / 'include'}" for folder in folders]
    try:
        log = _run(
            ["nvcc", *_flags(folders[0]), *includes, "-Xptxas=-v", "-shared", *files], folders[0], deadline
        )
    except ChildProcessError as error:
        if len(folders) == 1:
            return {folders[0].name: {"error": str(error)}}
        half = len(folders) // 2
        return _build_together(folders[:half], runtime, deadline) | _build_together(
            folders[half:], runtime, deadline
        )
    kernels = _describe_kernels(log, place / "all.so", deadline)
    for folder in folders:
        (link := folder / f"lib{folder.name}.so").unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(place / "all.so", folder))
    return {
        x.name: {
            "kernels": {name: y for name, y in kernels.items() if name.rpartition("_stage")[0] == x.name}
        }
        for x in folders
    }


def build(root: Path, names: Sequence[str], jobs: int, deadline: float = math.inf) -> Outcomes:
    folders = sorted(
        (root / "libraries" / x for x in names), key=lambda x: -(x / "kernels.cu").stat().st_size
    )
    runtime = root / "build" / "runtime.o"
    runtime.parent.mkdir(exist_ok=True)
    _run(["nvcc", *_flags(folders[0]), "-c", "runtime.cpp", "-o", runtime], folders[0], deadline)
    batches = [folders[first::jobs] for first in range(min(jobs, len(folders)))]
    with ThreadPoolExecutor(jobs) as pool:
        built = pool.map(lambda batch: _build_together(batch, runtime, deadline), batches)
        return {name: outcome for outcomes in built for name, outcome in outcomes.items()}
