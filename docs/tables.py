"""Writes the tables of operators and of bugs into their pages: `python docs/tables.py`."""

from collections import Counter
from pathlib import Path

from opdiff.core.dtypes import dtype_name
from opdiff.operators.registry import operator_names, operator_of
from opdiff.operators.schemas import opsets_by_version
from opdiff.strategies.coverage import left_out
from opdiff.triage.known import load_known

MARK = "<!-- Written by tables.py from here on. -->\n"
GROUPS = {
    "floats": "float16 float32 float64",
    "integers": "int8 int16 int32 int64 uint8 uint16 uint32 uint64",
    "float8": "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz",
    "complex": "complex64 complex128",
}


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(
        f"| {' | '.join(c.replace('|', chr(92) + '|') for c in line)} |\n" for line in lines
    )


def dtypes_of(operator):
    names = {dtype_name(d) for version in operator.versions for d in operator.dtypes(version)}
    groups = [group for group, members in GROUPS.items() if set(members.split()) <= names]
    names -= {name for group in groups for name in GROUPS[group].split()}
    return ", ".join(groups + sorted(names))


def operators(known):
    bugs = Counter(finding.op for finding in known.values() if not finding.is_of_mistakes)
    rows, reasons = [], {}
    for op in operator_names():
        operator = operator_of(op)
        versions = ", ".join(map(str, operator.versions))
        rows.append([op, versions, dtypes_of(operator), str(bugs[op] or "")])
        for version in opsets_by_version(op).keys() - operator.versions.keys():
            reasons.setdefault(left_out(op, version), []).append(f"{op}-{version}")
        for name, reason in operator.left_out.items():
            reasons.setdefault(reason, []).append(f"{op}'s `{name}`")
    omitted = [[reason, ", ".join(names)] for reason, names in reasons.items()]
    return (
        table(["Operator", "Versions", "Types", "Known bugs"], rows)
        + "\n## Left out\n\n"
        + table(["Why", "What"], omitted)
    )


def bugs(known):
    valid = {path: each for path, each in known.items() if not each.is_of_mistakes}
    mistaken = {path: each for path, each in known.items() if each.is_of_mistakes}
    usual, arm, web = (
        bug_table({path: each for path, each in valid.items() if path.parent.name == folder})
        for folder in ("known", "arm64", "web")
    )
    parts = [usual, "## On arm64\n", arm, "## In the web build\n", web]
    return "\n".join([*parts, "## Mistakes that get no error\n", bug_table(mistaken)])


def bug_table(known):
    rows = []
    for path, finding in known.items():
        verdict = min((variant.verdict for variant in finding.variants), key=lambda v: v.rank)
        what = " ".join(finding.why.split()).split(". ")[0].removesuffix(".")
        optimizers = dict.fromkeys(
            variant.optimizer.partition("+")[0] for variant in finding.variants
        )
        subject = ", ".join(filter(None, optimizers)) or finding.op
        name = f"[{subject}](../diff_tests/{path.as_posix().rpartition('diff_tests/')[2]})"
        rows.append(
            (verdict.rank, [name, str(verdict), f"`{' or '.join(finding.releases)}`", what])
        )
    counts = Counter(row[1] for _, row in sorted(rows))
    total = (
        f"{len(rows)} in all: {', '.join(f'{n} {verdict}' for verdict, n in counts.items())}.\n\n"
    )
    return total + table(
        ["Operator or optimizer", "Verdict", "Releases", "What happens"],
        [r for _, r in sorted(rows)],
    )


def pages():
    """Each page's path, with the text that it should have."""
    known = load_known(invalid=True)
    for name, write in (("operators.md", operators), ("onnxruntime-bugs.md", bugs)):
        path = Path(__file__).with_name(name)
        yield path, path.read_text().partition(MARK)[0] + MARK + "\n" + write(known)


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
