"""Distances between two runs of a user's model, as plain text."""

from opdiff.findings.comparison import Comparison, Distance, NodeError, Parting
from opdiff.findings.report import ModelCheck

_MOST_OUTPUTS, _FLOAT32_NOISE = 6, 1e-5
_WHO_IS_RIGHT = {
    "this": "by the oracles, {this} is right there and {other} is wrong",
    "other": "by the oracles, {other} is right there and {this} is wrong",
    "both": "the runtime computes both rightly, so it is the models that differ",
    "neither": "by the oracles, both are wrong there",
    "unknown": "no oracle can say which is right",
}


def distance_words(distance: Distance) -> str:
    if distance.are_labels:
        words = f"{distance.relative:.1%} of its values differ"
    else:
        words = f"relative L2 {distance.relative:.3g}, largest error {distance.largest:.3g}"
    words = distance.problem or (words if distance.relative or distance.largest else "the same")
    if changed := distance.top_changed:
        words += f", top class changed in {changed:,} of {distance.rows:,} rows"
    elif distance.rows and distance.relative:
        words += ", top class the same"
    if distance.tolerance is not None:
        words += f"; {'within' if distance.is_within else 'PAST'} the tolerance of"
        words += f" {distance.tolerance:g}"
    return words


def distance_lines(model: ModelCheck, this: str) -> list[str]:
    lines = _outputs("optimizations on against off", model.optimizations)
    lines += _outputs("stored against the runtime's", model.stored)
    lines += dict.fromkeys(model.stored_wrong)
    if comparison := model.comparison:
        lines += _outputs(f"against {comparison.against}", comparison.outputs)
        lines += _parting(comparison, model.path if comparison.of_models else this)
        telling = [each for each in comparison.add_most[:3] if each.added > _FLOAT32_NOISE]
        lines += [f"adds most: {added_words(each)}" for each in telling]
    return lines


def added_words(found: NodeError) -> str:
    return f"{found.node}, from {found.error - found.added:.3g} to {found.error:.3g}"


def _outputs(title: str, distances: list[Distance]) -> list[str]:
    """A decoder has dozens, so only the furthest are listed."""
    ranked = sorted(distances, key=lambda d: (d.is_within, not d.problem, -d.relative))
    shown = [distances[0], *(d for d in ranked if d is not distances[0])] if distances else []
    lines = [f"{title}, {d.output!r}: {distance_words(d)}" for d in shown[:_MOST_OUTPUTS]]
    more = len(distances) - _MOST_OUTPUTS
    return lines + [f"and {more:,} more outputs, none of them further"] * (more > 0)


def _parting(comparison: Comparison, this: str) -> list[str]:
    if parting := comparison.parting:
        verdict = _WHO_IS_RIGHT[parting.right].format(this=this, other=comparison.against)
        return [f"they first part at {_place(parting)}", verdict]
    is_clear = comparison.outputs and not (comparison.failures or comparison.not_done)
    if comparison.of_models or not is_clear:
        return []
    return ["they part at no node by more than rounding explains"]


def _place(parting: Parting) -> str:
    words = f"{parting.node}" + f" (relative L2 {parting.error:.3g})" * bool(parting.error)
    if parting.by_way_of:
        words += f", by way of {', '.join(map(str, parting.by_way_of))}"
    if parting.other_node not in (None, parting.node):
        words += f"; on the other side that is {parting.other_node}"
    if parting.ratio:
        words += f"; it is {parting.ratio:.3g} times as large there, as by a wrong scale"
    return words
