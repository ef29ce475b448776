"""What a report records of where the runtime ran."""

from __future__ import annotations

import contextlib
import platform
import re
import sys

import numpy as np

# The extensions that runtimes choose their kernels by.
_TELLING = re.compile(r"sse4|avx|amx|fma|f16c|asimd|sve|sme|i8mm|bf16|fphp")
_PACKAGES = ("onnx", "ml_dtypes", "openvino")


def cpu() -> dict[str, object]:
    text = ""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        text = file.read(20_000)
    name, flags = (
        re.search(rf"^(?:{key})\s*:(.*)", text, re.M) for key in ("model name", "flags|Features")
    )
    return {
        "name": name[1].strip() if name else platform.machine(),
        "features": sorted(filter(_TELLING.match, flags[1].split() if flags else ())),
    }


def versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", "") for name in _PACKAGES}
    own = {
        "system": platform.platform(),
        "python": platform.python_version(),
        "numpy": np.__version__,
    }
    return {**own, **{name: str(version) for name, version in loaded.items() if version}}
