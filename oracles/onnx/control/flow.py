"""Control flow. Identity, If and Loop are also the plumbing around other nodes under test."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto

from opdiff.core.dtypes import dtype_of
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.expectation import Expectation, OneOf, Unspecified, Within, example_of, settled
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import exactly
from opdiff.traits import Fact, Facts, Trait, about, contents, count_traits, holding, several, that

_MOST_TRIPS = 10_000


@oracle("Identity", newest=25, plumbing=True)
def identity(ctx: Context, value: Expectation) -> Expectation:
    return value


@oracle("If", newest=25, plumbing=True)
def if_(
    ctx: Context, condition: Expectation, *, then_branch: GraphProto, else_branch: GraphProto
) -> tuple[Expectation, ...]:
    return tuple(ctx.run_graph(then_branch if _scalar(ctx, condition) else else_branch, []))


@oracle("Loop", newest=25, plumbing=True)
def loop(
    ctx: Context,
    trips: Expectation = None,
    condition: Expectation = None,
    *carried: Expectation,
    body: GraphProto,
) -> tuple[Expectation, ...]:
    require(len(body.output) > len(carried), "the body returns too few values")
    state, scanned = list(carried), list[list[Expectation]]()
    keep_going: Expectation = np.array(True) if condition is None else condition

    def results() -> list[Expectation]:
        infos = enumerate(body.output[1 + len(carried) :])
        return state + [_stacked([ctx.known(row[k]) for row in scanned], info) for k, info in infos]

    if_stopped = None
    while trips is None or len(scanned) < _scalar(ctx, trips):
        if not _scalar(ctx, keep_going):
            if condition is not None:
                break
            if_stopped = if_stopped or results()
        if len(scanned) == _MOST_TRIPS:
            raise NoOracle(f"no oracle for a Loop of more than {_MOST_TRIPS} trips")
        trip = np.array(len(scanned), np.int64)
        try:
            keep_going, *made = ctx.run_graph(body, [trip, keep_going, *state])
        except InvalidCase:
            if if_stopped:  # ruling loop-condition: a runtime that stops never meets the mistake
                raise NoOracle("no oracle for a mistake after the body's condition fails") from None
            raise
        state = made[: len(carried)]
        scanned.append(made[len(carried) :])
    # Ruling loop-condition: with no condition input, the text ignores the body's.
    return tuple(map(_against, results(), if_stopped) if if_stopped else results())


def _against(text: Expectation, disputed: Expectation) -> Expectation:
    readings = map(settled, (text, disputed))
    one, other = (exactly(x) if isinstance(x, np.ndarray) else x for x in readings)
    if isinstance(one, Within) and isinstance(other, Within):
        return OneOf([one], [other])
    return text


def _scalar(ctx: Context, value: Expectation) -> Any:
    tensor = ctx.known(value)
    require(np.size(tensor) == 1, "needs a single value to decide on")
    return tensor.item()


def _stacked(rows: Sequence[Array], info: ValueInfoProto, axis: int = 0) -> Array | Unspecified:
    """A scan output, from its value in each iteration and the body's declaration of it."""
    if rows:
        require(len({row.shape for row in rows}) == 1, f"{info.name} changes its shape")
        require(-rows[0].ndim - 1 <= axis <= rows[0].ndim, f"{info.name} has no axis {axis}")
        return np.stack(rows, axis)
    declared = info.type.tensor_type
    if declared.HasField("shape") and all(dim.HasField("dim_value") for dim in declared.shape.dim):
        shape = [0, *(dim.dim_value for dim in declared.shape.dim)]
        return np.moveaxis(np.zeros(shape, dtype_of(declared.elem_type)), 0, axis)
    # Ruling no-iterations.
    return Unspecified("a body that never runs gives its scan output no shape")


@oracle("Scan", newest=25)
def scan(
    ctx: Context, *inputs: Array, body: GraphProto, num_scan_inputs: int, **layout: list[int]
) -> tuple[Expectation, ...]:
    values = inputs[1:] if ctx.version == 8 else inputs
    require(0 < num_scan_inputs <= len(values), "num_scan_inputs does not fit its inputs")
    state, scanned = values[:-num_scan_inputs], values[-num_scan_inputs:]
    if ctx.version == 8:
        return _batched_scan(ctx, body, inputs[0], state, scanned, layout.get("directions", ()))
    return tuple(_scan(ctx, body, state, scanned, **layout))


def _scan(
    ctx: Context,
    body: GraphProto,
    state: Sequence[Array],
    scanned: Sequence[Array],
    scan_input_directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
) -> list[Expectation]:
    def each(values: Sequence[Any], *lists: Sequence[int]) -> Iterator[tuple[Any, ...]]:
        require(
            all(len(given) in (0, len(values)) for given in lists), "a list has the wrong length"
        )
        return zip(values, *(given or [0] * len(values) for given in lists), strict=True)

    columns = []
    for tensor, axis, backward in each(scanned, scan_input_axes, scan_input_directions):
        require(-tensor.ndim <= axis < tensor.ndim, f"a scan input has no axis {axis}")
        columns.append(np.moveaxis(tensor, axis, 0)[:: -1 if backward else 1])
    require(len(set(map(len, columns))) == 1, "the scan inputs differ in length")
    rows = []
    for t in range(len(columns[0])):
        results = ctx.run_graph(body, [*state, *(column[t, ...] for column in columns)])
        made = list(map(ctx.known, results))
        state = made[: len(state)]
        rows.append(made[len(state) :])
    outputs = each(body.output[len(state) :], scan_output_axes, scan_output_directions)
    return [
        *state,
        *(
            _stacked([row[k] for row in rows[:: -1 if backward else 1]], info, axis)
            for k, (info, axis, backward) in enumerate(outputs)
        ),
    ]


