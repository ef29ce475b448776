"""Settings of glibc's allocator. With another C library they do nothing."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6
_mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda setting, value: 0)


def keep_freed_memory() -> None:
    """Handing it back to the system after each case would cost more than the case does."""
    _mallopt(_M_MMAP_THRESHOLD, 16 << 20)
    _mallopt(_M_TRIM_THRESHOLD, 32 << 20)


def fill_with_junk(junk: int) -> None:
    """All that malloc hands out from now on, and all that is freed. With 0, nothing."""
    _mallopt(_M_PERTURB, junk)
