"""What is set up on first use, and kept for next time."""

import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from opdiff.core.errors import OpdiffError, one_line

_READY = "opdiff-ready"  # written last, so that a build that was cut short is done again


def cached(name: str, build: Callable[[Path], None], needs: str = "") -> Path:
    """Safe to call from several processes at once: one builds, and the others wait for it."""
    root = Path(os.environ.get("OPDIFF_CACHE") or user_cache_path("opdiff")).absolute()
    home = root / name

    def is_ready() -> bool:
        return (home / _READY).exists() and (home / needs).exists()

    if is_ready():
        return home
    from filelock import FileLock  # slow to import, and seldom needed here

    try:
        with FileLock(root / f"{name}.lock"):
            if not is_ready():
                shutil.rmtree(home, ignore_errors=True)
                home.mkdir(parents=True)
                build(home)
                (home / _READY).touch()
    except OSError as error:
        raise OpdiffError(f"cannot write {root}: {error.strerror}; set OPDIFF_CACHE") from None
    return home


def set_up(task: str, *command: str | Path) -> None:
    if not shutil.which(command[0]):
        raise OpdiffError(f"cannot {task} without {command[0]}; install it")
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd="/")
    if done.returncode:
        raise OpdiffError(f"cannot {task}: {one_line(done.stderr)}")
