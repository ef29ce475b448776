"""Settings of glibc's allocator. With another C library they do nothing."""

from __future__ import annotations

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6
# malloc fills with the complement of its low byte. In any float that is NaN, which shows even where
# unwritten memory is only multiplied by 0.
_ALL_BITS_SET = 0x100
_mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda setting, value: 0)


def keep_freed_memory() -> None:
    """Handing it back to the system after each case would cost more than the case does."""
    _mallopt(_M_MMAP_THRESHOLD, 16 << 20)
    _mallopt(_M_TRIM_THRESHOLD, 32 << 20)


def fill_with_junk(is_on: bool) -> None:
    """All that malloc hands out from now on."""
    _mallopt(_M_PERTURB, _ALL_BITS_SET * is_on)
