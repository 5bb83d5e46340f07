"""`kernel.emit` and `tilewright emit`, as far as they go without TileLang."""

import ast
import inspect
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import tilewright as tw
from accelerators import cases
from accelerators.cases import CASES, dense, rows_softmax
from accelerators.runners import emitted
from support import bfloat16, float8, random

TARGETS = ["cuda", "ascend-a2", "ascend-a3"]
EXAMPLE = Path(__file__).parents[3] / "examples" / "tools" / "indexer.py"


@pytest.mark.parametrize("target", TARGETS)
def test_a_module_needs_only_tilelang_and_pytorch(target):
    body = ast.parse(
        dense.emit(target, random(5, 64, dtype=bfloat16), random(32, 64, dtype=bfloat16), random(32))
    ).body
    imported = {alias.name for node in body if isinstance(node, ast.Import) for alias in node.names}
    assert imported == {"functools", "tilelang", "tilelang.language", "torch"}
    assert (body[-1].name, ast.unparse(body[-1].args)) == ("dense", "x, w, bias")


@pytest.mark.parametrize("target", TARGETS)
def test_dynamic_sizes_stay_dynamic_and_only_types_and_shapes_matter(target):
    examples = [random(3, 5), random(77, 4097)[:, ::2], torch.empty(1 << 20, 1 << 20, device="meta")]
    assert len({rows_softmax.emit(target, x) for x in examples}) == 1


@pytest.mark.parametrize("case", CASES)
def test_no_tile_is_larger_than_a_cores_registers(case):
    for shape in re.findall(r"T\.alloc_fragment\((\([\d, ]+\))", emitted(case, "cuda")):
        assert math.prod(ast.literal_eval(shape)) <= 1 << 16


def stages(source):
    return re.findall(r"^def _stage.*?return program", source, re.S | re.M)


def test_no_tensor_that_a_launch_writes_is_restricted():
    """nvcc would move a read of one ahead of the barrier that follows another thread's write."""
    for stage in stages(emitted(cases.kda_step, "cuda")):
        tensors = set(re.findall(r"(\w+): T.Tensor", stage))
        written = tensors & set(re.findall(r"^ +(\w+)\[.*\] = ", stage, re.M))
        assert written and written == set(re.search(r"_shared_among_threads\((.*)\)", stage)[1].split(", "))


def test_a_barrier_stands_between_a_fill_and_a_loop_that_may_not_run():
    lines = [line.strip() for line in emitted(cases.top_k_with_ties_and_nan, "cuda").splitlines()]
    after_fill = lines[next(i for i, line in enumerate(lines) if line.startswith("T.fill(top_indices")) + 1 :]
    assert after_fill[0] == "T.sync_threads()" and after_fill[1].startswith("for n_block in")


def test_every_thread_has_its_own_copy_of_a_sum():
    """TileLang has one thread alone run a statement that reads both a fragment and memory."""
    source = emitted(cases.sum_beside_an_item_in_memory, "cuda")
    (fragment,) = re.findall(r"(\w+) = T.alloc_fragment\(\(1,\)", source)
    (use,) = re.findall(rf".*\b{fragment}\[.*", source)
    assert re.fullmatch(rf" +\w+\[0\] = {fragment}\[0\]", use)


def test_an_index_that_is_looked_up_is_not_read_past_its_tail():
    reads = re.findall(r"= .*order\[start.*", emitted(cases.moe, "cuda"))
    assert reads and all(read.endswith("< length_size else 0") for read in reads)


def test_no_product_keeps_an_operand_in_registers_from_one_iteration_to_the_next():
    """nvcc 13.0 gives wrong results for that."""
    x, first, second = (torch.empty(rows, 128, dtype=torch.bfloat16) for rows in (16896, 128, 1024))
    (stage,) = stages(cases.two_layers.emit("cuda", x, first, second))
    left = re.search(r"T.gemm\((\w+), second_tile\[slot", stage)[1]
    assert f"{left} = T.alloc_shared" in stage


def test_the_keys_of_a_paged_request_are_split_among_tasks():
    assert any("most_splits" in x and "_is_last" in x for x in stages(emitted(cases.paged_attention, "cuda")))


def test_the_host_waits_only_for_the_launches_that_can_fail():
    launcher = emitted(cases.sparse_attention, "cuda").partition("@_launcher(DEVICE")[2]
    assert "_launch(" in launcher.partition("_raise_reported(")[2]


