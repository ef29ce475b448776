"""The sets of inputs that a model is checked on: given, made up, or some of each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from onnx import ValueInfoProto

from opdiff.check.model import Model
from opdiff.core.case import fed_inputs
from opdiff.core.dtypes import dtype_of, is_float
from opdiff.core.errors import OpdiffError
from opdiff.core.folder import check_fits
from opdiff.core.values import Feeds
from opdiff.strategies.model_inputs import InputMaker


@dataclass(frozen=True)
class Sample:
    feeds: Feeds
    source: str = ""
    stored: Feeds = field(default_factory=dict)  # outputs, from a test folder


def lacking(model: Model, sample: Sample) -> list[str]:
    names = (info.name for info in fed_inputs(model.flat.graph))
    return [name for name in names if name not in sample.feeds and name not in model.constants]


def completed(
    model: Model, given: list[Sample], dims: Mapping[str, int], count: int, seed: int
) -> list[Sample]:
    """Each sample that lacks inputs becomes `count` of them, with those made up."""
    given = given or [Sample({})]
    if not any(lacking(model, sample) for sample in given) and (dims or count > 1):
        option = "--dim" if dims else "--samples"
        raise OpdiffError(f"{option} is for inputs that are made up, and --inputs gives them all")
    samples = []
    for sample in given:
        if not (names := lacking(model, sample)):
            samples.append(sample)
        elif sample.stored:
            listed = ", ".join(map(repr, names))
            raise OpdiffError(f"{sample.source}: has outputs, but no value for the input {listed}")
        for _ in range(count if names else 0):
            maker = InputMaker(model.flat, model.constants, dims, abs(seed) + len(samples))
            samples.append(Sample(maker.inputs(sample.feeds), sample.source))
    return samples


def paired(ours: Iterable[ValueInfoProto], theirs: Iterable[ValueInfoProto]) -> dict[str, str]:
    """Two models' inputs or outputs: by name, and the rest in order if as many are left of each."""
    mine, others = [info.name for info in ours], [info.name for info in theirs]
    left = [n for n in mine if n not in others], [n for n in others if n not in mine]
    in_order = dict(zip(*left, strict=True)) if len(left[0]) == len(left[1]) else {}
    return {name: in_order.get(name, name) for name in mine if name in (*others, *in_order)}


def for_another(model: Model, sample: Sample, names: Mapping[str, str]) -> Sample:
    """The same inputs, in another model's names and its types of float."""
    infos, feeds = {info.name: info for info in model.flat.graph.input}, Feeds()
    for name, value in sample.feeds.items():
        if (info := infos.get(names.get(name, name))) is None:
            continue
        if isinstance(value, np.ndarray) and (code := info.type.tensor_type.elem_type):
            kinds = [
                each.kind if not is_float(each) else "f" for each in (value.dtype, dtype_of(code))
            ]
            value = value.astype(dtype_of(code)) if kinds in (["f", "f"], ["i", "i"]) else value
        check_fits(f"the sample for {model.path}", value, info)
        feeds[info.name] = value
    if missing := lacking(model, Sample(feeds)):
        raise OpdiffError(f"{model.path} has the input {missing[0]!r}, which the first model lacks")
    return Sample(feeds, sample.source)
