"""Writes repro.py: a finding as a script that needs only NumPy, onnx and the runtime."""

import base64
import inspect
import re
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from onnx import TensorProto

from opdiff.backends.client import Worker
from opdiff.backends.requests import junk_for
from opdiff.backends.worker.module_adapter import keywords
from opdiff.backends.worker.onnxruntime.defaults import default_options
from opdiff.backends.worker.runtimes import RUNTIMES
from opdiff.core.case import Case, History
from opdiff.core.dtypes import is_complex, is_float, onnx_code
from opdiff.core.expectation import Expectation, OneOf, Satisfies, Unspecified, Within, example_of
from opdiff.core.model_text import compact, parsable_text
from opdiff.core.packing import MOST_MODEL_BYTES, is_long, packed
from opdiff.core.values import Array, Value, element_texts, widened
from opdiff.core.verdict import UNCHECKED, Symptom, Verdict

_MODULES = (
    "base64",
    "contextlib",
    "copy",
    "ctypes",
    "faulthandler",
    "importlib",
    "json",
    "lzma",
    "math",
    "operator",
    "os",
    "struct",
    "subprocess",
    "sys",
    "traceback",
)


@cache
def _template() -> Template:
    environment = Environment(loader=PackageLoader("opdiff.backends"), undefined=StrictUndefined)
    environment.trim_blocks = environment.lstrip_blocks = environment.keep_trailing_newline = True
    environment.filters["literal"] = ascii
    return environment.get_template("repro.py.jinja")


def repro_script(
    case: Case,
    expectations: Sequence[Sequence[Expectation]],
    slots: Sequence[int | None],
    symptom: Symptom,
    got: tuple[int, Value],
    worker: Worker,
    timeout: float,
    history: History,
) -> str:
    """Holds only what this finding needs. `got` is the wrong output, after its place.

    All text from the model or the runtime goes in as a Python literal, never as code.
    """
    spec, facts = worker.spec, worker.facts
    text = None if case.model.ByteSize() > MOST_MODEL_BYTES else parsable_text(case.model)
    if text and (not text.isascii() or "\\" in text or "'''" in text or "\r" in text):
        text = None
    runs = [
        ([_value(value) for value in inputs], [_readings(output) for output in outputs])
        for inputs, outputs in zip(case.inputs, expectations, strict=True)
    ]
    rules = [[o for o in outputs if isinstance(o, Satisfies)] for outputs in expectations]
    before = [(_model_bytes(c), [_value(list(run)) for run in c.inputs]) for c in history.before]
    # opdiff runs a case once in each configuration, and the script in one alone.
    tries = history.tries * (2 if facts.levels and history.tries > 1 else 1)
    values = [*case.inputs[0], *expectations[0], *(v for c in history.before for v in c.inputs[0])]
    arrays, verdict = map(example_of, values), symptom.verdict
    is_plain = len(runs) == tries == 1 and _is_plain(expectations[0], symptom, *got)
    is_raw = any(isinstance(a, np.ndarray) and a.dtype.isbuiltin == 2 for a in arrays)
    tested = spec.transform or spec.name
    script = partial(
        _template().render,
        model_text=text and compact(text),
        model_bytes="" if text else _model_bytes(case),
        before=before,
        tries=tries,
        runs=runs,
        is_plain=is_plain,
        slots=list(slots),
        rules=[list(dict.fromkeys(map(_rule, run))) for run in rules],
        predicates=dict.fromkeys(s for run in rules for rule in run for s in _sources(rule.holds)),
        symptom=symptom,
        is_mistaken=bool(case.mistake) and verdict in UNCHECKED,
        must_refuse=verdict is Verdict.NOT_REFUSED,
        crashes=verdict is Verdict.CRASH,
        timeout=verdict in (Verdict.CRASH, Verdict.HANG) and timeout + (len(before) + tries) // 20,
        junk=verdict in (Verdict.CRASH, Verdict.WRONG_VALUE) and hex(junk_for(case.model)),
        threads=case.threads,
        provider=facts.provider,
        module=tested.split(":") if ":" in tested and not spec.is_a_program else None,
        program=worker.supervisor.program if spec.is_a_program else None,
        settings=spec.settings(),
        cpu=None if spec.is_a_program else spec.cpu,
        is_transform=bool(spec.transform),
        runtime=RUNTIMES.get(spec.name),
        source=inspect.getsource,
        options=default_options(facts.provider, facts.version) | dict(spec.options),
        keywords=keywords(dict(spec.options)),
        library=spec.provider_library,
        op_library=spec.op_library,
        raw_types=is_raw,
    )
    script = partial(script, unpacks="unpacked('" in script(modules=(), numbers=0, unpacks=0))
    code = re.sub(r"unpacked\('[^']*'", "", script(modules=(), numbers=False))
    words = set(re.findall(r"\w+", code))
    return script(
        modules=[name for name in _MODULES if name in words], numbers=words & {"inf", "nan"}
    )


