"""The record of a run: the content of report.json."""

import secrets
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, Field, computed_field

from opdiff.core.backend_record import BackendRecord
from opdiff.core.verdict import Verdict
from opdiff.findings.comparison import Comparison, Distance, NodeName
from opdiff.findings.finding import Finding

REPORT_FORMAT = 2
_MOST_REASONS = 40
# Why a node of a user's model has nothing to be judged.
NOT_TAKEN, NEVER_RAN = "it is in a branch that is not taken", "it never ran"
RANDOM = "it draws at random"


class Plan(BaseModel):
    """What a run was asked to do."""

    ops: list[str]  # with `graphs`, none stands for all
    named: list[str] = []  # the operators that were asked for by name
    replayed: list[str] = []  # the paths that `replay` was given
    partial: bool = False  # `check` may leave nodes unjudged
    graphs: bool = False
    invalid: bool = False  # its cases are mistaken
    domains: list[str] = []  # that were asked for by name
    like: str = ""  # the model whose nodes the cases are drawn around
    dims: list[str] = []  # of its inputs
    dtypes: list[str] = []
    opsets: list[int] = []
    without: list[str] = []  # the features that the user left out
    examples: int | None = None
    seconds: float | None = None
    shard: tuple[int, int] = (1, 1)
    # Sets of inputs in a block. A case's name is its seed, operator, block and place in it.
    block: int = 100
    strict: bool = False
    timeout: float = 10
    known: list[str] | None = []  # the user's folders of known findings; None for no known ones


class Totals(BaseModel):
    cases: int = 0
    verdicts: dict[Verdict, int] = {}

    @property
    def judged(self) -> int:
        return sum(count for verdict, count in self.verdicts.items() if verdict.is_judged)


class Tally(Totals):
    """One operator's counts."""

    seconds: float = 0
    # Why cases were unsupported or unspecified.
    reasons: dict[Verdict, dict[str, int]] = {}
    # Verdicts by version and dtype. A cell that was never tried is there, and empty.
    grid: dict[int, dict[str, dict[Verdict, int]]] = {}

    # The cells in which a probe found no kernel, and which therefore get few cases or none.
    no_kernel: list[tuple[int, str]] = []

    def count(self, verdict: Verdict, version: int, dtype: str, reason: str) -> None:
        self.cases += 1
        _add(self.verdicts, {verdict: 1})
        if version:
            _add(self.grid.setdefault(version, {}).setdefault(dtype, {}), {verdict: 1})
        if not verdict.is_judged:
            self._add_reasons(verdict, {reason or "no reason given": 1})

    def add(self, other: "Tally") -> None:
        self.cases += other.cases
        self.seconds += other.seconds
        self.no_kernel = sorted({*self.no_kernel, *other.no_kernel})
        _add(self.verdicts, other.verdicts)
        for verdict, reasons in other.reasons.items():
            self._add_reasons(verdict, reasons)
        for version, row in other.grid.items():
            for dtype, cell in row.items():
                _add(self.grid.setdefault(version, {}).setdefault(dtype, {}), cell)

    def _add_reasons(self, verdict: Verdict, reasons: dict[str, int]) -> None:
        mine = self.reasons.setdefault(verdict, {})
        for reason, count in reasons.items():
            # A backend may word every refusal differently.
            key = reason if reason in mine or len(mine) < _MOST_REASONS else "other reasons"
            mine[key] = mine.get(key, 0) + count


def _add(counts: dict[Any, int], more: Mapping[Any, int]) -> None:
    for key, count in more.items():
        counts[key] = counts.get(key, 0) + count


class GraphTally(Tally):
    """The counts of a run of graphs. Its grid is empty: a graph has no one version or dtype."""

    nodes: int = 0
    # Of the graphs whose optimized form was looked at: how many, how many differed, and how.
    inspected: int = 0
    rewritten: int = 0
    rewrites: dict[str, int] = {}
    passes: dict[str, int] = {}  # the backend's, each with the graphs that it was seen to fire on

    @property
    def never_fired(self) -> list[str]:
        return sorted(name for name, count in self.passes.items() if not count)

    def count_passes(self, more: Mapping[str, int]) -> None:
        _add(self.passes, more)

    def add(self, other: Tally) -> None:
        super().add(other)
        if isinstance(other, GraphTally):
            self.nodes += other.nodes
            self.count_passes(other.passes)
            self.inspected += other.inspected
            self.rewritten += other.rewritten
            self.rewrites = dict((Counter(self.rewrites) + Counter(other.rewrites)).most_common())


class Fixed(BaseModel):
    """A known finding none of whose reproducers fails any more."""

    name: str
    op: str


