"""What came of one case."""

from dataclasses import dataclass, field, replace

from opdiff.findings.finding import Key, Variant
from opdiff.judge.judge import Judgement
from opdiff.strategies.scope import Values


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
    leads: list[Values] = field(default_factory=list)  # the choices that their reproducers need
    stalled: bool = False  # it seemed to hang, but only that once

    @property
    def so_far(self) -> list[Key]:
        return [*self.earlier, *self.found] if self.found else self.earlier

    @property
    def has_failed(self) -> bool:
        """Whether it has given a new finding that fails any run."""
        new = (key for key in self.found if key.status != "known")
        return any(key.symptom.verdict.fails(strict=False) for key in new)

    def add(self, variant: Variant) -> None:
        self.found[variant.key] = variant
        self.keys.append(variant.key)

    def is_about(self, judgement: Judgement) -> bool:
        """Whether it is of this very case, and not of a neighbour or a part."""
        return judgement.expected.case is self.judgement.expected.case

    def revise(self, judgement: Judgement) -> Judgement:
        if self.is_about(judgement):
            self.judgement = judgement
        return judgement

    def show(self, part: Judgement) -> None:
        """Reports a user's graph by a node at fault, if that is plainer or worse."""
        whole = self.judgement
        is_alike = part.verdict is whole.verdict or not whole.symptom.optimized
        if self.is_users and (
            (is_alike and not self.keys) or part.verdict.rank < whole.verdict.rank
        ):
            self.judgement = replace(part, verdicts=whole.verdicts)
