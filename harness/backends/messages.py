"""What a worker may say, and the errors for a program that says anything else."""

import math
import re
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from opdiff.backends.worker.onnxruntime.limits import (
    DECLARED_LIMITS,
    OUTSIDE_THE_SCHEMA,
    PREDATES,
    may_predate,
)
from opdiff.backends.worker.values import Message
from opdiff.core.backend_record import Cpu
from opdiff.core.dtypes import DTYPES
from opdiff.core.errors import OpdiffError, one_line

_KEYS = {"cause": str, "detail": str, "stage": str, "overwrote_output": bool}
_KEYS |= {"overwritten_inputs": list}


class Breach(OpdiffError):
    """Of the protocol, which says nothing of any kernel."""

    def __str__(self) -> str:
        return f"the backend breaks the protocol: {one_line(self.args[0], 400)}"


class Greeting(BaseModel):
    protocol: Literal[1]
    name: str
    version: str = ""
    provider: str = ""
    wraps: Literal["", "onnxruntime"] = ""
    levels: list[str] = []
    asks: list[str] = []
    external_data: bool = False
    computes_in: list[tuple[str, str]] | None = None
    workarounds: dict[str, str] = {}
    cpu: Cpu | None = None
    versions: dict[str, str] = {}


class Passes(BaseModel):
    model: bytes = b""  # as it would be run
    fired: dict[str, bool | None] = {}  # None for a pass that may have


def passes_in(answer: object) -> Passes:
    try:
        return Passes.model_validate(answer)
    except ValidationError as error:
        raise Breach(f"its answer to passes: {error.errors()[0]['msg']}") from None


def greeting_in(message: object) -> Greeting:
    if isinstance(message, dict) and "error" in message:
        raise OpdiffError(one_line(message["error"]))
    try:
        greeting = Greeting.model_validate(message)
    except ValidationError as error:
        first = error.errors()[0]
        raise Breach(f"its greeting's {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    if greeting.levels[-1:] not in ([], ["all"]):
        raise Breach("the last of its levels must be 'all'")
    return greeting


def garbled(start: bytes) -> Breach:
    advice = "print to the standard error, since the standard output is for frames"
    is_text = start[:1] not in b"\0{[" and start[:4].decode(errors="replace")[0].isascii()
    hint = (
        advice if is_text else "a frame is two big-endian lengths, JSON, and what $bytes points at"
    )
    return Breach(f"it sent {start!r}, which is no frame; {hint}")


def checked(answer: Any, request: Message, is_first: bool, hello: Greeting) -> Message:
    """With only the keys that this release knows. Raises Breach if it is no answer to this."""
    told = "ran" if request["ask"] == "run" else "told"
    statuses = [told, "unsupported", "error", *["same"] * (not is_first)]
    if not isinstance(answer, dict) or (status := answer.get("status")) not in statuses:
        raise Breach(f"an answer's status must be one of {statuses}, but it sent {answer!r:.200}")
    kept = {"status": status} | {key: answer[key] for key in _KEYS if key in answer}
    if key := next(
        (k for k, kind in _KEYS.items() if not isinstance(kept.get(k, kind()), kind)), 0
    ):
        raise Breach(f"the {key} of an answer is {answer[key]!r:.200}")
    if status == "told":
        return kept | {"answer": answer.get("answer")}
    if status == "ran":
        runs, count = answer.get("outputs"), len(request["runs"])
        if not (isinstance(runs, list) and [type(run) for run in runs] == [list] * count):
            raise Breach(f"outputs must hold a list of values for each of the {count} runs")
        for value in (value for run in runs for value in run):
            _check_value(value)
        return kept | {"outputs": runs}
    said = kept.get("cause", "") if status == "error" and hello.wraps else ""
    limits = DECLARED_LIMITS
    release = hello.versions.get(hello.wraps, "")
    if said and _is_off(request, is_first) and may_predate(release, request["model"]):
        limits = limits | {OUTSIDE_THE_SCHEMA: PREDATES}
    limit = next((text for words, text in limits.items() if re.search(words, said)), "")
    return {"status": "unsupported", "cause": limit, "detail": said} if limit else kept


def _is_off(request: Message, is_first: bool) -> bool:
    """Whether the answer is of a run with no optimizations, which make nodes of their own."""
    return is_first and request["optimizations"][0][0] == "off"


def _check_value(value: Any) -> None:
    match value:
        case {"type": "none"}:
            pass
        case {"type": "sequence", "items": list(items)}:
            for item in items:
                _check_value(item)
        case {"type": "map", "items": list(items)} if all(map(_is_an_entry, items)):
            for _, item in items:
                _check_value(item)
        case {"type": str(kind), "shape": list(shape), "data": bytes(data) | list(data)}:
            _check_tensor(kind, shape, data)
        case _:
            raise Breach(f"{value!r:.200} is no value; a tensor has a type, a shape and data")


def _is_an_entry(item: object) -> bool:
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], str | int)


def _check_tensor(kind: str, shape: list[Any], data: bytes | list[Any]) -> None:
    if kind not in DTYPES:
        raise Breach(f"there is no type {kind!r}; they have NumPy's names, such as float32")
    if not all(type(length) is int and length >= 0 for length in shape):
        raise Breach(f"{shape} is no shape")
    is_text = kind == "string"
    if is_text != isinstance(data, list) or (is_text and not all(type(s) is str for s in data)):
        raise Breach("the data of strings is a list of texts, and that of other types is $bytes")
    size, unit = (1, "texts") if is_text else (DTYPES[kind].itemsize, "bytes")
    if len(data) != (needed := size * math.prod(shape)):
        raise Breach(f"an output of {kind}{shape} needs {needed} {unit}, but has {len(data)}")
