"""The files that are rendered from report.json, by name."""

from collections.abc import Callable
from pathlib import Path

from opdiff.core._report import Report

PAGES: dict[str, Callable[[Report, Path], str]] = {}
