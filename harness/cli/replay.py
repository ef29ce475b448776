"""`opdiff replay`."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from opdiff.campaign.session import Checked, Session
from opdiff.cli.conclusion import conclude
from opdiff.cli.signals import Interrupted, Signals
from opdiff.cli.starting import started_worker
from opdiff.core.errors import InvalidCase, NoOracle, OpdiffError, one_line
from opdiff.core.folder import read_case, read_history, read_session
from opdiff.core.trait import Trait
from opdiff.core.values import type_text
from opdiff.core.verdict import Symptom, Verdict
from opdiff.findings.finding import Finding, Key, Variant
from opdiff.findings.gate import gate
from opdiff.findings.grouping import group
from opdiff.findings.merge import add_variant
from opdiff.findings.report import Report, Tally
from opdiff.judge.expected import as_mistaken
from opdiff.reports import store
from opdiff.reports.layout import FINDING_FILE
from opdiff.reports.text import UNTESTED, blame_lines, blame_words, evidence_lines
from opdiff.settings import load_settings
from opdiff.triage.known import KnownFindings, load_known


def run(
    paths: list[Path], verbose: bool, out: Path | None, options: dict[str, Any], signals: Signals
) -> int:
    started, settings = time.monotonic(), load_settings(options)
    folders = {path: store.folders_in(path) for path in paths}
    invalid = settings.invalid or any(map(_is_mistaken, chain(*folders.values())))
    known = {} if settings.no_known else load_known(settings.known, invalid=invalid)
    plan = settings.plan(replayed=list(map(str, paths)), invalid=settings.invalid)
    report = Report.begin(settings.backend_spec.unstarted_record(), plan)
    replayer = _Replayer(report, _open_findings(paths, known), verbose)
    with store.ReportFolder(out) if out else contextlib.nullcontext() as destination:
        with (
            contextlib.suppress(Interrupted),
            started_worker(settings.backend_spec, signals) as worker,
            signals.interruptible(),
        ):
            report.backend, session = worker.record(), Session(worker, settings.timeout, known)
            for path, below in folders.items():
                replayer.replay(session, path, below)
            report.finished = True
        report.findings, report.seconds = replayer.findings(), time.monotonic() - started
        if destination:
            destination.write(report)
    return conclude(gate(report))


def _is_mistaken(folder: Path) -> bool:
    with contextlib.suppress(OpdiffError):  # which its own line will tell of
        return bool(read_session(folder).mistake)
    return False


def _open_findings(paths: list[Path], known: KnownFindings) -> dict[Path, Variant]:
    """The findings of the reports among the paths, but for those accepted since."""
    accepted = {_bug(f.op, v.symptom, v.trigger) for f in known.values() for v in f.variants}
    reports = {path: store.read_report(path) for path in filter(store.is_report, paths)}
    found = (item for pair in reports.items() for item in store.variants_by_folder(*pair).items())
    return {folder: v for folder, v in found if not v.known and _bug(*v.key[:3]) not in accepted}


def _bug(op: str, symptom: Symptom, trigger: Iterable[Trait]) -> object:
    return op, replace(symptom, makes_nan=None), frozenset(trigger)


class _Replayer:
    def __init__(self, report: Report, still_open: dict[Path, Variant], verbose: bool) -> None:
        self._report, self._still_open, self._verbose = report, still_open, verbose
        self._variants: dict[Key, Variant] = {}

    def findings(self) -> list[Finding]:
        """An open finding stays one until it has been judged again."""
        for variant in self._still_open.values():
            add_variant(self._variants, variant.model_copy(update={"carried": True, "cases": 0}))
        return group(self._variants.values())

    def replay(self, session: Session, path: Path, folders: list[Path]) -> None:
        not_done, unjudged = self._report.not_done, 0
        for folder in folders:
            try:
                if self._is_judged(session, folder):
                    self._still_open.pop(folder, None)
                else:
                    unjudged += 1
            except InvalidCase as error:
                advice = "; --invalid tests that it is refused" * (not self._report.plan.invalid)
                not_done.append(f"{folder}: invalid case: {error}{advice}")
            except OpdiffError as error:  # the other folders still deserve their line
                not_done.append(str(error))
        if not folders:
            print(one_line(f"{path}: no findings", limit=2000))
        elif unjudged == len(folders):
            not_done.append(f"{path}: no case could be judged")

    def _is_judged(self, session: Session, folder: Path) -> bool:
        stored = store.read_finding(folder).variant if (folder / FINDING_FILE).exists() else None
        # What `check` cuts out at a node that ONNX does not know would not pass ONNX's checker.
        is_invalid = self._report.plan.invalid
        case = read_case(folder, checked=not (stored or is_invalid))
        case = as_mistaken(case, session.runner.profile) if is_invalid else case
        try:
            checked = session.replay(case, read_history(folder), stored)
        except NoOracle as error:
            print(one_line(f"{folder}: not judged: {error}", limit=2000))
            return False
        verdict = checked.judgement.verdict
        tally = self._report.operators.setdefault(checked.judgement.expected.op, Tally())
        tally.count(verdict, 0, "", checked.judgement.message)
        print(one_line(f"{folder}: {_outcome(checked)}", limit=2000))
        for variant in checked.variants:
            variant.cases, variant.untested = 1, int(not checked.is_tested)
            add_variant(self._variants, variant)
            lines = (*blame_lines(variant)[1:], *evidence_lines(variant)) if self._verbose else ()
            print("".join(f"  {line}\n" for line in lines), end="")
        return verdict.is_judged


def _outcome(checked: Checked) -> str:
    judgement = checked.judgement
    comparison, words = judgement.comparison, [str(judgement.verdict)]
    if judgement.symptom.optimized:
        words.append("with optimizations on")
    if checked.variants and checked.variants[0].known:
        name = checked.variants[0].known.name
        words.append(f"(known: {name}{UNTESTED * (not checked.is_tested)})")
    detail = judgement.symptom.error or judgement.message
    if comparison and judgement.verdict in (Verdict.WRONG_SHAPE, Verdict.WRONG_TYPE):
        detail = f"expected {type_text(comparison.expected)}, got {type_text(judgement.got)}"
    elif comparison and comparison.differs is not None:
        detail = f"{comparison.differs.sum()} of {comparison.differs.size} elements differ"
    blamed = checked.variants and blame_words(checked.variants[0])
    return " ".join(words) + f": {detail}" * bool(detail) + f"; at fault: {blamed}" * bool(blamed)