def test_inverse_trigonometric_functions_have_their_c_names_on_cuda():
    source = tw.jit(lambda x, y: (tw.arcsin(x), tw.arctan2(x, y))).emit(
        "cuda", random(9), random(9, dtype="d")
    )
    assert '"asinf"' in source and '"atan2"' in source


def test_an_unknown_target_is_told_the_known_ones():
    with pytest.raises(ValueError, match="no target 'ascend'; choose from cuda, ascend-a2, ascend-a3"):
        rows_softmax.emit("ascend", random(2, 2))
    with pytest.raises(TypeError, match="the name of a target first"):
        rows_softmax.emit(random(2, 2))


REFUSED = [
    ("ascend-a2", lambda x: x.astype(tw.float32) * 2, random(9, dtype=float8), "has no float8_e4m3fn"),
    ("ascend-a3", lambda x: x * 2, random(9, dtype=np.float64), "has no float64"),
    ("ascend-a2", lambda x: x % 3, random(9), "has no remainder of float32"),
    ("ascend-a2", lambda x: tw.expm1(x), random(9), "has no expm1 of float32"),
    ("ascend-a2", lambda x: x.astype(tw.int64), random(9), "cannot convert float32 to int64"),
    ("ascend-a2", lambda x: tw.topk(x, 2), random(9, dtype=np.int32), "cannot take the top k of integers"),
    ("ascend-a2", lambda x: tw.cumsum(x, axis=0), random(50000), "has 184 KiB of vector buffer, but this"),
    ("cuda", lambda x: tw.cumsum(x, axis=0), random(50000), "has .* KiB of .*, but this"),
    ("ascend-a2", lambda x: tw.arctan(x), random(9), "has no arctan of float32"),
    ("ascend-a2", lambda x: tw.cummax(x), random(9), "has no cumprod, cummax or cummin"),
    ("cuda", lambda x: tw.cumprod(x), random(9), "has no cumprod, cummax or cummin"),
    ("cuda", lambda x: tw.prod(x), random(9), "has no prod"),
    ("cuda", lambda x: tw.topk(x, 2), random(9, dtype=np.float64), "cannot order float64"),
]


@pytest.mark.parametrize(("target", "function", "x", "message"), REFUSED)
def test_what_a_target_cannot_express_is_an_error_at_the_users_line(target, function, x, message):
    line = inspect.getsourcelines(function)[1]
    with pytest.raises(tw.CompileError, match=rf"{target} {message}.*test_emit.py:{line}\)"):
        tw.jit(function).emit(target, x)


@pytest.mark.parametrize("target", TARGETS[:2])
def test_the_users_names_and_messages_stay_text(target):
    message = '"), print("{0}\\\n# é'

    @tw.jit
    def torch(T, kernel, status: tw.Int):
        assert status > 0, message
        return T + kernel

    tree = ast.parse(torch.emit(target, random(4), random(4), 1))
    texts = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    assert any(message in text.format() for text in texts if "print" in str(text))
    assert not {tree.body[-1].name, *(x.arg for x in tree.body[-1].args.args)} & {"torch", "T", "status"}


def command(*arguments, cwd):
    return subprocess.run(
        [sys.executable, "-B", "-m", "tilewright", "emit", *arguments],
        cwd=cwd,
        capture_output=True,
        text=True,
    )


def test_the_command_prints_only_the_module(tmp_path):
    (tmp_path / "k.py").write_text(
        "import numpy as np, tilewright as tw\nprint('loading')\n"
        "example_inputs = lambda: (np.ones((2, 8), 'f'), np.ones(8, 'f'))"
    )
    result = command("k.py:tw.ops.rms_norm", "--target", "cuda", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "loading\n")
    assert result.stdout == tw.ops.rms_norm.emit("cuda", random(2, 8), random(8))


def test_the_command_writes_a_file_and_keeps_it_if_it_fails(tmp_path):
    assert (
        command(f"{EXAMPLE}:indexer", "--target", "ascend-a3", "--out", "m.py", cwd=tmp_path).returncode == 0
    )
    result = command(f"{EXAMPLE}:indexer", "--target", "tpu", "--out", "m.py", cwd=tmp_path)
    assert result.returncode == 1
    assert "there is no target 'tpu'" in result.stderr and "Traceback" not in result.stderr
    assert 'PLATFORM = "A3"' in (tmp_path / "m.py").read_text()
