"""`check_model`: what `opdiff check` does, for a team's own tests."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx import ModelProto

from opdiff.backends.spec import ONNXRUNTIME
from opdiff.check.run import Check, Request
from opdiff.core.errors import OpdiffError
from opdiff.findings.comparison import Comparison, Distance, NodeName
from opdiff.findings.gate import PASSED, gate
from opdiff.reports.check_text import result_text
from opdiff.reports.store import OTHER_SIDE, ReportFolder
from opdiff.settings import given_settings

AnyPath = str | os.PathLike[str]
Inputs = AnyPath | Mapping[str, Any]


@dataclass(frozen=True, repr=False)
class CheckResult:
    """True if it passed. It prints as the command's result does."""

    status: int  # the command's exit status
    reasons: list[str]  # why it did not pass
    nodes: int
    judged: int
    wrong_nodes: list[NodeName]
    optimizations: list[Distance]  # of each output with them on, from that with them off
    stored: list[Distance]  # of a test folder's outputs from the runtime's
    comparison: Comparison | None
    text: str

    @property
    def passed(self) -> bool:
        return self.status == PASSED

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.text


def check_model(
    model: AnyPath,
    inputs: Inputs | Sequence[Inputs] | None = None,
    *,
    against: AnyPath | None = None,
    tolerance: float | None = None,
    dims: Mapping[str, int] | None = None,
    samples: int = 1,
    seed: int = 0,
    partial: bool = False,
    backend: str = ONNXRUNTIME,
    python: AnyPath | None = None,
    cpu: str | None = None,
    provider: str | None = None,
    op_library: AnyPath | None = None,
    options: Mapping[str, object] | None = None,
    timeout: float = 10,
    known: Iterable[AnyPath] | AnyPath = (),
    strict: bool = False,
    out: AnyPath | None = None,
) -> CheckResult:
    """Judges every node of a model's file, and compares it with `against` if that is given.

    `inputs` is a mapping from names to arrays, a path, or a list of those. The other arguments
    mean what the command's options do. A report is written only if `out` names a folder.

    Raises OpdiffError if the model, the inputs or a backend cannot be used.
    """
    if isinstance(model, ModelProto) or isinstance(against, ModelProto):
        raise OpdiffError("check_model takes a model's path; save it first, with onnx.save")
    paths = {"python": python, "op_library": op_library}
    settings = given_settings(
        {name: os.fspath(path) for name, path in paths.items() if path is not None}
        | {"backend": backend, "provider": provider, "option": dict(options or {})}
        | {"cpu": cpu, "timeout": timeout, "strict": strict}
        | {"known": [known] if isinstance(known, str | os.PathLike) else list(known)}
    )
    listed = [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else inputs
    if listed is not None and not listed:
        raise OpdiffError("the list of samples is empty; leave it out to have inputs made up")
    request = Request(
        Path(model),
        settings.backend_spec,
        settings.plan(partial=partial),
        settings.known,
        [each if isinstance(each, Mapping) else os.fspath(each) for each in listed or ()],
        dims or {},
        samples,
        seed,
        None if against is None else os.fspath(against),
        tolerance,
    )
    (check := Check(request)).run()
    for report, name in ((check.report, ""), (check.other, OTHER_SIDE)):
        if report and out is not None:
            with ReportFolder(Path(out, name)) as folder:
                folder.write(report)
    report, decision = check.report, gate(check.report)
    record = report.model
    assert record
    failing = {finding.id for finding in decision.failing}
    groups = (nodes for place in record.places if place.finding in failing for nodes in place.nodes)
    return CheckResult(
        decision.status,
        [reason.text for reason in decision.reasons],
        report.totals.cases,
        report.totals.judged,
        [node for nodes in groups for node in nodes],
        record.optimizations,
        record.stored,
        record.comparison,
        result_text(report, check.other),
    )
