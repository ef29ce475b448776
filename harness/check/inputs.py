"""The samples that a user gives: .npz, .npy and .pb files, ONNX test folders, and arrays."""

import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto

from opdiff.check.model_file import is_lfs_pointer
from opdiff.check.samples import Sample
from opdiff.core.case import fed_inputs
from opdiff.core.dtypes import STRING, dtype_name, dtype_of
from opdiff.core.errors import OpdiffError, one_line, unknown_name
from opdiff.core.files import existing
from opdiff.core.folder import check_fits, data_sets_in, read_value
from opdiff.core.values import Array, Feeds, Value

_SUFFIXES = (".npy", ".npz", ".pb")


@dataclass(frozen=True)
class _Given:
    path: Path
    value: Value
    name: str  # that it may be meant for
    insists: bool = False  # the name must be an input's


def given_samples(arguments: Sequence[str | Mapping[str, Any]], graph: GraphProto) -> list[Sample]:
    """Each argument is a path, NAME=PATH or a mapping. A repeated input begins a new sample."""
    samples, pending = list[Sample](), list[_Given]()

    def flush() -> None:
        if pending:
            source = ", ".join(dict.fromkeys(str(item.path) for item in pending))
            samples.append(Sample(_assigned(pending, graph), source))
            pending.clear()

    def take(file: Path, name: str = "") -> None:
        items = list(_read(file, name, graph, len(pending)))
        if _begins_another(items, pending, graph):
            flush()
        pending.extend(items)

    for argument in arguments:
        if not isinstance(argument, str):
            flush()
            values = {
                n: np.asarray(v) if _is_a_tensor(n, graph) else v for n, v in argument.items()
            }
            pending += (_Given(Path("inputs"), value, n, True) for n, value in values.items())
            flush()
            continue
        name, _, rest = argument.partition("=")
        is_named = rest and not Path(argument).exists()
        name, path = (name, Path(rest)) if is_named else ("", Path(argument))
        for home in data_sets_in(path) or [path]:
            stored = _stored_outputs(home, graph)
            if is_a_set := bool(stored) or home is not path:
                flush()
            if not (files := _files(home)) and not stored and fed_inputs(graph):
                raise OpdiffError(f"{home}: has no .npz, .npy or .pb file with an input")
            for file in files:
                take(file, name)
            if is_a_set:
                samples.append(Sample(_assigned(pending, graph), str(home), stored))
                pending.clear()
    flush()
    return samples


def _begins_another(items: list[_Given], so_far: list[_Given], graph: GraphProto) -> bool:
    names = {info.name for info in graph.input}
    comes_again = names & {item.name for item in items} & {item.name for item in so_far}
    is_full = len(so_far) >= len(fed_inputs(graph)) and names.isdisjoint(i.name for i in items)
    return bool(comes_again or is_full)


def _is_a_tensor(name: str, graph: GraphProto) -> bool:
    return any(info.name == name and info.type.HasField("tensor_type") for info in graph.input)


def _stored_outputs(folder: Path, graph: GraphProto) -> Feeds:
    """By the tensor's name, or else by the file's number."""
    names, stored = [info.name for info in graph.output], Feeds()
    for file in folder.glob("output_*"):
        if match := re.fullmatch(r"output_(\d+)\.(pb|npy)", file.name, re.IGNORECASE):
            if (slot := int(match[1])) >= len(names):
                raise OpdiffError(f"{file}: the model has only {len(names)} outputs")
            if file.suffix.lower() == ".pb":
                name, value = read_value(file, graph.output[slot])
            else:
                name, value = "", next(_read(file, "", graph, 0)).value
            stored[name if name in names else names[slot]] = value
    return stored


def _files(path: Path) -> list[Path]:
    if not existing(path).is_dir():
        return [path]
    files = (file for file in path.iterdir() if not file.name.startswith((".", "output_")))
    files = (file for file in files if file.suffix.lower() in _SUFFIXES)
    return sorted(files, key=lambda file: (len(file.name), file.name))


