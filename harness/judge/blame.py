"""Names the optimizer behind a failure, by turning optimizers off."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from opdiff.backends.worker.adapter import Optimization
from opdiff.core.verdict import Blame, Verdict
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Runner

_MOST_OPTIMIZERS = 4


def blame(failure: Judgement, runner: Runner, suspects: Sequence[str] = ()) -> Blame:
    """`suspects` are tried first."""
    worker = runner.worker
    if worker.spec.transform:
        return Blame(on="transform")
    if not failure.symptom.optimized:
        level = "off" * bool(worker.facts.levels)
        return Blame(on="graph" if failure.expected.is_graph else "kernel", level=level)

    def cures(without: Sequence[str], level: str = "all") -> bool:
        """Whether what is left is at most a milder failure."""
        left = runner.judge(failure.expected, Optimization(level, tuple(without))).verdict
        return not left.fails(strict=not failure.verdict.fails(strict=False))

    levels = ("off", *worker.facts.levels)
    lowest = next((level for level in levels[1:-1] if not cures((), level)), "all")
    if suspects and cures(suspects):
        names = list(suspects)
    else:  # with a hang, each try would cost a wait
        names = [] if failure.verdict is Verdict.HANG else guilty(list(worker.optimizers), cures)
    workaround = worker.workaround(names, levels[levels.index(lowest) - 1])
    return Blame(on="optimizer", level=lowest, optimizers=names, workaround=workaround)


def guilty(names: Sequence[str], is_cured: Callable[[tuple[str, ...]], bool]) -> list[str]:
    """The fewest optimizers whose turning off cures a failure, as early in the list as may be.

    Turning off a run of them and halving it takes few tries, and finds two that do the same work.
    """
    found: tuple[str, ...] = ()
    if not is_cured(tuple(names)):
        return []
    while names and len(found) < _MOST_OPTIMIZERS:
        counts = range(1, len(names))
        last = bisect_left(counts, True, key=lambda count: is_cured((*found, *names[:count])))
        found, names = (names[last], *found), names[:last]
        if is_cured(found):
            return sorted(found)
    return []
