"""Which releases of onnxruntime have a bug. Bugs come back, so every minor release is tried."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import groupby, pairwise

from packaging.version import Version

from opdiff.backends.releases import newest_below
from opdiff.core.case import NO_HISTORY, Case, History
from opdiff.core.verdict import Symptom, Verdict
from opdiff.findings.same_bug import shows_as
from opdiff.judge.expected import Expected
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import Runner
from opdiff.triage.history import After
from opdiff.triage.known import TRIES_IF_INTERMITTENT


class Outcome(StrEnum):
    """The most telling first."""

    HAS = "has it"
    OTHER = "fails otherwise"
    PASSES = "passes"
    UNJUDGED = "cannot run it"


@dataclass(frozen=True)
class Reproducer:
    case: Case
    symptom: Symptom | None  # None if any failure counts
    intermittent: bool = False
    history: History = NO_HISTORY


@dataclass
class Timeline:
    """One bug's outcome in each release. A release has it if any reproducer shows it."""

    name: str
    reproducers: list[Reproducer]
    each: dict[Version, list[Outcome]] = field(default_factory=dict)  # of the reproducers

    @property
    def outcomes(self) -> dict[Version, Outcome]:
        return {release: min(own, key=list(Outcome).index) for release, own in self.each.items()}

    def parts(self) -> Iterator["Timeline"]:
        """That of each reproducer alone."""
        for place, reproducer in enumerate(self.reproducers):
            yield Timeline(
                self.name, [reproducer], {r: [own[place]] for r, own in self.each.items()}
            )

    def spans(self) -> list[tuple[Version, Version, Version | None]]:
        """Each run of releases that have it: its first, its last, and the one after."""
        judged = sorted(r for r in self.outcomes if self.outcomes[r] is not Outcome.UNJUDGED)
        runs = [list(run) for _, run in groupby(judged, lambda r: self.outcomes[r] is Outcome.HAS)]
        return [
            (run[0], run[-1], later[0] if later else None)
            for run, later in pairwise([*runs, []])
            if self.outcomes[run[0]] is Outcome.HAS
        ]

    def ranges(self) -> list[str]:
        return [f">={first}" + f",<{after}" * bool(after) for first, _, after in self.spans()]


def bisect(
    timelines: Sequence[Timeline], releases: Sequence[Version], start: Callable[[Version], Runner]
) -> None:
    """With no `releases`: the last of each minor release, and then the patches before a change."""
    cases: dict[int, Expected] = {}

    def attempt(release: Version, chosen: Sequence[Timeline]) -> None:
        runner = start(release)
        with runner.worker:
            for timeline in chosen:
                timeline.each[release] = [_outcome(r, cases, runner) for r in timeline.reproducers]

    coarse = sorted(releases or _minor_releases())
    for release in coarse:
        attempt(release, timelines)
    for older, newer in () if releases else zip([None, *coarse], coarse, strict=False):
        changed = [h for h in timelines if _has(h, newer) != _has(h, older)]
        for release in _patches_before(newer) if changed else ():
            attempt(release, changed)


def _has(timeline: Timeline, release: Version | None) -> list[bool]:
    return [
        release is not None and own.outcomes[release] is Outcome.HAS for own in timeline.parts()
    ]


def _minor_releases() -> Iterator[Version]:
    limit = None
    while release := newest_below(limit):
        yield release
        limit = Version(f"{release.major}.{release.minor}")


def _patches_before(release: Version) -> Iterator[Version]:
    first = Version(f"{release.major}.{release.minor}")
    while release > first and (older := newest_below(release)) and older >= first:
        yield (release := older)


def _outcome(reproducer: Reproducer, cases: dict[int, Expected], runner: Runner) -> Outcome:
    expected = cases.get(id(reproducer))
    if expected is None or expected.no_oracle:  # each release stands in for itself
        expected = cases[id(reproducer)] = runner.expect_any(reproducer.case)
    runner = After(runner, reproducer.history) if reproducer.history else runner
    for _ in range(TRIES_IF_INTERMITTENT if reproducer.intermittent else 1):
        judgement = runner.judge(expected, wait=runner.timeout)
        if judgement.verdict.is_finding:
            return Outcome.HAS if _is_alike(reproducer.symptom, judgement) else Outcome.OTHER
    return Outcome.PASSES if judgement.verdict is Verdict.AGREE else Outcome.UNJUDGED


def _is_alike(symptom: Symptom | None, judgement: Judgement) -> bool:
    """By the verdict alone: between releases errors are reworded, and optimizers renamed."""
    one, other = Symptom((symptom or judgement).verdict), Symptom(judgement.verdict)
    return shows_as(one, other) or shows_as(other, one)
