"""What keeps shrinking from drifting to another bug."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from opdiff.core.dtypes import DTYPES
from opdiff.core.expectation import unspecified_elements
from opdiff.core.verdict import Verdict
from opdiff.findings.same_bug import shows_as
from opdiff.judge.expected import Expected
from opdiff.judge.judge import Judgement
from opdiff.oracles.graph_traits import comes_of_editing
from opdiff.strategies.simpler.nodes import CUTS
from opdiff.strategies.simpler.values import plainer_sources

_STEERING = {DTYPES[name] for name in ("int32", "int64", "bool")}  # indices, lengths, conditions


@dataclass(frozen=True)
class Limits:
    """Simpler cases that must not be taken, since an earlier finding would explain them."""

    avoids: Callable[[Judgement, Expected], bool] = lambda best, simpler: False  # without a run
    rejects: Callable[[Judgement], bool] = lambda simpler: False


NO_LIMITS = Limits()


def has_drifted(old: Judgement, new: Judgement, move: object) -> bool:
    if not new.verdict.is_finding or new.symptom.optimized != old.symptom.optimized:
        return True
    # What lay after the fault may have turned a wrong shape into an error, or the like.
    has_ended = old.verdict in (Verdict.CRASH, Verdict.HANG)
    is_laid_bare = move in CUTS and may_derail(new) and not has_ended
    is_same_op = new.expected.op == old.expected.op
    own = new.symptom if is_same_op else replace(new.symptom, where=old.symptom.where)
    if not (is_laid_bare or shows_as(own, old.symptom)):  # an imprecise result may turn out wrong
        return True
    if new.expected.is_graph:  # with more that is unusual, it may be another bug of one optimizer
        gained = new.expected.traits - old.expected.traits
        # An input that becomes a constant was as unusual before, with no trait to say so.
        is_as_plain = move is plainer_sources or all(map(comes_of_editing, gained))
        return not (old.expected.is_graph and is_as_plain)
    return _is_vague(new) > _is_vague(old)


def may_derail(failure: Judgement) -> bool:
    """Whether a later node could make another symptom of it. Wrong data only gives wrong data."""
    if failure.verdict is Verdict.WRONG_VALUE:
        return getattr(failure.got, "dtype", None) in _STEERING
    return failure.verdict in (Verdict.WRONG_SHAPE, Verdict.WRONG_TYPE)


def _is_vague(failure: Judgement) -> bool:
    """A reader cannot check by hand an output that is partly unspecified."""
    return unspecified_elements(failure.expected.outputs[failure.run][failure.output]) is not None
