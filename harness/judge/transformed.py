"""A model rewriter as a backend: the oracles run what it makes, so no runtime has a say."""

import operator
import re
from dataclasses import replace
from itertools import chain, repeat

import numpy as np
from onnx import ModelProto, checker

from opdiff.backends.client import Batch, Reply, Worker
from opdiff.backends.program import ProgramWorker
from opdiff.backends.spec import BackendSpec
from opdiff.backends.supervisor import Supervisor
from opdiff.core.case import Case, fed_inputs
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.expectation import Expectation, example_of
from opdiff.core.values import Value
from opdiff.core.verdict import Verdict
from opdiff.judge.compare import compare_outputs
from opdiff.judge.expected import Expected
from opdiff.operators.registry import load_plugins
from opdiff.oracles.spread import USUAL

# A tool numbers its nodes, which would make one fault look like many.
_NODE_NAMES = re.compile(r"(?<=Node)\([^)]*\)|\s*==> Context:.*", re.S)


def start_worker(spec: BackendSpec, started: Supervisor | None = None) -> Worker:
    load_plugins(spec.plugins)  # on a cluster's machine, nothing else has
    kind = _TransformWorker if spec.transform else ProgramWorker if spec.is_a_program else Worker
    return kind(spec, started)


class _TransformWorker(Worker):
    def run_many(self, cases: Batch, timeout: float) -> list[list[Reply]]:
        answered = zip(cases, super().run_many(cases, timeout), strict=False)
        return [
            [replace(self._evaluated(case, reply), past=reply.past) for reply in own]
            for (case, _), own in answered
        ]

    def _evaluated(self, case: Case, reply: Reply) -> Reply:
        if reply.status != "ran":
            return reply
        model = ModelProto.FromString(np.asarray(reply.outputs[0][0]).tobytes())
        try:
            return self._outputs(case, _fed_alike(case, model))
        except NoOracle as error:
            return Reply("unsupported", f"what it makes cannot be judged: {error}")
        except (InvalidCase, checker.ValidationError) as error:
            return Reply("error", f"it makes an invalid model: {_NODE_NAMES.sub('', str(error))}")

    def _outputs(self, case: Case, made: Case) -> Reply:
        """Replies with the old model's result if the new one allows it: they may round apart."""
        before, after = (Expected(each, self.facts.profile) for each in (case, made))
        _check_declared(case.model, made.model)
        rights = [list(map(example_of, run)) for run in before.outputs]
        if list(map(len, after.outputs)) != list(map(len, rights)):
            return Reply("ran", outputs=[list(map(example_of, run)) for run in after.outputs])
        for allowed in chain([after], after.widened(USUAL)):
            outputs = list(map(_nearest, allowed.outputs, rights, repeat(after.slots)))
            if all(map(operator.is_, chain(*outputs), chain(*rights))):
                break
        return Reply("ran", outputs=outputs)


def _nearest(
    allowed: list[Expectation], rights: list[Value], slots: list[int | None]
) -> list[Value]:
    verdicts = (result.verdict for result in compare_outputs(allowed, rights, slots))
    return [
        example_of(own) if verdict.is_finding and verdict is not Verdict.DISPUTED else right
        for own, right, verdict in zip(allowed, rights, verdicts, strict=True)
    ]


def _fed_alike(case: Case, model: ModelProto) -> Case:
    """A tool may drop an input that nothing reads, but may not ask for a new one."""
    names = [info.name for info in fed_inputs(case.model.graph)]
    wanted = [info.name for info in fed_inputs(model.graph)]
    if new := [name for name in wanted if name not in names]:
        raise InvalidCase(f"it has a new input {new[0]!r}")
    slots = list(map(names.index, wanted))
    return Case(model, tuple(tuple(run[slot] for slot in slots) for run in case.inputs))


def _check_declared(original: ModelProto, model: ModelProto) -> None:
    """What ONNX's checker passed must still pass. Its shape inference has bugs, so is left out."""
    try:
        checker.check_model(original)
    except checker.ValidationError:
        return
    checker.check_model(model)
