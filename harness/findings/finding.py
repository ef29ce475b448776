"""Findings, as plain data that report.json holds."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer, computed_field
from pydantic.functional_validators import AfterValidator, model_validator

from opdiff.core.trait import THREADED, Trait, Traits
from opdiff.core.verdict import Blame, Symptom, Verdict
from opdiff.findings.format1 import families_in, trait_in
from opdiff.findings.impact import IMPACTS, Impact, impact_of

Status = Literal["new", "flaky", "known"]


def _read_trait(stored: object) -> object:
    if isinstance(stored, str):
        return trait_in(stored)
    return {"subject": "", **stored} if isinstance(stored, dict) else stored


StoredTrait = Annotated[Trait, BeforeValidator(_read_trait), PlainSerializer(Trait.fields)]
StoredSymptom = Annotated[
    Symptom, AfterValidator(lambda s: replace(s, optimizer=families_in(s.optimizer)))
]


class Key(NamedTuple):
    """All that the search needs to know of a variant, and what tells it from the others."""

    op: str
    symptom: Symptom
    trigger: Traits
    status: Status
    is_flaky: bool = False  # it is known, and was accepted as flaky


def in_order(traits: Iterable[Trait]) -> list[Trait]:
    return sorted(traits, key=lambda trait: trait.order)


def digest(facts: dict[str, Any], traits: Iterable[Trait]) -> str:
    """SHA-256 of the canonical form that docs/formats.md gives."""
    record = facts | {"traits": [trait.fields() for trait in in_order(traits)]}
    text = json.dumps(record, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


class Shown(BaseModel):
    """A value, ready to print."""

    name: str
    type: str
    text: str


class Cells(BaseModel):
    """An output's elements in row-major order; of a large one, a stretch that holds an error."""

    shape: list[int]
    start: int
    expected: list[str]
    got: list[str]
    differs: list[bool]
    total_differing: int
    # For all of a large output, cut into equal stretches: the share of each that differs.
    heat: list[float] = []


class Box(BaseModel):
    """A node, input or output in the drawing of a graph."""

    label: str
    detail: str = ""
    kind: Literal["input", "node", "output"] = "node"
    reads: list[int] = []  # earlier boxes


class Evidence(BaseModel):
    """What a reader needs to check a failure by hand."""

    operator: str  # with its version
    setting: str  # provider, optimizations and threads
    nodes: list[str]
    model: str  # in ONNX's text syntax
    inputs: list[Shown]
    results: list[Shown]  # expected, then got
    notes: list[str]
    cells: Cells | None = None
    partly_unspecified: bool = False
    varies: bool = False  # a second run gave other wrong values
    magnified: list[list[str]] = []  # its wrong values with larger data, for `accept` to record
    before: list[Box] = []  # the graph, if it has several nodes or is optimized
    after: list[Box] = []  # and what the runtime made of it


class Known(BaseModel):
    name: str
    why: str
    link: str = ""
    releases: list[str] = []  # that have it, as ranges; none for all
    flaky: bool = False
    own: bool = False  # from the user's own files, not shipped with opdiff


class Variant(BaseModel):
    """One shrunk case."""

    op: str
    ops: list[str] = []  # those of a graph, or those on which a feature was seen to fail
    version: int = 0
    dtype: str = ""  # of the first input
    symptom: StoredSymptom
    trigger: list[StoredTrait]
    # The part of the trigger that the operator's simplest case has too.
    conditions: list[StoredTrait] = []
    traits: list[StoredTrait] = []  # all that its reproducer has, unless it is known
    stage: str = ""  # where its error was raised: "load" or "run"
    blame: Blame | None = None
    status: Status
    known: Known | None = None
    seen_once: bool = False  # it is flaky, and nothing has brought it back
    carried: bool = False  # from an earlier report: `replay` could not judge it again
    cases: int = 0  # how many failures it explained
    untested: int = 0  # of those, how many matched by their traits alone, with no cure to try
    found_after: float = 0  # seconds into the run
    size: tuple[int, int]  # elements in the largest tensor, and in all of them
    evidence: Evidence
    order: int = 0  # its place in its known-finding file
    path: str = ""
    files: dict[str, bytes] = Field(default={}, exclude=True, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _typed_over_words(cls, data: Any) -> Any:
        return data | data.get("typed", {}) if isinstance(data, dict) else data

    @property
    def key(self) -> Key:
        # A race has a cure, which is one thread.
        is_flaky = bool(self.known and self.known.flaky) and THREADED not in self.trigger
        return Key(self.op, self.symptom, frozenset(self.trigger), self.status, is_flaky)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def impact(self) -> Impact:
        return impact_of(self.op, frozenset(self.trigger))


class Finding(BaseModel):
    """One bug. Its first variant is the one that `path` holds."""

    id: str
    ops: list[str]
    verdict: Verdict
    status: Status
    path: str
    cases: int
    variants: list[Variant] = Field(min_length=1)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def impact(self) -> Impact:
        """By its variants that fail a run, if any does."""
        failing = [v for v in self.variants if v.symptom.verdict.fails(strict=False)]
        return min((variant.impact for variant in failing or self.variants), key=IMPACTS.index)

    @property
    def known(self) -> dict[str, Known]:
        """The known findings behind it, by name: one for each operator, as a rule."""
        return {variant.known.name: variant.known for variant in self.variants if variant.known}

    @property
    def is_only_replayed(self) -> bool:
        """There may be thousands of these, so pages leave their evidence to their folders."""
        return self.status == "known" and not self.cases
