"""Records the calls that a test makes and what it expects of them, for `gpu.checking` to replay."""

import gzip
import re
from unittest import mock

import numpy as np
import torch

import fuzz
from accelerators import cases
from fuzz.program import CALLS
from support import is_float, tolerance_of, wide
from tilewright.language.arguments import Arguments


def to_torch(x):
    dtype = getattr(torch, x.dtype.name)
    if not x.size:
        return torch.empty(x.shape, dtype=dtype)
    return torch.from_numpy(x.flatten().view(np.uint8)).view(dtype).view(x.shape)


class Recording:
    def __init__(self, name):
        self.name, self.calls = name, []
        self.programs = {}  # by the suffix of their library
        self._tensors, self._arrays = {}, {}

    def run(self, kernel, *args, **kwargs):
        program = kernel._trace_dense(*args, **kwargs)
        known = (suffix for suffix, x in self.programs.items() if x.fingerprint() == program.fingerprint())
        suffix = next(known, f"_{self.name}_{len(self.programs)}")
        self.programs[suffix] = program
        leaves = Arguments.of(kernel, args, kwargs)
        given = [x for name, x in leaves.values.items() if leaves.is_run_time(name)]
        call = {"library": suffix, "arguments": list(map(self._kept, given)), "raises": None, "checks": []}
        self.calls.append(call)
        self._arrays = {f"argument {i}": x for i, x in enumerate(given) if isinstance(x, np.ndarray)}
        try:
            results = kernel.interpret(*args, **kwargs)
        except (ValueError, IndexError) as error:
            call["raises"] = re.sub(r" \(\S+:\d+\)$", "", f"{type(error).__name__}: {error}")
            raise
        self._arrays |= {
            f"result {i}": x for i, x in enumerate(results if isinstance(results, tuple) else [results])
        }
        return results

    def _kept(self, x):
        """Equal tensors are stored once."""
        if not isinstance(x, np.ndarray):
            return x
        return self._tensors.setdefault((x.dtype, x.shape, x.tobytes()), to_torch(x))

    def _check(self, actual, **check):
        """`actual` is an argument or a result of the last call, or a view of a row-major one."""
        name = next((name for name, x in self._arrays.items() if x is actual), None)
        if name is None:
            if not actual.size:
                return
            name, whole = next(x for x in self._arrays.items() if np.shares_memory(x[1], actual))
            assert whole.flags.c_contiguous
            start = (actual.ctypes.data - whole.ctypes.data) // whole.itemsize
            check["view"] = actual.shape, [x // whole.itemsize for x in actual.strides], start
        self.calls[-1]["checks"].append({"of": name, **check})

    def expect(self, actual, expected, tolerance=0):
        expected = wide(expected) if is_float(actual.dtype) else np.asarray(expected).astype(np.int64)
        self._check(actual, expected=self._kept(expected), tolerance=self._kept(wide(tolerance)))

    def expect_close(self, actual, expected, dtype=np.float32, tolerance=None):
        self.expect(actual, expected, tolerance_of(expected, dtype, tolerance))

    def expect_selection(self, positions, scores):
        self._check(positions, scores=to_torch(scores), tolerance=cases.SELECTION_TOLERANCE)

    def save(self, file, libraries):
        calls = [call | {"library": libraries[call["library"]]} for call in self.calls]
        with gzip.open(file, "wb", compresslevel=6) as stream:
            torch.save(calls, stream)


def record_case(case):
    recording = Recording(case.__name__)
    with mock.patch.multiple(
        cases,
        assert_close=recording.expect_close,
        assert_equal=recording.expect,
        assert_selects=recording.expect_selection,
    ):
        case(recording.run)
    return recording


def record_random_program(seed):
    recording, program = Recording(f"seed{seed}"), fuzz.generate(seed)
    kernel = fuzz.load(program)
    for call in range(CALLS):
        arguments = [np.array(x, order="C") for x in program.inputs(call)]
        results = recording.run(kernel, *arguments)
        written = recording.programs[recording.calls[-1]["library"]].written
        nodes = [*zip(results, program.results, strict=True)]
        nodes += [
            (x, y.node) for x, y in zip(arguments, program.arguments, strict=True) if y.node.name in written
        ]
        for actual, node in nodes:
            recording.expect(actual, node.values[call].data, node.values[call].error)
    return recording
