"""The unit of work: some numbered cases of one scope, and what came of them."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto

from opdiff.core.trait import Trait
from opdiff.findings.finding import Key, Variant
from opdiff.findings.report import Fault, Tally
from opdiff.strategies.graph.scope import GraphScope
from opdiff.strategies.scope import Scope, Values

# By version, dtype and opset: the number of the first probe that ran, or None.
Probes = dict[tuple[int, str, int], int | None]


class Kind(Enum):
    USUAL = auto()
    LAYERS = auto()
    # Drawn around a new finding, to meet its other variants. They are not counted as cases.
    NEAR = auto()


@dataclass(frozen=True)
class Series:
    """Some of an operator's cases, which are numbered apart from its others."""

    name: str
    op: str
    kind: Kind = Kind.USUAL
    weight: float = 1  # its claim on the time of its kind
    lead: Values = field(default_factory=dict)  # the choices that a finding's reproducer needs


@dataclass(frozen=True)
class Unit:
    scope: Scope | GraphScope
    series: Series
    block: int
    start: int
    stop: int
    keys: list[Key]  # the findings so far that may explain its failures
    seconds_left: float
    slice_seconds: float  # it hands back what it has after this long
    probes: Probes = field(default_factory=dict)  # those that any job has made for its scope
    is_counted: bool = False  # whether its cases must be the same in whichever job


@dataclass
class UnitResult:
    reached: int  # the first case that was not done
    tally: Tally = field(default_factory=Tally)
    operators: dict[str, Tally] = field(default_factory=dict)  # those within its graphs
    judged_by_filter: Counter[str] = field(default_factory=Counter)
    explained: Counter[Key] = field(default_factory=Counter)
    untested: Counter[Key] = field(default_factory=Counter)  # those of them with no cure to try
    new: list[Variant] = field(default_factory=list)
    is_cut_short: bool = False  # the run ended while `new` was being shrunk
    unsettled: str = ""  # the run ended before a failure could be called new or known
    leads: list[Values] = field(default_factory=list)  # of `new`
    stalls: int = 0
    unshrunk: int = 0  # how many more failures wait for time than did before
    traits: set[Trait] = field(default_factory=set)
    probes: Probes = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
