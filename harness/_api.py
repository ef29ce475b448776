"""`assert_agrees`, and the sessions that it shares with the pytest suite."""

import atexit
import contextlib
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hypothesis import currently_in_test_context

from opdiff.backends._spec import ONNXRUNTIME, BackendSpec
from opdiff.core._case import Case
from opdiff.core._errors import OpdiffError
from opdiff.core._files import write_atomically
from opdiff.core._finding import Finding, Variant
from opdiff.core._verdict import Verdict
from opdiff.judge._transformed import start_worker
from opdiff.reports._layout import finding_files
from opdiff.reports._text import failure_text, replay_command, summary_line
from opdiff.search._grouping import group
from opdiff.search._known import load_known
from opdiff.search._session import Session

FINDINGS_FOLDER = Path(".opdiff")
# What did not fail a test but belongs in pytest's summary, with how many cases each line is about.
remarks: Counter[str] = Counter()


@dataclass(frozen=True)
class Terms:
    """Everything that decides whether a case passes."""

    backend: BackendSpec
    timeout: float
    known: tuple[Path, ...] | None  # None for no known findings at all
    strict: bool


def assert_agrees(
    case: Case,
    backend: str = ONNXRUNTIME,
    *,
    python: str | os.PathLike[str] | None = None,
    provider: str | None = None,
    provider_library: str | os.PathLike[str] | None = None,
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
        transform=transform,
    )
    terms = Terms(spec, timeout, None if no_known else tuple(map(Path, folders)), strict)
    with _off_hypothesis_clock():
        verdict, failure = check(case, terms)
    if failure:
        raise AssertionError(failure)
    return verdict.value


@cache
def session_for(terms: Terms) -> Session:
    """One worker serves all of a process's tests."""
    known = {} if terms.known is None else load_known(terms.known)
    worker = start_worker(terms.backend)
    atexit.register(worker.close)
    return Session(worker, terms.timeout, known)


def check(case: Case, terms: Terms) -> tuple[Verdict, str | None]:
    """The verdict, and the text of the failure if it should fail a test."""
    checked = session_for(terms).check(case)
    for variant in checked.variants:
        (finding,) = group([variant])
        if finding.fails(terms.strict):
            return checked.judgement.verdict, _failure(finding, variant, terms)
        remarks[summary_line(finding)] += 1
    return checked.judgement.verdict, None


def _failure(finding: Finding, variant: Variant, terms: Terms) -> str:
    backend = session_for(terms).trials.worker.record()
    try:
        write_atomically(FINDINGS_FOLDER / ".gitignore", b"*\n")
        for name, content in finding_files(finding, variant, backend).items():
            write_atomically(FINDINGS_FOLDER / finding.path / name, content)
    except OpdiffError as error:  # the failure itself matters more
        return f"{failure_text(variant, backend)}\n\nnot saved: {error}"
    command = replay_command(FINDINGS_FOLDER / finding.path, variant, backend)
    return f"{failure_text(variant, backend)}\n\nreplay: {command}"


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
