"""Traits: facts read off a case, as short texts.

Known findings store these texts, so a trait keeps its wording and its meaning once released.
A case has every comparison that is true of it (`size>1` as well as `size>=8`), so that a
trigger is matched by inclusion.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from opdiff.core.case import Case, fed_inputs
from opdiff.core.dtypes import (
    STRING,
    DType,
    dtype_name,
    dtype_of,
    float_info,
    integer_range,
    is_complex,
    is_float,
    is_integer,
)
from opdiff.core.expectation import example_of
from opdiff.core.values import Array, widened
from opdiff.operators.schemas import NEWEST_OPSET, Parameter, Schema, opsets_by_version, schema_of
from opdiff.operators.step import Step

OVERFLOW_ON_THE_WAY = "an intermediate may overflow"
# What it takes to notice that a kernel has written over an operand.
THREADED = "threads>1"
READ_AGAIN = "an operand is read again"
# Integer attributes that count something. The rest are switches.
_QUANTITY = re.compile(
    r"axis|_dims?$|group|size|num_|_length|_index|_count$|_ratio|^(k|start|end)$"
)
_NAMES_A_TYPE = re.compile(r"to|dtype|stash_type|.*precision|output_d(ata)?type")
_REMEMBERED = 32
_EXTREME = 2**31 - 1
_INDEX_TYPES = {np.dtype(np.int32), np.dtype(np.int64)}


def count_traits(name: str, count: int) -> list[str]:
    """How many of something there are, in the steps at which tuned kernels change."""
    steps = [f"{name}>={step}" for step in (8, 16, 32, 64, 128, 256, 1024, 4096) if count >= step]
    return [f"{name}>1", *steps] if count > 1 else [f"{name}={count}"]


def rank_traits(name: str, rank: int) -> list[str]:
    steps = (f"{name}>={step}" if rank >= step else f"{name}<{step}" for step in range(1, 8))
    return [f"{name}={rank}", *steps]


def broadcast_traits(**shapes: tuple[int, ...]) -> Iterator[str]:
    """How each named shape is stretched to fit the others."""
    full = np.broadcast_shapes(*shapes.values())
    for name, shape in shapes.items():
        if len(shape) < len(full):
            yield f"{name} lacks axes"
        if (1,) * (len(full) - len(shape)) + shape != full:
            yield f"{name} broadcast"
            if math.prod(shape) == 1:
                yield f"{name} broadcast from one element"


def case_traits(case: Case, step: Step) -> Iterator[str]:
    """What can be said of any operator's node."""
    yield from _version_traits(step)
    written = {attribute.name for attribute in step.node.attribute}
    for name in step.schema.attributes.keys() - {"consumed_inputs"}:
        yield f"{name} set" if name in written else f"{name} absent"
        yield from _attribute_traits(name, step.attributes.get(name))
    yield from _operand_traits(step)
    yield from _wiring_traits(case, step)
    yield from session_traits(case)


def _version_traits(step: Step) -> Iterator[str]:
    version = step.schema.version
    yield f"version={version}"
    for other in list(opsets_by_version(step.node.op_type, step.node.domain))[1:]:
        yield f"version>={other}" if version >= other else f"version<{other}"
    yield from (f"opset>={opset}" for opset in range(version + 1, step.opset + 1))


