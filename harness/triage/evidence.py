"""Turns a judged failure into a variant: what the reader sees, and the files of its folder."""

from dataclasses import replace

import numpy as np
from onnx import numpy_helper

from opdiff.backends.repro import repro_script
from opdiff.backends.worker.adapter import ALL
from opdiff.core.case import NO_HISTORY, History, fed_inputs
from opdiff.core.dtypes import dtype_name
from opdiff.core.errors import one_line
from opdiff.core.expectation import example_of, unspecified_elements
from opdiff.core.folder import folder_files
from opdiff.core.model_text import node_lines, outline_text
from opdiff.core.nodes import working_nodes
from opdiff.core.values import Array, Value, element_texts, tensors_in, type_text, value_text
from opdiff.core.verdict import Blame, Verdict
from opdiff.findings.finding import Cells, Evidence, Shown, Status, Variant, in_order
from opdiff.judge.blame import blame
from opdiff.judge.expected import Expected
from opdiff.judge.judge import Judgement
from opdiff.judge.kernels import same
from opdiff.judge.runner import Runner
from opdiff.operators import OpId
from opdiff.triage.drawings import drawings
from opdiff.triage.magnified import magnified, wrong_values
from opdiff.triage.trigger import Trigger

_MOST_CELLS = 128
_HEAT_STRETCHES = 512
_MOST_MODEL_TEXT = 20_000


def make_variant(
    failure: Judgement,
    runner: Runner,
    trigger: Trigger,
    status: Status = "new",
    *,
    history: History = NO_HISTORY,
    blamed: Blame | None = None,
) -> Variant:
    expected, worker = failure.expected, runner.worker
    evidence = evidence_of(failure, worker.facts.provider, bool(worker.facts.levels))
    if status != "known" and failure.verdict is Verdict.WRONG_VALUE:
        evidence.varies = status == "flaky" or not same(failure.got, runner.judge(expected).got)
        larger = [] if evidence.varies else magnified(failure, runner)
        evidence.magnified = list(map(wrong_values, larger))
    if status != "flaky":
        blamed = blamed or blame(failure, runner)
        evidence.before, evidence.after = drawings(failure, worker, runner.usual_wait)
    evidence.notes += _history_notes(history)
    if others := trigger.other_versions:
        listed = ", ".join(map(str, others))
        evidence.notes.append(f"also fails in version{'s' * (len(others) > 1)} {listed}")
    if expected.no_oracle:
        note = f"there is {expected.no_oracle}, so what it gives unoptimized is expected"
        evidence.notes.append(one_line(note))
    is_transformed = worker.spec.transform and failure.verdict is not Verdict.HANG and not history
    if is_transformed and (made := worker.rewritten(expected.case.model, ALL, runner.usual_wait)):
        lines = "; ".join(line.strip() for line in node_lines(made))
        evidence.notes.append(one_line(f"it makes: {lines or 'no nodes'}", limit=2000))
    rights = [list(map(example_of, run)) for run in expected.outputs]
    files = folder_files(expected.case, rights, history)
    reproducer = expected.case, expected.outputs, expected.slots, failure.symptom
    got = failure.output, failure.got
    files["repro.py"] = repro_script(*reproducer, got, worker, runner.timeout, history).encode()
    names = blamed.optimizers if blamed and expected.is_graph else []
    families = "+".join(dict.fromkeys(worker.optimizers.get(name, name) for name in names))
    tensors = tensors_in([*(value for step in expected.steps for value in step.inputs), *rights[0]])
    return Variant(
        op=expected.op,
        ops=_operators(expected) if expected.is_graph else [],
        stage=failure.stage,
        blame=blamed,
        version=0 if expected.is_graph else expected.steps[0].schema.version,
        dtype=next((dtype_name(tensor.dtype) for tensor in tensors), ""),
        symptom=replace(failure.symptom, optimizer=families),
        trigger=in_order(trigger.traits - trigger.conditions) + in_order(trigger.conditions),
        conditions=in_order(trigger.conditions),
        traits=[] if status == "known" else in_order(expected.traits),
        status=status,
        size=expected.size,
        evidence=evidence,
        files=files,
    )


