"""Names the optimizer behind a failure, by turning optimizers off."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from opdiff.backends.client import Worker
from opdiff.backends.worker.adapter import Optimization
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Blame
from opdiff.judge.judge import Judgement, judge_under
from opdiff.judge.question import GraphQuestion

_MOST_OPTIMIZERS = 4


def blame(
    failure: Judgement, worker: Worker, timeout: float, suspects: Sequence[str] = ()
) -> Blame:
    """`suspects` are tried first."""
    if worker.spec.transform:
        return Blame(on="transform")
    if not failure.symptom.optimized:
        on_graph = isinstance(failure.question, GraphQuestion)
        return Blame(on="graph" if on_graph else "kernel", level="off" * bool(worker.facts.levels))

    def is_cured(optimization: Optimization) -> bool:
        return cures(optimization, failure, worker, timeout)

    levels = ("off", *worker.facts.levels)
    lowest = next((level for level in levels[1:-1] if not is_cured(Optimization(level))), "all")
    if suspects and is_cured(Optimization("all", tuple(suspects))):
        names = list(suspects)
    elif failure.verdict is Verdict.HANG:  # each try would cost a wait
        names = []
    else:
        names = guilty(
            list(worker.optimizers), lambda without: is_cured(Optimization("all", without))
        )
    return Blame(
        on="optimizer",
        level=lowest,
        optimizers=names,
        workaround=worker.workaround(names, levels[levels.index(lowest) - 1]),
    )


def cures(optimization: Optimization, failure: Judgement, worker: Worker, timeout: float) -> bool:
    """Whether what is left of a failure is at most a milder one."""
    left = judge_under(optimization, failure.question, worker, timeout).verdict
    return not left.fails(strict=not failure.verdict.fails(strict=False))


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
