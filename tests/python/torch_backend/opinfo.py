"""Holds the back end to eager PyTorch on the cases of cases.py: values, types, strides, writes and errors.

`python -m torch_backend.opinfo [PATTERN] [FIRST SEED] [END]`, in tests/python, prints every difference.
"""

import logging
import re
import sys
import warnings
from unittest import mock

import torch
from torch.testing._internal.opinfo.core import BinaryUfuncInfo
from torch.utils._pytree import tree_map_only

from tilewright.torch.aten.tensors import example_of, fake
from tilewright.torch.compiler import partition
from torch_backend.cases import OPERATORS, draw, is_elementwise, mistakes, tensors, with_storage

# At infinity these give their limits, where PyTorch's order of operations gives NaN.
LIMITS = {
    "batch_norm",
    "gelu",
    "group_norm",
    "layer_norm",
    "native_layer_norm",
    "silu",
    "std_mean",
    "var_mean",
}


def outcome(function, case, call):
    """The results and then the whole storage of what was written; or else the error."""
    args, kwargs = tree_map_only(torch.Tensor, with_storage, call)
    try:
        results = tensors(function(args, kwargs))
    except Exception as error:
        return error
    return results + [x.new_empty(0).set_(x.untyped_storage()) for x in tensors(args[0]) if case.is_mutating]


def _layout(x):
    strides = [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]
    return x.numel() and (strides, x.storage_offset())


def _size(x):
    return x.double().nan_to_num(0, 0, 0).abs()


def _is_near(ours, theirs, allowed):
    ours, theirs = ours.double(), theirs.double()
    return ((ours - theirs).abs() <= allowed) | (ours == theirs) | (ours.isnan() & theirs.isnan())


def _overflows(a, b, result):
    a, b = (torch.as_tensor(x).to(result.dtype) for x in (a, b))
    is_too_large = (a / b).isinf() & a.isfinite() & (b != 0)
    # The storage of an argument that was written has another shape.
    return result.isnan() & (is_too_large if is_too_large.shape == result.shape else is_too_large.any())


def _compare_floats(case, call, ours, theirs, exact):
    """Within a few roundings of eager's result, or else as near to float64's as that is."""
    limits = torch.finfo(ours.dtype)
    scale = _size(theirs).max()
    if is_elementwise(case.op):
        may_cancel = case.op.name == "logaddexp" or "alpha" in call[1]
        is_relative = isinstance(case.op, BinaryUfuncInfo) and not may_cancel
        scale = _size(theirs).maximum(scale.clamp(max=0 if is_relative else 1))
    allowed = limits.eps * (2 if ours.itemsize == 2 else 16) * scale + limits.tiny
    is_right = _is_near(ours, theirs, allowed)
    if case.op.name.removeprefix("nn.functional.") in LIMITS and any(x.isinf().any() for x in tensors(call)):
        is_right |= theirs.isnan() & (ours.isinf() | (ours == 0))
    if case.op.name in ("remainder", "__rmod__"):  # PyTorch's gives NaN where the quotient overflows
        a, b = call[0] if case.op.name == "remainder" else call[0][::-1]
        is_right |= _overflows(a, b, theirs)
    # The rounding of an operand is a part of the meaning, which float64 lacks.
    is_one_step = isinstance(case.op, BinaryUfuncInfo) and len(tensors(call)) == 1 and "alpha" not in call[1]
    if not is_right.all() and not is_one_step and (exact := exact()) is not None:
        slack = _size(theirs - exact)
        is_right |= _is_near(ours, exact, allowed + (slack if is_elementwise(case.op) else slack.max()))
        is_right |= _is_near(ours, exact.to(ours.dtype), limits.eps * _size(exact))
    _assert_all(is_right, call, ours, theirs)


def _assert_all(is_right, call, ours, theirs):
    inputs = [x[~is_right][:4].tolist() for x in tensors(call) if x.shape == ours.shape]
    assert is_right.all(), (
        f"{ours[~is_right][:4].tolist()}, not {theirs[~is_right][:4].tolist()}, from {inputs}"
    )


def _compare(case, call, found, expected, eager, traced_strides=()):
    if isinstance(expected, Exception):
        assert isinstance(found, Exception), f"this error is lost: {expected!r}"
        return
    if isinstance(found, Exception):
        raise found

    def exact(number):
        wide = tree_map_only(torch.Tensor, lambda x: _widened(x) if x.is_floating_point() else x, call)
        results = outcome(eager, case, wide)
        return None if isinstance(results, Exception) else results[number].double()

    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        # Where PyTorch's tracing and its kernels differ in strides, the graph relies on the former.
        assert _layout(ours) == _layout(theirs) or ours.stride() in traced_strides, "its strides differ"
        if ours.is_floating_point() and ours.numel():
            _compare_floats(case, call, ours, theirs, lambda number=number: exact(number))
        elif not (case.op.name == "topk" and number == 1):  # its ties go either way
            _assert_all(ours == theirs, call, ours, theirs)


def _widened(x):
    return (
        x.new_empty(0).set_(x.untyped_storage()).double().as_strided(x.shape, x.stride(), x.storage_offset())
    )


def _is_defined(case, call):
    """A float that an integer type cannot hold may become anything."""
    return case.op.name not in ("byte", "long") or call is case.calls[0]


def check(case, *, interpret):
    """Gives whether any of it was compiled."""

    def eager(args, kwargs):
        return case.function(*args, **kwargs)

    def kernel(graph, make=partition._kernel):
        return make(graph).interpret if interpret else make(graph)

    def cut(module):
        results = tensors([fake(node) for node in module.graph.output_node().all_input_nodes])
        strides.update(tuple(map(example_of, x.stride())) for x in results)
        return partition.Partition(module)

    strides = set()
    torch._dynamo.reset_code(eager.__code__)
    torch._dynamo.pgo.reset_code_state()
    ours, traced = (
        torch.compile(eager, backend=x, dynamic=case.dynamic) for x in ("tilewright", "aot_eager")
    )
    with (
        torch.no_grad(),
        warnings.catch_warnings(action="ignore"),
        mock.patch.object(partition, "_kernel", wraps=kernel) as made,
        mock.patch("tilewright.torch.compiler.Partition", cut),
    ):
        for call in filter(lambda call: _is_defined(case, call), case.calls):
            found, expected = outcome(ours, case, call), outcome(eager, case, call)
            try:
                _compare(case, call, found, expected, eager, strides)
            except Exception as error:
                # PyTorch's tracing may change the meaning before any back end sees it.
                reference = outcome(traced, case, call)
                if isinstance(expected, Exception) and not isinstance(reference, Exception):
                    continue
                try:
                    _compare(case, call, found, reference, eager)
                except Exception:
                    raise AssertionError(f"{case}: {error!r:.600}") from error
    return made.called


def main(pattern="", first="0", end="3"):
    logging.disable()  # PyTorch logs each error that it meets while tracing
    compiled = 0
    for name, op in OPERATORS.items():
        if re.search(pattern, name):
            cases = {seed: draw(op, seed) for seed in range(int(first), int(end))}
            for seed, case in [*cases.items(), *((None, case) for case in mistakes(op) if first == "0")]:
                try:
                    compiled += check(case, interpret=True)
                except AssertionError as error:
                    print(f"seed {seed}: {error}", flush=True)
    print(f"{compiled} cases were compiled, and agree")


if __name__ == "__main__":
    main(*sys.argv[1:])
