"""A case: a model, the inputs to run it on, and how to run it."""

from collections.abc import Container, Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto

from opdiff.core.choice import Choice
from opdiff.core.model_text import node_lines
from opdiff.core.values import Array, Value

# Stands in place of the operator for a case, or a finding, of several nodes.
GRAPH = "graph"
# And for a finding that is of no one operator, such as a fault in loading models.
ANY = "any"


class Builds(Protocol):
    """Makes one operator's cases from choices. Those that are not given are at their simplest."""

    @property
    def op(self) -> str: ...

    def build(self, given: Mapping[str, Any]) -> "Case": ...


class Origin(NamedTuple):
    """The choices that made a case."""

    scope: Builds
    choices: dict[str, Choice]
    sizes: tuple[int, ...]  # of the operands
    second_run: Mapping[str, Any]  # the choices that differ in a second run

    @property
    def values(self) -> dict[str, Any]:
        return {name: choice.value for name, choice in self.choices.items()}

    def changed(self, changes: Mapping[str, Any]) -> "Case":
        return self.scope.build({**self.values, **changes})

    def without(self, names: Container[str]) -> "Case":
        """The neighbour in which these choices are at their simplest."""
        return self.scope.build({n: c.value for n, c in self.choices.items() if n not in names})


class Weights(Protocol):
    """Tensors that stay in a file, so that a model need only point at them."""

    folder: Path

    def array(self, tensor: TensorProto) -> Array: ...

    def stub(self, array: object) -> TensorProto | None: ...


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """A model, and one or more sets of inputs that are run in turn on one session.

    Each set is in graph-input order and leaves out the inputs that have an initializer.
    """

    model: ModelProto
    inputs: tuple[tuple[Value, ...], ...]
    threads: int = 1
    _: KW_ONLY
    origin: Origin | None = None
    weights: Weights | None = None
    mistake: str = ""  # what is wrong with it on purpose, such as "indices too high"

    def __repr__(self) -> str:
        return f"<case {'; '.join(line.strip() for line in node_lines(self.model))}>"

    def _repr_pretty_(self, printer: object, cycle: bool) -> None:
        """Keeps Hypothesis from printing the model's protobuf fields."""
        printer.text(repr(self))  # type: ignore[attr-defined]


@dataclass(frozen=True)
class History:
    """What a flaky failure needs of a fresh process."""

    before: tuple[Case, ...] = ()  # these are run first
    tries: int = 1  # then the case itself, until it fails

    def __bool__(self) -> bool:
        return bool(self.before) or self.tries > 1


NO_HISTORY = History()


def fed_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """The graph inputs that a caller must supply."""
    defaults = {tensor.name for tensor in graph.initializer}
    return [info for info in graph.input if info.name not in defaults]
