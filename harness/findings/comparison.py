"""How far apart two runs of a user's model are, and where they part."""

from typing import Literal

from pydantic import BaseModel

Side = Literal["this", "other", "both", "neither", "unknown"]


class NodeName(BaseModel):
    """A node of a user's model, which may have no name of its own."""

    name: str
    op: str
    output: str

    def __str__(self) -> str:
        unnamed = f"the {self.op} that makes {self.output!r}"
        return f"{self.op} {self.name!r}" if self.name else unnamed


class Distance(BaseModel):
    """Of one output from a reference. Over several samples, the worst of each figure."""

    output: str
    # The L2 norm of the difference over the reference's. For labels, the share that differ.
    relative: float = 0
    largest: float = 0
    are_labels: bool = False
    rows: int = 0  # of scores
    top_changed: int = 0  # in so many of those, another class has the top score
    problem: str = ""  # what no figure can say, such as another shape
    tolerance: float | None = None  # if it is held to one

    @property
    def is_within(self) -> bool:
        return self.tolerance is None or (not self.problem and self.relative <= self.tolerance)

    def joined(self, other: "Distance") -> "Distance":
        worse = max(self, other, key=lambda d: (not d.is_within, bool(d.problem), d.relative))
        counts = {name: vars(self)[name] + vars(other)[name] for name in ("rows", "top_changed")}
        return worse.model_copy(update={"largest": max(self.largest, other.largest), **counts})


class NodeError(BaseModel):
    node: NodeName
    depth: int  # the most nodes on a path to it from an input
    error: float  # the relative distance of its result from the other side's
    added: float  # less the most that any of its inputs had


class Parting(BaseModel):
    """The first node at which the two sides are further apart than rounding explains."""

    node: NodeName
    right: Side  # by the oracles; "both" where two models each get what they ask for
    error: float
    ratio: float | None = None  # of the other side's value to this one's, if a scale is off
    other_node: NodeName | None = None  # that makes the same value in another model
    by_way_of: list[NodeName] = []  # just before it, with nothing to compare on the other side


class Comparison(BaseModel):
    against: str
    of_models: bool  # and not of runtimes
    outputs: list[Distance] = []
    parting: Parting | None = None
    holds_scales: bool = False  # no tolerance was given, so a scale that is off fails
    matched: int = 0  # inner values that were compared
    by_depth: list[NodeError] = []  # the worst at each depth
    add_most: list[NodeError] = []
    # What the gate says of the other side, whose report is beside this one.
    other_wrong: list[str] = []
    not_done: list[str] = []

    @property
    def failures(self) -> list[str]:
        far = (d.output for d in self.outputs if not d.is_within)
        texts = [f"the output {name!r} is too far from that of {self.against}" for name in far]
        if self.parting and self.parting.right == "unknown" and not self.of_models:
            texts.append(f"the runtimes part at {self.parting.node}, which no oracle can judge")
        if self.parting and self.parting.ratio and self.holds_scales:
            texts.append(f"a scale of {self.against} is off at {self.parting.node}")
        return texts + self.other_wrong


def merged(so_far: list[Distance], more: list[Distance]) -> list[Distance]:
    found = {distance.output: distance for distance in so_far}
    for distance in more:
        earlier = found.get(distance.output)
        found[distance.output] = earlier.joined(distance) if earlier else distance
    return list(found.values())
