"""Exported kernels. A library takes seconds to build, so the tests share three, and the example's."""

import os
import platform
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
import torch

import tilewright as tw
from support import DTYPES, assert_close, assert_equal, fenced, random, softmax, type_name, wide
from tilewright import Tensor, _core
from tilewright.cli.loading import load_kernel
from tilewright.language.records import Entry, Record
from tools.disk import contents
from tools.dlpack import Library, int64s, tensor

EXAMPLE = Path(__file__).parents[3] / "examples" / "export"
OK = (0, "")
TYPE_ERROR, VALUE_ERROR, INDEX_ERROR, OUT_OF_MEMORY, UNSUPPORTED_CPU = range(1, 6)


@tw.jit(dynamic="t n")
def lookup(
    table: Annotated[Tensor, "n d"],
    rows: Annotated[Tensor, "t"],
    total: Annotated[Tensor, "d"],
    scale: tw.Float,
    spare: tw.Int,
    bias: Tensor | None = None,
):
    assert spare >= 0, f"spare is {spare}"
    picked = table[rows] * scale
    total += picked.sum(axis=0)
    weights = tw.softmax(picked)
    count = tw.cumsum(tw.arange(spare) % 2)[::-1][:1].sum()  # this takes workspace in proportion to `spare`
    return weights, count


def lookup_call(t=5, n=7, **changes):
    """The C function's arguments."""
    call = {
        "table": random(n, 19),
        "rows": np.random.default_rng(t).integers(0, max(n, 1), t, np.int32),
        "total": random(19),
        "scale": 0.3,
        "spare": 9,
        "weights": np.full((t, 19), np.nan, np.float32),
        "count": np.array(-1),
    }
    return call | changes


def check_lookup(library, call, **described):
    picked, total = wide(call["table"])[call["rows"]] * call["scale"], wide(call["total"])
    assert library.call(*(call | described).values()) == OK
    assert_close(call["weights"], softmax(picked))
    assert_close(call["total"], total + picked.sum(axis=0))
    assert call["count"] == call["spare"] // 2


AWKWARD_TEXT = 'a "quote", */ /* %s %n ??/ \\u00e9 é 名\nand a backslash\\'
AWKWARD_TYPES = DTYPES[:11]  # one for each name


def awkward(
    int, errno, NULL, NDEBUG, DLTensor, tw_error, restrict, données, stdout, bool, unix, out, EOF: tw.Int
):
    """Has a parameter of each type, named as C would not allow, and no result."""
    assert EOF != 1, AWKWARD_TEXT
    with tw.label(AWKWARD_TEXT):
        parts = int, errno, NULL, NDEBUG, DLTensor, tw_error, restrict, données, stdout, bool, unix
        for i, x in enumerate(parts):
            out[i] = x


awkward.__name__ = 'awkward "name" */\\\n'


def layer(x: Annotated[Tensor, "t k"], w: Annotated[Tensor, "k n"]):
    return tw.relu(x @ w)


def layer_arguments(t):
    return random(t, 300), random(300, 80)


def tuned_layer():
    """With a record, at t = 40, of a schedule that rounds otherwise than the default."""
    kernel, arguments = tw.jit(layer, dynamic="t"), layer_arguments(40)
    bound, default = kernel._prepare(*arguments), kernel(*arguments)
    for proposal in sorted(bound.propose({}), key=lambda p: p.setting.forms == p.present.forms):
        record = Record("layer", bound.program)
        record.path.parent.mkdir(exist_ok=True)
        record.add(Entry(bound.sizes, 1, 2.0, 1.0, {proposal.key: proposal.setting}))
        if (kernel(*arguments) != default).any():
            return tw.jit(layer, dynamic="t")
    pytest.fail("every schedule gives the same bits")


