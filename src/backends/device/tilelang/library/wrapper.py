"""What the PyTorch wrapper of an exported library needs."""

import ctypes
import functools
import pathlib

import torch

DEVICE = "cuda"
DIGEST = ""


def _dltensor() -> type[ctypes.Structure]:
    sizes, int32 = ctypes.POINTER(ctypes.c_int64), ctypes.c_int32
    fields = {"data": ctypes.c_void_p, "device_type": int32, "device_id": int32, "ndim": int32}
    fields |= {"code": ctypes.c_uint8, "bits": ctypes.c_uint8, "lanes": ctypes.c_uint16}
    fields |= {"shape": sizes, "strides": sizes, "byte_offset": ctypes.c_uint64}
    return type("DLTensor", (ctypes.Structure,), {"_fields_": list(fields.items())})


_DLTENSOR = _dltensor()


@functools.lru_cache(1024)
def _describe(address: int, device: int, code: int, item_bytes: int, shape: tuple[int, ...]) -> object:
    on_cuda, sizes = 2, (ctypes.c_int64 * len(shape))(*shape)
    return ctypes.byref(_DLTENSOR(address, on_cuda, device, len(shape), code, 8 * item_bytes, 1, sizes))


def _pointer(tensor: torch.Tensor, code: int) -> object:
    """`code` is DLPack's for its kind of element."""
    return _describe(tensor.data_ptr(), tensor.get_device(), code, tensor.element_size(), tensor.shape)


@functools.cache
def _library(name: str) -> ctypes.CDLL:
    here = pathlib.Path(__file__).resolve().parent
    problem = "has not been built"
    for file in (here / f"lib{name}.so", here / "build" / f"lib{name}.so"):
        if file.exists():
            problem = "was built from an earlier export"
            if DIGEST.encode() in file.read_bytes():
                return ctypes.CDLL(str(file))
    raise ImportError(f"lib{name}.so {problem}: in {here}, run `nvcc --options-file nvcc.options`")


def _succeed(name: str, status: int) -> None:
    if status:
        message = _library(name)[f"{name}_error"]
        message.restype = ctypes.c_char_p
        errors = {1: TypeError, 2: ValueError, 3: IndexError, 4: torch.cuda.OutOfMemoryError}
        raise errors.get(status, RuntimeError)(message().decode(errors="replace"))


def _call(
    name: str, arguments: tuple[object, ...], kinds: tuple[tuple[torch.dtype, int, int], ...]
) -> object:
    """`kinds` has each result's type, its code and its rank."""
    library = _library(name)
    shapes = [(ctypes.c_int64 * rank)() for _, _, rank in kinds]
    _succeed(name, getattr(library, f"{name}_shapes")(*arguments, *shapes))
    results, outputs = [], []
    for shape, (dtype, code, _) in zip(shapes, kinds, strict=True):
        results.append(torch.empty(shape[:], dtype=dtype, device=DEVICE))
        outputs.append(_pointer(results[-1], code))
    stream = ctypes.c_void_p(torch.cuda.current_stream(torch.cuda.current_device()).cuda_stream)
    _succeed(name, getattr(library, name)(*arguments, *outputs, stream))
    return results[0] if len(results) == 1 else tuple(results) or None


def _tensor(name: str, tensor: torch.Tensor, dtype: torch.dtype, code: int) -> object:
    if tensor.dtype != dtype:
        raise TypeError(f"argument '{name}' must be {dtype}, not {tensor.dtype}")
    return _pointer(tensor, code)
