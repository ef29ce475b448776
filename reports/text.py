"""Findings as plain text, the same in pytest and on the command line."""

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import PurePath

from opdiff.core.backend_record import BackendRecord
from opdiff.core.case import ANY, GRAPH
from opdiff.core.errors import one_line
from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Finding, Variant
from opdiff.findings.gate import gate
from opdiff.findings.report import Fixed, GraphTally, Lost, Plan, Report
from opdiff.reports.wording import trigger_words

UNTESTED = "; its cure could not be tested"


def verdict_words(variant: Variant) -> str:
    symptom = variant.symptom
    return symptom.where if "overwritten" in symptom.where else symptom.verdict.replace("-", " ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Collection[str], most: int = 6) -> str:
    more = len(names) - most + 1
    return ", ".join(names) if more < 2 else f"{', '.join(islice(names, most - 1))} and {more} more"


def headline(variant: Variant, backend: BackendRecord) -> str:
    evidence = variant.evidence
    setting = f" ({evidence.setting})" if evidence.setting else ""
    return one_line(f"{evidence.operator}: {verdict_words(variant)} on {backend}{setting}")


def needs(variant: Variant) -> str:
    if variant.status == "flaky":
        return ", ".join(
            [*trigger_words(variant.trigger), "earlier runs in the same process, or chance"]
        )
    return ", ".join(trigger_words(variant.trigger)) or "nothing in particular"


def blame_words(variant: Variant) -> str:
    """What is at fault; empty where that was not found out."""
    blame = variant.blame
    if blame is None:
        return ""
    if variant.op == ANY:
        return "what all operators share, such as the loader"
    if blame.on == "kernel":
        places = (str(trait.value) for trait in variant.trigger if trait.subject == "inside")
        return f"the {variant.op} kernel" + "".join(f", or the {one} around it" for one in places)
    if blame.on == "transform":
        return "the transform: the oracles ran what it made"
    if blame.on == "graph":
        return "the graph as a whole: each of its nodes is right alone"
    names = " and ".join(blame.optimizers)
    return f"the optimizer{' ' * bool(names)}{names}, from level {blame.level}"


def blame_lines(variant: Variant) -> list[str]:
    if variant.blame is None:
        return []
    ways = [f"workaround: {variant.blame.workaround}"] if variant.blame.workaround else []
    return [one_line(line) for line in (f"at fault: {blame_words(variant)}", *ways)]


def subject(variant: Variant) -> str:
    """A few words for what a finding is about."""
    return variant.symptom.optimizer or ", ".join(variant.ops) or variant.op


def subjects(finding: Finding) -> list[str]:
    head = finding.variants[0]
    return [subject(head)] if head.op == GRAPH else finding.ops


def title(variant: Variant) -> str:
    """Its operators, after the optimizer if one is at fault."""
    operator, optimizer = variant.evidence.operator, variant.symptom.optimizer
    operator += " and other operators" * (variant.op == ANY)
    return f"{optimizer} on {operator}" if optimizer else operator


def evidence_lines(variant: Variant) -> list[str]:
    evidence = variant.evidence
    values = [*evidence.inputs, *evidence.results]
    name_width = max((len(value.name) for value in values), default=0)
    type_width = max((len(value.type) for value in values), default=0)
    table = [f"{v.name:{name_width}} {v.type:{type_width}}  {v.text}" for v in values]
    lines = (*evidence.nodes, *table, *evidence.notes)
    return ["".join(c if c.isprintable() else "?" for c in line) for line in lines]


def failure_text(variant: Variant, backend: BackendRecord) -> str:
    body = "\n".join("  " + line for line in evidence_lines(variant))
    head = [headline(variant, backend), f"needs: {one_line(needs(variant))}", *blame_lines(variant)]
    return "\n".join([*head, "", body])


def as_argument(path: PurePath) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def replay_in(report: Report, folder: PurePath, finding: Finding) -> str:
    """What is new to a run with no known findings may be one of them."""
    path, head = folder / finding.path, finding.variants[0]
    return replay_command(path, head, report.backend, no_known=report.plan.known is None)


def replay_command(
    path: PurePath, variant: Variant, backend: BackendRecord, *, no_known: bool = False
) -> str:
    """A command that exits 1 while the bug is there."""
    words = ["opdiff", "replay", as_argument(path)]
    words += backend.arguments
    words += ["--no-known"] if variant.known or no_known else []
    words += [] if variant.symptom.verdict.fails(strict=False) else ["--strict"]
    return shlex.join(words)


def description(finding: Finding) -> str:
    head = finding.variants[0]
    what = listed(finding.known) or f"{verdict_words(head)}; needs {needs(head)}"
    return one_line(f"{listed(subjects(finding))}: {what}")


def summary_line(finding: Finding) -> str:
    return f"{finding.status} finding: {description(finding)}"


def fixed_line(fixed: Fixed) -> str:
    return one_line(f"fixed: {fixed.op}: {fixed.name} no longer reproduces")


def lost_lines(losses: Iterable[Lost]) -> list[str]:
    """One for each operator or feature."""
    by_op: dict[str, list[Lost]] = {}
    for lost in losses:
        by_op.setdefault(lost.op, []).append(lost)
    lines = []
    for op, own in by_op.items():
        dtypes = listed(dict.fromkeys(dtype for lost in own for dtype in lost.dtypes))
        versions = ", ".join(str(lost.version) for lost in own)
        lines.append(one_line(f"{op}-{versions}: {dtypes}" if dtypes else op))
    return lines


def verdict_counts(verdicts: Mapping[Verdict, int]) -> str:
    order = sorted(verdicts, key=lambda verdict: (verdict is not Verdict.AGREE, verdict.rank))
    return ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in order) or "no cases"


