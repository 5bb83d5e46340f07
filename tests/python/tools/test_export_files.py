"""What an export writes, and what it may replace. None of these builds a library."""

import contextlib
import enum
import itertools
import json
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import tilewright as tw
from support import f32
from tilewright import Tensor
from tools.disk import contents, room_for

MANIFESTS = Path(__file__).with_name("manifests")


@tw.jit
def scaled(x, factor=2):
    return x * factor


def named(name):
    def function(x):
        return x + 1

    function.__name__ = name
    return tw.jit(function)


def test_the_manifest_says_what_was_compiled_in(tmp_path):
    Mode = enum.Enum("Mode", "FAST")

    @tw.jit
    def kernel(x, n: tw.Int, m: tw.Int | None, act, how, bias: Tensor | None = None, *, eps=1e-6):
        return act(x) + eps

    kernel.export(tmp_path, torch.ones(3), 4, None, tw.relu, how=('"*/\n', (np,), Mode.FAST, tw.float16))
    assert json.loads((tmp_path / "tilewright.json").read_text())["constants"] == {
        "m": "None",
        "act": "relu",
        "how": "('\"*/\\n', (numpy,), <Mode.FAST: 1>, dtype('float16'))",
        "bias": "None",
        "eps": "1e-06",
    }
    prototype = "int tw_kernel(const DLTensor* x, int64_t n, const DLTensor* result);"
    assert prototype in (tmp_path / "include" / "tw_kernel.h").read_text()


def test_a_later_export_changes_only_what_differs(tmp_path):
    root = scaled.export(tmp_path / "old", f32(1), targets=["avx2", "avx512", "portable"])
    (root / "notes.txt").write_text("mine")
    (root / "kernel_avx512.cpp").write_text("edited, and no longer needed")
    (root / "symbols.map").unlink()
    for name in "runtime.cpp", "kernel_portable.cpp":
        os.utime(root / name, (0, 0))

    scaled.export(root, f32(1), 3, targets="portable")
    kept = {"notes.txt": b"mine", "kernel_avx512.cpp": b"edited, and no longer needed"}
    assert contents(root) == contents(scaled.export(tmp_path / "new", f32(1), 3, targets="portable")) | kept
    assert (root / "runtime.cpp").stat().st_mtime == 0 < (root / "kernel_portable.cpp").stat().st_mtime


@pytest.mark.parametrize("path", sorted(MANIFESTS.glob("*.json")), ids=lambda path: path.name)
def test_an_export_of_each_version_can_be_replaced(tmp_path, path):
    root = tmp_path / "old"
    for name in json.loads(path.read_text())["files"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)  # the stored digests are of the names
    shutil.copy(path, root / "tilewright.json")
    assert_refused(root, "holds the export of older, which scaled would replace")
    older = named("older")
    assert contents(older.export(root, f32(1))) == contents(older.export(tmp_path / "new", f32(1)))


def assert_refused(root, message):
    before = contents(root.parent)
    with pytest.raises(FileExistsError, match=message):
        scaled.export(root, f32(1), 3, targets="portable")
    assert contents(root.parent) == before


def test_another_kernels_export_is_not_replaced(tmp_path):
    assert_refused(named("归一化").export(tmp_path / "out", f32(1)), "holds the export of 归一化")


def test_different_names_give_different_libraries():
    def library_of(name):
        (header,) = (
            path for path in named(name)._prepare(f32(1)).export([]) if path.startswith("include/tw_")
        )
        return Path(header).stem

    plain = ["norm", "_norm", "norm_", "Norm", "tmp", "n" * 41, "n" * 42]
    odd = ["归一化", "激活", "norm_归一", "norm_激活", "né", "nè", "n-1", "n+1", "../n", "n" * 300, "n" * 301]
    libraries = [library_of(name) for name in plain + odd]
    assert libraries[: len(plain)] == [f"tw_{name}" for name in plain]
    assert all(re.fullmatch(r"tw_\w{1,230}", name, re.ASCII) for name in libraries)
    assert len(set(libraries)) == len(libraries)
    # Programs are linked against these, so they never change.
    assert [library_of(name) for name in ("<lambda>", "norm_归一")] == ["tw_lambda", "tw_norm_df7153eb"]


def test_the_directorys_name_does_not_reach_the_assembler(tmp_path):
    target = "neon" if platform.machine() == "aarch64" else "avx512"
    root = tw.jit(lambda x: tw.exp(x).astype(tw.int8)).export(tmp_path / 'a"b\n.err', f32(1), targets=target)
    (flags,) = re.findall(rf"add_variant\(kernel_{target} (.*)\)", (root / "CMakeLists.txt").read_text())
    source = root / f"kernel_{target}.cpp"
    subprocess.run(
        ["c++", *flags.split(), "-I", root / "tilewright", "-c", source, "-o", tmp_path / "kernel.o"],
        check=True,
    )


