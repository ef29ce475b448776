"""The errors that opdiff raises on purpose."""

import difflib
import os
import sys
from collections.abc import Iterable


class OpdiffError(Exception):
    """opdiff cannot do what was asked. The message is one line that names the cause."""


class InvalidCase(OpdiffError):
    """The model or its inputs break the ONNX specification."""


class OpenCase(InvalidCase):
    """The specification gives the case no result, yet does not call it an error."""


class NoOracle(OpdiffError):
    """opdiff cannot work out the right result, which is not to say that there is none."""


class OracleFault(OpdiffError):
    """An oracle raised an error by accident, which says nothing of the case."""

    def __str__(self) -> str:
        return "fault in opdiff itself: the oracle of {} raised {}".format(*self.args)


def ends_the_run(error: Exception) -> bool:
    """Whether it is about the backend or the settings, and not about one case."""
    return isinstance(error, OpdiffError) and not isinstance(
        error, InvalidCase | NoOracle | OracleFault
    )


def require_posix() -> None:
    if sys.platform == "win32" or os.name != "posix":
        raise OpdiffError("Linux or macOS is needed; on Windows, run opdiff in WSL")


def one_line(text: object, limit: int = 400) -> str:
    """Text from elsewhere, made safe for a single line of a terminal or a log."""
    line = " ".join(str(text).split())
    if not line.isprintable():
        line = "".join(c if c.isprintable() else "?" for c in line)
    return line if len(line) <= limit else line[: limit - 3] + "..."


def unknown_name(kind: str, name: str, names: Iterable[str]) -> OpdiffError:
    """The error for a misspelt name, with the nearest right one."""
    by_lower = {known.lower(): known for known in names}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if close:
        return OpdiffError(f"unknown {kind} {name!r}; did you mean {by_lower[close[0]]}?")
    return OpdiffError(f"unknown {kind} {name!r}; choose from {', '.join(by_lower.values())}")