def _operators(expected: Expected) -> list[str]:
    """The operators of a graph. Its steps lack those with no oracle."""
    stepped = [step.node for step in expected.steps]
    nodes = working_nodes(expected.case.model) if expected.no_oracle else stepped
    return list(dict.fromkeys(map(OpId.of, nodes)))


def _history_notes(history: History) -> list[str]:
    count = len(history.before)
    parts = [f"the {count} case{'s' * (count != 1)} in ran_before/"] if count else []
    parts += [f"this case, up to {history.tries:,} times"] if history.tries > 1 else []
    return [f"to bring it back, one process runs {', and then '.join(parts)}"] * bool(parts)


def evidence_of(failure: Judgement, provider: str = "", has_optimizer: bool = False) -> Evidence:
    case, outputs = failure.expected.case, failure.expected.outputs[failure.run]
    graph = case.model.graph
    setting = [provider.removesuffix("ExecutionProvider")] if provider else []
    if has_optimizer:
        setting.append(f"optimizations {'on' if failure.symptom.optimized else 'off'}")
    if case.threads > 1:
        setting.append(f"{case.threads} threads")

    inputs = [
        _shown(info.name + (f" (run {run + 1})" if len(case.inputs) > 1 else ""), value)
        for run, values in enumerate(case.inputs)
        for info, value in zip(fed_inputs(graph), values, strict=True)
    ]
    inputs += [_shown(f"{t.name} (constant)", numpy_helper.to_array(t)) for t in graph.initializer]

    comparison = failure.comparison
    which = f" {graph.output[failure.output].name}" if len(graph.output) > 1 else ""
    which += f" (run {failure.run + 1})" if len(case.inputs) > 1 else ""
    expected = comparison.expected if comparison else example_of(outputs[0])
    free = unspecified_elements(outputs[failure.output])
    if comparison and comparison.bound is not None:
        free = np.isinf(comparison.bound)
    first = int(comparison.differs.argmax()) if comparison and comparison.differs is not None else 0
    results = [] if expected is None else [_shown("expected" + which, expected, free, first)]
    notes = [one_line(failure.message, limit=1000)] if failure.message else []
    cells = None
    if failure.verdict is Verdict.NOT_REFUSED:
        results.append(_shown("returned", failure.got))
    elif failure.expected.broken_rule:
        notes.append(one_line(f"must be refused: {failure.expected.broken_rule}"))
    if comparison:
        results.append(_shown("got" + which, failure.got, focus=first))
        if comparison.differs is not None:
            got = np.asarray(failure.got)
            cells = cells_of(np.asarray(expected), got, comparison.differs)
            notes.append(comparison.first_error(got))
    versioned = [f"{step.op}-{step.schema.version}" for step in failure.expected.steps[:1]]
    operators = _operators(failure.expected) if failure.expected.is_graph else versioned
    return Evidence(
        operator=", ".join(operators),
        setting=", ".join(setting),
        nodes=node_lines(case.model),
        model=outline_text(case.model)[:_MOST_MODEL_TEXT],
        inputs=inputs,
        results=results,
        notes=notes,
        cells=cells,
        partly_unspecified=free is not None and bool(free.any()),
    )


def _shown(name: str, value: Value, hidden: Array | None = None, focus: int = 0) -> Shown:
    text = value_text(value, hidden=hidden, focus=focus)
    return Shown(name=name, type=type_text(value), text=text)


def cells_of(expected: Array, got: Array, differs: Array) -> Cells:
    flat = differs.ravel()
    large = flat.size > _MOST_CELLS
    start = max(min(int(flat.argmax()) - 8, flat.size - 32), 0) if large else 0
    window = slice(start, start + 32 if large else None)
    stretches = np.array_split(flat, min(flat.size, _HEAT_STRETCHES)) if large else []
    return Cells(
        shape=list(expected.shape),
        start=start,
        expected=element_texts(expected.ravel()[window]),
        got=element_texts(got.ravel()[window]),
        differs=flat[window].tolist(),
        total_differing=int(flat.sum()),
        heat=[float(f"{stretch.mean():.2g}") for stretch in stretches],
    )
