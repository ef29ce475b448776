"""issue.md: a finding, ready to paste into the runtime's tracker."""

from opdiff.core.backend_record import BackendRecord
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Variant
from opdiff.reports.markdown import block, code
from opdiff.reports.text import blame_words, evidence_lines, needs, title, verdict_words

_MEANING = {
    Verdict.CRASH: "A valid model ends the process.",
    Verdict.HANG: "A valid model does not finish.",
    Verdict.WRONG_VALUE: "The result is not what the ONNX specification gives.",
    Verdict.WRONG_SHAPE: "The output's shape is not what the ONNX specification gives.",
    Verdict.WRONG_TYPE: "The output's type is not what the model declares.",
    Verdict.REJECTED: "A valid model, whose result the ONNX specification gives, is refused.",
    Verdict.IMPRECISE: "The type can hold the result, but digits or range are lost on the way.",
    Verdict.DISPUTED: "The result goes against the text of the ONNX specification, "
    "though it agrees with ONNX's own shape inference.",
}
_SPECIFICATION = "<https://onnx.ai/onnx/operators/onnx__{}.html>"
# GitHub takes 65,536 characters in an issue.
_MOST_SCRIPT = 40_000


def issue_text(variant: Variant, backend: BackendRecord) -> str:
    evidence, script = variant.evidence, variant.files.get("repro.py", b"").decode()
    setting = f", {code(evidence.setting)}" if evidence.setting else ""
    parts = [
        f"# {title(variant)}: {verdict_words(variant)}",
        f"{_MEANING[variant.symptom.verdict]} Seen on {code(str(backend))}{setting}.",
        f"It needs: {code(needs(variant))}",
        *_blame(variant),
        block("\n".join(evidence_lines(variant))),
        "Specification: " + ", ".join(map(_SPECIFICATION.format, variant.ops or [variant.op])),
        "## To reproduce",
        block(evidence.model),
    ]
    if len(script) <= _MOST_SCRIPT:
        parts += [
            "<details><summary>repro.py: needs NumPy, onnx and the runtime, "
            "and exits 1 while the bug is there</summary>",
            block(script, "python"),
            "</details>",
        ]
    else:
        parts.append("Run the attached `repro.py`, which exits 1 while the bug is there.")
    return "\n\n".join([*parts, "Found and shrunk by opdiff."]) + "\n"


def _blame(variant: Variant) -> list[str]:
    if variant.blame is None or variant.blame.on == "kernel":
        return []
    way = f" Workaround: {code(variant.blame.workaround)}" if variant.blame.workaround else ""
    return [f"At fault: {code(blame_words(variant))}.{way}"]