def graph_counts(graphs: GraphTally) -> str:
    size = f"{graphs.nodes / (graphs.cases or 1):.0f} nodes on average"
    return f"{graphs.cases:,} graphs, of {size}: {verdict_counts(graphs.verdicts)}"


def idle_passes(graphs: GraphTally, most: int | None = None) -> str:
    def names(own: list[str]) -> str:
        return ", ".join(own[:most]) + ", …" * (most is not None and len(own) > most)

    idle = graphs.never_fired
    fired = sorted(graphs.passes.keys() - set(idle))
    said = f"{len(fired)} of its {len(graphs.passes)} passes fired"
    said += f": {names(fired)}" * (0 < len(fired) < len(idle))
    return (said + f". Never, so not tested: {names(idle)}" * bool(idle)) * bool(graphs.passes)


def rewrite_share(graphs: GraphTally) -> str:
    if not graphs.inspected:
        return "The backend does not show what it rewrites."
    return (
        f"The optimizer changed {graphs.rewritten / graphs.inspected:.0%} of the graphs "
        f"({graphs.rewritten:,} of the {graphs.inspected:,} that were looked at)."
    )


def finding_counts(report: Report) -> str:
    decision = gate(report)
    rest = [finding for finding in report.findings if not decision.fails(finding)]
    failing, known = len(decision.failing), sum(finding.status == "known" for finding in rest)
    word = "new" if all(finding.status != "known" for finding in decision.failing) else "failing"
    counts = [f"{failing} {word} finding{'s' * (failing != 1)}"]
    if others := len(rest) - known:
        counts.append(f"{others} not failing")
    met = sum(finding.status == "known" and not finding.is_only_replayed for finding in rest)
    counts += [f"{known} known" + f" ({met} met)" * (met < known)] if known else []
    counts += [f"{len(report.fixed)} fixed"] if report.fixed else []
    counts += ["support lost"] if report.lost_support else []
    return ", ".join(counts)


def caveat_lines(report: Report) -> list[str]:
    """What the run could not make sure of."""
    untested = sum(variant.untested for finding in report.findings for variant in finding.variants)
    caveats = {
        "gave no answer in a short wait, but did when run again; a busy machine does that, and so "
        "does a rare hang": report.stalls,
        "matched a finding by symptom and traits alone, as its cure could not be tested": untested,
    }
    lines = [f"{counted(count, 'case')} {text}" for text, count in caveats.items() if count]
    for names, why in ((report.plan.without, "as asked"), (report.left_out, "as they always fail")):
        lines += [one_line(f"features left out {why}: {', '.join(names)}")] if names else []
    if limit := report.raised_timeout:
        lines.append(f"the backend is slow even on the plainest case, so each had {limit:.0f} s")
    return lines


def like_note(
    plan: Plan, kinds: Mapping[str, int], unknown: Sequence[str], uncut: Sequence[str]
) -> str:
    """What `--like` found in a model. `kinds` counts each operator's distinct nodes."""
    count = sum(kinds.get(op, 0) for op in ([GRAPH] if plan.graphs else plan.ops))
    parts = [f"like {plan.like}: {counted(count, 'pattern' if plan.graphs else 'distinct node')}"]
    if unmet := [op for op in plan.ops if op not in kinds and not plan.graphs]:
        parts.append(f"the usual cases of {', '.join(unmet)}, whose shapes are not known")
    if uncut:
        parts.append(f"none with {', '.join(uncut)}, which could not be cut out at a small size")
    if unknown:
        parts.append(f"no cases of {', '.join(unknown)}, which opdiff has no oracle for")
    return "; ".join(parts)
