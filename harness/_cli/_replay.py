"""`opdiff replay`."""

import sys
from pathlib import Path
from typing import Any

from opdiff._settings import load_settings
from opdiff.core._errors import InvalidCase, NoOracle, OpdiffError, one_line
from opdiff.core._folder import read_case
from opdiff.core._values import type_text
from opdiff.core._verdict import Verdict
from opdiff.judge._transformed import start_worker
from opdiff.reports._store import folders_in
from opdiff.reports._text import blame_lines, blame_words, evidence_lines
from opdiff.search._known import load_known
from opdiff.search._session import Checked, Session


def run(paths: list[Path], verbose: bool, options: dict[str, Any]) -> int:
    settings = load_settings(options)
    folders = [folder for path in paths for folder in folders_in(path)]
    known = {} if settings.no_known else load_known(settings.known)
    judged = failed = broken = False
    with start_worker(settings.backend_spec) as worker:
        session = Session(worker, settings.timeout, known)
        for folder in folders:
            try:
                checked = session.check(read_case(folder))
            except NoOracle as error:
                print(one_line(f"{folder}: not judged: {error}", limit=2000))
                continue
            except OpdiffError as error:  # the other folders still deserve their line
                problem = (
                    f"{folder}: invalid case: {error}" if isinstance(error, InvalidCase) else error
                )
                print(f"opdiff: {one_line(problem, limit=2000)}", file=sys.stderr)
                broken = True
                continue
            verdict = checked.judgement.verdict
            judged |= verdict.is_judged
            failed |= verdict.fails(settings.strict) and not checked.variants[0].known
            print(one_line(f"{folder}: {_outcome(checked)}", limit=2000))
            for variant in checked.variants if verbose else ():
                lines = (*blame_lines(variant)[1:], *evidence_lines(variant))
                print("\n".join("  " + line for line in lines))
    if not judged and not broken:
        raise OpdiffError("no case could be judged")
    return 2 if broken else int(failed)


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