def execute(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def built(source):
    return source.with_name("build directory")


def build(source, *options, generator="Ninja"):
    execute("cmake", "-S", source, "-B", built(source), "-G", generator, *options)
    execute("cmake", "--build", built(source), "--parallel", 2)


PROGRAM = r"""
#include <stdio.h>
#include "tw_layer.h"
#include "tw_lookup.h"

#define TENSOR(data, code, bits, ndim, ...) \
  &(DLTensor){data, {kDLCPU, 0}, ndim, {code, bits, 1}, (int64_t[]){__VA_ARGS__}, NULL, 0}

int main(void) {
  static float x[300] = {2}, w[300][80] = {{3}}, y[80], total[19], weights[19];
  int32_t row = 0;
  int64_t count;
  int status = tw_layer(TENSOR(x, kDLFloat, 32, 2, 1, 300), TENSOR(w, kDLFloat, 32, 2, 300, 80),
                        TENSOR(y, kDLFloat, 32, 2, 1, 80));
  printf("%d %g\n", status, y[0]);
  status = tw_lookup(TENSOR(y, kDLFloat, 32, 2, 1, 19), TENSOR(&row, kDLInt, 32, 1, 1),
                     TENSOR(total, kDLFloat, 32, 1, 19), 0.5, 0, TENSOR(weights, kDLFloat, 32, 2, 1, 19),
                     TENSOR(&count, kDLInt, 64, 0, 0));
  printf("%d %g [%s] [%s]\n", status, total[0], tw_lookup_error(), tw_layer_error());
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(program LANGUAGES C CXX)
add_subdirectory(lookup)
add_subdirectory(layer)
add_subdirectory(awkward)
add_executable(program main.c)
target_link_libraries(program PRIVATE tw_layer tw_lookup)

# Each library links a runtime of its own, but compiling it once will do.
add_library(runtime OBJECT lookup/runtime.cpp)
target_include_directories(runtime PRIVATE lookup/tilewright lookup/tilewright/include lookup/tilewright/src)
set_target_properties(runtime PROPERTIES CXX_STANDARD 20 POSITION_INDEPENDENT_CODE ON)
foreach(name lookup layer awkward)
  get_directory_property(library DIRECTORY ${name} BUILDSYSTEM_TARGETS)
  set_source_files_properties(${name}/runtime.cpp DIRECTORY ${name} PROPERTIES HEADER_FILE_ONLY ON)
  target_sources(${library} PRIVATE $<TARGET_OBJECTS:runtime>)
endforeach()
"""


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_TUNING_DIR", str(tmp_path_factory.mktemp("tuning")))
        kernel = tuned_layer()
        kernel._prepare(*layer_arguments(1))  # reads the record
    return kernel


@pytest.fixture(scope="module")
def project(tmp_path_factory, tuned):
    root = tmp_path_factory.mktemp("export") / "with spaces, é, it's $HOME (#1) & `more`"
    lookup.export(root / "lookup", *list(lookup_call().values())[:5])
    tuned.export(root / "layer", *layer_arguments(1), targets=["portable", _core.target_name()])
    parts = [random(3, dtype=dtype) for dtype in AWKWARD_TYPES]
    tw.jit(awkward).export(root / "awkward", *parts, np.zeros((11, 6))[:, ::2], 0)
    (root / "CMakeLists.txt").write_text(PROJECT)
    (root / "main.c").write_text(PROGRAM)
    build(root, "-DCMAKE_CXX_FLAGS=-DNDEBUG")  # as in a release, but the runtime builds sooner
    return root


def load(project, name):
    (path,) = (built(project) / name).glob("*.so")
    return Library(path)


@pytest.fixture
def library(project):
    return load(project, "lookup")


def test_the_example_needs_no_python_and_no_compiler(tmp_path):
    source = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("build", "kernel"))
    kernel, args, kwargs, _ = load_kernel(f"{source}/indexer.py:indexer")
    kernel.export(source / "kernel", *args, **kwargs)
    strict = "-DCMAKE_C_FLAGS=-Wall -Wextra -pedantic -Werror"
    build(source, "-DCMAKE_BUILD_TYPE=Release", strict, generator="Unix Makefiles")
    shutil.rmtree(source / "kernel")

    program = built(source) / "indexer"
    *sizes, mistake = execute(program, env={"PATH": ""}).splitlines()
    assert [line.split(": ")[1] for line in sizes] == ["right"] * 5
    assert mistake == "a mistake gives error 2: k: axis 1 (d) must have size 128, not 64"
    needed = set(re.findall(r"^\s*lib([^.]+)", execute("ldd", program), re.MULTILINE))
    assert {"tw_indexer"} <= needed <= {"tw_indexer", "stdc++", "gcc_s", "m", "c", "pthread", "dl"}


