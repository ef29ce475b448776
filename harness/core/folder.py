"""The ONNX test-folder format: model.onnx beside test_data_set_N/input_N.pb and output_N.pb."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TypeProto, ValueInfoProto, helper, numpy_helper

from opdiff.core.case import NO_HISTORY, Case, History, fed_inputs
from opdiff.core.dtypes import dtype_name
from opdiff.core.errors import OpdiffError, one_line
from opdiff.core.files import existing
from opdiff.core.values import Value, type_text

MODEL_FILE = "model.onnx"
# The format has no place for how a model is run, so that goes in a file of our own.
_SESSION_FILE = "session.json"
_SESSION_FORMAT = 1
_BEFORE = "ran_before"


class StoredSession(NamedTuple):
    threads: int = 1
    tries: int = 1
    mistake: str = ""


def _to_map(proto: onnx.MapProto) -> Value:
    entries = numpy_helper.to_dict(proto)
    return {key.decode() if isinstance(key, bytes) else key: v for key, v in entries.items()}


_CODECS: dict[str, tuple[Any, Any, Any]] = {
    "tensor_type": (onnx.TensorProto, numpy_helper.from_array, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.from_list, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.from_optional, numpy_helper.to_optional),
    "map_type": (onnx.MapProto, numpy_helper.from_dict, _to_map),
}
_UNREADABLE = (OSError, DecodeError, ValueError, TypeError, KeyError, onnx.checker.ValidationError)


def folder_files(
    case: Case, outputs: Sequence[Sequence[Value]], history: History = NO_HISTORY
) -> dict[str, bytes]:
    """The content of each file of a case's folder, by relative path."""
    graph = case.model.graph
    files = {MODEL_FILE: case.model.SerializeToString()}
    for run, (fed, expected) in enumerate(zip(case.inputs, outputs, strict=True)):
        sides = ("input", fed_inputs(graph), fed), ("output", graph.output, expected)
        for role, infos, values in sides:
            for slot, (info, value) in enumerate(zip(infos, values, strict=True)):
                if value is not None or _kind(info.type) == "optional_type":
                    proto = _CODECS[_kind(info.type)][1](value, info.name)
                    files[f"test_data_set_{run}/{role}_{slot}.pb"] = proto.SerializeToString()
    if case.threads > 1 or history.tries > 1 or case.mistake:
        session: dict[str, object] = {
            "format": _SESSION_FORMAT,
            "threads": case.threads,
            "tries": history.tries,
        }
        session |= {"mistake": case.mistake} if case.mistake else {}
        files[_SESSION_FILE] = json.dumps(session).encode()
    for place, earlier in enumerate(history.before):
        unjudged = [[None] * len(earlier.model.graph.output)] * len(earlier.inputs)
        files |= {f"{_BEFORE}/{place}/{k}": v for k, v in folder_files(earlier, unjudged).items()}
    return files


def find_folders(path: Path) -> list[Path]:
    """The test folders that a path stands for: itself, its parent, or all those below it."""
    if existing(path).is_file() and path.suffix != ".onnx":
        raise OpdiffError(f"{path}: not an ONNX test folder or model")
    if path.is_file() or model_in(path):
        return [path]
    homes = {model.parent for model in path.rglob("*.onnx") if model_in(model.parent)}
    below = sorted(h for h in homes if h.parent.name != _BEFORE or h.parent.parent not in homes)
    if not below:
        raise OpdiffError(f"{path}: no {MODEL_FILE} in it or below it")
    return below


def model_in(folder: Path) -> Path | None:
    if (folder / MODEL_FILE).is_file():
        return folder / MODEL_FILE
    models = [model for model in folder.glob("*.onnx") if not model.name.startswith(".")]
    return models[0] if len(models) == 1 else None


