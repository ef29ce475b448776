"""Where opdiff departs from a provider's own defaults, unless the user says otherwise."""

from __future__ import annotations

import re

CUDA = "CUDAExecutionProvider"


def series_of(release: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", release)[:2]))


def default_options(provider: str, release: str) -> dict[str, str]:
    """CUDA computes float32 products in TF32, which has 11 of its 24 bits."""
    has_option = series_of(release) >= (1, 18)
    return {"use_tf32": "0"} if provider == CUDA and has_option else {}
