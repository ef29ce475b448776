"""Tries whether a backend still supports what it was accepted as supporting."""

import random
from collections.abc import Iterable

from opdiff.backends.worker.adapter import OFF
from opdiff.findings.report import Lost
from opdiff.findings.support import Cell, Support, by_version
from opdiff.judge.runner import Runner
from opdiff.strategies.scope import PLAIN, Scope

_TRIES = 40


def lost_at_a_glance(scope: Scope, support: Support, runner: Runner) -> list[Lost]:
    """Each dtype and each version is tried once. If any is lost, then all their pairs are."""
    cells = sorted(cell for cell in support.cells(scope.op) if scope.has(*cell))
    of_each_dtype = {dtype: (version, dtype) for version, dtype in cells}
    of_each_version = {version: (version, dtype) for version, dtype in cells}
    few = {*of_each_dtype.values(), *of_each_version.values()}
    is_whole = all(_runs(scope, cell, runner) for cell in few)
    return [] if is_whole else lost_among(cells, scope, support, runner)


def lost_among(cells: Iterable[Cell], scope: Scope, support: Support, runner: Runner) -> list[Lost]:
    """For cells in which a run has come across no kernel."""
    promised = support.cells(scope.op).intersection(cells)
    return list(by_version(scope.op, (cell for cell in promised if not _runs(scope, cell, runner))))


def _runs(scope: Scope, cell: Cell, runner: Runner) -> bool:
    """The simplest case, and then others. One that takes long has not been refused."""
    given = {"version": cell[0], "dtype": cell[1], **PLAIN}
    sources = (random.Random(number).randrange if number else None for number in range(_TRIES))
    replies = (runner.run(scope.build(given, source), [OFF])[0] for source in sources)
    return any(reply.status in ("ran", "timeout") for reply in replies)
