"""An allocator that reuses memory, for the peers that we time.

Our kernels keep the memory of their results. glibc maps each large block afresh and unmaps it when it is
freed, so PyTorch would pay a page fault for each 4 KB of each result, which can cost more than the operator.
"""

import ctypes
import mmap
import resource
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

# What `reuse_freed_memory` does, for a peer that is a program of its own.
ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _NEVER = -1, -4, -1
_TRIAL_BYTES = 64 << 20  # glibc reuses blocks of up to 32 MiB by itself
_STRAY_FAULTS = 16  # fewer than the trial takes in fresh huge pages


def reuse_freed_memory() -> bool:
    """Makes malloc keep what is freed, for the rest of this process. If it will not, prints a warning.

    Only a benchmark's own process may call this. Programs that it starts are not affected.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, _NEVER)
    # Another allocator may accept those settings and ignore them, or have no need of them.
    is_reused = min(_faults_for_a_block() for _ in range(2)) < _STRAY_FAULTS
    if not is_reused:
        print("This allocator does not reuse large blocks, so the peers' times include page faults.\n")
    return is_reused


def fresh_pages(nbytes: int) -> NDArray[np.uint8]:
    """Memory on huge pages, as a large NumPy array has unless malloc gives it small ones that were freed."""
    try:
        memory = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot map {nbytes:,} bytes: {error.strerror}") from error
    with suppress(OSError):  # the kernel has no huge pages
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


def _faults_for_a_block() -> int:
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    _ = b"x" * _TRIAL_BYTES
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