def _read(path: Path, name: str, graph: GraphProto, place: int) -> Iterator[_Given]:
    if is_lfs_pointer(path):
        raise OpdiffError(f"{path}: is a Git LFS pointer; fetch the file with `git lfs pull`")
    with path.open("rb") as file:
        is_numpy = file.read(6).startswith((b"\x93NUMPY", b"PK"))
    if not is_numpy:
        if path.suffix.lower() != ".pb":
            raise OpdiffError(f"{path}: is damaged, or not a .npz, .npy or .pb file")
        # Only its place tells a tensor's file from a sequence's.
        infos = [i for i in graph.input if i.name == name] or fed_inputs(graph)[place:]
        stored, value = read_value(path, infos[0] if infos else ValueInfoProto())
        yield _Given(path, value, name or stored or path.stem, bool(name))
        return
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            yield _Given(path, loaded, name or path.stem, bool(name))
            return
        with loaded:
            arrays = dict(loaded.items())
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        if "pickle" in str(error):
            advice = "save strings as np.array(texts, dtype=str), and numbers as plain arrays"
            raise OpdiffError(f"{path}: holds Python objects; {advice}") from None
        raise OpdiffError(f"{path}: is truncated or damaged: {one_line(error)}") from None
    if not arrays and (wanted := fed_inputs(graph)):
        raise OpdiffError(f"{path}: is empty, with no value for the input {wanted[0].name!r}")
    for key, array in arrays.items():
        is_named = not re.fullmatch(r"arr_\d+", key)
        yield _Given(path, np.asarray(array), name or key, is_named or bool(name))


def _assigned(given: list[_Given], graph: GraphProto) -> Feeds:
    """By name where there is one, and the rest in order."""
    infos, feeds = {info.name: info for info in graph.input}, Feeds()
    named = {item.name for item in given}
    unnamed = [info.name for info in fed_inputs(graph) if info.name not in named]
    lacks = f"; it lacks {unnamed[0]!r}" if unnamed else ""
    for item in given:
        if item.name not in infos and item.insists:
            raise OpdiffError(f"{item.path}: {unknown_name('input', item.name, infos)}{lacks}")
        if item.name in feeds or (item.name not in infos and not unnamed):
            raise OpdiffError(f"{item.path}: one value too many for the inputs {', '.join(infos)}")
        name = item.name if item.name in infos else unnamed.pop(0)
        feeds[name] = _converted(item, infos[name])
        check_fits(item.path, feeds[name], infos[name])
    if unnamed and (lone := [item.path for item in given if item.name not in infos]):
        advice = f"give it as NAME={lone[0]}, or give them all"
        raise OpdiffError(f"{lone[0]}: does not say which input it is for; {advice}")
    return feeds


def _converted(item: _Given, info: ValueInfoProto) -> Value:
    """To the input's type, if that changes no number."""
    code = info.type.tensor_type.elem_type
    if not isinstance(item.value, np.ndarray) or not code:
        return item.value
    dtype = dtype_of(code)
    array: Array = item.value.astype(item.value.dtype.newbyteorder("="), order="C")
    if array.dtype.kind in "US" and dtype == STRING:
        return (np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array).astype(object)
    if array.dtype.kind == "V" and array.dtype != dtype and array.itemsize == dtype.itemsize:
        return array.view(dtype)  # as NumPy saves the types that it lacks
    if array.dtype == dtype or array.dtype.kind not in "biuf" or dtype == STRING:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if np.array_equal(converted.astype(array.dtype), array, equal_nan=True):
            return converted
    raise OpdiffError(
        f"{item.path}: holds {dtype_name(array.dtype)}, but input {info.name!r} is "
        f"{dtype_name(dtype)}, which cannot hold those numbers; save it as that type"
    )