def _attribute_traits(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield f"{name}={value}"
    elif isinstance(value, float) and (value <= 0 or value == 1):
        yield f"{name}<0" if value < 0 else f"{name}={value:g}"
    elif isinstance(value, int) and value > 0 and _NAMES_A_TYPE.fullmatch(name):
        whose = "output" if name.endswith("dtype") else name
        yield f"{whose} dtype={dtype_name(dtype_of(value))}"
    elif isinstance(value, int) and (value == 0 or not _QUANTITY.search(name)):
        yield f"{name}={value}"
    elif isinstance(value, int):
        yield from [f"{name}<0"] if value < 0 else (f"{name}>{n}" for n in (0, 1) if value > n)
    elif isinstance(value, list) and name != "shape":
        yield from _list_traits(name, value)


def _list_traits(name: str, values: list[Any]) -> Iterator[str]:
    if not values:
        yield f"empty {name}"
    elif isinstance(values[0], int):
        steps = (0, 1) if "pad" in name else (1, 2)
        yield from (f"{name}>{step}" for step in steps if max(values) > step)
        if min(values) < 0:
            yield f"negative {name}"
        if name == "pads" and values[: len(values) // 2] != values[len(values) // 2 :]:
            yield "pads asymmetric"


def _operand_traits(step: Step) -> Iterator[str]:
    tensors = [(slot, t) for slot, value in enumerate(step.inputs) for t in _tensors_in(value)]
    for slot, value in enumerate(step.inputs):
        if isinstance(value, list):
            yield from count_traits(f"{formal_input(step, slot).name} length", len(value))
    candidates = [t for slot, t in tensors if step.schema.input(slot) is step.schema.data]
    if step.schema.data in step.schema.outputs:
        candidates = _tensors_in(example_of(step.outputs[0]))
    candidates += [tensor for _, tensor in tensors]
    if not candidates:
        return
    data = candidates[0]
    yield f"dtype={dtype_name(data.dtype)}"
    yield from rank_traits("rank", data.ndim)
    yield from count_traits("size", data.size) if data.size else ["empty input"]
    if sum(length > 1 for length in data.shape) > 1:
        yield "several long axes"
    for slot, tensor in tensors:
        formal = formal_input(step, slot)
        is_index = formal.dtype_set <= _INDEX_TYPES
        usual = np.int64 if is_index else data.dtype
        if tensor is not data and len(formal.dtypes) > 1 and tensor.dtype != usual:
            yield f"{formal.name} dtype={dtype_name(tensor.dtype)}"
        if not tensor.size:
            yield from [f"empty {formal.name}"] if data.size else []
        elif not is_index:
            yield from value_traits(formal.name, tensor)
        else:
            least, most = int(tensor.min()), int(tensor.max())
            yield from [f"negative {formal.name}"] if least < 0 else []
            yield from [f"extreme {formal.name}"] if max(-least, most) >= _EXTREME else []


def _tensors_in(value: object) -> list[Array]:
    return [t for t in (value if isinstance(value, list) else [value]) if isinstance(t, np.ndarray)]


def value_traits(name: str, tensor: Array) -> list[str]:
    if not tensor.size:
        return []
    tiny = tensor.size <= _REMEMBERED and tensor.dtype != STRING
    contents = _tiny_contents(tensor.dtype, tensor.tobytes()) if tiny else _contents(tensor)
    return [f"{name} has {what}" for what in contents]


@lru_cache(maxsize=1024)
def _tiny_contents(dtype: DType, data: bytes) -> list[str]:
    """Shrinking meets the same few tensors over and over."""
    return _contents(np.frombuffer(data, dtype))


def _contents(tensor: Array) -> list[str]:
    if tensor.dtype == STRING:
        facts = {
            "an empty string": any(not text for text in tensor.flat),
            "a long string": any(len(text) > 15 for text in tensor.flat),
            "non-ASCII text": not all(text.isascii() for text in tensor.flat),
        }
    else:
        numbers = widened(tensor)
        if is_complex(tensor.dtype):
            numbers = np.stack([numbers.real, numbers.imag])
        facts = _number_facts(numbers.astype(np.float64), tensor)
    return [what for what, holds in facts.items() if holds]


def _number_facts(numbers: Array, tensor: Array) -> dict[str, Any]:
    finite = np.isfinite(numbers)
    is_finite = finite.all()
    sizes = np.abs(numbers if is_finite else numbers[finite])
    largest, least = float(sizes.max(initial=0)), float(sizes.min(initial=1))
    if has_zero := least == 0:
        least = float(sizes[sizes > 0].min(initial=1))
    facts = {
        "NaN": not is_finite and np.isnan(numbers).any(),
        "infinity": not is_finite and np.isinf(numbers).any(),
        "negatives": (numbers < 0).any(),
        "zero": has_zero,
        "negative zero": has_zero and np.signbit(numbers[numbers == 0]).any(),
        "fractions": least < 1 or (sizes != np.floor(sizes)).any(),
        "magnitude<0.01": least < 0.01,
        **{f"magnitude>=2^{bits}": largest >= 2.0**bits for bits in (7, 15, 24, 31, 53)},
    }
    if is_float(tensor.dtype):
        info = float_info(tensor.dtype)
        facts["subnormals"] = least < float(info.smallest_normal) < 1
        facts["near-overflow"] = largest > float(info.max) / 4
    elif is_integer(tensor.dtype):
        lowest, highest = integer_range(tensor.dtype)
        facts["the lowest value"] = lowest < 0 and int(tensor.min()) == lowest
        facts["the highest value"] = int(tensor.max()) == highest
    return facts


def _wiring_traits(case: Case, step: Step) -> Iterator[str]:
    yield from (f"inside {wrapper}" for wrapper in step.inside)
    graph = case.model.graph
    from_nodes = {node.output[0] for node in graph.node if node.op_type == "Constant"}
    constants = from_nodes | {tensor.name for tensor in graph.initializer}
    declared = {info.name for info in graph.input}
    seen: set[object] = set()
    for slot, (name, value) in enumerate(zip(step.node.input, step.inputs, strict=True)):
        formal = formal_input(step, slot).name
        if not name:
            yield f"{formal} omitted"
            continue
        identities: set[object] = {name}
        if name in constants and isinstance(value, np.ndarray):
            yield f"constant {formal}"
            if len(case.inputs) > 1 or "Loop" in step.inside:
                yield READ_AGAIN
            if name in from_nodes:
                yield f"constant {formal} from a node"
            if name in declared:
                yield f"constant {formal} also an input"
            # Optimizers merge equal constants into one tensor.
            identities.add((value.dtype, value.shape, value.tobytes()))
        if identities & seen:
            yield from ("shared operand", READ_AGAIN)
        seen |= identities

    given = [*step.node.input, *[""] * len(step.schema.inputs)]
    for slot, parameter in enumerate(step.schema.inputs):
        if parameter.optional:
            formal = formal_input(step, slot).name
            yield f"{formal} given" if given[slot] else f"no {formal}"

    used = {info.name for info in step.graph.output}
    used |= {name for node in step.graph.node for name in node.input}
    for slot, name in enumerate(step.node.output):
        if not name or name not in used:
            yield "output unused" if name else "output omitted"
        if name and step.schema.output(slot).optional:
            yield f"{step.schema.output(slot).name} wanted"


def session_traits(case: Case) -> Iterator[str]:
    shapes = [info.type.tensor_type.shape for info in fed_inputs(case.model.graph)]
    if any(not dim.HasField("dim_value") for shape in shapes for dim in shape.dim):
        yield "symbolic dimensions"
    if len(case.inputs) > 1:
        yield "second run"
    if len({tuple(getattr(value, "shape", None) for value in run) for run in case.inputs}) > 1:
        yield "shape changes between runs"
    if case.threads > 1:
        yield THREADED


def formal_input(step: Step, slot: int) -> Parameter:
    """An input's types in this version, under the name that it has in the newest."""
    return _formal_input(step.node.op_type, step.node.domain, step.schema, slot)


@cache
def _formal_input(op: str, domain: str, schema: Schema, slot: int) -> Parameter:
    newest, formal = schema_of(op, NEWEST_OPSET, domain).inputs, schema.input(slot)
    is_renamed = slot < len(newest) == len(schema.inputs)
    return replace(formal, name=newest[slot].name) if is_renamed else formal


def saturation_traits(x: Array, w: Array) -> Iterator[str]:
    """x86's 8-bit multiply-add clips the sum of two neighbouring products to 16 bits.

    It takes x unsigned and w signed, before their zero points are taken off.
    """
    if x.size and w.size and is_integer(x.dtype) and w.dtype == np.int8:
        largest = int(x.max()) + 128 * (x.dtype == np.int8)
        if 2 * largest * max(int(w.max()), -int(w.min())) > 32767:
            yield "two products may pass 16 bits"
