"""Reads a model's file, however it was saved, or says what is wrong with it."""

import codecs
import re
from collections.abc import Iterable
from functools import cache
from itertools import accumulate
from pathlib import Path

import onnx
from google.protobuf import json_format, message, text_format
from onnx import ModelProto, NodeProto, parser

from opdiff.core.errors import OpdiffError, one_line
from opdiff.core.files import read_text
from opdiff.core.nodes import subgraphs

_MOST_BYTES = 2**31 - 1  # protobuf's own limit
_MOST_DEPTH = 24
_MOST_NODES = 200_000
_TOO_DEEP = f"subgraphs and functions are nested deeper than the limit of {_MOST_DEPTH}"
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_LFS_POINTER = rb"(\xef\xbb\xbf)?version https://git-lfs"
_OTHER_FILES = {
    _LFS_POINTER: "a Git LFS pointer; fetch the file with `git lfs pull`",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page; download the raw file",
    rb"PK\x03\x04": "a zip archive, as PyTorch and NumPy save; export the model to ONNX",
    rb"\x1f\x8b": "compressed with gzip; unpack it",
    rb"(?s)....ORTM": "in onnxruntime's own format; give the ONNX model that it was made from",
}
_QUOTED = re.compile(r'"(\\.|[^"\\])*"')


def is_lfs_pointer(path: Path) -> bool:
    return bool(re.match(_LFS_POINTER, _start_of(path)))


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(200)


def read_model(path: Path) -> ModelProto:
    """With its external data left where it is."""
    start = _start_of(path)
    for pattern, what in _OTHER_FILES.items():
        if re.match(pattern, start):
            raise OpdiffError(f"{path}: is {what}")
    if not (size := path.stat().st_size):
        raise OpdiffError(f"{path}: is empty")
    if size > _MOST_BYTES:
        raise OpdiffError(f"{path}: is over 2 GB, which ONNX allows only with external data")
    is_text = start.startswith(_MARKS) or not re.search(rb"[\x00-\x08\x0e-\x1f]", start)
    model = _parse_text(path) if is_text else _parse_binary(path)
    if not (model.HasField("graph") and model.opset_import):
        what = "opset" if model.HasField("graph") else "graph"
        raise OpdiffError(f"{path}: has no {what}: it is truncated, or not an ONNX model")
    return model


def _parse_binary(path: Path) -> ModelProto:
    try:
        return ModelProto.FromString(path.read_bytes())
    except message.DecodeError as error:
        if "depth" in str(error).lower():
            raise OpdiffError(f"{path}: {_TOO_DEEP}") from None
        raise OpdiffError(f"{path}: is truncated or damaged, or not an ONNX model") from None


def _parse_text(path: Path) -> ModelProto:
    text = read_text(path)
    # The parsers recurse. Protobuf's own text has three braces to a subgraph.
    braces = re.findall("[{}(]|[)]", _QUOTED.sub("", text))
    if max(accumulate(1 if brace in "{(" else -1 for brace in braces), default=0) > 4 * _MOST_DEPTH:
        raise OpdiffError(f"{path}: {_TOO_DEEP}")
    bare = re.sub(r"(?m)^\s*#.*", "", text).lstrip()
    try:
        if bare.startswith("{"):
            return onnx.load_model_from_string(text, "json")
        if re.match(r"\w+\s*[:{]", bare):
            return onnx.load_model_from_string(text, "textproto")
        return parser.parse_model(text)
    except (parser.ParseError, json_format.Error, text_format.Error, message.Error) as error:
        said = error.args[0]
        problem = said.decode(errors="replace") if isinstance(said, bytes) else error
        raise OpdiffError(f"{path}: is text, but not an ONNX model: {one_line(problem)}") from None


def check_nesting(model: ModelProto) -> None:
    """Refuses a model past the limits. It counts as if every function were written out."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    @cache
    def in_function(key: tuple[str, str, str], depth: int) -> int:
        return count(functions[key].node, depth)

    def count(nodes: Iterable[NodeProto], depth: int) -> int:
        if depth > _MOST_DEPTH:
            raise OpdiffError(f"{_TOO_DEEP}, or a function calls itself")
        total = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            total += in_function(key, depth + 1) if key in functions else 1
            total += sum(count(body.node, depth + 1) for body in subgraphs(node))
        return total

    if (total := count(model.graph.node, 0)) > _MOST_NODES:
        raise OpdiffError(f"it has {total:,} nodes, and the limit is {_MOST_NODES:,}")
