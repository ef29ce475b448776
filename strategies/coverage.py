"""What the generators reach, and what the installed onnx has beyond that."""

from onnx import defs

from opdiff.core.dtypes import dtype_name
from opdiff.operators.registry import Operator, operator_of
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
    names = ops or sorted({schema.name for schema in defs.get_all_schemas() if not schema.domain})
    missing = {op: [v for v in opsets_by_version(op) if _is_missing(op, v)] for op in names}
    return {op: versions for op, versions in missing.items() if versions}


def _is_missing(op: str, version: int) -> bool:
    return version not in operator_of(op).versions and not left_out(op, version)


def uncovered_note(ops: list[str] | None = None) -> str:
    """One line for the user, about these operators or all; empty if nothing is missing."""
    names = [f"{op}-{v}" for op, versions in uncovered(ops).items() for v in versions]
    return f"not covered, since onnx is newer than opdiff: {', '.join(names)}" if names else ""


def coverage_of(operator: Operator) -> dict[str, list[int] | list[str] | dict[int, list[str]]]:
    """What is generated of it, as `opdiff ops --json` has it."""
    by_version = {v: list(map(dtype_name, operator.dtypes(v))) for v in operator.versions}
    in_onnx = opsets_by_version(operator.id)
    return {
        "versions": list(by_version),
        "dtypes": sorted({name for names in by_version.values() for name in names}),
        "dtypes_by_version": by_version,
        "not_covered": [version for version in in_onnx if version not in by_version],
    }