class Lost(NamedTuple):
    """Support that was there. With no version, `op` is the name of a feature."""

    op: str
    version: int = 0
    dtypes: tuple[str, ...] = ()
    in_part: bool = False  # some cases are still judged

    def __str__(self) -> str:
        cells = f"-{self.version}: {', '.join(self.dtypes)}" if self.version else ""
        return self.op + cells + " (in part)" * self.in_part


class Fault(BaseModel):
    """An error in opdiff itself or in a plug-in, which says nothing of the runtime."""

    op: str
    plugin: str = ""  # that the operator comes from
    error: str
    traceback: str
    cases: int = 1


class PassedOver(BaseModel):
    reason: str
    nodes: list[NodeName]

    @property
    def is_gap(self) -> bool:
        """Whether these nodes had a right result on these inputs, and yet were not judged."""
        return self.reason not in (NOT_TAKEN, NEVER_RAN, RANDOM)


class Place(BaseModel):
    """Where a finding is in a user's model. It is kept out of the finding, which may be posted."""

    finding: str
    nodes: list[list[NodeName]]  # for each time that it was met
    data_left: list[str]  # what its reproducer has that is not made up


class ModelCheck(BaseModel):
    """What `opdiff check` adds to a report, in which a case is then one node."""

    path: str
    inputs: list[str]  # of the first set
    runs: int
    made_up: bool
    made_up_inputs: list[str] = []  # where the others were given
    places: list[Place] = []
    passed_over: list[PassedOver] = []
    # Of the model as a whole: what could not be judged, failures with no reproducer, and mild ones.
    unjudged: list[str] = []
    unexplained: list[str] = []
    notes: list[str] = []
    not_run: list[str] = []  # why the runtime did not run it, where no finding says why
    optimizations: list[Distance] = []  # of the outputs with them on, from those with them off
    stored: list[Distance] = []  # of a test folder's outputs from the runtime's
    stored_wrong: list[str] = []
    comparison: Comparison | None = None


class Progress(BaseModel):
    """Where an operator's numbered cases have got to."""

    next_block: int = 0
    unfinished: list[tuple[int, int]] = []  # block, and the first of its cases still to do
    seconds: float = 0


class Report(BaseModel):
    format: int = REPORT_FORMAT
    opdiff: str
    seed: int
    backend: BackendRecord
    plan: Plan
    started: str
    seconds: float = 0
    finished: bool = False
    missing_shards: list[str] = []  # from `report`, as "I/N"
    has_unfinished_shard: bool = False
    not_done: list[str] = []  # other work that was asked for, and why it was not done
    # In a run of graphs, an operator counts each that it is in, unless others made that one fail.
    operators: dict[str, Tally] = {}
    graphs: GraphTally | None = None
    # The cases judged of each type and opset that was asked for by name: "float16", "opset 13".
    judged_by_filter: dict[str, int] = {}
    model: ModelCheck | None = None
    findings: list[Finding] = []
    fixed: list[Fixed] = []
    features: list[str] = []  # those that a probe found to work
    left_out: list[str] = []  # and those that always fail, which the cases therefore lack
    lost_support: list[Lost] = []  # of what was accepted as supported
    raised_timeout: float = 0  # the time limit, if the backend is too slow for the plan's
    stalls: int = 0  # cases that seemed to hang, but only once
    unshrunk: int = 0  # failures of graphs that there was no time for, in a run that had failed
    faults: list[Fault] = []
    progress: dict[str, Progress] = {}
    # The runs that were merged into this one: each one's seed, and which shard of how many it was.
    shards: list[tuple[int, int, int]] = []
    # All that opdiff wrote in the report's folder, and so all that it may ever delete there.
    files: list[str] = Field(default=[], repr=False)

    @classmethod
    def begin(cls, backend: BackendRecord, plan: Plan, seed: int | None = 0) -> Self:
        """With no seed, it gets a fresh one."""
        seed = secrets.randbelow(2**31) if seed is None else seed
        started = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(opdiff=_release(), seed=seed, backend=backend, plan=plan, started=started)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def totals(self) -> Totals:
        counts = sum((Counter(tally.verdicts) for tally in self.tallies), Counter[Verdict]())
        return Totals(cases=counts.total(), verdicts={v: counts[v] for v in Verdict if counts[v]})

    @property
    def tallies(self) -> list[Tally]:
        """The tallies that between them count each case once."""
        return [self.graphs] if self.graphs else list(self.operators.values())

    @property
    def was_cut_short(self) -> bool:
        """Whether a run ended early, as against a shard's being absent."""
        return self.has_unfinished_shard if self.missing_shards else not self.finished

    def count_filters(self, more: Mapping[str, int]) -> None:
        _add(self.judged_by_filter, more)


@cache
def _release() -> str:
    return metadata.version("opdiff")
