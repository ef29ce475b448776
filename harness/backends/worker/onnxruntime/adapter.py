"""onnxruntime, from release 1.16 on."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import platform
import re
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from ..adapter import ALL, OFF, Adapter, Checked, Optimization, Run, error_of
from ..values import Message, RawTensor, Unsupported, decode
from .limits import DECLARED_LIMITS, OUTSIDE_THE_SCHEMA, PREDATES, may_predate
from .optimizers import LEVEL_NAMES, WORKAROUNDS, logged_by, with_families, with_rules
from .providers import CPU, Provider

# Types that NumPy lacks: ONNX's name and number for each, and its bits.
_RAW_TYPES = {
    "bfloat16": ("bfloat16", 16, 16),
    "float8_e4m3fn": ("float8e4m3fn", 17, 8),
    "float8_e4m3fnuz": ("float8e4m3fnuz", 18, 8),
    "float8_e5m2": ("float8e5m2", 19, 8),
    "float8_e5m2fnuz": ("float8e5m2fnuz", 20, 8),
    "uint4": ("uint4", 21, 4),
    "int4": ("int4", 22, 4),
    "float4_e2m1fn": ("float4e2m1", 23, 4),
    "float8_e8m0fnu": ("float8e8m0", 24, 8),
    "uint2": ("uint2", 25, 2),
    "int2": ("int2", 26, 2),
}
_RAW_BY_TYPE_TEXT = {f"tensor({onnx_name})": name for name, (onnx_name, _, _) in _RAW_TYPES.items()}
# After one of these, CUDA fails every call of the process.
_DEVICE_FAULT = (
    "illegal memory access|illegal instruction|misaligned address|device-side assert"
    "|unspecified launch failure"
)
# y = Identity(x), as this interpreter may not have onnx.
_IDENTITY = bytes.fromhex(
    "08073a2f0a100a017812017922084964656e746974791201675a0b0a01781206"
    "0a0408011200620b0a017912060a040801120042040a00100d"
)


class OnnxRuntime(Adapter):
    name, levels, workarounds = "onnxruntime", ("basic", "extended", "all"), WORKAROUNDS

    def __init__(self, provider: Provider) -> None:
        self.version, self._provider = str(ort.__version__), provider
        self.provider = self._provider.name
        if self.provider == CPU and platform.machine() in ("aarch64", "arm64"):
            self.computes_in = (("bfloat16", "float32"),)  # its kernels there work in float16
        self._usual_options = cache(self._options)
        # What is done here is not done again in each child that is forked after a crash. A session
        # of one thread leaves nothing behind that a fork would break, as a device's might.
        _limits()
        if self.provider == CPU:
            with contextlib.suppress(Exception):
                for how in (OFF, ALL):
                    self.load(_IDENTITY, how, 1, ["x"])([np.zeros((), np.float32)])

    def _options(self, level: str, threads: int = 1) -> Any:
        options = self._provider.options()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, LEVEL_NAMES[level])
        return options

    def _session(self, model: bytes, how: Optimization, **settings: Any) -> Any:
        options = self._options(how.level)
        for name, value in settings.items():
            setattr(options, name, value)
        return self._provider.session(model, options, how.without)

    def passes(self, model: bytes, how: Optimization) -> Message:
        saved: list[bytes] = []
        logged = logged_by(lambda: saved.append(self.rewritten(model, how, log_severity_level=1)))
        return {"model": saved[0], "fired": with_rules(logged)}

    def rewritten(self, model: bytes, how: Optimization, **settings: Any) -> bytes:
        with tempfile.TemporaryFile() as file:  # one with a name would outlive a crash
            try:
                path = f"/dev/fd/{file.fileno()}"
                self._session(model, how, optimized_model_filepath=path, **settings)
            except Exception:
                if not os.fstat(file.fileno()).st_size:  # it may be saved, and only then refused
                    raise
            file.seek(0)
            return file.read()

    def check_options(self, model: bytes, how: Optimization) -> Checked:
        return self._provider.check(model)

    def optimizers(self, model: bytes, how: Optimization) -> list[tuple[str, str]]:
        return with_families(logged_by(lambda: self._session(model, how, log_severity_level=1)))

    def load(self, model: bytes | str, how: Optimization, threads: int, names: list[str]) -> Run:
        options = self._usual_options(how.level, threads)
        try:
            session = self._provider.session(model, options, how.without)
        except Exception as error:
            if self._predates(model, how, error):
                raise Unsupported(PREDATES) from error
            raise
        if self.provider not in session.get_providers():
            raise Unsupported(f"{self.provider} did not start")
        output_types = [info.type for info in session.get_outputs()]
        raw_outputs = any(map(_has_raw_type, output_types))

        def run(inputs: list[Any]) -> list[Any]:
            if not raw_outputs and set(map(type, inputs)) <= {np.ndarray}:
                return list(session.run(None, dict(zip(names, inputs))))
            if any(isinstance(t, RawTensor) for v in inputs if isinstance(v, list) for t in v):
                raise Unsupported("the Python API has no sequences of types that NumPy lacks")
            if not raw_outputs:
                values = (_to_ort_value(v) if isinstance(v, RawTensor) else v for v in inputs)
                return list(session.run(None, dict(zip(names, values))))
            are_tensors = all(text.startswith("tensor") for text in output_types)
            if not (are_tensors and all(map(_fits_ort_value, inputs))):
                raise Unsupported("the Python API gives types that NumPy lacks only among numbers")
            feeds = dict(zip(names, map(_to_ort_value, inputs)))
            return [_from_ort_value(value) for value in session.run_with_ort_values(None, feeds)]

        return run

    def _predates(self, model: bytes | str, how: Optimization, error: Exception) -> bool:
        """It asks with optimizations off, since a node that they make is not the model's."""
        content = model if isinstance(model, bytes) else Path(model).read_bytes()
        if not may_predate(self.version, content):
            return False
        again = partial(self._provider.session, model, self._options(OFF.level), ())
        return bool(re.search(OUTSIDE_THE_SCHEMA, str(error) if how == OFF else error_of(again)))

    def take(self, message: Message) -> Any:
        if message["type"] in _RAW_TYPES:
            return RawTensor(message["type"], tuple(message["shape"]), message["data"])
        if message["type"] == "sequence":
            return [self.take(item) for item in message["items"]]
        if message["type"] != "map":
            return decode(message)
        if any(item["type"] != "float32" for _, item in message["items"]):
            raise Unsupported("the Python API takes only maps of float32")
        return super().take(message)

    def limit_behind(self, error: Exception) -> str | None:
        # The class of an error differs between releases, so only its text can tell.
        text = str(error)
        return next((limit for pattern, limit in _limits() if pattern.search(text)), None)

    def is_spoilt_by(self, error: Exception) -> bool:
        return self.provider != CPU and bool(re.search(_DEVICE_FAULT, str(error)))


