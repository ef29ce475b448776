"""How a command that writes a report begins."""

from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.backends.supervisor import Supervisor
from opdiff.cli.conclusion import warn
from opdiff.cli.signals import Signals
from opdiff.core.backend_record import BackendRecord
from opdiff.judge.transformed import start_worker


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
