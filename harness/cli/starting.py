"""How a command that writes a report begins."""

from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.backends.supervisor import Supervisor
from opdiff.cli.conclusion import warn
from opdiff.cli.signals import Signals
from opdiff.judge.transformed import start_worker


def started_worker(spec: BackendSpec, signals: Signals, early: Supervisor | None = None) -> Worker:
    with signals.interruptible():
        worker = start_worker(spec, early)
    for note in worker.notes:
        warn(note)
    return worker
