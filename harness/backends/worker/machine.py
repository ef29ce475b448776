"""What a report records of where the runtime ran."""

import contextlib
import platform
import re
import sys

# The extensions that runtimes choose their kernels by.
_TELLING = re.compile(r"sse4|avx|amx|fma|f16c|asimd|sve|sme|i8mm|bf16|fphp")
_PACKAGES = ("numpy", "onnx", "ml_dtypes", "openvino")


def cpu() -> dict[str, object]:
    text = ""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        text = file.read(20_000)
    name = re.search(r"(?m)^model name\s*:(.*)", text)
    flags = re.search(r"(?m)^(?:flags|Features)\s*:(.*)", text)
    return {
        "name": name[1].strip() if name else platform.machine(),
        "features": sorted(filter(_TELLING.match, flags[1].split() if flags else ())),
    }


def versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", "") for name in _PACKAGES}
    versions = {name: str(version) for name, version in loaded.items() if version}
    return {"system": platform.platform(), "python": platform.python_version(), **versions}
