"""Puts a model's weights in memory that is faster to stream."""

import ctypes
import mmap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor, nn

from tilewright import _core
from tilewright.models.arena import LARGE, Arena
from tilewright.models.packed import PackedTensor

_MADV_COLLAPSE = 25


def make_resident(model: nn.Module) -> None:
    """Parameters that are mapped from files get aligned storage on huge pages, and the files are unmapped.

    One stays if anything else has a view of it. Others get huge pages where they lie. Nothing is done if the
    weights take over half of the memory.
    """
    tensors = *model.parameters(), *model.buffers()
    stored = (part for x in tensors for part in (x.parts if isinstance(x, PackedTensor) else [x]))
    plain = list(dict.fromkeys(filter(_is_plain, stored)))
    if sum(x.nbytes for x in plain) > _core.memory_limit() // 2:
        return
    weights = list(_only_in_files(plain))
    for weight in set(plain) - set(weights):
        _use_huge_pages(weight)
    arena = Arena()
    for weight in weights:
        with torch.inference_mode(weight.is_inference()):
            weight.data = arena.empty(weight.shape, weight.dtype).copy_(weight.detach())


def _is_plain(x: Tensor) -> bool:
    is_dense = type(x) in (Tensor, nn.Parameter) and x.layout == torch.strided
    return is_dense and x.is_cpu and x.numel() > 0 and x.is_contiguous()


def _use_huge_pages(x: Tensor) -> None:
    """Linux refuses before 6.1, or if it has none to spare, which costs only speed."""
    start = x.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
    if x.nbytes >= LARGE:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(x.nbytes), _MADV_COLLAPSE)


def _only_in_files(tensors: Iterable[Tensor]) -> Iterable[Tensor]:
    files, by_storage = list(_private_file_mappings()), defaultdict(list)
    for x in tensors:
        if any(x.data_ptr() in addresses for addresses in files):
            by_storage[x.untyped_storage()].append(x)
    for storage, own in by_storage.items():
        is_apart = len({x.data_ptr() for x in own}) == len(own)
        if is_apart and torch._C._storage_Use_Count(storage._cdata) == len(own) + 1:  # and `storage` itself
            yield from own


def _private_file_mappings() -> Iterable[range]:
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, _, _, inode, *_ = line.split()
        if permissions.endswith(b"p") and inode != b"0":
            yield range(*(int(address, 16) for address in addresses.split(b"-")))
