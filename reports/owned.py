"""The files that opdiff has written in a folder. It deletes no other, and none that has changed."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from opdiff.core.files import write_atomically

EARLIER = "earlier"
_DIGESTS = ".opdiff-digests.json"
_KEPT = 5  # earlier reports


class OwnedFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._digests: dict[str, str] = {}  # of each file as it was written
        self._written: dict[str, bytes] = {}
        with contextlib.suppress(OSError, ValueError, TypeError):  # then any may have changed
            self._digests = dict(json.loads((folder / _DIGESTS).read_bytes()))

    def put(self, files: dict[str, bytes]) -> None:
        for name, content in files.items():
            if self._written.get(name) != content:
                self._keep_if_changed(name, _digest(content))
                write_atomically(self._folder / name, content)
                self._written[name], self._digests[name] = content, _digest(content)

    def remove(self, names: Iterable[str]) -> None:
        for name in filter(self._is_there, names):
            self._keep_if_changed(name)
            self._unlink(name)

    def save_digests(self) -> None:
        write_atomically(self._folder / _DIGESTS, json.dumps(self._digests).encode())

    def set_aside(self, names: Iterable[str], is_worth_keeping: bool) -> None:
        """Moves these to a new folder in `earlier`, and clears out the oldest ones there."""
        home = self._new_home()
        for name in filter(self._is_there, (_DIGESTS, *names)):
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(self._folder / name, home / name)
            self._unlink(name)
        self._digests = {}
        ours = [old for old in self._homes() if (old / _DIGESTS).exists()]
        for old in ours[:-_KEPT] if is_worth_keeping else [home]:
            OwnedFiles(old)._clear()

    def _clear(self) -> None:
        for name in filter(self._is_there, list(self._digests)):
            if not self._has_changed(name):
                self._unlink(name)
        self._unlink(_DIGESTS)
        with contextlib.suppress(OSError):  # unless something is left in them
            self._folder.rmdir()
            self._folder.parent.rmdir()

    def _keep_if_changed(self, name: str, coming: str = "") -> None:
        if self._is_there(name) and self._has_changed(name, coming):
            copy = self._folder / EARLIER / "changed" / name
            while copy.exists():
                copy = copy.with_name(copy.name + "~")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self._folder / name, copy)

    def _has_changed(self, name: str, coming: str = "") -> bool:
        """One with no digest on record counts as changed, unless it is just what is `coming`."""
        return _digest((self._folder / name).read_bytes()) != self._digests.get(name, coming)

    def _is_there(self, name: str) -> bool:
        """Names come from files that anyone may edit, so one that leads outside is not ours."""
        path = self._folder / name
        return path.is_file() and path.parent.resolve().is_relative_to(self._folder.resolve())

    def _unlink(self, name: str) -> None:
        self._written.pop(name, None)
        self._digests.pop(name, None)
        (self._folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # a folder stays while anything is in it
            for folder in PurePosixPath(name).parents[:-1]:
                (self._folder / folder).rmdir()

    def _homes(self) -> list[Path]:
        numbered = (path for path in (self._folder / EARLIER).glob("*") if path.name.isdecimal())
        return sorted(numbered, key=lambda path: int(path.name))

    def _new_home(self) -> Path:
        last = max((int(home.name) for home in self._homes()), default=0)
        return self._folder / EARLIER / str(last + 1)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
