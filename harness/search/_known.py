"""Finds known findings, and replays them to learn which still hold."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path

from opdiff.core._errors import OpdiffError
from opdiff.core._finding import Key, Known, Variant
from opdiff.core._report import Fixed
from opdiff.core._verdict import Verdict
from opdiff.judge._blame import blame
from opdiff.judge._judge import Judgement
from opdiff.search._evidence import make_variant
from opdiff.search._known_file import KnownFinding, KnownVariant, read_known
from opdiff.search._trials import Trials

TRIES_IF_INTERMITTENT = 30


def load_known(folders: Iterable[Path] = ()) -> dict[Path, KnownFinding]:
    """The known findings that opdiff ships, and those in the user's folders or files."""
    found: dict[Path, KnownFinding] = {}
    for folder in (Path(str(resources.files("opdiff.diff_tests") / "known")), *folders):
        found |= {path: read_known(path) for path in known_files(folder)}
    return found


def known_files(folder: Path) -> list[Path]:
    if not folder.exists():
        raise OpdiffError(f"{folder}: no such folder of known findings")
    paths = [folder] if folder.is_file() else folder.rglob("*.[tT][oO][mM][lL]")
    # Hidden files are editors' and file managers' litter.
    return [path for path in sorted(paths) if not path.name.startswith(".")]


@dataclass
class KnownState:
    live: list[Variant] = field(default_factory=list)
    fixed: list[Fixed] = field(default_factory=list)


class LiveKnown:
    """Replays an operator's known findings only when they are first needed."""

    def __init__(self, known: dict[Path, KnownFinding], trials: Trials) -> None:
        self.fixed: list[Fixed] = []
        self._known, self._trials = known, trials
        self._variants: dict[str, dict[Key, Variant]] = {}

    def of(self, op: str) -> dict[Key, Variant]:
        if op not in self._variants:
            state = replay_known(self._known, [op], self._trials)
            self._variants[op] = {variant.key: variant for variant in state.live}
            self.fixed += state.fixed
        return self._variants[op]


def replay_known(known: dict[Path, KnownFinding], ops: Iterable[str], trials: Trials) -> KnownState:
    """Only a variant whose reproducer still fails in the same way may explain anything."""
    state, wanted = KnownState(), set(ops)
    for path, finding in known.items():
        if finding.op not in wanted or not finding.applies_to(trials.worker.facts):
            continue
        about = Known(name=path.stem, why=finding.why, link=finding.link, releases=finding.releases)
        verdicts = set()
        for order, stored in enumerate(finding.variants):
            judgement = _replay(stored, path, trials)
            verdicts.add(judgement.verdict)
            if _shows(stored, judgement):
                # An optimizer's name may differ from release to release, so it is only a hint.
                suspects = stored.optimizer.split("+") if stored.optimizer else []
                blamed = blame(judgement, trials.worker, trials.usual_wait, suspects)
                if suspects and not blamed.optimizers:
                    continue  # with no optimizer to turn off, it would explain another's failures
                variant = make_variant(judgement, trials, stored.trigger, "known", blamed=blamed)
                variant.op, variant.known, variant.order = finding.op, about, order
                state.live.append(variant)
        by_luck = finding.some_cpus or any(stored.intermittent for stored in finding.variants)
        if Verdict.AGREE in verdicts and not by_luck and not any(v.is_finding for v in verdicts):
            state.fixed.append(Fixed(name=path.stem, op=finding.op))
    if state.live:
        trials.worker.refresh()
    return state


def _shows(stored: KnownVariant, judgement: Judgement) -> bool:
    return judgement.symptom == replace(stored.symptom, optimizer="")


def _replay(stored: KnownVariant, path: Path, trials: Trials) -> Judgement:
    try:
        question = trials.ask(stored.case())
    except OpdiffError as error:
        raise OpdiffError(f"{path}: its reproducer cannot be judged: {error}") from None
    if missing := [trait for trait in stored.trigger if trait not in question.traits]:
        raise OpdiffError(f"{path}: its reproducer does not have the trait {missing[0]!r}")
    judge = trials.judge if stored.verdict is Verdict.HANG else trials.judge_fully
    judgement = judge(question)
    for _ in range(TRIES_IF_INTERMITTENT if stored.intermittent else 1):
        if _shows(stored, judgement):
            break
        trials.worker.refresh()
        judgement = judge(question)
    return judgement
