"""Finds known findings, and replays them to learn which still hold."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import resources
from pathlib import Path
from typing import NamedTuple, Self

from opdiff.backends.worker.adapter import Optimization
from opdiff.backends.worker.onnxruntime.errors import unnamed
from opdiff.core.case import ANY, Case
from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.errors import OpdiffError
from opdiff.core.files import read_text
from opdiff.core.verdict import UNCHECKED, Blame, Symptom, Verdict
from opdiff.findings.finding import Key, Known, Variant
from opdiff.findings.got import FACTORS, Got
from opdiff.findings.known_file import KnownFinding, KnownVariant, is_among, read_known
from opdiff.findings.report import Fixed
from opdiff.findings.same_bug import shows_as
from opdiff.judge.blame import blame
from opdiff.judge.expected import Expected
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Runner
from opdiff.triage.evidence import evidence_of, make_variant
from opdiff.triage.history import After
from opdiff.triage.magnified import magnified, wrong_values
from opdiff.triage.trigger import Trigger

KnownFindings = dict[Path, KnownFinding]

TRIES_IF_INTERMITTENT, _TRIES_IF_INHERITED = 30, 4
_HANGS_IF_INTERMITTENT = 3  # each costs a wait
_PROFILES = PrecisionProfile(), PrecisionProfile(computes_in=())
_LEAST_IN_A_PART = 30  # each part costs a fresh process, and a search for the optimizers at fault


def load_known(
    folders: Iterable[Path] = (), ops: Collection[str] | None = None, *, invalid: bool = False
) -> KnownFindings:
    """The known findings that opdiff ships, and those in the user's folders or files.

    Those of mistaken cases come only with `invalid`. With `ops`, the shipped ones of other
    operators are not read. A user's always are, so that a slip in one shows at once.
    """
    home = Path(str(resources.files("opdiff.diff_tests")))
    shipped = known_files(home / "known") + (known_files(home / "known_invalid") if invalid else [])
    if ops is not None:
        lines = {f'op = "{op}"' for op in ops}
        shipped = [path for path in shipped if not lines.isdisjoint(read_text(path).splitlines())]
    own = [path for folder in folders for path in known_files(folder)]
    texts = {path: read_text(path) for path in (*shipped, *own)}
    distinct = {text: read_known(path) for text, path in {t: p for p, t in texts.items()}.items()}
    known = {path: distinct[text] for path, text in texts.items()}
    known |= {path: known[path].as_own() for path in own}
    return {path: each for path, each in known.items() if invalid or not each.is_of_mistakes}


def known_files(folder: Path) -> list[Path]:
    if not folder.exists():
        raise OpdiffError(f"{folder}: no such folder of known findings")
    paths = [folder] if folder.is_file() else folder.rglob("*.[tT][oO][mM][lL]")
    # Hidden files are editors' and file managers' litter.
    return [path for path in sorted(paths) if not path.name.startswith(".")]


class Changed(NamedTuple):
    """A case of one of the user's known findings that does not fail as it was accepted."""

    case: Case
    note: str


@dataclass
class KnownState:
    live: list[Variant] = field(default_factory=list)
    fixed: list[Fixed] = field(default_factory=list)
    changed: list[Changed] = field(default_factory=list)

    @classmethod
    def joined(cls, states: Iterable[Self]) -> Self:
        parts = list(states)
        live = [variant for part in parts for variant in part.live]
        changed = [each for part in parts for each in part.changed]
        return cls(live, [fixed for part in parts for fixed in part.fixed], changed)


class LiveKnown:
    """Replays an operator's known findings only when they are first needed."""

    def __init__(self, known: KnownFindings, runner: Runner) -> None:
        self.fixed: list[Fixed] = []
        self.changed: dict[str, list[Changed]] = {}
        self._known, self._runner = known, runner
        self._variants: dict[str, dict[Key, Variant]] = {}

    def of(self, op: str) -> dict[Key, Variant]:
        if op not in self._variants:
            state = replay_known(self._known, [op], self._runner)
            self._variants[op] = {variant.key: variant for variant in state.live}
            self.fixed += state.fixed
            self.changed[op] = state.changed
        return self._variants[op]


