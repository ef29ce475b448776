"""Known-finding files: a reviewed bug, the triggers that it covers, and a reproducer for each."""

import base64
import contextlib
import re
from functools import cached_property
from lzma import LZMAError
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import tomlkit
from google.protobuf.message import DecodeError
from onnx import ModelProto, parser
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator
from tomlkit.exceptions import InvalidStringError
from tomlkit.items import String

from opdiff.core.backend_record import BackendRecord
from opdiff.core.case import ANY, GRAPH, Case, History
from opdiff.core.dtypes import is_complex, parse_dtype
from opdiff.core.errors import OpdiffError, one_line
from opdiff.core.files import check_format, read_toml, validated
from opdiff.core.model_text import parsable_text
from opdiff.core.packing import MOST_MODEL_BYTES, is_long, packed, unpacked
from opdiff.core.values import Array, Value, type_text, widened
from opdiff.core.verdict import Symptom, Verdict
from opdiff.findings.finding import StoredTrait
from opdiff.findings.format1 import families_in
from opdiff.findings.got import Got
from opdiff.operators.registry import parse_operator

KNOWN_FORMAT = 2
_UNREADABLE = (parser.ParseError, DecodeError, LZMAError, OpdiffError, OverflowError, TypeError)
_TYPE = re.compile(r"\s*(\w+)\s*\[([\d,\s]*)\]\s*")


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)


class StoredTensor(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: str
    # In row-major order; a complex number is two of them. A "sequence" has its tensors here.
    values: list[Any] = []
    packed: str = ""  # in place of many values

    @classmethod
    def of(cls, value: Value) -> Self:
        if value is None:
            return cls(type="none", values=[])
        if isinstance(value, list):
            return cls(
                type="sequence",
                values=[cls.of(item).model_dump(exclude_defaults=True) for item in value],
            )
        if isinstance(value, dict):
            entries = ((key, cls.of(item)) for key, item in value.items())
            return cls(
                type="map", values=[[k, v.model_dump(exclude_defaults=True)] for k, v in entries]
            )
        if is_long(value):
            return cls(type=type_text(value), packed=packed(value))
        flat = widened(value).ravel()
        flat = flat.view(np.float64) if is_complex(flat.dtype) else flat
        return cls(type=type_text(value), values=flat.tolist())

    def value(self) -> Value:
        if self.type == "sequence":
            return [self.model_validate(item).array() for item in self.values]
        if self.type == "map":
            return {key: self.model_validate(item).array() for key, item in self.values}
        return None if self.type == "none" else self.array()

    def array(self) -> Array:
        match = _TYPE.fullmatch(self.type)
        if not match:
            raise ValueError(f"{self.type!r} is not a type such as float32[1,3]")
        dtype, shape = parse_dtype(match[1]), [int(n) for n in re.findall(r"\d+", match[2])]
        if self.packed:
            return unpacked(self.packed, dtype).reshape(shape)
        flat = np.array(self.values, np.float64 if is_complex(dtype) else dtype)
        return (flat.view(complex).astype(dtype) if is_complex(dtype) else flat).reshape(shape)


class StoredCase(_Strict):
    threads: int = Field(default=1, ge=1)
    mistake: str = ""
    model: str = ""
    model_base64: str = ""  # for a model that the text syntax cannot hold
    packed_model: str = ""  # for one with large constants
    runs: list[list[StoredTensor]] = Field(default=[[]], min_length=1)

    @classmethod
    def of(cls, case: Case, **more: Any) -> Self:
        if len(data := case.model.SerializeToString()) > MOST_MODEL_BYTES:
            more["packed_model"] = packed(np.frombuffer(data, np.uint8))
        elif text := parsable_text(case.model):
            more["model"] = text
        else:
            more["model_base64"] = base64.b64encode(data).decode()
        return cls(
            threads=case.threads,
            mistake=case.mistake,
            runs=[[StoredTensor.of(value) for value in run] for run in case.inputs],
            **more,
        )

    def case(self) -> Case:
        if self.packed_model:
            model = ModelProto.FromString(unpacked(self.packed_model, "uint8").tobytes())
        elif self.model_base64:
            model = ModelProto.FromString(base64.b64decode(self.model_base64))
        else:
            model = parser.parse_model(self.model)
        runs = tuple(tuple(tensor.value() for tensor in run) for run in self.runs)
        return Case(model, runs, self.threads, mistake=self.mistake)


def _valid_ranges(ranges: list[str]) -> list[str]:
    ranges = ["==" + text if text[:1].isdigit() else text for text in ranges]
    for text in ranges:
        try:
            SpecifierSet(text)
        except InvalidSpecifier:
            raise ValueError(f"{text!r} is not a range such as '>=1.20,<1.28'") from None
    return ranges


Releases = Annotated[list[str], AfterValidator(_valid_ranges)]  # any may match; none for all


def from_release(release: str) -> list[str]:
    """Open-ended, since a release that fixes a bug is noticed by replaying it."""
    try:
        return [f">={Version(release).public}"]
    except InvalidVersion:
        return []


def is_among(release: str, ranges: list[str]) -> bool:
    try:
        version = Version(release)
    except InvalidVersion:
        return not ranges
    return any(SpecifierSet(text).contains(version, prereleases=True) for text in ranges or [""])


class KnownVariant(StoredCase):
    verdict: Verdict
    where: str = ""
    error: str = ""
    optimized: bool = False
    optimizer: Annotated[str, AfterValidator(families_in)] = ""
    makes_nan: bool | None = None
    got: Got | None = None
    trigger: list[StoredTrait]
    whole_operator: bool = False  # its trigger is empty on purpose
    releases: Releases = []  # if fewer than the finding's
    # The reproducer may pass by luck, so that a pass does not mean that the bug is fixed.
    intermittent: bool = False
    tries: int = Field(default=1, ge=1)  # runs of it in one process, until it fails
    before: list[StoredCase] = []  # what that process runs first

    @field_validator("verdict", "where", "error", mode="before")
    @classmethod
    def _plain_spaces(cls, value: object) -> object:
        """These are matched to the letter, and pasted text brings other spaces with it."""
        return " ".join(value.split()) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.trigger or self.whole_operator):
            raise ValueError(
                "the trigger is empty, so it would cover the whole operator; "
                "set whole_operator = true if that is meant"
            )
        if not self.verdict.is_finding:
            raise ValueError(f"{self.verdict} is not the verdict of a finding")
        try:
            _ = self.case(), self.history
        except _UNREADABLE as error:
            raise ValueError(f"the reproducer cannot be read: {one_line(error)}") from None
        return self

    @cached_property
    def content(self) -> str:
        """Equal for two copies of a variant."""
        return self.model_dump_json()

    @property
    def symptom(self) -> Symptom:
        return Symptom(
            self.verdict, self.where, self.error, self.optimized, self.optimizer, self.makes_nan
        )

    @property
    def history(self) -> History:
        return History(tuple(stored.case() for stored in self.before), self.tries)


