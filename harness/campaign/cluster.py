"""Runs units of work on a dask.distributed cluster."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future, InvalidStateError
from typing import Any

import distributed

from opdiff.backends.client import BackendFacts, Worker
from opdiff.campaign.job import Setup, UnitRunner
from opdiff.campaign.unit import Unit, UnitResult
from opdiff.core.errors import OpdiffError, one_line
from opdiff.judge.transformed import start_worker
from opdiff.triage.known import KnownFindings, KnownState

_CONNECT_SECONDS = 10
_NO_WORKERS_SECONDS = 60
_CENSUS_SECONDS = 2
# A cluster outlives a run that was killed, so a runtime's process also ends when left unused.
_IDLE_SECONDS = 20


class DaskPool:
    """The scheduler runs a unit again if its worker dies; a unit's cases are the same anywhere."""

    def __init__(self, address: str, setup: Setup, worker: Worker) -> None:
        self._setup, self._worker, self._facts = setup, worker, worker.facts
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # we report its errors
        try:
            self._client: Any = distributed.Client(  # type: ignore[no-untyped-call]
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise OpdiffError(f"no dask scheduler at {address}: {one_line(error)}") from None
        self._tasks: dict[Future[UnitResult], Any] = {}
        self._threads, self._counted_at, self._staffed_at = 0, 0.0, time.monotonic()

    @property
    def slots(self) -> int:
        now = time.monotonic()
        if now - self._counted_at > _CENSUS_SECONDS:
            try:
                self._threads, self._counted_at = sum(self._client.nthreads().values()), now
            except Exception as error:
                raise OpdiffError(f"lost the dask scheduler: {one_line(error)}") from None
        if self._threads:
            self._staffed_at = now
        elif now - self._staffed_at > _NO_WORKERS_SECONDS:
            raise OpdiffError(f"the dask cluster has had no worker for {_NO_WORKERS_SECONDS} s")
        return max(self._threads, 1)

    def replay(self, parts: Iterable[KnownFindings]) -> KnownState:
        with self._worker:
            runner = UnitRunner(self._setup, self._worker, lambda: False)
            return KnownState.joined(map(runner.replay, parts))

    def submit(self, unit: Unit) -> Future[UnitResult]:
        future = Future[UnitResult]()
        task = self._client.submit(_run_on_cluster, self._setup, self._facts, unit, pure=False)
        self._tasks[future] = task

        def finish(done: Any) -> None:
            self._tasks.pop(future, None)
            with contextlib.suppress(InvalidStateError):  # it was cancelled meanwhile
                try:
                    result = done.result()
                except BaseException as error:
                    cause = error if isinstance(error, OpdiffError) else repr(error)
                    future.set_exception(OpdiffError(f"on the dask cluster: {one_line(cause)}"))
                else:
                    future.set_result(result)

        task.add_done_callback(finish)
        return future

    def interrupt(self) -> None:
        for future in list(self._tasks):
            future.cancel()

    def close(self) -> None:
        self.interrupt()
        with contextlib.suppress(Exception):  # what is left ends by itself, once idle
            self._client.run(_retire, self._setup, on_error="ignore", callback_timeout=5)
        self._client.close(timeout=5)


# On each of the cluster's workers: runners that no thread is using, each with its idle timer.
_idle: dict[Worker, tuple[Setup, UnitRunner, threading.Timer]] = {}
_busy: dict[Worker, tuple[Setup, threading.Event]] = {}
_lock = threading.Lock()


def _run_on_cluster(setup: Setup, facts: BackendFacts, unit: Unit) -> UnitResult:
    received = time.monotonic()
    worker, runner = _take(setup, facts)
    retired = threading.Event()
    runner.interrupted = retired.is_set
    with _lock:
        _busy[worker] = setup, retired
    try:
        return runner.run(unit, received)
    finally:
        timer = threading.Timer(0 if retired.is_set() else _IDLE_SECONDS, _close_if_idle, [worker])
        timer.daemon = True
        with _lock:
            del _busy[worker]
            _idle[worker] = setup, runner, timer
        timer.start()


def _take(setup: Setup, facts: BackendFacts) -> tuple[Worker, UnitRunner]:
    with _lock:
        for worker, (its_setup, runner, timer) in _idle.items():
            if its_setup == setup:
                timer.cancel()
                del _idle[worker]
                return worker, runner
    worker = start_worker(setup.backend)
    if worker.facts != facts:
        worker.close()
        raise OpdiffError(f"a worker has {facts.name} {worker.facts.version}, not {facts.version}")
    return worker, UnitRunner(setup, worker, lambda: False)


def _close_if_idle(worker: Worker) -> None:
    with _lock:
        was_idle = _idle.pop(worker, None)
    if was_idle:
        worker.close()


def _retire(setup: Setup) -> None:
    with _lock:
        idle = [worker for worker, (its_setup, _, _) in _idle.items() if its_setup == setup]
        for its_setup, retired in _busy.values():
            if its_setup == setup:
                retired.set()
    for worker in idle:
        _close_if_idle(worker)
