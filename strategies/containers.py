"""Operands and results that may be sequences or optionals."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from onnx import TensorProto, TypeProto, ValueInfoProto, helper

from opdiff.core.choice import Role
from opdiff.core.dtypes import DType, onnx_code
from opdiff.core.values import Array
from opdiff.operators.schemas import Parameter
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft, Operand, Result
from opdiff.strategies.shapes import SMALL, Shape

Form = Literal["{}", "seq({})", "optional({})", "optional(seq({}))"]
TENSOR: Form = "{}"
SEQUENCE: Form = "seq({})"
_FORMS: dict[Form, int] = {TENSOR: 6, SEQUENCE: 2, "optional({})": 1, "optional(seq({}))": 1}
_LENGTHS = odds({1: 6, 2: 8, 3: 6, 4: 3, 5: 1, 9: 1})


@dataclass(frozen=True)
class Kind:
    """A value's type, as far as a model declares it."""

    dtype: DType
    dims: tuple[int | None, ...]
    form: Form = TENSOR

    @classmethod
    def ranked(cls, dtype: DType, rank: int, form: Form = TENSOR) -> "Kind":
        return cls(dtype, (None,) * rank, form)

    @property
    def text(self) -> str:
        name = TensorProto.DataType.Name(onnx_code(self.dtype)).lower()
        return self.form.format(f"tensor({name})")

    @property
    def proto(self) -> TypeProto:
        declared = helper.make_tensor_type_proto(onnx_code(self.dtype), self.dims)
        if "seq" in self.form:
            declared = helper.make_sequence_type_proto(declared)
        return helper.make_optional_type_proto(declared) if "optional" in self.form else declared

    def named(self, name: str) -> ValueInfoProto:
        return helper.make_value_info(name, self.proto)


def choose_form(d: Draft, name: str, *formals: Parameter) -> Form:
    """A form that all of these parameters take with the operator's dtype."""
    forms = {
        form: weight
        for form, weight in _FORMS.items()
        if all(Kind(d.dtype, (), form).text in formal.types for formal in formals)
    }
    return d.choices.pick(f"{name} form", forms or {TENSOR: 1})


def sequence_length(d: Draft, name: str, empty_percent: int = 12) -> int:
    length = d.choices.integer(f"{name}.size", 1, 9, _LENGTHS, role=Role.SIZE)
    return 0 if empty_percent and d.choices.flag(f"{name}.empty", empty_percent) else length


def ragged(d: Draft, name: str, shape: Shape, length: int, axis: int = 0) -> list[Shape]:
    """The shapes of a sequence's tensors, which at times differ along one axis."""
    if not shape or length < 2 or not d.choices.flag(f"{name} ragged", 50):
        return [shape] * length
    extra = [d.choices.integer(f"{name} item {i}", 0, 7, (0, *SMALL)) for i in range(1, length)]
    return [shape, *((*shape[:axis], n, *shape[axis + 1 :]) for n in extra)]


def add_sequence(
    d: Draft,
    name: str,
    shapes: list[Shape],
    kind: Kind,
    adjust: Callable[[Array], Array] = np.asarray,
) -> None:
    sizes = list(map(math.prod, shapes))
    flat, tensors = adjust(d.values(name, (sum(sizes),), kind.dtype)), []
    for shape, size in zip(shapes, sizes, strict=True):
        tensors.append(flat[:size].reshape(shape))
        flat = flat[size:]
    d.operands.append(Operand(name, tensors, "fixed", kind.proto))


def add_value(d: Draft, name: str, shape: Shape, form: Form, *, none_percent: int = 35) -> Kind:
    """Adds an operand of any form, whose tensors are like this shape."""
    kind = Kind.ranked(d.dtype, len(shape), form)
    if "optional" in form and none_percent and d.choices.flag(f"{name} none", none_percent):
        d.operands.append(Operand(name, None, "fixed", kind.proto))
    elif "seq" in form:
        add_sequence(d, name, ragged(d, name, shape, sequence_length(d, f"{name} length")), kind)
    else:
        declared = None if form == TENSOR else kind.proto
        d.operands.append(Operand(name, d.values(name, shape, d.dtype), "fixed", declared))
    return kind


def capture(d: Draft) -> None:
    """Makes the last operand one that the node's subgraph reads from the graph around it."""
    last = d.operands[-1]
    assert last
    d.operands[-1] = replace(last, freedom="fixed", captured=True)


def add_result(d: Draft, name: str, kind: Kind) -> None:
    declared = None if kind.form == TENSOR else kind.proto
    d.results.append(Result(name, kind.dtype, len(kind.dims), declared))
