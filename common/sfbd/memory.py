"""The allocator's settings, for processes that are ours."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Left alone, glibc hands large tensors back to the kernel, and every step faults them in.

    This changes the whole process, so only training and the commands call it.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Before 2.35, glibc refuses the first, and the second alone would do harm.
        if mallopt(_M_MMAP_THRESHOLD, 128 << 20):
            mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
