"""Property-based differential testing for ONNX runtimes.

Public are the names below, those that `strategies`, `operators`, `oracles` and `traits` import in
their `__init__`, the command line and the pytest options. All else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opdiff.api import assert_agrees
    from opdiff.check_api import CheckResult, check_model
    from opdiff.core.case import Case
    from opdiff.core.errors import OpdiffError

__all__ = ["Case", "CheckResult", "OpdiffError", "assert_agrees", "check_model"]
# Imported on first use: pytest loads this package in every run, and `--help` should be quick.
_HOMES = {"Case": "core.case", "OpdiffError": "core.errors", "assert_agrees": "api"}
_HOMES |= dict.fromkeys(("CheckResult", "check_model"), "check_api")


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'opdiff' has no attribute {name!r}")
    return getattr(import_module(f"opdiff.{_HOMES[name]}"), name)
