"""Checks a model from its file to its report, and compares it with another side if asked."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from opdiff.backends.spec import BackendSpec
from opdiff.check.arguments import model_file, other_side
from opdiff.check.comparing import Comparer
from opdiff.check.cutting import Cutter
from opdiff.check.inputs import given_samples
from opdiff.check.model import Model
from opdiff.check.samples import Sample, completed, for_another, lacking, paired
from opdiff.check.side import Side
from opdiff.core.case import fed_inputs
from opdiff.core.errors import OpdiffError
from opdiff.core.folder import data_sets_in
from opdiff.core.values import type_text
from opdiff.findings.comparison import Comparison
from opdiff.findings.gate import WRONG, gate
from opdiff.findings.report import ModelCheck, Plan, Report
from opdiff.judge.runner import Runner
from opdiff.judge.transformed import start_worker
from opdiff.triage.known import KnownFindings, load_known

# A runtime holds the weights, their packed form, and at times a rewritten copy.
_COPIES_OF_THE_WEIGHTS = 4
Guard = Callable[[], contextlib.AbstractContextManager[None]]


@dataclass(frozen=True)
class Request:
    path: Path
    spec: BackendSpec
    plan: Plan
    known: Sequence[Path] | None  # the user's folders; None leaves out the shipped findings too
    inputs: Sequence[str | Mapping[str, Any]] = ()
    dims: Mapping[str, int] = field(default_factory=dict)
    samples: int = 1
    seed: int = 0
    against: str | None = None
    tolerance: float | None = None


class Check:
    """Its reports hold what there is so far, whenever it ends."""

    def __init__(self, request: Request) -> None:
        if request.tolerance is not None and not (request.against and request.tolerance >= 0):
            raise OpdiffError(
                "--tolerance takes a relative error such as 0.05, and needs --against"
            )
        if request.samples < 1:
            raise OpdiffError("--samples must be at least 1")
        load_known(request.known or (), ops=())  # a slip shows at once; the shipped ones can wait
        self._request, self._file = request, model_file(request.path)
        self.report, self.other = self._begun(self._file, request.spec), None
        self.nodes, self.notes = 0, list[str]()  # known once it has started
        self.stage, self.share = "starting", 0.0
        if request.against is not None:
            self._other_file, self._other_spec = other_side(
                request.against, self._file, request.spec
            )
            self.other = self._begun(self._other_file, self._other_spec)

    def _known(self) -> KnownFindings:
        return {} if self._request.known is None else load_known(self._request.known)

    def _begun(self, file: Path, spec: BackendSpec) -> Report:
        report = Report.begin(spec.unstarted_record(), self._request.plan, self._request.seed)
        report.model = ModelCheck(path=str(file), inputs=[], runs=0, made_up=False)
        return report

    def run(
        self, started: Guard = contextlib.nullcontext, guard: Guard = contextlib.nullcontext
    ) -> None:
        """All work but cleaning up is done within `guard`, and the judging within `started` too."""
        began = time.monotonic()
        with contextlib.ExitStack() as stack:
            stack.callback(self._conclude, began)
            with guard():
                model = self._opened(self._file, stack)
                samples = self._samples(model)
                sides = [self._side(model, self._request.spec, self.report, stack)]
                if self.other:
                    sides.append(self._other_side(model, self.other, stack))
            with started(), guard():
                try:
                    for number, sample in enumerate(samples):
                        self._check(sample, sides, number, len(samples))
                    self.report.finished = True
                except OpdiffError as error:
                    self.report.not_done.append(str(error))
        # What was found until then still counts.
        if self.report.not_done and gate(self.report).status != WRONG:
            raise OpdiffError(self.report.not_done[0])

    def _opened(self, file: Path, stack: contextlib.ExitStack) -> Model:
        return Model(file, Path(stack.enter_context(TemporaryDirectory(prefix="opdiff-"))))

    def _samples(self, model: Model) -> list[Sample]:
        request, record = self._request, self.report.model
        assert record
        is_a_test = not (request.inputs or request.dims) and data_sets_in(request.path)
        given = given_samples(
            [str(request.path)] if is_a_test else request.inputs, model.proto.graph
        )
        samples = completed(model, given, request.dims, request.samples, request.seed)
        record.inputs = [f"{name} {type_text(value)}" for name, value in samples[0].feeds.items()]
        record.runs, record.made_up, self.nodes = len(samples), not given, model.node_count
        record.made_up_inputs = list(dict.fromkeys(n for s in given for n in lacking(model, s)))
        return samples

    def _side(
        self, model: Model, spec: BackendSpec, report: Report, stack: contextlib.ExitStack
    ) -> Side:
        memory = spec.memory + _COPIES_OF_THE_WEIGHTS * model.weights.size
        worker = stack.enter_context(start_worker(replace(spec, memory=memory)))
        report.backend, self.notes = worker.record(), [*self.notes, *worker.notes]
        runner = Runner(worker, report.plan.timeout + model.weights.largest / 1e7)
        side = Side(model, Cutter(runner, self._known), report)
        stack.callback(side.finish)
        return side

    def _other_side(self, model: Model, report: Report, stack: contextlib.ExitStack) -> Side:
        record, of_models = self.report.model, self._other_spec is self._request.spec
        assert record
        other = self._opened(self._other_file, stack) if of_models else model
        if not paired(model.flat.graph.output, other.flat.graph.output):
            raise OpdiffError(f"no output of {other.path} can be paired with one of {model.path}")
        side = self._side(other, self._other_spec, report, stack)
        assert report.model
        report.model.inputs, report.model.runs = record.inputs, record.runs
        against = str(other.path if of_models else report.backend)
        if against == str(self.report.backend):  # another build of the same release
            against = f"{against} of {self._request.against}"
        record.comparison = Comparison(against=against, of_models=of_models)
        return side

    def _check(self, sample: Sample, sides: list[Side], number: int, count: int) -> None:
        def progress(place: int, stage: str, share: float) -> None:
            within = [f"sample {number + 1} of {count}"] * (count > 1) + ["the other side"] * place
            self.stage = ", ".join([*within, stage])
            self.share = (number + (place + share) / len(sides)) / count

        ours = sides[0].check(sample, partial(progress, 0))
        if self.other and self.report.model and (record := self.report.model.comparison):
            mine, other = (side.model.flat.graph for side in sides)
            inputs = paired(fed_inputs(mine), fed_inputs(other))
            theirs = sides[1].check(
                for_another(sides[1].model, sample, inputs), partial(progress, 1)
            )
            outputs = paired(mine.output, other.output)
            Comparer(ours, theirs, inputs, outputs).add_to(record, self._request.tolerance)
            lone = (info.name for info in mine.output if info.name not in outputs)
            record.not_done += (f"the output {name!r} is not in the other model" for name in lone)
            for run, who in ((ours, self.report.backend), (theirs, record.against)):
                record.not_done += [] if run.outputs else [f"{who} gives no outputs to compare"]

    def _conclude(self, began: float) -> None:
        self.report.seconds = time.monotonic() - began
        if self.other and self.report.model and (record := self.report.model.comparison):
            self.other.seconds, self.other.finished = self.report.seconds, self.report.finished
            for reason in gate(self.other).reasons if self.other.finished else ():
                texts = record.other_wrong if reason.status == WRONG else record.not_done
                texts.append(f"on the other side, {record.against}: {reason.text}")