@pytest.mark.parametrize(("t", "n"), [(5, 7), (1, 1), (0, 7), (0, 0), (3001, 130)])
def test_dynamic_sizes(library, t, n):
    check_lookup(library, lookup_call(t, n))


def test_strides_offsets_and_edges(library):
    for table in random(14, 40)[::2, 3:22], random(7, 19)[::-1], fenced(random(7, 19), "end"):
        check_lookup(library, lookup_call(table=table))
    call = lookup_call(weights=fenced(np.zeros((5, 19), np.float32), "end"))
    moved = {
        name: tensor(call[name], data=call[name].ctypes.data - 256, byte_offset=256, strides=None)
        for name in ("table", "total", "weights")
    }
    check_lookup(library, call, **moved)


def test_run_time_scalars(library):
    check_lookup(library, lookup_call(scale=-2.5, spare=0))
    check_lookup(library, lookup_call(scale=1e-3, spare=100_001))


def test_shapes_are_found_without_reading_data(library):
    *inputs, _, _ = lookup_call(11, rows=tensor(np.zeros(11, np.int32), data=4)).values()
    shape, untouched = int64s(-1, -1, -1), int64s(-1)
    assert library.call(*inputs, shape, untouched, suffix="_shapes") == OK
    assert (list(shape), list(untouched)) == ([11, 19, -1], [-1])
    assert library.call(*inputs, None, None, suffix="_shapes") == OK
    assert library.call(None, *inputs[1:], shape, None, suffix="_shapes") == (TYPE_ERROR, "table: it is null")


