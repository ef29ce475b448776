"""`assert_agrees`, and the sessions that it shares with the pytest suite."""

import atexit
import contextlib
import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from hypothesis import currently_in_test_context

from opdiff import pytest_record
from opdiff.backends.spec import ONNXRUNTIME, BackendSpec
from opdiff.campaign.session import Session
from opdiff.core.backend_record import BackendRecord
from opdiff.core.case import Case
from opdiff.core.errors import OpdiffError
from opdiff.core.files import write_atomically
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Finding, Variant
from opdiff.findings.gate import gate
from opdiff.findings.grouping import group
from opdiff.judge.judge import Judgement
from opdiff.judge.kernels import same
from opdiff.judge.transformed import start_worker
from opdiff.oracles.validity import check_inputs
from opdiff.pytest_record import empty_report
from opdiff.reports.layout import save_alone
from opdiff.reports.text import UNTESTED, counted, failure_text, replay_command, summary_line
from opdiff.triage.known import load_known

FINDINGS_FOLDER = Path(".opdiff")


@dataclass(frozen=True)
class SessionSettings:
    """Everything that decides whether a case passes."""

    backend: BackendSpec
    timeout: float
    known: tuple[Path, ...] | None  # None for no known findings at all
    strict: bool
    invalid: bool = False  # its cases may be mistaken


def assert_agrees(
    case: Case,
    backend: str = ONNXRUNTIME,
    *,
    python: str | os.PathLike[str] | None = None,
    cpu: str | None = None,
    provider: str | None = None,
    provider_library: str | os.PathLike[str] | None = None,
    op_library: str | os.PathLike[str] | None = None,
    options: Mapping[str, object] | None = None,
    transform: str | None = None,
    timeout: float = 10,
    known: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] = (),
    no_known: bool = False,
    strict: bool = False,
) -> str:
    """Runs a case on a backend, and raises AssertionError if the specification says otherwise.

    The arguments mean what the command line's options of the same names do. A failure is shrunk
    first, and saved under `.opdiff/`. Otherwise the verdict is returned: "agree", "unsupported",
    "unspecified", or that of a finding which is known or does not fail.

    Raises OpdiffError if the backend cannot be started or the case cannot be judged.
    """
    __tracebackhide__ = True
    folders = [known] if isinstance(known, str | os.PathLike) else known
    spec = BackendSpec(
        backend,
        None if python is None else os.fspath(python),
        provider,
        options=tuple((key, str(value)) for key, value in (options or {}).items()),
        provider_library=None if provider_library is None else os.fspath(provider_library),
        op_library=None if op_library is None else os.fspath(op_library),
        transform=transform,
        cpu=cpu,
    )
    chosen = SessionSettings(spec, timeout, None if no_known else tuple(map(Path, folders)), strict)
    with _off_hypothesis_clock():
        if is_users := not _is_as_generated(case):
            check_inputs(case)
        verdict, variants = check(
            replace(case, origin=None) if is_users else case, chosen, is_users
        )
    if failures := failure_texts(variants, chosen):
        raise AssertionError("\n\n".join(failures))
    return verdict.value


def _is_as_generated(case: Case) -> bool:
    """A user may have edited it, and then its choices no longer make it."""
    again = case.origin and case.origin.changed({})
    if not again or (again.model, again.threads) != (case.model, case.threads):
        return False
    return same([list(run) for run in again.inputs], [list(run) for run in case.inputs])


@cache
def session_for(chosen: SessionSettings) -> Session:
    """One worker serves all of a process's tests."""
    known = {} if chosen.known is None else load_known(chosen.known, invalid=chosen.invalid)
    worker = start_worker(chosen.backend)
    atexit.register(worker.close)
    for note in worker.notes:
        logging.getLogger("opdiff").warning("opdiff: %s", note)
        pytest_record.current.remarks[note] = 0
    return Session(worker, chosen.timeout, known)


def check(
    case: Case | Judgement, chosen: SessionSettings, is_users: bool = False
) -> tuple[Verdict, list[Variant]]:
    """Also returns the variants behind it that fail a test."""
    checked = session_for(chosen).check(case, is_users)
    verdict = checked.judgement.verdict
    # Outside Hypothesis the caller has the one verdict in hand, and may be asserting just that.
    if isinstance(case, Case) and currently_in_test_context():
        pytest_record.current.verdicts[verdict] += 1
    return verdict, failing(checked.variants, chosen, checked.is_tested)


def failing(
    variants: Iterable[Variant], chosen: SessionSettings, is_tested: bool = True
) -> list[Variant]:
    """The others go into pytest's summary."""
    found = []
    for variant in variants:
        report = empty_report(session_for(chosen).runner.worker.record(), chosen.strict)
        report.findings = (finding,) = group([variant])
        if gate(report).fails(finding):
            found.append(variant)
        else:
            pytest_record.current.remarks[summary_line(finding) + UNTESTED * (not is_tested)] += 1
    return found


def failure_texts(variants: Iterable[Variant], chosen: SessionSettings) -> list[str]:
    """One for each finding, which is saved too."""
    backend = session_for(chosen).runner.worker.record()
    return [_failure(finding, backend) for finding in group(variants)]


def _failure(finding: Finding, backend: BackendRecord) -> str:
    text = failure_text(variant := finding.variants[0], backend)
    try:
        if not (FINDINGS_FOLDER / ".gitignore").exists():
            write_atomically(FINDINGS_FOLDER / ".gitignore", b"*\n")
        folder = save_alone(finding, backend, FINDINGS_FOLDER)
    except (OpdiffError, OSError) as error:  # the failure itself matters more
        return f"{text}\n\nnot saved: {error}"
    if more := len(finding.variants) - 1:
        text += f"\n\nand {counted(more, 'more variant')} of it"
    return f"{text}\n\nreplay: {replay_command(folder, variant, backend)}"


@contextlib.contextmanager
def _off_hypothesis_clock() -> Iterator[None]:
    """Starting a worker or shrinking would trip Hypothesis's deadline, and we have our own.

    Hypothesis has no public way to say so. It leaves drawing time out of the deadline, so the
    time is booked as that, and taken back before the health check on slow drawing sees it.
    """
    started = time.perf_counter()
    try:
        yield
    finally:
        with contextlib.suppress(ImportError, AttributeError):
            from hypothesis.control import cleanup, current_build_context

            if currently_in_test_context():
                times = current_build_context().data.draw_times
                times["opdiff"] = times.get("opdiff", 0) + time.perf_counter() - started
                cleanup(lambda: times.pop("opdiff", None))
