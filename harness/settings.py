"""Settings: `[tool.opdiff]` in pyproject.toml, overridden by options."""

import contextlib
import difflib
import math
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from humanfriendly import InvalidSize, parse_size
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from opdiff.backends.spec import ONNXRUNTIME, BackendSpec, parse_options
from opdiff.core.errors import OpdiffError, one_line
from opdiff.core.files import read_toml, validated
from opdiff.findings.report import Plan

DEFAULT_KNOWN = "opdiff-known"
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_OF_THE_BACKEND = (
    "python",
    "provider",
    "provider_library",
    "op_library",
    "transform",
    "memory",
    "cpu",
)
_NUMBER = r"(\d+\.?\d*|\.\d+)\s*"


def _duration(value: object) -> float:
    text = str(value).strip().lower()
    parts = re.findall(_NUMBER + "([a-z]*)", text)
    is_whole = re.fullmatch(rf"({_NUMBER}[a-z]+\s*)+|{_NUMBER}", text)
    seconds = math.fsum(float(number) * _SECONDS.get(unit, math.nan) for number, unit in parts)
    if is_whole and seconds > 0:
        return seconds
    raise ValueError(f"{value!r} is not a time such as 90, 90s, 10m or 8h")


def _memory(value: object) -> int:
    with contextlib.suppress(InvalidSize):
        if (size := parse_size(str(value), binary=True)) >= 1 << 20:
            return size
    raise ValueError(f"{value!r} is not a size such as 500M or 4G")


def _shard(value: object) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", str(value))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"{value!r} is not I/N with I from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])