TABLE, ROW = random(7, 19), random(19)
MISTAKES = [
    ({"table": wide(TABLE)}, TYPE_ERROR, "table: expected float32, not float64"),
    ({"table": TABLE.astype(np.complex64)}, TYPE_ERROR, "table: no kernel takes DLPack's type 5 of 64 bits"),
    ({"table": tensor(TABLE, lanes=4)}, TYPE_ERROR, "table: .* 4 lanes"),
    ({"table": tensor(TABLE, device_type=2)}, TYPE_ERROR, "table: it is not on the CPU"),
    ({"table": None}, TYPE_ERROR, "table: it is null"),
    ({"count": None}, TYPE_ERROR, "result: it is null"),
    ({"count": np.array(0, np.int32)}, TYPE_ERROR, "result: expected int64, not int32"),
    ({"table": ROW}, VALUE_ERROR, "table: expected rank 2, not 1"),
    ({"table": TABLE[(None,) * 5]}, VALUE_ERROR, "table: it has 7 axes; the limit is 6"),
    ({"table": TABLE[:, :18]}, VALUE_ERROR, r"table: axis 1 \(d\) must have size 19, not 18"),
    ({"table": np.asfortranarray(TABLE)}, VALUE_ERROR, "table: axis 1 was declared to have stride 1, not 7"),
    ({"table": tensor(TABLE, shape=None)}, VALUE_ERROR, "table: its shape is null"),
    ({"table": tensor(TABLE, shape=int64s(-7, 19))}, VALUE_ERROR, "table: a size cannot be negative"),
    ({"table": tensor(TABLE, shape=int64s(2**62, 19))}, VALUE_ERROR, "table: it is too large"),
    ({"table": tensor(TABLE, data=None)}, VALUE_ERROR, "table: its data is null"),
    ({"total": tensor(TABLE[0], byte_offset=1)}, VALUE_ERROR, "total: its data is not aligned"),
    ({"table": TABLE, "total": TABLE[3]}, VALUE_ERROR, "total: .* overlaps table"),
    ({"table": TABLE, "weights": TABLE[2:]}, VALUE_ERROR, "weights: .* overlaps table"),
    (
        {"weights": TABLE[:5], "count": TABLE[0, :2].view(np.int64).reshape(())},
        VALUE_ERROR,
        "result: .* overlaps weights",
    ),
    ({"weights": TABLE}, VALUE_ERROR, r"weights: expected shape \(5, 19\), not \(7, 19\)"),
    ({"weights": random(5, 20)[:, :19]}, VALUE_ERROR, "weights: a result must be row-major"),
    ({"spare": -(2**40)}, VALUE_ERROR, r"spare is -1099511627776 \(test_export.py:\d+\)$"),
    ({"spare": 2**60}, VALUE_ERROR, "1152921504606846976 .*elements are too many"),
    (
        {"rows": np.int32([0, 1, 2**31 - 1, 3, 4])},
        INDEX_ERROR,
        r"indexing: index 2147483647 .*\(test_export.py:\d+\)$",
    ),
    ({"spare": 2**50}, OUT_OF_MEMORY, r"out of memory: cannot allocate \d+ bytes"),
]


@pytest.mark.parametrize(("changes", "code", "message"), MISTAKES, ids=[message for *_, message in MISTAKES])
def test_a_mistake_has_a_code_and_a_message_and_the_kernel_survives(library, changes, code, message):
    status, said = library.call(*lookup_call(**changes).values())
    assert status == code
    assert re.match(message, said), said
    check_lookup(library, lookup_call())


def test_the_jits_bits_at_any_thread_count(library):
    expected = lookup_call(20_000)
    expected["weights"], expected["count"] = lookup(*list(expected.values())[:5])
    for count in 1, 3, 2:
        assert library.call(count, suffix="_set_num_threads") == OK
        call = lookup_call(20_000)
        assert library.call(*call.values()) == OK
        for name in "total", "weights", "count":
            assert_equal(call[name], expected[name])
    status, message = library.call(0, suffix="_set_num_threads")
    assert status == VALUE_ERROR and "not 0" in message


def test_workers_take_the_callers_floating_point_mode(library):
    def total(threads):
        assert library.call(threads, suffix="_set_num_threads") == OK
        call = lookup_call(20_000, table=np.full((7, 19), 1e-30, np.float32), scale=1e-10)
        call["total"][:] = 0
        assert library.call(*call.values()) == OK
        return call["total"]

    assert total(2).all()
    torch.set_flush_denormal(True)
    try:
        flushed = [total(threads) for threads in (1, 2, 2, 2)]
    finally:
        torch.set_flush_denormal(False)
    assert not np.any(flushed)


def test_concurrent_callers_have_their_own_results_and_errors(library):
    together = threading.Barrier(4, timeout=300)

    def work(number):
        library.call(*lookup_call(spare=-number).values())
        together.wait()
        for iteration in range(5):
            check_lookup(library, lookup_call(1000 * number + iteration))
        return library.error().split(" (")[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, [1, 2, 3, 4])) == [f"spare is -{number}" for number in (1, 2, 3, 4)]


def test_a_tuned_schedule_serves_its_sizes_and_the_default_the_rest(project, tuned):
    library, untuned = load(project, "layer"), tw.jit(layer, dynamic="t")
    for t in 26, 27, 40, 60, 61:
        (x, w), y = layer_arguments(t), np.empty((t, 80), np.float32)
        assert library.call(x, w, y) == OK
        assert_close(y, np.maximum(wide(x) @ wide(w), 0))
        assert_equal(y, tuned(x, w))
        assert (y != untuned(x, w)).any() == (27 <= t <= 60)


