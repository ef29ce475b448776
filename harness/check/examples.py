"""Reads a user's model for `fuzz --like`."""

import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from onnx import NodeProto

from opdiff.check.arguments import model_file, parse_dims
from opdiff.check.model import Model
from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.errors import OpdiffError
from opdiff.core.nodes import nested
from opdiff.core.values import Array, Value
from opdiff.operators import OpId
from opdiff.operators.registry import operator_of
from opdiff.operators.schemas import NEWEST_OPSET
from opdiff.oracles.evaluate import Evaluator, StandIn
from opdiff.strategies.graph.cuttings import Cutting
from opdiff.strategies.graph.patterns import patterns_in
from opdiff.strategies.like.examples import Example, examples_in, followed
from opdiff.strategies.model_inputs import InputMaker


class LikeModel(tempfile.TemporaryDirectory[str]):
    """Its folder holds the model's weights while they are needed."""

    def __init__(self, path: Path, dims: list[str]) -> None:
        super().__init__(prefix="opdiff-")
        self._dims, self._model = parse_dims(dims), Model(model_file(path), Path(self.name))
        used = {OpId.of(node) for node in nested(self._model.nodes)} - {"Constant"}
        self.ops: list[str] = sorted(op for op in used if operator_of(op).generate)
        self.unknown = sorted(used.difference(self.ops))
        if not self.ops:
            raise OpdiffError(f"nothing to test: opdiff knows none of the operators in {path}")

    def examples(self, stand_in: StandIn) -> dict[str, tuple[Example, ...]]:
        """Shapes are those that it has on made-up inputs."""
        return examples_in(*self._run(stand_in))

    def patterns(self, stand_in: StandIn, ops: Collection[str]) -> tuple[Cutting, ...]:
        """Those with one of these operators, if any are named."""
        operands = ((node, slots) for node, slots, _ in followed(*self._run(stand_in)))
        found = patterns_in(operands, {"": NEWEST_OPSET} | self._model.opsets)
        if not (wanted := tuple(each for each in found if not ops or each.ops & set(ops))):
            of = f" with {' or '.join(ops)}" * bool(ops)
            raise OpdiffError(f"{self._model.path}: no pattern of two nodes{of} can be cut from it")
        return wanted

    def _run(
        self, stand_in: StandIn
    ) -> tuple[list[NodeProto], dict[str, Array], Mapping[str, Value], Evaluator]:
        model = self._model
        feeds = InputMaker(model.flat, model.constants, self._dims, 0).inputs()
        evaluator = Evaluator(model.flat, PrecisionProfile(first_look=True), stand_in)
        return model.nodes, model.constants, feeds, evaluator
