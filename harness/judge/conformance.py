"""Tries each part of the protocol on a backend, with models that any kernel gets right."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, helper

from opdiff.backends.client import Reply, Worker
from opdiff.backends.messages import Breach
from opdiff.backends.worker.adapter import HARMLESS_OPERATORS, OFF, Optimization
from opdiff.core.case import Case
from opdiff.core.dtypes import onnx_code
from opdiff.core.errors import OpdiffError, one_line
from opdiff.core.values import Array, Value, type_text
from opdiff.judge.kernels import same

_NUMBERS = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


class Outcome(NamedTuple):
    part: str
    problem: str = ""
    is_optional: bool = False  # then the problem is only what it does not support


class _Unsupported(Exception):
    pass


class Conformance:
    def __init__(self, worker: Worker, timeout: float) -> None:
        self._worker, self._timeout = worker, timeout * worker.spec.slowdown
        self._op = HARMLESS_OPERATORS[0]

    def outcomes(self) -> Iterator[Outcome]:
        yield (first := self._tried("runs a model", self._find_a_kernel))
        if first.problem:
            return
        parts: dict[str, Callable[[], None]] = {
            "answers the requests of a frame in order": self._batch,
            "makes several runs on one session": lambda: self._echo(_NUMBERS, 2 * _NUMBERS),
            "answers for each level that it declares": self._levels,
            "carries a tensor of 8 MiB": lambda: self._echo(np.resize(_NUMBERS, 2**21)),
            "goes on after a model that it cannot load": self._broken_model,
            "says that an unknown operator is unsupported": self._unknown_operator,
            "carries a scalar": lambda: self._echo(np.array(3, np.float32)),
            "carries an empty tensor": lambda: self._echo(_NUMBERS[:0]),
            "carries int64": lambda: self._echo(_NUMBERS.astype(np.int64)),
            "carries uint8": lambda: self._echo(_NUMBERS.astype(np.uint8)),
            "carries float16": lambda: self._echo(_NUMBERS.astype(np.float16)),
            "carries strings": lambda: self._echo(np.array(['"é"\n', "", "字"], object)),
        }
        yield from (self._tried(*part) for part in parts.items())

    def _tried(self, part: str, attempt: Callable[[], None]) -> Outcome:
        try:
            attempt()
        except _Unsupported as error:
            return Outcome(part, one_line(error), is_optional=True)
        except OpdiffError as error:
            return Outcome(part, one_line(error.args[0], 400))
        return Outcome(part)

    def _case(self, *runs: Array, op: str = "") -> Case:
        x, y = (
            helper.make_tensor_value_info(n, onnx_code(runs[0].dtype), runs[0].shape) for n in "xy"
        )
        domain, _, name = (op or self._op).rpartition(".")
        node = helper.make_node(name, ["x"], ["y"], domain=domain)
        opsets = [helper.make_opsetid(*entry) for entry in ({domain: 1} | {"": 14}).items()]
        graph = helper.make_graph([node], "conformance", [x], [y])
        model = helper.make_model(graph, opset_imports=opsets, ir_version=7)
        return Case(model, tuple((each,) for each in runs))

    def _reply(self, case: Case) -> Reply:
        return self._worker.run(case, OFF, self._timeout)

    def _find_a_kernel(self) -> None:
        for self._op in HARMLESS_OPERATORS:
            if (reply := self._reply(self._case(_NUMBERS))).status == "ran":
                return self._echo(_NUMBERS)
        raise Breach(f"it runs none of {', '.join(HARMLESS_OPERATORS)} in float32: {reply}")

    def _echo(self, *runs: Array) -> None:
        case = self._case(*runs)
        _hold(self._reply(case), case)

    def _batch(self) -> None:
        cases = [self._case(_NUMBERS.ravel()[:count]) for count in range(1, 6)]
        replies = self._worker.run_many([(case, [OFF]) for case in cases], self._timeout)
        for (reply,), case in zip(replies, cases, strict=False):
            _hold(reply, case)

    def _levels(self) -> None:
        case, ways = self._case(_NUMBERS), [OFF, *map(Optimization, self._worker.facts.levels)]
        for reply in self._worker.run_many([(case, ways)], self._timeout)[0]:
            _hold(reply, case)

    def _broken_model(self) -> None:
        reply = self._reply(Case(ModelProto(ir_version=7), ((),)))
        if reply.status not in ("error", "unsupported"):
            raise Breach(f"an empty model needs an error for an answer, not: {reply}")
        self._echo(_NUMBERS)

    def _unknown_operator(self) -> None:
        reply = self._reply(self._case(_NUMBERS, op="com.example.Unheard"))
        if reply.status != "unsupported":
            raise Breach(f"it does not, so a missing kernel would be a finding: {reply}")


def _hold(reply: Reply, case: Case) -> None:
    if reply.status == "unsupported":
        raise _Unsupported(reply.cause)
    if reply.status != "ran":
        raise Breach(str(reply))
    for got, (given,) in zip(reply.outputs, case.inputs, strict=True):
        if len(got) != 1 or not same(got[0], given):
            shown = ", ".join(map(_shown, got)) or "nothing"
            raise Breach(f"it should hand back {_shown(given)}, but gives {shown}")


def _shown(value: Value) -> str:
    first = value.ravel()[:6].tolist() if isinstance(value, np.ndarray) else ""
    return f"{type_text(value)} {first}"
