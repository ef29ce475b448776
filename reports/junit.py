"""junit.xml: a test for each operator, each finding, and each other reason that the gate has."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from opdiff.core.errors import one_line
from opdiff.core.verdict import Verdict
from opdiff.findings.gate import NOT_DONE, WRONG, gate
from opdiff.findings.report import Report
from opdiff.reports.text import (
    description,
    failure_text,
    fixed_line,
    replay_in,
    summary_line,
    verdict_counts,
)

_OUTCOMES = {WRONG: "failure", NOT_DONE: "error"}


def junit_xml(report: Report, folder: Path) -> str:
    root, decision = Element("testsuites", name="opdiff"), gate(report)
    suite = SubElement(root, "testsuite", name=one_line(f"opdiff: {report.backend}"))

    def add(op: str, name: str, outcome: str = "", message: str = "", text: str = "") -> Element:
        case = SubElement(
            suite, "testcase", classname=one_line(f"opdiff.{op}"), name=one_line(name)
        )
        if outcome:
            lines = (
                one_line(line, 5000) if not line.isprintable() else line
                for line in text.split("\n")
            )
            SubElement(case, outcome, message=one_line(message)).text = "\n".join(lines)
        return case

    for op, tally in report.operators.items():
        why = "no case agrees" if tally.judged else "no case could be judged"
        case = add(op, op, "" if Verdict.AGREE in tally.verdicts else "skipped", why)
        case.set("time", f"{tally.seconds:.2f}")
        SubElement(case, "system-out").text = verdict_counts(tally.verdicts)
    outcomes = {r.finding.id: _OUTCOMES[r.status] for r in decision.reasons if r.finding}
    for finding in report.findings:
        head = finding.variants[0]
        replay = replay_in(report, folder, finding)
        text = "" if finding.is_only_replayed else f"{failure_text(head, report.backend)}\n\n"
        text += f"replay: {replay}"
        if finding.id in outcomes:
            add(head.op, finding.id, outcomes[finding.id], description(finding), text)
        else:
            add(head.op, finding.id, "skipped", summary_line(finding), text)
    for fixed in () if report.plan.strict else report.fixed:
        add(fixed.op, fixed_line(fixed))
    for reason in decision.others:
        add(reason.about, reason.text, _OUTCOMES[reason.status], reason.text, reason.detail)

    for element in (root, suite):
        element.set("tests", str(len(suite)))
        element.set("time", f"{report.seconds:.2f}")
        for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(name, str(len(suite.findall(f"testcase/{tag}"))))
    suite.set("timestamp", one_line(report.started))
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, encoding="unicode") + "\n"
