"""Checks a model from its file to its report."""

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from opdiff.check.cutting import Cutter
from opdiff.check.inputs import given_inputs
from opdiff.check.ledger import Ledger
from opdiff.check.model import Model
from opdiff.check.node_pass import NodePass
from opdiff.check.privacy import data_left
from opdiff.check.rewrite_pass import RewritePass
from opdiff.check.state import State
from opdiff.core.errors import InvalidCase, OpdiffError
from opdiff.core.files import write_atomically
from opdiff.core.folder import read_case
from opdiff.core.values import Feeds, type_text
from opdiff.findings.finding import Variant
from opdiff.findings.grouping import group
from opdiff.findings.report import ModelCheck, Place, Report
from opdiff.strategies.model_inputs import InputMaker

Progress = Callable[[str], None]


def inputs_for(
    model: Model, given: Sequence[str], dims: Mapping[str, int], record: ModelCheck, seed: int
) -> list[Feeds]:
    """The sets of inputs to check the model on, which it also notes in the record."""
    if given and dims:
        raise OpdiffError("--dim is for inputs that are made up, and --inputs gives them")
    if given:
        runs = given_inputs(given, model.proto.graph)
    else:
        runs = [InputMaker(model.flat, model.constants, dims, seed).inputs()]
    record.inputs = [f"{name} {type_text(value)}" for name, value in runs[0].items()]
    record.runs = len(runs)
    return runs


def check(
    model: Model, runs: Sequence[Feeds], cutter: Cutter, report: Report, progress: Progress
) -> None:
    """Fills in the report, with what there is so far if it is interrupted."""
    assert report.model
    ledger = Ledger()
    try:
        for feeds in runs:
            _check_once(State(model, feeds), cutter, ledger, report.model, progress)
    finally:
        report.operators, report.model.passed_over = ledger.tallies(), ledger.passed_over()
        report.model.unexplained += cutter.uncut
        for key, places in ledger.places.items():
            cutter.variants[key].cases = len(places)
        report.findings = group(cutter.variants[key] for key in ledger.places)
        for key, places in ledger.places.items():
            variant = cutter.variants[key]
            finding = next(f for f in report.findings if any(v is variant for v in f.variants))
            place = Place(finding=finding.id, nodes=places, data_left=_data_left(variant))
            report.model.places.append(place)


def _check_once(
    state: State, cutter: Cutter, ledger: Ledger, record: ModelCheck, progress: Progress
) -> None:
    model, started, n = state.model, time.monotonic(), state.model.node_count
    try:
        NodePass(state, cutter, ledger, lambda: progress(f"node {ledger.seen:,} of {n:,}")).run()
    except InvalidCase as error:
        raise _not_runnable(model, error, record.made_up) from None
    # Whole, it takes no longer than it did in parts, but for loading and optimizing it.
    timeout = cutter.runner.timeout * (2 + model.weights.size / 2e8) + time.monotonic() - started
    RewritePass(state, cutter, ledger, record, timeout).run(
        lambda done, count: progress(f"optimized, part {done + 1:,} of {count:,}")
    )


def _not_runnable(model: Model, error: InvalidCase, made_up: bool) -> OpdiffError:
    if problem := model.objection():
        return model.invalid(problem)
    advice = "; they were made up, so give --dim or --inputs" if made_up else ""
    return OpdiffError(f"{model.path}: not valid on these inputs: {error}{advice}")


def _data_left(variant: Variant) -> list[str]:
    """Read off the files themselves, as those are what gets posted."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in variant.files.items():
            write_atomically(Path(folder, name), content)
        return data_left(read_case(Path(folder), checked=False))
