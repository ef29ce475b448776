"""Begins `opdiff fuzz` in the order that gets to its first case soonest."""

import contextlib
import gc
import os
from typing import Any

from opdiff._settings import load_settings
from opdiff.backends._supervisor import Supervisor
from opdiff.core._errors import OpdiffError

# Allocations between collections. A batch of cases makes many objects, and few cycles.
_COLLECT_EVERY = 50_000


def run(options: dict[str, Any], resume: bool, started: float) -> int:
    """The backend loads on one core while onnx, which takes a second, loads on another."""
    with contextlib.ExitStack() as stack:
        stack.callback(gc.set_threshold, *gc.get_threshold())
        tune_memory()
        supervisor = None if resume else _early_supervisor(options)
        if supervisor:
            stack.callback(supervisor.close)
        from opdiff._cli import _fuzz

        return _fuzz.run(options, resume, started, supervisor)


def tune_memory() -> None:
    gc.set_threshold(_COLLECT_EVERY)
    if os.name == "posix":
        from opdiff.backends._worker.heap import keep_freed_memory

        keep_freed_memory()


def _early_supervisor(options: dict[str, Any]) -> Supervisor | None:
    """Errors wait for their turn, and a release is not installed until the options are checked."""
    with contextlib.suppress(OpdiffError):
        spec = load_settings(options).backend_spec
        return None if spec.release else Supervisor(spec)
    return None
