"""Which backend to test, as a user names it."""

import os
import re
import shutil
import sys
from dataclasses import dataclass

from opdiff.core._errors import OpdiffError, unknown_name

ONNXRUNTIME = "onnxruntime"
_MODULE_AND_NAME = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


@dataclass(frozen=True)
class BackendSpec:
    name: str = ONNXRUNTIME
    python: str | None = None
    provider: str | None = None
    memory: int = 4 << 30  # bytes that the worker may hold

    def __post_init__(self) -> None:
        if self.name != ONNXRUNTIME and not _MODULE_AND_NAME.fullmatch(self.name):
            raise unknown_name("backend", self.name, [ONNXRUNTIME, "module:Name"])
        if self.provider and self.name != ONNXRUNTIME:
            raise OpdiffError(f"provider {self.provider!r} is for onnxruntime, not {self.name!r}")

    def interpreter(self) -> str:
        if self.python is None:
            return sys.executable
        path = os.path.expanduser(self.python)
        # A virtual environment's folder will do. Links stay unresolved, or it would be left behind.
        found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
        if found is None:
            raise OpdiffError(f"no Python interpreter at {self.python}")
        return os.path.abspath(found)

    def arguments(self) -> list[str]:
        """The command-line options that select this backend."""
        options = {
            "--backend": None if self.name == ONNXRUNTIME else self.name,
            "--python": self.python,
            "--provider": self.provider,
        }
        return [word for flag, value in options.items() if value for word in (flag, value)]
