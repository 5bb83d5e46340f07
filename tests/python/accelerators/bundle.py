"""`make gpu-bundle`: one folder that builds, checks and times our CUDA code on a machine with a GPU."""

import argparse
import json
import multiprocessing
import os
import re
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

import tilewright as tw
from accelerators import cases
from accelerators.recording import record_case, record_random_program
from benchmarks.gpu.workloads import WORKLOADS
from benchmarks.operator_kernels import KERNELS
from tilewright.tools.cuda import cuda_project

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
CASES = {case.__name__: case for case in cases.CASES}
SHARED = "third_party", "tilewright"  # an export's folders that are much the same in all
MOST_BYTES = 50_000_000
MOST_PROGRAM_BYTES = 300_000


def write_library(root, project):
    folder = root / "libraries" / project.library
    for name, text in project.files.items():
        file = (root if name.partition("/")[0] in SHARED else folder) / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if not file.exists():
            file.write_text(text)
    for name in SHARED:
        (folder / name).symlink_to(f"../../{name}")
    return project.library


def add_recording(root, recording, most_bytes=MOST_BYTES):
    file = root / "cases" / f"{recording.name}.pt.gz"
    recording.save(file, {suffix: suffix for suffix in recording.programs})
    is_small = file.stat().st_size <= most_bytes
    file.unlink()
    if not is_small:
        return {}
    projects = {suffix: cuda_project(x, suffix=suffix) for suffix, x in recording.programs.items()}
    libraries = {suffix: write_library(root, project) for suffix, project in projects.items()}
    recording.save(file, libraries)
    return {recording.name: list(libraries.values())}


def add_case(root, name):
    return add_recording(root, record_case(CASES[name]))


def add_random_program(root, seed):
    """Nothing if its data is large, or if it uses what the target lacks."""
    try:
        return add_recording(root, record_random_program(seed), MOST_PROGRAM_BYTES)
    except tw.CompileError as error:
        if re.match(r"cuda (has no|cannot) ", str(error)):
            return {}
        raise


def attempt(add, root, name, *more):
    """A failure goes into the manifest, and so into the report."""
    try:
        return add(root, name, *more)
    except Exception as error:
        print(f"{name}: {error!r}"[:1000], file=sys.stderr)
        return {str(name): {"error": f"it was not exported: {error!r}"}}


def example(name):
    """Arguments of the right shapes, whose memory is never touched."""
    with torch.device("meta"):
        arguments = WORKLOADS[name].arguments()
    return {
        key: torch.empty_like(x, device="cpu") if torch.is_tensor(x) else x for key, x in arguments.items()
    }


def rivals(name, count):
    """The schedules that the cost model thinks next best, for the groups that do most of the work."""
    arguments = example(name)
    proposals = KERNELS[WORKLOADS[name].kernel]._prepare(**arguments).propose_for("cuda")
    keys = {x.key for x in proposals}
    heavy = {key for key in keys if re.search("contract|top_k|recurrence", key)} or keys
    is_few = len(next(iter(arguments.values()))) <= 16 or "block_table" in arguments
    heavy -= {key.removesuffix(" few") if is_few else key for key in keys if key.endswith(" few")}
    return sorted((x for x in proposals if x.key in heavy), key=lambda x: (not x.distant, x.ratio))[:count]


def describe(setting):
    return {
        field: getattr(setting, field)
        for field in ("blocks", "parallel", "forms", "split", "tasks_per_worker")
    }


def add_workload(root, name, count):
    program = KERNELS[WORKLOADS[name].kernel]._trace_dense(**example(name))
    stem = f"_w{list(WORKLOADS).index(name)}"
    schedules = [{"library": write_library(root, cuda_project(program, suffix=stem))}]
    for number, x in enumerate(rivals(name, count) if count else []):
        try:
            project = cuda_project(program, {x.key: x.setting}, f"{stem}_{number}")
        except tw.CompileError:  # it does not fit
            continue
        change = {"group": x.key, "from": describe(x.present), "to": describe(x.setting)}
        schedules.append({"library": write_library(root, project), **change, "predicted time": x.ratio})
    return {name: schedules}


def write_bundle(root, only="", programs=100, schedules=4, jobs=1):
    if root.exists() and any(root.iterdir()) and not (root / "gpu" / "sanitizing.py").exists():
        sys.exit(f"{root} holds something other than a bundle")
    shutil.rmtree(root, ignore_errors=True)
    (root / "cases").mkdir(parents=True)
    shutil.copytree(BENCHMARKS / "gpu", root / "gpu", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(BENCHMARKS / "gpu_bundle.py", root / "run.py")
    manifest = {"cases": {}, "workloads": {}, "exports": {}}
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:

        def add_all(part, add, names, *more):
            for future in [pool.submit(attempt, add, root, name, *more) for name in names]:
                for name, added in future.result().items():
                    manifest["exports" if "error" in added else part][name] = added

        add_all("workloads", add_workload, [x for x in WORKLOADS if re.search(only, x)], schedules - 1)
        add_all("cases", add_case, [x for x in CASES if re.search(only, x)])
        first, wanted = 0, len(manifest["cases"]) + programs
        while (missing := wanted - len(manifest["cases"])) and first < 3 * programs:
            add_all("cases", add_random_program, range(first, first := first + missing))
    (root / "manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")
    return manifest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--only", default="", metavar="REGEX", help="the operators' cases and workloads to hold"
    )
    parser.add_argument("--programs", type=int, default=100, help="how many random programs")
    parser.add_argument("--schedules", type=int, default=4, help="how many for each workload")
    options = parser.parse_args()
    root = options.folder.resolve()
    manifest = write_bundle(
        root, options.only, options.programs, options.schedules, len(os.sched_getaffinity(0))
    )
    size = sum(file.lstat().st_size for file in root.rglob("*") if not file.is_dir())
    print(
        f"{root}: {len(manifest['cases'])} cases, {len(manifest['workloads'])} workloads, {size / 1e6:.1f} MB"
    )
    if manifest["exports"]:
        sys.exit(f"these could not be exported: {', '.join(manifest['exports'])}")
    if size > MOST_BYTES:
        sys.exit(f"a bundle should be under {MOST_BYTES // 10**6} MB")


if __name__ == "__main__":
    main()