def _is_plain(outputs: Sequence[Expectation], symptom: Symptom, place: int, got: Value) -> bool:
    """Whether `numpy.isclose` can judge the outputs, and would see this failure."""
    if symptom.where and not symptom.is_of_an_output:
        return False
    for own, output in enumerate(outputs):
        readings = output.accepted if isinstance(output, OneOf) else [output]
        for reading in () if isinstance(output, Unspecified) else readings:
            value, bound = (
                (reading.value, reading.bound) if isinstance(reading, Within) else (reading, 0)
            )
            if not (
                isinstance(value, np.ndarray)
                and value.dtype.isbuiltin == 1
                and value.dtype.kind in "biuf"
            ):
                return False
            with np.errstate(all="ignore"):
                is_near = partial(np.allclose, b=value, rtol=0, atol=bound, equal_nan=True)
                if not np.isfinite(bound).all() or not all(
                    map(is_near, getattr(reading, "also", ()))
                ):
                    return False
                is_alike = isinstance(got, np.ndarray) and (got.dtype, got.shape) == (
                    value.dtype,
                    value.shape,
                )
                if own == place and is_alike and is_near(np.asarray(got)):
                    return False  # it is in the sign of a zero, or in a large integer's last digits
    return True


def _model_bytes(case: Case) -> str:
    if len(data := case.model.SerializeToString()) > MOST_MODEL_BYTES:
        return f'unpacked({packed(np.frombuffer(data, np.uint8))!a}, "uint8").tobytes()'
    return f"base64.b64decode({base64.b64encode(data).decode()!a})"


def _readings(expectation: Expectation) -> str:
    """A list of (value, bound, other values); an empty one allows anything."""
    if isinstance(expectation, Unspecified):
        return "[]"
    if isinstance(expectation, Satisfies):
        return f"[({_value(expectation.example)}, inf)]"
    readings = expectation.accepted if isinstance(expectation, OneOf) else [expectation]
    return f"[{', '.join(map(_reading, readings))}]"


def _reading(reading: Within | Value) -> str:
    if not isinstance(reading, Within):
        return f"({_value(reading)}, 0)"
    parts = (_value(reading.value), _bound(reading.bound), *map(_value, reading.also))
    return f"({', '.join(parts)})"


def _sources(function: Any) -> list[str]:
    """The source of a function, after that of each function which it calls."""
    text = inspect.getsource(function)
    named = map(function.__globals__.get, dict.fromkeys(re.findall(r"(?<![.\w])(\w+)\(", text)))
    called = (other for other in named if inspect.isfunction(other) and other is not function)
    return [*(source for other in called for source in _sources(other)), text]


def _rule(rule: Satisfies) -> str:
    def literal(fact: object) -> str:
        return _value(fact) if isinstance(fact, np.ndarray) else ascii(np.array(fact).item())

    facts = (f"{name!a}: {literal(fact)}" for name, fact in rule.facts.items())
    return f"({rule.description!a}, {rule.holds.__name__}, {{{', '.join(facts)}}})"


def _bound(bound: Array) -> str:
    if not bound.any():
        return "0"
    if not is_long(bound):
        return repr(bound.ravel().tolist())
    # Rounded up to three bits, by a quarter at most, since its last digits would not compress.
    fractions, exponents = np.frexp(bound.ravel().astype(np.float64))
    return _value(np.ldexp(np.ceil(fractions * 8) / 8, exponents))


def _value(value: Value) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, dict):
        return ascii({key: item.item() for key, item in value.items()})
    if value is None:
        return "None"
    kind = f'"{value.dtype.name}"'
    if value.dtype.isbuiltin == 2:  # NumPy lacks it
        name = TensorProto.DataType.Name(onnx_code(value.dtype))
        kind = f"onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.{name})"
    reshaped = f".reshape({list(value.shape)})" * (value.ndim != 1)
    if is_long(value):
        return f"unpacked({packed(value)!a}, {kind}){reshaped}"
    if is_complex(value.dtype):
        elements = [f"complex({z.real!r}, {z.imag!r})" for z in widened(value).ravel().tolist()]
    elif is_float(value.dtype):
        elements = [re.sub(r"^-?\d+$", r"\g<0>.0", text) for text in element_texts(value)]
    else:
        elements = list(map(ascii, widened(value).ravel().tolist()))
    return f"np.array([{', '.join(elements)}], {kind}){reshaped}"
