"""Keeps a model's large tensors in one scratch file, which opdiff maps and the runtime reads.

So no part of the model that is run has to carry them, and the user's files are only ever read.
"""

import math
import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto
from onnx.external_data_helper import load_external_data_for_tensor
from onnx.numpy_helper import from_array, to_array

from opdiff.check.model_file import is_lfs_pointer
from opdiff.core.dtypes import STRING, bit_width, dtype_of, is_float, is_integer
from opdiff.core.errors import InvalidCase, OpdiffError, one_line
from opdiff.core.nodes import nested, subgraphs
from opdiff.core.values import Array
from opdiff.oracles.sizes import check_size

_FILE = "weights"
_LEAST_BYTES = 4096  # shape inference has to see shapes, axes and the like
_CHUNK = 1 << 24
_MOST_READ_WHOLE = 1 << 30  # protobuf's limit is twice that, and a part holds more than these
_DATA_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")


class Weights:
    def __init__(self, model: ModelProto, path: Path, folder: Path) -> None:
        """Edits the model, which was read from `path`, to point into `folder`."""
        self.folder, self._path, self.largest = folder, path, 0
        self._stubs: dict[int, tuple[Array, TensorProto]] = {}
        with (folder / _FILE).open("w+b") as file:
            for tensor, may_move in _tensors(model):
                self._take(tensor, file if may_move else None)
            file.write(b"\0")  # an empty file cannot be mapped
            file.flush()
            self.size = file.tell()
            self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def array(self, tensor: TensorProto) -> Array:
        if tensor.data_location != TensorProto.EXTERNAL:
            return to_array(tensor)
        _, offset, length = (entry.value for entry in tensor.external_data)
        dtype, start = dtype_of(tensor.data_type), int(offset)
        if int(length) == math.prod(tensor.dims) * dtype.itemsize:
            array: Array = np.ndarray(tuple(tensor.dims), dtype, self._bytes, start)
        else:  # several elements to a byte
            packed = TensorProto(data_type=tensor.data_type, dims=tensor.dims)
            packed.raw_data = self._bytes[start : start + int(length)]
            array = to_array(packed)
        self._stubs[id(array)] = array, tensor
        return array

    def settle(self, model: ModelProto) -> None:
        """Readies a copy of the model, with its functions written out, for judging in parts.

        A large Constant becomes an initializer, which can stay in the file. The oracles read a
        loop's body and other attributes whole, so those get their data back.
        """
        for graph in _run_node_by_node(model.graph):
            for node in [node for node in graph.node if _is_filed_constant(node)]:
                graph.initializer.append(node.attribute[0].t)
                graph.initializer[-1].name = node.output[0]
                graph.node.remove(node)
        needed = [tensor for tensor in _read_whole(model) if tensor.external_data]
        if (size := sum(map(_byte_size, needed))) > _MOST_READ_WHOLE:
            raise OpdiffError(
                f"its loops and attributes hold {size >> 20:,} MiB of weights, and the limit is "
                f"{_MOST_READ_WHOLE >> 20:,}; make them initializers of the main graph"
            )
        for tensor in needed:
            load_external_data_for_tensor(tensor, str(self.folder))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")

    def release(self) -> None:
        """Gives back the memory of the weights that were read. They are read again when needed."""
        self._bytes.madvise(mmap.MADV_DONTNEED)

    def stub(self, array: object) -> TensorProto | None:
        return self._stubs[id(array)][1] if id(array) in self._stubs else None

    def _take(self, tensor: TensorProto, file: BinaryIO | None) -> None:
        size = _byte_size(tensor)
        if tensor.data_location == TensorProto.EXTERNAL:
            chunks: Iterable[bytes] = self._external(tensor, size)
        elif tensor.HasField("raw_data"):
            chunks = [raw := tensor.raw_data]
            if len(raw) != size:
                raise _mismatch(tensor, f"{len(raw):,} bytes")
        else:
            try:
                chunks = [from_array(to_array(tensor)).raw_data]
            except (ValueError, UnicodeError):
                raise _mismatch(tensor, "other data") from None
        if tensor.data_type == TensorProto.STRING:
            return
        self.largest = max(self.largest, math.prod(tensor.dims))
        if file is None or size < _LEAST_BYTES:
            if tensor.data_location == TensorProto.EXTERNAL:
                tensor.raw_data = b"".join(chunks)
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
            return
        offset = file.seek(-file.tell() % mmap.PAGESIZE, 1)
        file.writelines(chunks)
        for field in (*_DATA_FIELDS, "external_data"):
            tensor.ClearField(field)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", _FILE), ("offset", offset), ("length", size)):
            tensor.external_data.add(key=key, value=str(value))

    def _external(self, tensor: TensorProto, size: int) -> Iterator[bytes]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path = self._located(entries.get("location", ""), tensor)
        offset = entries.get("offset", "0")
        if not offset.isdecimal():
            raise InvalidCase(f"the external data of {tensor.name!r} has the offset {offset!r}")
        if entries.get("length", "0") not in ("0", str(size)):
            raise _mismatch(tensor, f"{entries['length']} bytes")
        if is_lfs_pointer(path):
            raise OpdiffError(f"its external data {path} is a Git LFS pointer; run `git lfs pull`")
        if (there := path.stat().st_size) < int(offset) + size:
            raise OpdiffError(
                f"its external data {path} is truncated: it has {there:,} bytes, and "
                f"{tensor.name!r} ends at {int(offset) + size:,}"
            )
        with path.open("rb") as file:
            file.seek(int(offset))
            yield from (file.read(min(_CHUNK, size - done)) for done in range(0, size, _CHUNK))

    def _located(self, location: str, tensor: TensorProto) -> Path:
        written = PureWindowsPath(location)  # which reads either kind of slash
        path = self._path.parent.joinpath(*written.parts)
        if "\0" in location or written.anchor or not self._is_inside(path):
            raise OpdiffError(
                f"the external data of {tensor.name!r}, {location!r}, is outside the model's "
                "folder, so it is refused; put the file itself beside the model"
            )
        if not path.is_file():
            raise OpdiffError(f"its external data {path} is missing; {tensor.name!r} is in it")
        return path

    def _is_inside(self, path: Path) -> bool:
        """A model that is itself a link, as in a download cache, has its data beside its target."""
        homes = (self._path.parent.resolve(), self._path.resolve().parent)
        return any(map(path.resolve().is_relative_to, homes))


