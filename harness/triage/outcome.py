"""What came of one case."""

from dataclasses import dataclass, field, replace

from opdiff.findings.finding import Key, Variant
from opdiff.judge.judge import Judgement


@dataclass(eq=False)
class Outcome:
    judgement: Judgement
    earlier: list[Key]  # the findings so far
    is_users: bool = False  # its case is a user's, and no generator's
    stored: Variant | None = None  # the finding whose reproducer its case is
    # The findings behind the failure: first the one that explains it, then any that it hid.
    keys: list[Key] = field(default_factory=list)
    untested: set[Key] = field(default_factory=set)  # those of them whose cure could not be tried
    found: dict[Key, Variant] = field(default_factory=dict)  # and those that are not `earlier`
    stalled: bool = False  # it seemed to hang, but only that once

    @property
    def so_far(self) -> list[Key]:
        return [*self.earlier, *self.found] if self.found else self.earlier

    @property
    def has_failed(self) -> bool:
        """Whether it has given a new finding that fails any run."""
        return any(
            k.status != "known" and k.symptom.verdict.fails(strict=False) for k in self.found
        )

    def add(self, variant: Variant) -> None:
        self.found[variant.key] = variant
        self.keys.append(variant.key)

    def is_about(self, judgement: Judgement) -> bool:
        """As against a neighbour of its case, or a part of it."""
        return judgement.expected.case is self.judgement.expected.case

    def revise(self, judgement: Judgement) -> Judgement:
        if self.is_about(judgement):
            self.judgement = judgement
        return judgement

    def show(self, part: Judgement) -> None:
        """A user's graph is told by its node at fault, or else by the worst that is left of it."""
        whole = self.judgement
        is_plainer = not self.keys and (
            not whole.symptom.optimized or part.verdict is whole.verdict
        )
        if self.is_users and (is_plainer or part.verdict.rank < whole.verdict.rank):
            self.judgement = replace(part, verdicts=whole.verdicts)
