"""Begins `opdiff fuzz` in the order that gets to its first case soonest."""

import atexit
import contextlib
import gc
from typing import Any

from opdiff.backends.worker.heap import keep_freed_memory
from opdiff.cli.signals import Signals
from opdiff.core.errors import OpdiffError

# Allocations between collections. Imports and batches of cases make many objects, and few cycles.
_COLLECT_EVERY = 50_000


def run(options: dict[str, Any], resume: bool, started: float, signals: Signals) -> int:
    """The backend loads on one core while onnx, which takes a second, loads on another."""
    with contextlib.ExitStack() as stack:
        stack.callback(gc.set_threshold, *gc.get_threshold())
        tune_memory()
        from opdiff.backends.supervisor import Supervisor
        from opdiff.settings import load_settings

        settings, supervisor = load_settings(options), None
        # Errors wait for their turn, and a release is not installed until the options are checked.
        with contextlib.suppress(OpdiffError):
            if not (resume or settings.backend_spec.cached_release):
                supervisor = Supervisor(settings.backend_spec)
                stack.callback(supervisor.close)
        from opdiff.cli import fuzz

        atexit.register(gc.freeze)  # a last collection would take a quarter of a second
        return fuzz.run(settings, options, resume, started, supervisor, signals)


def tune_memory() -> None:
    gc.set_threshold(_COLLECT_EVERY)
    keep_freed_memory()