@cache
def _limits() -> list[tuple[re.Pattern[str], str]]:
    return [(re.compile(pattern), limit) for pattern, limit in DECLARED_LIMITS.items()]


@cache
def _has_raw_type(type_text: str) -> bool:
    return any(raw in type_text.lower() for raw in _RAW_BY_TYPE_TEXT)


def _fits_ort_value(value: Any) -> bool:
    return isinstance(value, RawTensor) or (isinstance(value, np.ndarray) and value.dtype != object)


def _to_ort_value(value: Any) -> Any:
    if not isinstance(value, RawTensor):
        return ort.OrtValue.ortvalue_from_numpy(value)
    _, code, bits = _RAW_TYPES[value.dtype]
    try:
        tensor = ort.OrtValue.ortvalue_from_shape_and_type(list(value.shape), code)
    except (TypeError, RuntimeError):
        raise Unsupported(f"this release's Python API cannot feed {value.dtype}") from None
    data = value.data
    if bits < 8:  # packed from the low bits up
        cells = np.frombuffer(data, np.uint8)[:, None]
        bit_rows = np.unpackbits(cells, axis=1, count=bits, bitorder="little")
        data = np.packbits(bit_rows, bitorder="little").tobytes()
    if data:
        ctypes.memmove(tensor.data_ptr(), data, len(data))
    return tensor


def _from_ort_value(tensor: Any) -> Any:
    if not tensor.is_tensor():
        return tensor.data_type()
    name = _RAW_BY_TYPE_TEXT.get(tensor.data_type().lower())
    if name is None:
        return np.array(tensor.numpy())  # a copy: the original dies with the OrtValue
    shape, bits = tuple(tensor.shape()), _RAW_TYPES[name][2]
    count = math.prod(shape)
    data = ctypes.string_at(tensor.data_ptr(), math.ceil(count * bits / 8)) if count else b""
    if bits < 8:
        stream = np.unpackbits(np.frombuffer(data, np.uint8), count=count * bits, bitorder="little")
        data = np.packbits(stream.reshape(count, bits), axis=1, bitorder="little").tobytes()
    return RawTensor(name, shape, data)
