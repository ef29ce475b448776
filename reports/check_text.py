"""What a check of a user's model has shown, as plain text."""

from collections import Counter

from opdiff.core.errors import one_line
from opdiff.findings.comparison import NodeName
from opdiff.findings.finding import Finding
from opdiff.findings.report import ModelCheck, Report
from opdiff.reports.comparison_text import distance_lines
from opdiff.reports.text import failure_text
from opdiff.reports.wording import trigger_words

_MOST_NAMES = 12


def inputs_line(model: ModelCheck) -> str:
    some = f"made up: {', '.join(model.made_up_inputs)}" * bool(model.made_up_inputs)
    notes = [
        "made up" if model.made_up else some,
        f"the first of {model.runs} sets" * (model.runs > 1),
    ]
    source = f" ({'; '.join(filter(None, notes))})" if any(notes) else ""
    return one_line(f"inputs{source}: {', '.join(model.inputs) or 'none'}", 2000)


def finding_lines(finding: Finding, model: ModelCheck) -> list[str]:
    """Where it is in the model, whether it is known, and whether its reproducer may be posted."""
    head, places = finding.variants[0], [p for p in model.places if p.finding == finding.id]
    groups = [nodes for place in places for nodes in place.nodes]
    lines = [f"in your model: {_listed(nodes)}" for nodes in groups[:_MOST_NAMES]]
    lines += [f"and in {len(groups) - _MOST_NAMES} more places"] * (len(groups) > _MOST_NAMES)
    for known in finding.known.values():
        releases = " or ".join(known.releases) or "all"
        lines.append(f"known finding: {known.name}; releases that have it: {releases}")
        lines.append(f"why: {known.why} {known.link}")
        if not known.own:
            lines.append("that opdiff knows it excuses nothing: only your own --known does")
    if not finding.known:
        lines.append("new finding: no known finding explains it")
    if head.blame and not head.blame.workaround and head.trigger:
        needs = ", ".join(trigger_words(head.trigger))
        lines.append(f"workaround: another release, or a node without one of: {needs}")
    if left := list(dict.fromkeys(item for place in places for item in place.data_left)):
        lines.append(
            f"the bug needs some of your data, which is in the reproducer: {', '.join(left)}"
        )
    else:
        lines.append(
            "none of your data is left in the reproducer: its values and names are made up"
        )
    return [one_line(line, 2000) for line in lines]


def coverage_lines(report: Report) -> list[str]:
    model, totals = report.model, report.totals
    assert model
    lines = [f"{totals.judged:,} of {totals.cases:,} nodes judged"]
    for group in model.passed_over:
        counts = Counter(node.op for node in group.nodes).most_common(_MOST_NAMES)
        kinds = ", ".join(f"{count} {op}" for op, count in counts)
        lines.append(f"not judged, as {group.reason} ({kinds}): {_listed(group.nodes)}")
    lines += (f"not judged: {text}" for text in dict.fromkeys([*model.not_run, *model.unjudged]))
    lines += (
        f"wrong, but could not be cut out: {text}" for text in dict.fromkeys(model.unexplained)
    )
    lines += (f"note: {text}" for text in dict.fromkeys(model.notes))
    lines += distance_lines(model, str(report.backend))
    return [one_line(line, 2000) for line in lines]


def conclusion(report: Report) -> str:
    model, totals = report.model, report.totals
    assert model
    if model.unexplained or any(f.verdict.fails(strict=False) for f in report.findings):
        return "the runtime gets this model wrong"
    if model.stored_wrong:
        return "the stored outputs are not this model's"
    if (comparison := model.comparison) and comparison.failures:
        is_near = comparison.of_models and all(each.is_within for each in comparison.outputs)
        if comparison.other_wrong and (is_near or not comparison.of_models):
            return (
                "the runtime gets the other model wrong"
                if is_near
                else f"{comparison.against} gets this model wrong"
            )
        if is_near:
            return f"a scale of {comparison.against} is off"
        return f"it is further from {comparison.against} than is allowed"
    if not totals.judged:
        return "nothing can be said of this model"
    if not report.finished:
        return "the check did not finish"
    if comparison and comparison.not_done:
        return f"no fault found, but the comparison with {comparison.against} is not whole"
    if model.not_run:
        return (
            "no fault in what was judged, which is not the whole model: the runtime does not run it"
        )
    if report.findings or model.notes:
        return "some results are imprecise or disputed"
    if totals.judged < totals.cases or model.unjudged:
        return "no fault in what was judged, which is not the whole model"
    return "every node and every output agrees on these inputs"


def result_text(report: Report, other: Report | None) -> str:
    lines = [conclusion(report)]
    for each in filter(None, (report, other)):
        assert each.model
        for finding in each.findings:
            lines += [failure_text(finding.variants[0], each.backend)]
            lines += finding_lines(finding, each.model)
    return "\n".join([*lines, *coverage_lines(report)])


def _listed(nodes: list[NodeName]) -> str:
    more = f" and {len(nodes) - _MOST_NAMES:,} more" * (len(nodes) > _MOST_NAMES)
    return ", ".join(map(str, nodes[:_MOST_NAMES])) + more
