"""What the installed onnx has that no generator reaches."""

from onnx import defs

from opdiff.operators.registry import operator_of
from opdiff.operators.schemas import FIRST_COMMON_OPSET, opsets_by_version, schema_of


def left_out(op: str, version: int) -> str | None:
    """Why a version is not generated, if that is on purpose."""
    if not operator_of(op).id.domain and opsets_by_version(op)[version][-1] < FIRST_COMMON_OPSET:
        return f"replaced by opset {FIRST_COMMON_OPSET}, at which runtimes begin"
    if schema_of(op, version).deprecated:
        return "deprecated, so ONNX's checker refuses it"
    return None


def uncovered(ops: list[str] | None = None) -> dict[str, list[int]]:
    """The versions, by operator, that came after the onnx which opdiff was written from."""
    found = {}
    for op in ops or sorted(
        {schema.name for schema in defs.get_all_schemas() if not schema.domain}
    ):
        covered = operator_of(op).versions
        if missing := [
            v for v in opsets_by_version(op) if v not in covered and not left_out(op, v)
        ]:
            found[op] = missing
    return found


def uncovered_note(ops: list[str] | None = None) -> str:
    """One line for the user, about these operators or all; empty if nothing is missing."""
    names = [f"{op}-{v}" for op, versions in uncovered(ops).items() for v in versions]
    return f"not covered, since onnx is newer than opdiff: {', '.join(names)}" if names else ""
