"""Reading the text files that people edit, and writing files so that none is ever half there."""

import contextlib
import json
import os
import secrets
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from opdiff.core.errors import OpdiffError, one_line, unknown_name

Model = TypeVar("Model", bound=BaseModel)


def existing(path: Path) -> Path:
    if not path.exists():
        raise OpdiffError(f"{path}: no such file or folder")
    return path


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with a byte-order mark as Windows saves it, with any line ends."""
    try:
        return path.read_text(json.detect_encoding(path.read_bytes()))
    except OSError as error:
        raise OpdiffError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise OpdiffError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def read_json(path: Path) -> object:
    try:
        return json.loads(read_text(path))
    except ValueError as error:
        raise OpdiffError(f"{path}: not valid JSON: {error}") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise OpdiffError(f"{path}: not valid TOML: {error}") from None


def check_format(data: object, newest: int, path: Path) -> None:
    number = data.get("format") if isinstance(data, dict) else None
    if not isinstance(number, int) or number < 1:
        raise OpdiffError(f"{path}: not a file of opdiff's: `format` is missing or not a number")
    if number > newest:
        advice = f"this opdiff reads up to {newest}; upgrade opdiff"
        raise OpdiffError(f"{path}: is in format {number}, and {advice}")


def validated(model: type[Model], data: object, where: object) -> Model:
    """The data as this model, or an error that names the key at fault."""
    try:
        return model.model_validate(data)
    except ValidationError as errors:
        # A misspelt key also shows as a missing one; the misspelling is the news.
        error = min(errors.errors(), key=lambda e: e["type"] != "extra_forbidden")
    key = ".".join(map(str, error["loc"]))
    if error["type"] != "extra_forbidden":
        problem = f"{key}: {error['msg'].removeprefix('Value error, ')}".removeprefix(": ")
    elif len(error["loc"]) == 1:
        problem = str(unknown_name("key", key, model.model_fields))
    else:
        problem = f"unknown key {key!r}"
    raise OpdiffError(f"{where}: {one_line(problem)}")


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.opdiff-partial")
    try:
        if not os.path.isdir(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        os.replace(partial, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise OpdiffError(f"cannot write {path}: {error.strerror}") from None


def rewrite(path: Path, text: str) -> None:
    """Replaces the content of a user's file, which keeps its permissions and any link to it."""
    mode = path.stat().st_mode
    write_atomically(path.resolve(), text.encode())
    path.chmod(mode)