def _byte_size(tensor: TensorProto) -> int:
    dtype = dtype_of(tensor.data_type)
    if min(tensor.dims, default=0) < 0:
        raise InvalidCase(f"the tensor {tensor.name!r} has shape {list(tensor.dims)}")
    is_number = dtype != STRING and (is_float(dtype) or is_integer(dtype))
    bits = bit_width(dtype) if is_number and dtype.itemsize == 1 else 8 * dtype.itemsize
    return (math.prod(tensor.dims) * bits + 7) // 8


def _mismatch(tensor: TensorProto, found: str) -> InvalidCase:
    name = one_line(tensor.name, 200)
    return InvalidCase(f"the tensor {name!r} has shape {list(tensor.dims)}, but holds {found}")


def _tensors(model: ModelProto) -> Iterator[tuple[TensorProto, bool]]:
    """Each tensor, and whether it may leave the model, which a sparse one may not."""
    nodes = _all_nodes(model)
    for graph in (model.graph, *(body for node in nodes for body in subgraphs(node))):
        yield from ((tensor, True) for tensor in graph.initializer)
        for sparse in graph.sparse_initializer:
            yield from ((sparse.values, False), (sparse.indices, False))
    for node in nodes:
        yield from ((a.t, node.op_type == "Constant") for a in node.attribute if a.HasField("t"))


def _all_nodes(model: ModelProto) -> list[NodeProto]:
    return list(nested([*model.graph.node, *(n for f in model.functions for n in f.node)]))


def _run_node_by_node(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph and the branches of its Ifs."""
    yield graph
    for body in [body for node in graph.node if node.op_type == "If" for body in subgraphs(node)]:
        yield from _run_node_by_node(body)


def _read_whole(model: ModelProto) -> list[TensorProto]:
    filed = [tensor for graph in _run_node_by_node(model.graph) for tensor in graph.initializer]
    staying = set(map(id, filed))
    return [tensor for tensor, _ in _tensors(model) if id(tensor) not in staying]


def _is_filed_constant(node: NodeProto) -> bool:
    return node.op_type == "Constant" and any(a.t.external_data for a in node.attribute[:1])


def dense(sparse: SparseTensorProto) -> Array:
    check_size(f"the sparse tensor {sparse.values.name!r}", sparse.dims)
    values, indices = to_array(sparse.values), to_array(sparse.indices)
    array = np.zeros(tuple(sparse.dims), values.dtype)
    try:
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)
        array.flat[flat] = values
    except (IndexError, ValueError):
        raise InvalidCase(f"the sparse tensor {sparse.values.name!r} has bad indices") from None
    return array