def in_parts(known: KnownFindings, ops: Collection[str], jobs: int) -> list[KnownFindings]:
    """Those of these operators, in a few parts for each job. Copies stay together."""
    wanted = {path: finding for path, finding in known.items() if finding.op in ops}
    size = max(_LEAST_IN_A_PART, sum(len(f.variants) for f in wanted.values()) // (4 * jobs) + 1)
    parts: list[KnownFindings] = []
    homes: dict[str, KnownFindings] = {}
    room = 0
    for path, finding in wanted.items():
        if (content := finding.variants[0].content) not in homes:
            if room <= 0:
                parts.append({})
                room = size
            homes[content], room = parts[-1], room - len(finding.variants)
        homes[content][path] = finding
    return parts


def replay_known(known: KnownFindings, ops: Iterable[str], runner: Runner) -> KnownState:
    """Only a variant whose reproducer still fails in the same way may explain anything."""
    wanted, facts = set(ops), runner.worker.record()
    findings = {path: f for path, f in known.items() if f.op in wanted and f.applies_to(facts)}
    # By content, so that one that several files hold is replayed once.
    distinct: dict[str, tuple[Path, int, KnownVariant]] = {}
    for path, finding in findings.items():
        for order, stored in enumerate(finding.variants):
            if is_among(facts.version, stored.releases) or finding.is_inherited_by(facts):
                distinct.setdefault(stored.content, (path, order, stored))
    entries = list(distinct.values())
    inherited = {path for path, finding in findings.items() if finding.is_inherited_by(facts)}
    judgements = _replay([(path, stored) for path, _, stored in entries], runner, inherited)
    state, blames = KnownState(), defaultdict[tuple[str, Symptom], list[Blame]](list)
    for (path, order, stored), judgement in zip(entries, judgements, strict=True):
        finding = findings[path]
        # Another build words the same error in its own way.
        is_inherited = path in inherited and judgement.verdict is stored.verdict
        if not (is_inherited or _shows(stored, judgement)):
            if finding.is_own and judgement.verdict.is_finding and not stored.intermittent:
                note = f"{path.stem} was accepted, but its reproducer now goes wrong in another way"
                state.changed.append(Changed(judgement.expected.case, note))
            continue
        if worse := _worse_when_magnified(stored, path.stem, judgement, runner):
            # The reproducer is found anew as well, so that `accept` can bring it up to date.
            state.changed += [Changed(judgement.expected.case, worse.note), worse]
            continue
        blamed = _blame(stored, judgement, runner, blames[finding.op, stored.symptom])
        if stored.optimizer and not blamed.optimizers:
            continue  # with no optimizer to turn off, it would explain another's failures
        # A mistake is named in an oracle's words, which a later release may change.
        needs = judgement.expected.traits if stored.mistake else stored.trigger
        trigger = Trigger(frozenset(needs))
        variant = make_variant(judgement, runner, trigger, "known", blamed=blamed)
        variant.symptom = replace(variant.symptom, makes_nan=stored.makes_nan)
        variant.ops = [variant.op] if finding.op == ANY else variant.ops
        variant.op, variant.order = finding.op, order
        variant.known = Known(
            name=path.stem,
            why=finding.why,
            link=finding.link,
            releases=stored.releases or finding.releases,
            flaky=bool(stored.history),
            own=finding.is_own,
        )
        state.live.append(variant)
    verdicts = {text: j.verdict for text, j in zip(distinct, judgements, strict=True)}
    for path, finding in findings.items():
        own = {verdicts[s.content] for s in finding.variants if s.content in verdicts}
        is_gone = Verdict.AGREE in own and not any(verdict.is_finding for verdict in own)
        if is_gone and finding.must_show_on(facts):
            state.fixed.append(Fixed(name=path.stem, op=finding.op))
    if state.live:
        runner.worker.refresh()
    return state


def _blame(stored: KnownVariant, failure: Judgement, runner: Runner, alike: list[Blame]) -> Blame:
    """`alike` has the blames of earlier variants with this symptom, which are tried first."""
    for earlier in reversed(alike):
        left = runner.judge(failure.expected, Optimization("all", tuple(earlier.optimizers)))
        if not left.verdict.is_finding:
            return earlier
    # An optimizer's name may differ from release to release, so it is only a hint.
    hint = runner.worker.optimizers_of(stored.optimizer) if stored.optimizer else ()
    found = blame(failure, runner, hint)
    alike += [found] if found.optimizers else []
    return found


def _shows(stored: KnownVariant, judgement: Judgement) -> bool:
    """Whether the reproducer goes wrong just as it did."""
    seen = judgement.symptom
    if stored.mistake:
        return shows_as(stored.symptom, seen, stored.trigger)
    was = replace(
        stored.symptom, optimizer="", error=unnamed(stored.error), makes_nan=seen.makes_nan
    )
    if seen != was or (seen.makes_nan and stored.makes_nan is False):
        return False
    return not stored.got or stored.got.is_like(Got.of(seen.verdict, evidence_of(judgement)))


def _worse_when_magnified(
    stored: KnownVariant, name: str, failure: Judgement, runner: Runner
) -> Changed | None:
    if not (stored.got and stored.got.magnified):
        return None
    larger = magnified(failure, runner)
    results = list(map(wrong_values, larger))
    for place in stored.got.worse_at(results):
        was, now = (", ".join(own[place][:4]) for own in (stored.got.magnified, results))
        note = f"{name} was accepted, but with data {FACTORS[place]:,} times as large it now gives "
        note += f"{now}, not {was or 'the right result'}"
        return Changed(larger[place].expected.case, note)
    return None


def _replay(
    entries: list[tuple[Path, KnownVariant]], runner: Runner, inherited: set[Path]
) -> list[Judgement]:
    """In batches first. One that does not show its symptom there is given a run of its own."""
    cases = {_expected(stored, path, runner): stored for path, stored in entries}
    # Many that are inherited will not show, and fresh processes for each would take minutes.
    once = (case for case, (path, _) in zip(cases, entries, strict=True) if path in inherited)
    shown = {case: _in_a_few_tries(case, runner) for case in once}
    # A crash or a hang would end its batch.
    waiting = [c for c in cases if cases[c].verdict not in UNCHECKED and c not in shown]
    while waiting:
        for judgement in runner.judge_many(waiting[: runner.batch_size]):
            if _shows(cases[case := waiting.pop(0)], judgement):
                shown[case] = judgement
    return [shown.get(case) or _alone(stored, case, runner) for case, stored in cases.items()]


def _in_a_few_tries(expected: Expected, runner: Runner) -> Judgement:
    """A random draw, or memory that is left unwritten, may be right by luck."""
    tries = (runner.judge(expected) for _ in range(_TRIES_IF_INHERITED - 1))
    failures = (judgement for judgement in tries if judgement.verdict is not Verdict.AGREE)
    return next(failures, None) or runner.judge(expected)


def _expected(stored: KnownVariant, path: Path, runner: Runner) -> Expected:
    try:
        expected = runner.expect_any(stored.case())
    except OpdiffError as error:
        raise OpdiffError(f"{path}: its reproducer cannot be judged: {error}") from None
    missing = [trait for trait in stored.trigger if not expected.has([trait])]
    # What overflows or underflows depends on the type that a backend computes in.
    others = (Expected(expected.case, profile, expected.stand_in) for profile in _PROFILES)
    if missing and not (stored.mistake or any(other.has(missing) for other in others)):
        raise OpdiffError(f"{path}: its reproducer does not have the trait {missing[0].fields()}")
    return expected


def _alone(stored: KnownVariant, expected: Expected, runner: Runner) -> Judgement:
    """A race may hang as often as it shows its symptom, so it is not given the whole time limit."""
    if stored.history:
        return After(runner, stored.history, stored.verdict).judge(expected)
    is_brief = stored.verdict is Verdict.HANG or stored.intermittent
    judge = partial(runner.judge, wait=0 if is_brief else runner.timeout)
    tries = TRIES_IF_INTERMITTENT if stored.intermittent else 1
    hangs = min(tries, _HANGS_IF_INTERMITTENT)
    judgement = judge(expected)
    for _ in range(tries):
        hangs -= judgement.verdict is Verdict.HANG
        if _shows(stored, judgement) or not hangs:
            break
        runner.worker.refresh()
        judgement = judge(expected)
    return judgement