def test_every_type_with_awkward_names_and_no_result(project):
    library = load(project, "awkward")
    values = [random(3, dtype=dtype, seed=1) for dtype in AWKWARD_TYPES]
    parts = [torch.from_numpy(x.view(np.uint8)).view(getattr(torch, type_name(x.dtype))) for x in values]
    memory = np.full((3, 22), -7.0)
    out = memory.T[::2]
    assert library.call(*parts, out, 0) == OK
    assert_equal(out, list(map(wide, values)))
    assert (memory[:, 1::2] == -7).all()
    assert library.call(*parts, out, 0, suffix="_shapes") == OK

    status, message = library.call(*parts, out, 1)
    assert status == VALUE_ERROR and message.startswith(AWKWARD_TEXT)
    parts[7] = None
    assert library.call(*parts, out, 0) == (TYPE_ERROR, "données: it is null")


def test_two_kernels_share_a_program_and_show_only_their_functions(project, library):
    assert execute(built(project) / "program", env={}) == "0 6\n0 3 [] []\n"
    symbols = execute("nm", "--dynamic", "--defined-only", "--format=just-symbols", library.path).split()
    assert symbols == ["tw_lookup", "tw_lookup_error", "tw_lookup_set_num_threads", "tw_lookup_shapes"]


@pytest.mark.skipif(_core.target_name() == "portable" or platform.machine() != "x86_64", reason="needs AVX2")
@pytest.mark.skipif(not shutil.which("qemu-x86_64") and not os.environ.get("CI"), reason="needs qemu-user")
def test_an_old_processor_runs_a_lower_target_or_is_told_that_there_is_none(project):
    lower, none = execute("qemu-x86_64", "-cpu", "Nehalem", built(project) / "program").splitlines()
    assert lower == "0 6"
    assert none.startswith(
        f"{UNSUPPORTED_CPU} 0 [this processor cannot run the target {_core.target_name()};"
    )
    assert none.endswith("] []")


@pytest.mark.parametrize("dlpack", ["absent", "found", "included"])
@pytest.mark.parametrize("language", ["cc -x c -std=c99", "c++ -x c++ -std=c++11"])
def test_the_headers_compile_cleanly_after_the_standard_ones(project, tmp_path, language, dlpack):
    real = Path(torch.__file__).parent / "include" / "ATen" / "dlpack.h"
    if dlpack == "found":
        (tmp_path / "dlpack").mkdir()
        shutil.copy(real, tmp_path / "dlpack")
    standard = ["errno.h", "stdbool.h", "stdio.h", "stdlib.h", "math.h", *[real] * (dlpack == "included")]
    headers = [*standard, *project.glob("*/include/tw_*.h")] * 2
    source = "".join(f'#include "{header}"\n' for header in headers)
    source += "int codes[] = {TW_OK, kDLCPU, kDLBfloat, kDLFloat8_e4m3fn};\n"
    source += "DLManagedTensor* managed;\n" * (dlpack != "absent")
    flags = "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", "-DNDEBUG", "-I", tmp_path
    assert execute(*language.split(), *flags, "-", input=source) == ""


def test_an_export_needs_no_compiler_and_holds_nothing_of_its_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    call = lookup_call()
    assert lookup.export(str(tmp_path / "a" / "b"), *list(call.values())[:5]) == tmp_path / "a" / "b"
    assert_equal(call["total"], lookup_call()["total"])
    files = contents(tmp_path / "a" / "b")
    assert files == contents(lookup.export(tmp_path / "c", *list(lookup_call(50, 3).values())[:5]))
    assert not any(os.fsencode(Path(__file__).parent) in text for text in files.values())