def read_case(path: Path, *, checked: bool = True) -> Case:
    """The case in a test folder, or in the folder around a model file."""
    model_path = path if path.is_file() else model_in(path) or path / MODEL_FILE
    folder = model_path.parent
    try:
        model = onnx.load(model_path)
        if checked:
            onnx.checker.check_model(model)
    except _UNREADABLE as error:
        raise OpdiffError(f"{model_path}: not a valid ONNX model: {one_line(error)}") from None
    infos = fed_inputs(model.graph)
    data_sets = data_sets_in(folder)
    if infos and not data_sets:
        raise OpdiffError(f"{folder}: no test_data_set_0 folder with the model's inputs")
    runs = tuple(_read_inputs(data_set, infos) for data_set in data_sets)
    session = read_session(folder)
    return Case(model, runs or ((),), session.threads, mistake=session.mistake)


def read_history(path: Path) -> History:
    folder = path.parent if path.is_file() else path
    earlier = sorted((home for home in folder.glob(f"{_BEFORE}/*") if model_in(home)), key=_number)
    cases = tuple(read_case(home, checked=False) for home in earlier)
    return History(cases, read_session(folder).tries)


def data_sets_in(folder: Path) -> list[Path]:
    return sorted((path for path in folder.glob("test_data_set_*") if path.is_dir()), key=_number)


def _number(path: Path) -> int:
    return int(re.sub(r"\D", "", path.stem) or 0)


def _kind(declared: TypeProto) -> str:
    return declared.WhichOneof("value") or "tensor_type"


def _read_inputs(data_set: Path, infos: list[ValueInfoProto]) -> tuple[Value, ...]:
    paths = [data_set / f"input_{slot}.pb" for slot in range(len(infos))]
    loaded = [read_value(path, info) for path, info in zip(paths, infos, strict=True)]
    # Runners match files to inputs by name where they can, so files may be in any order.
    by_name = {name: (path, value) for path, (name, value) in zip(paths, loaded, strict=True)}
    placed = [(path, value) for path, (_, value) in zip(paths, loaded, strict=True)]
    if set(by_name) == {info.name for info in infos}:
        placed = [by_name[info.name] for info in infos]
    for (path, value), info in zip(placed, infos, strict=True):
        check_fits(path, value, info)
    return tuple(value for _, value in placed)


def read_value(path: Path, info: ValueInfoProto) -> tuple[str, Value]:
    if not path.is_file():
        raise OpdiffError(f"{path}: missing, and the model needs it for input {info.name!r}")
    try:
        message, _, to_value = _CODECS[_kind(info.type)]
        proto = message.FromString(path.read_bytes())
        if getattr(proto, "external_data", None):
            return proto.name, to_value(proto, str(path.parent))
        return proto.name, to_value(proto)
    except _UNREADABLE as error:
        raise OpdiffError(f"{path}: not a valid ONNX value: {one_line(error)}") from None


def check_fits(path: object, value: Value, info: ValueInfoProto) -> None:
    declared = info.type.tensor_type
    if not isinstance(value, np.ndarray) or not declared.elem_type:
        return
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(declared.elem_type))
    lengths = (dim.dim_value if dim.HasField("dim_value") else -1 for dim in declared.shape.dim)
    dims = [length if length >= 0 else "?" for length in lengths]
    fits = len(dims) == value.ndim and all(dims[i] in ("?", n) for i, n in enumerate(value.shape))
    if value.dtype != dtype or (declared.HasField("shape") and not fits):
        wanted = f"{dtype_name(dtype)}[{','.join(map(str, dims))}]"
        raise OpdiffError(f"{path}: holds {type_text(value)}, but input {info.name!r} is {wanted}")


def read_session(folder: Path) -> StoredSession:
    if not (path := folder / _SESSION_FILE).exists():
        return StoredSession()
    try:
        session = json.loads(path.read_bytes())
        if session["format"] > _SESSION_FORMAT:
            raise OpdiffError(f"{path}: format {session['format']} needs a newer opdiff")
        threads, tries = (max(int(session.get(key, 1)), 1) for key in ("threads", "tries"))
        return StoredSession(threads, tries, one_line(session.get("mistake", "")))
    except _UNREADABLE as error:
        raise OpdiffError(f"{path}: cannot be read: {one_line(error)}") from None