class KnownFinding(_Strict):
    format: int
    op: str
    backend: str
    provider: str = ""  # empty for any
    releases: Releases = []
    cpu_features: list[str] = []  # that it needs, such as "avx2" and "no avx_vnni"
    some_cpus: bool = False  # only those have it, and it is not known which
    why: str = Field(min_length=1)
    link: str = ""
    variants: list[KnownVariant] = Field(min_length=1)
    _own: bool = False  # it is from the user's folders; no key of the file says so

    @property
    def is_own(self) -> bool:
        return self._own

    @property
    def is_of_mistakes(self) -> bool:
        return all(variant.mistake for variant in self.variants)

    def as_own(self) -> Self:
        own = self.model_copy()
        own._own = True
        return own

    @field_validator("op")
    @classmethod
    def _known_operator(cls, name: str) -> str:
        try:
            return name.lower() if name.lower() in (GRAPH, ANY) else parse_operator(name)
        except OpdiffError as error:
            raise ValueError(str(error)) from None

    def applies_to(self, backend: BackendRecord) -> bool:
        if self.is_inherited_by(backend):
            return self.provider in ("", "CPUExecutionProvider")
        other_provider = self.provider.lower() not in ("", backend.provider.lower())
        is_same = self.backend.lower() == backend.name.lower() and not other_provider
        return is_same and is_among(backend.version, self.releases)

    def is_inherited_by(self, backend: BackendRecord) -> bool:
        """Then it counts wherever it replays, since the release within is not known."""
        return self.backend.lower() == backend.wraps != backend.name.lower()

    def must_show_on(self, backend: BackendRecord) -> bool:
        """Whether a pass there means that it is fixed."""
        lacks_the_cpu = self.cpu_features and not (
            backend.cpu and backend.cpu.has(self.cpu_features)
        )
        by_luck = any(stored.intermittent for stored in self.variants)
        return not (lacks_the_cpu or self.some_cpus or by_luck or self.is_inherited_by(backend))

    def to_toml(self) -> str:
        data = self.model_dump(exclude_defaults=True)
        data["why"] = toml_text(self.why)
        data["variants"] = _readable(data["variants"])
        return tomlkit.dumps(data)


def _readable(cases: list[dict[str, Any]]) -> Any:
    """Stored cases as TOML tables, with each reproducer after what is said of it."""
    tables = tomlkit.aot()
    for fields in cases:
        tables.append(table := tomlkit.table())
        for key in sorted(
            fields, key=lambda key: (key == "before", key in StoredCase.model_fields)
        ):
            table[key] = _readable_field(key, fields[key])
    return tables


def _readable_field(key: str, value: Any) -> Any:
    if key == "runs":
        runs = tomlkit.array().multiline(True)
        runs.extend(toml_tables(run).indent(4) for run in value)
        return runs
    if key == "got":
        return toml_tables([value])[0]
    if key in ("trigger", "before"):
        return toml_tables(value) if key == "trigger" else _readable(value)
    return toml_text(str(value)) if isinstance(value, str) else value


def toml_text(text: str) -> String:
    """Text of several lines is written as it reads, where TOML can hold it so."""
    if "\n" in text and "\r" not in text:
        with contextlib.suppress(InvalidStringError):
            return tomlkit.string(text + "\n", literal=True, multiline=True)
    return tomlkit.string(text)


def toml_tables(tables: list[dict[str, Any]]) -> Any:
    """An array of inline tables, one to a line."""
    written = tomlkit.array().multiline(True)
    for fields in tables:
        table = tomlkit.inline_table()
        table.update(fields)
        written.append(table)
    return written


def read_known(path: Path) -> KnownFinding:
    data = read_toml(path)
    check_format(data, KNOWN_FORMAT, path)
    return validated(KnownFinding, data, path)
