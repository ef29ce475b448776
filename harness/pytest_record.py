"""What the cases of the pytest test in hand have come to, for the plugin to act on."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from opdiff.core.backend_record import BackendRecord
from opdiff.core.verdict import Verdict
from opdiff.findings.gate import gate
from opdiff.findings.report import Plan, Report, Tally
from opdiff.reports.text import verdict_counts


@dataclass
class Record:
    # What did not fail it but belongs in pytest's summary, with how many cases each is about.
    remarks: Counter[str] = field(default_factory=Counter)
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    title: str = ""  # of a test of the suite

    def ending(self) -> tuple[Literal["skip", "xfail"], str] | None:
        """For a test that has raised nothing. It passes only if some case agrees."""
        if not self.verdicts or Verdict.AGREE in self.verdicts:
            return None
        counts = verdict_counts(self.verdicts)
        if any(verdict.is_judged for verdict in self.verdicts):
            return "xfail", f"no case agrees: {counts}"
        return "skip", f"no case could be judged: {counts}"


current = Record()


def take_record() -> Record:
    """The one so far. The next test gets a new one."""
    global current
    taken, current = current, Record()
    if taken.title:
        taken.remarks[f"{taken.title}: {verdict_counts(taken.verdicts)}"] = 0
    return taken


def session_failure(verdicts: Mapping[str, int]) -> str:
    """Why a pytest session whose tests had these verdicts fails, though none of them did."""
    report = empty_report(BackendRecord(name="the backend", version=""), strict=False)
    counts = {Verdict(name): count for name, count in verdicts.items()}
    reasons = {verdict: {f"they were {verdict}": count} for verdict, count in counts.items()}
    report.operators["all"] = Tally(verdicts=counts, reasons=reasons)
    return "; ".join(reason.text for reason in gate(report).reasons)


def empty_report(backend: BackendRecord, strict: bool) -> Report:
    """For the gate, since a test writes none."""
    report = Report.begin(backend, Plan(ops=[], strict=strict))
    report.finished = True
    return report
