"""Where units of work run: in a thread of this process, or in processes of their own."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import connection
from typing import Any, Protocol

from opdiff.backends._client import Worker
from opdiff.judge._transformed import start_worker
from opdiff.search._units import Setup, UnitRunner
from opdiff.search._work import Unit, UnitResult


class Pool(Protocol):
    @property
    def slots(self) -> int:
        """How many units to keep submitted."""

    def submit(self, unit: Unit) -> Future[UnitResult]: ...

    def interrupt(self) -> None:
        """Has running units hand back what they have."""

    def close(self) -> None: ...


class LocalPool:
    """One job uses the campaign's own worker; more than one each start theirs."""

    def __init__(self, setup: Setup, jobs: int, worker: Worker) -> None:
        self.slots = jobs
        self._executor: Executor
        self._run: Callable[[Unit], UnitResult]
        self._signal: Any
        if jobs == 1:
            self._signal = threading.Event()
            self._executor = ThreadPoolExecutor(1)
            self._run = UnitRunner(setup, worker, self._signal.is_set).run
            self.interrupt = self._signal.set
            return
        worker.close()
        # A pipe, since it also closes when this process is killed outright.
        listener, self._signal = multiprocessing.Pipe(duplex=False)
        # Forking saves each job a second of imports; macOS's system libraries do not survive it.
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        pipe = listener, self._signal
        self._executor = ProcessPoolExecutor(jobs, context, _start_job, (setup, *pipe))
        self._run = _run_in_job
        self.interrupt = self._signal.close

    def submit(self, unit: Unit) -> Future[UnitResult]:
        # A job inherits the mask, so that Ctrl-C cannot catch it while it is still starting.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            return self._executor.submit(self._run, unit)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def close(self) -> None:
        self.interrupt()
        self._executor.shutdown(cancel_futures=True)


_job: dict[str, Any] = {}


def _start_job(
    setup: Setup, listener: connection.Connection, signaller: connection.Connection
) -> None:
    signaller.close()
    # A signal to the whole process group is for the campaign to act on.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    interrupted = threading.Event()

    def watch() -> None:
        connection.wait([listener])
        interrupted.set()
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)  # the worker sees its socket close, and follows

    threading.Thread(target=watch, daemon=True).start()
    _job.update(setup=setup, interrupted=interrupted.is_set)


def _run_in_job(unit: Unit) -> UnitResult:
    received = time.monotonic()
    if "runner" not in _job:
        setup: Setup = _job["setup"]
        _job["runner"] = UnitRunner(setup, start_worker(setup.backend), _job["interrupted"])
    runner: UnitRunner = _job["runner"]
    return runner.run(unit, received)