def _listed(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _words(value: object) -> list[str]:
    """One name or several, in a list or with commas between them."""
    words = [word for item in _listed(value) for word in re.split(r"[,\s]+", str(item)) if word]
    if not words and _listed(value):
        raise ValueError("is empty")
    return words


def _domains(value: object) -> list[str]:
    """Models write the default one as no name at all."""
    return _words([name or "ai.onnx" for name in _listed(value)])


def _pairs(value: object) -> list[object]:
    """KEY=VALUE texts, or a table."""
    return [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else _listed(value)


Duration = Annotated[float, BeforeValidator(_duration)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    backend: str = ONNXRUNTIME
    python: str | None = None
    provider: str | None = None
    provider_library: str | None = None
    op_library: str | None = None
    cpu: str | None = None
    option: Annotated[list[str], BeforeValidator(_pairs)] = []
    transform: str | None = None
    plugin: Annotated[list[str], BeforeValidator(_words)] = []
    op: Annotated[list[str], BeforeValidator(_words)] = []
    domain: Annotated[list[str], BeforeValidator(_domains)] = []
    graphs: bool = False
    invalid: bool = False
    like: Path | None = None
    dim: Annotated[list[str], BeforeValidator(_words)] = []
    dtype: Annotated[list[str], BeforeValidator(_words)] = []
    opset: Annotated[list[int], BeforeValidator(_words)] = []
    without: Annotated[list[str], BeforeValidator(_words)] = []
    time: Duration | None = None
    examples: int | None = Field(default=None, ge=1)
    seed: int | None = None
    jobs: int | None = Field(default=None, ge=1)
    shard: Annotated[tuple[int, int], BeforeValidator(_shard)] = (1, 1)
    dask: str | None = None
    timeout: Duration = 10
    memory: Annotated[int, BeforeValidator(_memory)] = BackendSpec.memory
    known: Annotated[list[Path], BeforeValidator(_listed)] = []
    no_known: bool = False
    strict: bool = False
    out: Path = Path("opdiff-report")

    @property
    def backend_spec(self) -> BackendSpec:
        same = {key: getattr(self, key) for key in _OF_THE_BACKEND}
        same.update(options=parse_options(self.option), plugins=tuple(self.plugin))
        return BackendSpec(self.backend.strip(), **same)

    @property
    def operators(self) -> list[str]:
        """Those that are named, or else those of the domains that are; none stands for all."""
        from opdiff.operators.registry import operator_names  # only now, as it imports onnx

        return self.op or (list(operator_names(self.domain)) if self.domain else [])

    def plan(self, **asked: Any) -> Plan:
        """With what every command that judges has in common."""
        known = None if self.no_known else list(map(str, self.known))
        return Plan(**{"ops": [], **asked}, strict=self.strict, timeout=self.timeout, known=known)


def load_settings(options: Mapping[str, Any], earlier: Mapping[str, Any] | None = None) -> Settings:
    """The options given win over an `earlier` run's, and those over the settings file."""
    given = {key: value for key, value in options.items() if value not in (None, [], ())}
    stored = _stored() | dict(earlier or {})
    # Either of a pair replaces the other.
    for rivals in ({"time", "examples"}, {"backend", "transform"}, {"op", "domain"}):
        if rivals & given.keys():
            stored = {key: value for key, value in stored.items() if key not in rivals}
    if re.search("==|^cmd:|^onnxruntime-web", str(given.get("backend"))):
        stored.pop("python", None)
    values = stored | given
    # What `accept` wrote by default counts by default, once it is there.
    if "known" not in values and (folder := default_known()).is_dir():
        values["known"] = [folder]
    return given_settings(values)


def given_settings(values: Mapping[str, Any]) -> Settings:
    """These alone, with nothing from a settings file."""
    settings = validated(Settings, values, "bad option")
    return _with_operators(settings) if settings.plugin or settings.domain else settings


def _with_operators(settings: Settings) -> Settings:
    """With its plug-ins loaded, and its operators' names read within its domains."""
    from opdiff.operators import registry  # only now, as it imports onnx

    registry.load_plugins(settings.plugin)
    domains = sorted(set(map(registry.parse_domain, settings.domain)))
    ops = [registry.parse_operator(op, domains) for op in settings.op] if domains else settings.op
    return settings.model_copy(update={"domain": domains, "op": ops})


def default_known() -> Path:
    """Beside the settings file, or else in the current folder."""
    home = file.parent if (file := settings_file()) else Path.cwd()
    return Path(os.path.relpath(home / DEFAULT_KNOWN))


def describe_settings(options: Mapping[str, Any]) -> str:
    """One line that names the backend and the settings file, or what is wrong with them."""
    try:
        spec = load_settings(options).backend_spec
    except OpdiffError as error:
        return one_line(error, limit=1000)
    is_default = spec.name == ONNXRUNTIME and not spec.transform
    words = ["--backend", ONNXRUNTIME] * is_default + spec.arguments()
    file = settings_file() or "none, as no pyproject.toml has [tool.opdiff]"
    return one_line(f"{shlex.join(words).removeprefix('--')}; settings file: {file}", limit=1000)


def settings_file() -> Path | None:
    """The nearest pyproject.toml that has `[tool.opdiff]`."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if not (path := folder / "pyproject.toml").is_file():
            continue
        tables = _table_names(read_toml(path))
        if "tool.opdiff" in tables:
            return path
        # To pass over a misspelt one would be to test the default backend in place of the user's.
        if near := next(filter(_is_near_miss, tables), None):
            raise OpdiffError(f"{path} has [{near}]; did you mean [tool.opdiff]?")
    return None


def _table_names(data: dict[str, Any]) -> list[str]:
    tables = {name: table for name, table in data.items() if isinstance(table, dict)}
    tools = (name for name in tables if name.lower() in ("tool", "tools"))
    return [*tables, *(f"{tool}.{name}" for tool in tools for name in tables[tool])]


def _is_near_miss(table: str) -> bool:
    return bool(difflib.get_close_matches(table.lower().split(".")[-1], ["opdiff"], cutoff=0.8))


def _stored() -> dict[str, Any]:
    if not (path := settings_file()):
        return {}
    folder, table = path.parent, read_toml(path)["tool"]["opdiff"]
    if isinstance(table, dict):
        table = {key.replace("-", "_"): value for key, value in table.items()}
    settings = validated(Settings, table, f"{path} [tool.opdiff]")
    # Paths in a file are relative to it, wherever opdiff is run from.
    if "known" in table:
        named = (folder / known.expanduser() for known in settings.known)
        # The first run comes before the first `accept`.
        table["known"] = [k for k in named if k.exists() or k != folder / DEFAULT_KNOWN]
    if settings.like:
        table["like"] = folder / settings.like.expanduser()
    if "out" in table:
        table["out"] = folder / settings.out.expanduser()
    if settings.python and "/" in settings.python:
        table["python"] = str(folder / Path(settings.python).expanduser())
    for key in ("provider_library", "op_library"):  # each is a file, or else a module
        if (library := getattr(settings, key)) and (folder / library).is_file():
            table[key] = str(folder / library)
    return dict(table)
