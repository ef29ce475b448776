"""How a command that writes a report begins."""

from opdiff._cli._conclusion import warn
from opdiff._cli._signals import Signals
from opdiff.backends._client import Worker
from opdiff.backends._spec import BackendSpec
from opdiff.backends._supervisor import Supervisor
from opdiff.core._report import BackendRecord
from opdiff.judge._transformed import start_worker


def started_worker(spec: BackendSpec, signals: Signals, early: Supervisor | None = None) -> Worker:
    with signals.interruptible():
        worker = start_worker(spec, early)
    for note in worker.notes:
        warn(note)
    return worker


def unstarted_record(spec: BackendSpec) -> BackendRecord:
    """What a report says of a backend until it has started."""
    name, options = spec.transform or spec.runtime, dict(spec.options)
    return BackendRecord(name=name, version="", arguments=spec.arguments(), options=options)
