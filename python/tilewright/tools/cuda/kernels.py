"""kernels.cu: each program of a TileLang module as a CUDA kernel, and a host function that launches it."""

import importlib
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tilewright import _core, modules

_SHARED_BYTES = 227 << 10  # for each block, on Hopper
_BARRIER_BYTES = 1024  # which the tiles' alignment makes of a few static words
_KERNEL = "program_kernel"  # as TileLang names it


class _Lowered(NamedTuple):
    source: str
    threads: int
    shared_bytes: int
    arguments: list[str]  # C++, in terms of a runtime::cuda::Launch


def _spellings(program: Any) -> dict[str, str]:
    """Of its parameters and the sizes of its tensors, by name."""
    spelt = {}
    for position, parameter in enumerate(program.params):
        buffer = program.buffer_map.get(parameter)
        spelt[(parameter if buffer is None else buffer.data).name] = f"launch[{position}]"
        for axis, size in enumerate(() if buffer is None else buffer.shape):
            if hasattr(size, "name"):
                spelt.setdefault(size.name, f"launch.size({position}, {axis})")
    return spelt


def _spell(value: Any, names: Mapping[str, str]) -> str:
    match type(value).__name__:
        case "IntImm":
            return str(value.value)
        case "Var" | "SizeVar":
            return names[value.name]
        case "Cast":
            return _spell(value.value, names)
        case "Mul":
            return f"{_spell(value.a, names)} * {_spell(value.b, names)}"
    raise _core.CompileError(f"TileLang launches a kernel with {value}, which an export cannot work out")


def _tensor_map(arguments: list[str]) -> str:
    dtype, rank, tensor, *rest = arguments
    count = int(rank)
    lists = [f"{{{', '.join(rest[i * count : (i + 1) * count])}}}" for i in range(4)]
    position = tensor.removeprefix("launch[").removesuffix("]")
    return f"launch.tensor_map({position}, {{{', '.join([dtype, *lists, *rest[4 * count :]])}}})"


def _lower(program: Any, options: Mapping[str, object]) -> _Lowered:
    tilelang = importlib.import_module("tilelang")
    target = tilelang.tvm.target.Target({"kind": "cuda", "arch": "sm_90a"})
    with tilelang.transform.PassContext(opt_level=3, config=dict(options)), target:
        lowered = tilelang.lower(program, target=target)
    if not lowered.device_mod.functions:  # it has nothing to do
        return _Lowered("", 0, 0, [])
    (kernel,), (host,) = lowered.device_mod.functions.values(), lowered.host_mod.functions.values()
    names, arguments = _spellings(program), list[str]()

    def visit(node: Any) -> None:
        if type(node).__name__ != "Call" or not node.args or type(node.args[0]).__name__ != "StringImm":
            return
        callee, *given = node.args
        if callee.value == "__tvm_tensormap_create_tiled":
            names[given[0].name] = _tensor_map([_spell(value, names) for value in given[1:]])
        elif callee.value == _KERNEL:
            arguments.extend(_spell(value, names) for value in given[: len(kernel.params)])

    tilelang.tvm.tirx.stmt_functor.post_order_visit(host.body, visit)
    threads = int(kernel.attrs["thread_extent"].get("threadIdx.x", 1))
    return _Lowered(
        lowered.kernel_source, threads, int(kernel.attrs.get("dyn_shared_memory_buf", 0)), arguments
    )


def _lower_once(stage: Any) -> _Lowered:
    program = stage.build()
    recipe = f"{importlib.import_module('tilelang').__version__} {stage.options} {program.script()}"
    return _Lowered(
        *json.loads(_core.load_or_trace(recipe, lambda: json.dumps(_lower(program, stage.options)).encode()))
    )


def _with_typed_name_for_shared_memory(kernel: str) -> str:
    """It is an `extern` array, so the kernels of one file must agree on the type that each name has."""
    found = re.search(r"extern __shared__ \S+ ([\w ]+) (\w+)\[\];", kernel)
    if found is None or found[2] == "buf_dyn_shmem":
        return kernel
    return re.sub(rf"(?<![.\w]){found[2]}\b", f"{found[2]}__{found[1].replace(' ', '_')}", kernel)


def kernels_source(library: str, module: str) -> str:
    stages = vars(modules.from_source(module, f"{library}_module", f"{library}_module.py"))
    heads, kernels, launchers = dict[str, None](), [], []
    for name, stage in stages.items():
        if not re.fullmatch(r"_stage\d+", name):
            continue
        try:
            source, threads, shared_bytes, arguments = _lower_once(stage)
        except RuntimeError as error:
            raise _core.InternalError(
                f"a bug in Tilewright, please report it: TileLang refuses {name[1:]} of {library}: {error}"
            ) from None
        if shared_bytes + (_BARRIER_BYTES if "mbarrier" in source else 0) > _SHARED_BYTES:
            raise _core.CompileError(
                f"cuda has {_SHARED_BYTES >> 10} KiB of shared memory, but a launch of {library} needs "
                f"{shared_bytes} bytes"
            )
        run = ""
        if source:
            # It has its includes and helpers, a declaration, and then the definition.
            head, _, definition = source.split('extern "C" __global__')
            heads[head] = None
            definition = _with_typed_name_for_shared_memory(definition)
            kernels.append(
                f'extern "C" __global__{definition.replace(_KERNEL + "(", library + name + "(", 1)}'
            )
            run = ",\n             ".join([f"{library}{name}, {threads}, {shared_bytes}", *arguments])
            run = f"  launch.run({run});\n"
        launchers.append(f"void {name[1:]}(const tilewright::runtime::cuda::Launch& launch) {{\n{run}}}\n\n")
    return "".join(
        [
            "// Generated by Tilewright, through TileLang.\n",
            *heads,
            '#include "runtime/cuda/launch.h"\n\n',
            *kernels,
            f"namespace {library}_parts {{\n\n",
            *launchers,
            "}  // namespace\n",
        ]
    )
