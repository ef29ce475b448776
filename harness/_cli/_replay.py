"""`opdiff replay`."""

import contextlib
import time
from pathlib import Path
from typing import Any

from opdiff._cli._conclusion import conclude
from opdiff._cli._signals import Interrupted, Signals
from opdiff._cli._starting import started_worker, unstarted_record
from opdiff._settings import load_settings
from opdiff.core._errors import InvalidCase, NoOracle, OpdiffError, one_line
from opdiff.core._finding import GRAPH, Key, Variant
from opdiff.core._folder import read_case, read_history
from opdiff.core._report import Report, Tally
from opdiff.core._values import type_text
from opdiff.core._verdict import Verdict
from opdiff.findings.gate import gate
from opdiff.reports._layout import FINDING_FILE
from opdiff.reports._store import ReportFolder, folders_in, is_report, read_finding
from opdiff.reports._text import blame_lines, blame_words, evidence_lines
from opdiff.search._grouping import group
from opdiff.search._known import load_known
from opdiff.search._merge import add_variant
from opdiff.search._session import Checked, Session


def run(
    paths: list[Path], verbose: bool, out: Path | None, options: dict[str, Any], signals: Signals
) -> int:
    started, settings = time.monotonic(), load_settings(options)
    folders = {path: folders_in(path) for path in paths}
    known = {} if settings.no_known else load_known(settings.known)
    plan = settings.plan(replayed=list(map(str, paths)))
    report = Report.begin(unstarted_record(settings.backend_spec), plan)
    with ReportFolder(out) if out else contextlib.nullcontext() as destination:
        with (
            contextlib.suppress(Interrupted),
            started_worker(settings.backend_spec, signals) as worker,
            signals.interruptible(),
        ):
            report.backend = worker.record()
            replayer = _Replayer(Session(worker, settings.timeout, known), report, verbose)
            try:
                for path, below in folders.items():
                    replayer.replay(path, below)
            finally:
                report.findings = group(replayer.variants.values())
            report.finished = True
        report.seconds = time.monotonic() - started
        if destination:
            destination.write(report)
    return conclude(gate(report))


class _Replayer:
    def __init__(self, session: Session, report: Report, verbose: bool) -> None:
        self._session, self._report, self._verbose = session, report, verbose
        self.variants: dict[Key, Variant] = {}

    def replay(self, path: Path, folders: list[Path]) -> None:
        """Some case under each path must be judged, and so must each open finding of a report."""
        not_done, unjudged = self._report.not_done, 0
        for folder in folders:
            try:
                stored = read_finding(folder).variant if (folder / FINDING_FILE).exists() else None
                if not self._is_judged(folder, stored):
                    unjudged += 1
                    if is_report(path) and stored and not stored.known:
                        not_done.append(f"{folder}: this open finding could not be judged")
            except InvalidCase as error:
                not_done.append(f"{folder}: invalid case: {error}")
            except OpdiffError as error:  # the other folders still deserve their line
                not_done.append(str(error))
        if not folders:
            print(one_line(f"{path}: no findings", limit=2000))
        elif unjudged == len(folders):
            not_done.append(f"{path}: no case could be judged")

    def _is_judged(self, folder: Path, stored: Variant | None) -> bool:
        # What `check` cuts out at a node that ONNX does not know would not pass ONNX's checker.
        case = read_case(folder, checked=stored is None)
        try:
            checked = self._session.replay(case, read_history(folder), stored)
        except NoOracle as error:
            print(one_line(f"{folder}: not judged: {error}", limit=2000))
            return False
        verdict = checked.judgement.verdict
        ops = {step.node.op_type for step in checked.judgement.question.evaluations[0].steps}
        tally = self._report.operators.setdefault(ops.pop() if len(ops) == 1 else GRAPH, Tally())
        tally.count(verdict, 0, "", checked.judgement.message)
        print(one_line(f"{folder}: {_outcome(checked)}", limit=2000))
        for variant in checked.variants:
            variant.cases = 1
            add_variant(self.variants, variant)
            lines = (*blame_lines(variant)[1:], *evidence_lines(variant)) if self._verbose else ()
            print("".join(f"  {line}\n" for line in lines), end="")
        return verdict.is_judged


def _outcome(checked: Checked) -> str:
    judgement = checked.judgement
    comparison, words = judgement.comparison, [str(judgement.verdict)]
    if judgement.symptom.optimized:
        words.append("with optimizations on")
    if checked.variants and checked.variants[0].known:
        words.append(f"(known: {checked.variants[0].known.name})")
    detail = judgement.symptom.error or judgement.message
    if comparison and judgement.verdict in (Verdict.WRONG_SHAPE, Verdict.WRONG_TYPE):
        detail = f"expected {type_text(comparison.expected)}, got {type_text(judgement.got)}"
    elif comparison and comparison.differs is not None:
        detail = f"{comparison.differs.sum()} of {comparison.differs.size} elements differ"
    blamed = checked.variants and blame_words(checked.variants[0])
    return " ".join(words) + f": {detail}" * bool(detail) + f"; at fault: {blamed}" * bool(blamed)
