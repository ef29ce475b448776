"""issue.md: a finding, ready to paste into the runtime's tracker."""

from opdiff.core.backend_record import BackendRecord
from opdiff.core.case import GRAPH
from opdiff.core.model_text import compact
from opdiff.core.trait import has_mistake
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
    Verdict.NOT_REFUSED: "An invalid case gives a value, and no error.",
    Verdict.REJECTED: "A valid model, whose result the ONNX specification gives, is refused.",
    Verdict.IMPRECISE: "The type can hold the result, but digits or range are lost on the way.",
    Verdict.DISPUTED: "The result goes against the text of the ONNX specification, though not "
    "against the rest of ONNX; or the text is silent, and the runtime is not consistent.",
}
_SPECIFICATION = "<https://onnx.ai/onnx/operators/onnx__{}.html>"
_MOST_LINES = 60
_MOST_SCRIPT = 40_000  # GitHub takes 65,536 characters in an issue


def issue_text(variant: Variant, backend: BackendRecord) -> str:
    """With the script if all of it fits on a page, and else with the model's text."""
    evidence, script = variant.evidence, variant.files.get("repro.py", b"").decode()
    ops = variant.ops if variant.op == GRAPH else [evidence.operator.rpartition("-")[0]]
    why = _MEANING[variant.symptom.verdict]
    if has_mistake(variant.trigger):
        why = why.replace("A valid model", "A mistaken case, which is worth an error,")
    why = code(variant.known.why) if variant.known else why
    links = ", ".join(_SPECIFICATION.format(op) for op in ops if "." not in op)
    versions = [str(backend), evidence.setting, *map(" ".join, backend.versions.items())]
    versions += [backend.cpu.name] if backend.cpu else []
    parts = [
        f"# {title(variant)}: {verdict_words(variant)}",
        f"{why} It needs {code(needs(variant))}." + f" See {links}." * bool(links),
        *_blame(variant),
        block("\n".join(evidence_lines(variant))),
        f"Found and shrunk by opdiff, on {code(', '.join(filter(None, versions)))}.",
    ]
    whole = "\n\n".join([*parts, block(script, "python")]) + "\n"
    if whole.count("\n") <= _MOST_LINES and len(script) <= _MOST_SCRIPT:
        return whole
    attached = "The attached `repro.py` runs this model, and exits 1 while the bug is there."
    return "\n\n".join([*parts, attached, block(compact(evidence.model))]) + "\n"


def _blame(variant: Variant) -> list[str]:
    if variant.blame is None or variant.blame.on == "kernel":
        return []
    way = f" Workaround: {code(variant.blame.workaround)}" if variant.blame.workaround else ""
    return [f"At fault: {code(blame_words(variant))}.{way}"]