@pytest.mark.parametrize("is_first", [True, False])
def test_a_full_disk_changes_nothing(tmp_path, is_first):
    if not is_first:
        scaled.export(tmp_path, f32(1))
    before = contents(tmp_path)
    with pytest.raises(OSError, match="File too large"), room_for(1500):
        scaled.export(tmp_path, f32(1), 3, targets="portable")
    assert contents(tmp_path) == before
    assert '"factor": "4"' in (scaled.export(tmp_path, f32(1), 4) / "tilewright.json").read_text()


def test_an_export_that_ends_at_any_step_is_undone_or_can_be_replaced(tmp_path, monkeypatch):
    root, rename = scaled.export(tmp_path / "out", f32(1), targets=["avx2", "portable"]), os.replace
    before, later = contents(root), contents(scaled.export(tmp_path / "later", f32(1), 4))

    def interrupt_at(step):
        steps = itertools.count()

        def replace(source, target):
            if next(steps) == step:
                shutil.copytree(root, tmp_path / f"killed at {step}")
                raise KeyboardInterrupt
            rename(source, target)

        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(os, "replace", replace)
            scaled.export(root, f32(1), 3, targets=["avx512", "portable"])
        return tmp_path / f"killed at {step}"

    for step in itertools.count():
        if not (killed := interrupt_at(step)).exists():
            break
        assert contents(root) == before
        assert contents(scaled.export(killed, f32(1), 4)) == later
    assert step > 5


def test_an_edited_file_is_not_overwritten(tmp_path):
    root = scaled.export(tmp_path / "out", f32(1))
    with (root / "interface.cpp").open("a") as file:
        file.write("// mine\n")
    assert_refused(root, "interface.cpp has been edited")


@pytest.mark.parametrize("make", [Path.touch, Path.mkdir, lambda path: path.symlink_to("../elsewhere")])
def test_a_foreign_file_is_not_overwritten(tmp_path, make):
    (tmp_path / "out").mkdir()
    make(tmp_path / "out" / "CMakeLists.txt")
    assert_refused(tmp_path / "out", "CMakeLists.txt is not from an export")


@pytest.mark.parametrize(
    "text",
    [b"", b"\xff", b"[]", b"{}", b'{"format": "tilewright exported kernel", "version": 2, "files": {}}'],
)
def test_a_manifest_that_is_not_known_is_kept(tmp_path, text):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "tilewright.json").write_bytes(text)
    assert_refused(tmp_path / "out", "tilewright.json is not from an export that this release knows")


def test_a_manifest_that_nests_too_deeply_is_not_known(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "tilewright.json").write_text("[" * 100_000)
    assert_refused(tmp_path / "out", "tilewright.json is not from an export that this release knows")


@pytest.mark.parametrize("way", [".", "include/..", "here", "loop"])
def test_a_second_name_in_the_manifest_does_not_remove_a_file(tmp_path, way):
    root = scaled.export(tmp_path / "out", f32(1))
    (root / "here").symlink_to(".")
    (root / "loop").symlink_to("loop")
    manifest = json.loads((root / "tilewright.json").read_text())
    manifest["files"][f"{way}/symbols.map"] = manifest["files"]["symbols.map"]
    (root / "tilewright.json").write_text(json.dumps(manifest))
    scaled.export(root, f32(1))
    assert (root / "symbols.map").exists()


def test_nothing_outside_the_directory_is_removed(tmp_path):
    root = scaled.export(tmp_path / "out", f32(1))
    outside = Path(shutil.copy(root / "symbols.map", tmp_path))
    manifest = json.loads((root / "tilewright.json").read_text())
    manifest["files"] |= dict.fromkeys(["../symbols.map", str(outside)], manifest["files"]["symbols.map"])
    (root / "tilewright.json").write_text(json.dumps(manifest))
    scaled.export(root, f32(1))
    assert outside.exists()


@pytest.mark.parametrize(
    ("targets", "error", "message"),
    [
        ("z80", ValueError, "there is no target 'z80'; choose from portable, "),
        (["avx2", "neon"], ValueError, "neon and avx2 are for different processors"),
        (np.arange(3), TypeError, "targets= takes the names"),
    ],
)
def test_bad_targets_are_named_before_anything_is_written(tmp_path, targets, error, message):
    with pytest.raises(error, match=message):
        scaled.export(tmp_path / "out", f32(1), targets=targets)
    assert not (tmp_path / "out").exists()


def test_the_directory_comes_first():
    with pytest.raises(TypeError, match="the first argument is the directory, not ndarray"):
        scaled.export(f32(1))


def test_kernels_of_one_name_do_not_replace_each_other(tmp_path):
    class Encoder:
        forward = tw.jit(lambda x: x + 1)

        @tw.jit
        def step(x):
            return x * 2

    class Decoder:
        forward = tw.jit(lambda x: x + 2)

        @tw.jit
        def step(x):
            return x * 3

    x = np.ones(4, np.float32)
    for name in "forward", "step":
        for _ in range(2):
            getattr(Encoder, name).export(tmp_path / name, x)
        with pytest.raises(FileExistsError, match=r"holds the export of .*Encoder"):
            getattr(Decoder, name).export(tmp_path / name, x)
