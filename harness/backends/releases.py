"""Environments that hold one release of onnxruntime each, built with uv and kept for next time."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from opdiff.backends.cache import cached
from opdiff.core.errors import OpdiffError, one_line

OLDEST = Version("1.16")
PINNED = Version("1.32.0")  # the one that the shipped known findings were last checked on
_NO_NETWORK = re.compile(r"(?i)failed to (fetch|download)|sending request|network|offline|dns")


def parse_release(text: str) -> Version:
    try:
        release = Version(text)
    except InvalidVersion:
        raise OpdiffError(f"{text!r} is not a release of onnxruntime, such as 1.20.1") from None
    if release < OLDEST:
        raise OpdiffError(f"onnxruntime {release} is too old: opdiff runs {OLDEST} and later")
    return release


def python_with(release: Version) -> str:
    home = cached(f"onnxruntime-{release}", partial(_build, release), "bin/python")
    return str(home / "bin" / "python")


def install_for_arm64(release: Version, python: str, target: Path) -> None:
    platform = ("--python-platform", "aarch64-manylinux_2_28", "--python-version", python)
    options = ("--only-binary", ":all:", "--python", sys.executable, "--target", str(target))
    done = _uv("pip", "install", *platform, *options, *_packages(release))
    if done.returncode:
        raise _failure(f"install onnxruntime {release} for arm64", done.stderr)


def _packages(release: Version) -> tuple[str, str]:
    return f"onnxruntime=={release}", "numpy<2" if release < Version("1.19") else "numpy"


def _build(release: Version, home: Path) -> None:
    # Old releases have no wheels for a new Python.
    pythons = [sys.executable, *["3.11"] * (sys.version_info >= (3, 12))]
    for python in pythons:
        shutil.rmtree(home, ignore_errors=True)
        done = _uv("venv", "--no-project", "--python", python, str(home))
        if not done.returncode:
            packages = _packages(release)
            done = _uv("pip", "install", "--only-binary", ":all:", "--python", str(home), *packages)
        if not done.returncode:
            return
        if "no version of" in done.stderr or _NO_NETWORK.search(done.stderr):
            break
    shutil.rmtree(home, ignore_errors=True)
    raise _failure(f"install onnxruntime {release}", done.stderr)


def newest_below(limit: Version | None) -> Version | None:
    """The newest release that the package index has before this one, back to the oldest."""
    wanted = f"onnxruntime>={OLDEST}" + f",<{limit}" * bool(limit)
    options = ("--no-deps", "--no-header", "--no-annotate", "--python-version", "3.11")
    done = _uv("pip", "compile", *options, "-", given=wanted)
    if match := re.search(r"onnxruntime==(\S+)", done.stdout):
        return Version(match[1])
    if limit and "No solution" in done.stderr and not _NO_NETWORK.search(done.stderr):
        return None
    raise _failure("list onnxruntime's releases", done.stderr)


def _failure(task: str, said: str) -> OpdiffError:
    if _NO_NETWORK.search(said):
        # What uv says has the index's address, and with it perhaps a password.
        said = "the package index cannot be reached; is there a network?"
    elif "no version of" in said:
        said = "there is no such release"
    return OpdiffError(f"cannot {task}: {one_line(said)}")


def _uv(*arguments: str, given: str = "") -> "subprocess.CompletedProcess[str]":
    # The user's own project must not pin what goes in here, but their index still holds.
    env = {k: v for k, v in os.environ.items() if not re.match("UV_(CONSTRAINT|OVERRIDE)", k)}
    if (index := env.get("PIP_INDEX_URL")) and "UV_INDEX_URL" not in env:
        env.setdefault("UV_DEFAULT_INDEX", index)
    command = [find_uv_bin(), *arguments, "--quiet", "--color", "never"]
    return subprocess.run(command, input=given, capture_output=True, text=True, env=env, cwd="/")