def _batched_scan(
    ctx: Context,
    body: GraphProto,
    lengths: Array | None,
    state: Sequence[Array],
    scanned: Sequence[Array],
    directions: Sequence[int],
) -> tuple[Expectation, ...]:
    require(all(tensor.ndim >= 2 for tensor in scanned), "needs a batch and a sequence axis")
    batch, longest = scanned[0].shape[:2]
    require(all(t.shape[:1] == (batch,) for t in (*state, *scanned)), "the batch sizes differ")
    lengths = np.full(batch, longest) if lengths is None else lengths
    require(lengths.shape == (batch,) and (lengths <= longest).all(), "sequence_lens does not fit")
    if not batch or lengths.min() < 1:
        return (Unspecified("a body that never runs gives its output no shape"),) * len(body.output)
    runs = [
        _scan(ctx, body, [s[b, ...] for s in state], [x[b, :n] for x in scanned], directions)
        for b, n in enumerate(lengths)
    ]

    def padded(rows: Sequence[Any]) -> Within:
        value = np.stack([row.take(range(longest), 0, mode="clip") for row in rows])
        past_end = np.arange(longest) >= lengths[:, None]  # "the remaining values are undefined"
        return exactly(value, past_end.reshape(past_end.shape + (1,) * (value.ndim - 2)))

    columns: list[Any] = list(zip(*runs, strict=True))
    shapes = ({own.shape[n >= len(state) :] for own in column} for n, column in enumerate(columns))
    require(all(len(own) == 1 for own in shapes), "a result differs in shape from sample to sample")
    return (*map(np.stack, columns[: len(state)]), *map(padded, columns[len(state) :]))


@traits(
    "If",
    "Loop",
    "Scan",
    "SequenceMap",
    "Identity",
    enabling=[
        "body with an initializer",
        "several outputs",
        "several scan inputs",
        *several("trips", "iterations"),
        *(f"{op} in body" for op in ("Add", "Less", "Concat")),
    ],
    implies=[(that("in use"), that("set"))],
    replaces=[contents(), about("num_scan_inputs"), that("empty")],
    edge=["body's condition to be ignored", "body returns its input"],
)
def control_traits(step: Step, *inputs: Any, **attributes: Any) -> Iterator[Fact]:
    bodies = [value for value in attributes.values() if isinstance(value, GraphProto)]
    for body in bodies:
        given = {info.name for info in body.input}
        local = (
            given | {t.name for t in body.initializer} | {o for n in body.node for o in n.output}
        )
        returned = [info.name for info in body.output]
        facts: Facts = {
            "body reads an outer value": any(set(node.input) - local for node in body.node),
            "body returns its input": given & set(returned),
            "body with an initializer": body.initializer,
            "several outputs": len(step.node.output) > 1,
        }
        yield from holding(facts)
        yield from (f"{node.op_type} in body" for node in body.node if node.op_type != "Identity")
    infos = (*step.graph.output, *(info for body in bodies for info in body.output))
    yield from (
        f"{kind} value"
        for kind in ("sequence", "optional")
        for i in infos
        if i.type.HasField(f"{kind}_type")
    )
    if any(
        example_of(output) is None for output in step.outputs if not isinstance(output, Unspecified)
    ):
        yield "optional without a value"
    if any(isinstance(value, np.ndarray) and not value.size for value in inputs):
        yield Trait("tensor", "empty")
    yield from _iteration_traits(step, inputs, attributes)


def _iteration_traits(step: Step, inputs: Sequence[Any], given: dict[str, Any]) -> Iterator[Fact]:
    match step.op:
        case "If" if not np.all(inputs[0]):
            yield "else branch"
        case "Loop":
            (trips, condition), carried = [*inputs, None, None][:2], inputs[2:]
            never = any(value is not None and np.all(value <= 0) for value in (trips, condition))
            yield from [Trait("iterations", "no")] if never else []
            if trips is not None and not never:
                yield from count_traits("trips", min(int(trips.item()), 8))
            if len(given["body"].output) > 1 + len(carried):
                yield "scan outputs"
            if any(isinstance(output, OneOf) for output in step.outputs):
                yield "body's condition to be ignored"
        case "Scan":
            last = inputs[-1]
            axis = 1 if step.schema.version == 8 else (given.get("scan_input_axes") or [0])[-1]
            yield from count_traits("iterations", last.shape[axis])
            lists = {name: value for name, value in given.items() if isinstance(value, list)}
            yield from (Trait(name, "in use") for name, value in lists.items() if any(value))
            yield from ["several scan inputs"] * (given["num_scan_inputs"] > 1)
