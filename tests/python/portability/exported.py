"""Calls kernels in another process, through their exported C interface."""

import inspect
import re
import subprocess
from pathlib import Path

import numpy as np

from support import bfloat16, float8

HERE = Path(__file__).parent
CONVERSIONS = {"const DLTensor*": "tensor", "int64_t": "atoll", "double": "atof"}
HEAD_BYTES = 128  # of driver.c's struct File


def execute(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"


def write(path, array):
    codes = {bfloat16: 4, float8: 10, np.bool_: 6}
    code = codes.get(array.dtype.type) or "iuf".index(array.dtype.kind)
    head = np.array([code, 8 * array.itemsize, array.ndim, *array.shape], np.int64)
    path.write_bytes(head.tobytes().ljust(HEAD_BYTES, b"\0") + array.tobytes())


def read(path, like):
    return np.frombuffer(path.read_bytes()[HEAD_BYTES:], like.dtype).reshape(like.shape)


class Exporter:
    """Exports and builds one kernel at its first call. Later calls may differ in their dynamic sizes."""

    def __init__(self, directory, targets, *cmake_options):
        self.directory, self.targets, self.cmake_options = directory, targets, cmake_options
        self.parameters = None

    def build(self, kernel, arguments):
        export, name = self.directory / "export", f"tw_{kernel.__name__}"
        kernel.export(export, targets=self.targets, **arguments)
        prototype = re.search(rf"int {name}\((.*)\);", (export / "include" / f"{name}.h").read_text())[1]
        types, self.parameters = zip(*(part.rsplit(" ", 1) for part in prototype.split(", ")), strict=True)
        passed = ",".join(f"{CONVERSIONS[kind]}(argv[{i}])" for i, kind in enumerate(types, 1))
        options = f"-DEXPORT={export}", f"-DKERNEL={name}", f"-DARGUMENTS={passed}", *self.cmake_options
        execute("cmake", "-S", HERE, "-B", self.directory, "-G", "Ninja", *options)
        execute("cmake", "--build", self.directory, "--parallel", 1)

    def call(self, emulator, kernel, *args, **kwargs):
        arguments = inspect.signature(kernel).bind(*args, **kwargs).arguments
        if self.parameters is None:
            self.build(kernel, arguments)
        bound = kernel._prepare(**arguments)
        results = [np.full(shape, 99).astype(dtype) for dtype, shape in bound.results]
        inputs = [arguments[name] for name in self.parameters[: len(self.parameters) - len(results)]]
        words, written = [], []
        for i, (name, value) in enumerate(zip(self.parameters, [*inputs, *results], strict=True)):
            if isinstance(value, np.ndarray):
                path = self.directory / f"{name}.array"
                write(path, value)
                if name in bound.written or i >= len(inputs):
                    written.append((path, value))
            words.append(path if isinstance(value, np.ndarray) else value)
        execute(*emulator, self.directory / "driver", *words)
        for path, array in written:
            array[...] = read(path, array)
        return results[0] if len(results) == 1 else tuple(results)
