"""Where units of work run: in a thread of this process, or in processes of their own."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from multiprocessing import connection
from typing import Any, Protocol, TypeVar

from opdiff.backends.client import Worker
from opdiff.backends.supervisor import Supervisor
from opdiff.campaign.job import Setup, UnitRunner
from opdiff.campaign.unit import Unit, UnitResult
from opdiff.core.errors import OpdiffError
from opdiff.judge.transformed import start_worker
from opdiff.triage.known import KnownFindings, KnownState

Result = TypeVar("Result")


class Pool(Protocol):
    @property
    def slots(self) -> int:
        """How many units to keep submitted."""

    def replay(self, parts: Iterable[KnownFindings]) -> KnownState:
        """Replays known findings, before any unit is submitted."""

    def submit(self, unit: Unit) -> Future[UnitResult]: ...

    def interrupt(self) -> None:
        """Has running units hand back what they have."""

    def close(self) -> None: ...


class LocalPool:
    """One job uses the campaign's own worker; more than one each have theirs."""

    def __init__(self, setup: Setup, jobs: int, worker: Worker) -> None:
        self.slots = jobs
        self._executor: ThreadPoolExecutor | ProcessPoolExecutor
        self._run: Callable[[Unit], UnitResult]
        self._replay: Callable[[KnownFindings], KnownState]
        self._signal: Any
        if jobs == 1:
            self._signal = threading.Event()
            self._executor = ThreadPoolExecutor(1)
            runner = UnitRunner(setup, worker, self._signal.is_set)
            self._run, self._replay = runner.run, runner.replay
            self.interrupt = self._signal.set
            return
        worker.refresh()
        # A pipe, since it also closes when this process is killed outright.
        listener, self._signal = multiprocessing.Pipe(duplex=False)
        # Forking saves each job a second of imports; macOS's system libraries do not survive it.
        forks = sys.platform == "linux"
        context = multiprocessing.get_context("fork" if forks else "spawn")
        start = partial(_start_job, setup, worker.supervisor if forks else None)
        self._executor = ProcessPoolExecutor(jobs, context, start, (listener, self._signal))
        self._run, self._replay = _run_in_job, _replay_in_job
        self.interrupt = self._signal.close

    def replay(self, parts: Iterable[KnownFindings]) -> KnownState:
        with _ctrl_c_held_back():
            futures = [self._executor.submit(self._replay, part) for part in parts]
        return KnownState.joined(map(result_of, futures))

    def submit(self, unit: Unit) -> Future[UnitResult]:
        with _ctrl_c_held_back():
            return self._executor.submit(self._run, unit)

    def close(self) -> None:
        self.interrupt()
        self._executor.shutdown(cancel_futures=True)


def result_of(future: Future[Result]) -> Result:
    try:
        return future.result()
    except BrokenExecutor:
        raise OpdiffError("one of opdiff's job processes was killed; go on with --resume") from None


@contextlib.contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """A job inherits the mask, so that Ctrl-C cannot catch it while it is still starting."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


_job: dict[str, Any] = {}


def _start_job(setup: Setup, original: Supervisor | None, listener: Any, signaller: Any) -> None:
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
    _job.update(setup=setup, original=original, interrupted=interrupted.is_set)


@cache
def _runner() -> UnitRunner:
    setup: Setup = _job["setup"]
    worker = start_worker(setup.backend, Supervisor(setup.backend, _job["original"]))
    return UnitRunner(setup, worker, _job["interrupted"])


def _run_in_job(unit: Unit) -> UnitResult:
    received = time.monotonic()  # before a worker may have to be started
    return _runner().run(unit, received)


def _replay_in_job(known: KnownFindings) -> KnownState:
    return _runner().replay(known)
