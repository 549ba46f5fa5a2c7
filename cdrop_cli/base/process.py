"""Settings that cannot be undone, which cdrop therefore makes only in a process of its own."""

import ctypes
import mmap
import os
import platform

_HEAP_BYTES = 1 << 30


def claim_process() -> None:
    """Call this before torch is imported."""
    # By default CUDA feeds all streams through eight queues, in which one lane waits behind another.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # loading a program would start a pool of processes
    if platform.libc_ver()[0] == "glibc":
        _keep_pages()


def _keep_pages() -> None:
    """By default glibc hands each large tensor's pages back, and the next step faults them in again."""
    libc = ctypes.CDLL(None)
    trim_threshold, mmap_max, arena_max = -1, -4, -8
    for setting, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
        libc.mallopt(setting, value)
    # Ask for huge pages over the stretch of heap that comes next. Only what is then used becomes resident.
    libc.malloc.restype = ctypes.c_void_p
    if start := libc.malloc(ctypes.c_size_t(_HEAP_BYTES)):
        libc.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), ctypes.c_size_t(_HEAP_BYTES), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))
