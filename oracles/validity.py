"""What ONNX's checker would say of a node, or of a model."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, ValueInfoProto

from opdiff.core.case import Case, fed_inputs
from opdiff.core.dtypes import DType, dtype_name
from opdiff.core.folder import check_fits
from opdiff.core.nodes import subgraphs
from opdiff.operators import Step, require
from opdiff.operators.schemas import Schema

# How a schema writes the type of each value that is no tensor.
_WRAPPERS: dict[object, str] = {list: "seq", dict: "map", type(None): "optional"}


def is_tolerated(step: Step) -> bool:
    """Ruling tolerated-nodes: real models have these, but a runtime may refuse them."""
    is_padded_twice = step.attributes.get("auto_pad", "NOTSET") != "NOTSET" and any(
        attribute.name == "pads" for attribute in step.node.attribute
    )
    has_no_cells = step.op == "InstanceNormalization" and getattr(step.inputs[0], "ndim", 3) < 3
    return is_padded_twice or has_no_cells or step.opset < step.schema.version


@lru_cache(maxsize=4096)
def misfit(
    schema: Schema,
    written: tuple[tuple[str, int], ...],
    kinds: tuple[DType | type, ...],
    named: tuple[bool, ...],
) -> str:
    """Why a node with these attributes and inputs breaks its schema, if it does.

    An input's kind is its dtype, or else its class.
    """
    if not schema.required <= dict(written).keys() <= schema.attributes.keys():
        return "lacks an attribute, or has one too many"
    if wrong := [name for name, kind in written if kind != schema.attributes[name]]:
        return f"takes another type of {wrong[0]}"
    formals = schema.inputs
    given = zip(formals, (*named, *[False] * len(formals)), strict=False)
    too_many = len(named) > len(formals) and not (formals and formals[-1].variadic)
    if too_many or not all(there or formal.optional or formal.variadic for formal, there in given):
        return "has the wrong number of inputs"
    if any(schema.input(slot).variadic for slot, there in enumerate(named) if not there):
        return "omits one of its variadic inputs"
    shared: dict[str, DType] = {}
    for slot, dtype in enumerate(kinds):
        formal = schema.input(slot) if named[slot] else None
        if not formal or isinstance(dtype, type):
            wrapper = _WRAPPERS.get(dtype, "")
            if formal and not any(wrapper in text for text in formal.types or [""]):
                return f"takes no {wrapper} as {formal.name}"
            continue
        if dtype not in formal.dtype_set or all("seq" in text for text in formal.types or [""]):
            return f"takes no {dtype_name(dtype)} as {formal.name}"
        if formal.shared_type and shared.setdefault(formal.shared_type, dtype) != dtype:
            return "needs operands of one type"
    return ""


def is_valid(model: onnx.ModelProto) -> bool:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return all(_loops_fit(model))


def fits_its_body(body: GraphProto, ranks: Iterable[int | None]) -> bool:
    """ONNX's checker does not hold a Loop's carried values to the ranks that its body declares."""
    pairs = zip(ranks, map(_rank, body.input[2:]), strict=False)
    return all(None in pair or pair[0] == pair[1] for pair in pairs)


def _rank(info: ValueInfoProto) -> int | None:
    kind = info.type.tensor_type
    return len(kind.shape.dim) if kind.HasField("shape") else None


def _loops_fit(model: ModelProto) -> Iterator[bool]:
    if loops := [node for node in model.graph.node if node.op_type == "Loop"]:
        graph = onnx.shape_inference.infer_shapes(model).graph
        ranks = {i.name: _rank(i) for i in (*graph.input, *graph.value_info, *graph.output)}
        ranks.update((tensor.name, len(tensor.dims)) for tensor in graph.initializer)
        for loop in loops:
            yield fits_its_body(next(iter(subgraphs(loop))), map(ranks.get, loop.input[2:]))


def check_inputs(case: Case) -> None:
    """Refuses a hand-made case whose inputs are not what its model declares."""
    require(isinstance(case.model, ModelProto), "a case's model must be an onnx.ModelProto")
    runs = case.inputs
    is_nested = isinstance(runs, tuple | list) and all(isinstance(r, tuple | list) for r in runs)
    require(is_nested and runs, "a case's inputs must be a tuple for each run, as in ((x, y),)")
    infos = fed_inputs(case.model.graph)
    for number, run in enumerate(runs):
        for value, info in zip(run, infos, strict=False):
            is_array = isinstance(value, np.ndarray | np.generic)
            is_tensor = info.type.HasField("tensor_type")
            problem = f"input {info.name!r} must be a NumPy array, not a {type(value).__name__}"
            require(is_array or not is_tensor, problem)
            check_fits(
                f"the case's inputs[{number}]", np.asarray(value) if is_array else value, info
            )
