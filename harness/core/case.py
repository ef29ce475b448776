"""A case: a model, the inputs to run it on, and how to run it."""

from dataclasses import dataclass
from pathlib import Path

from onnx import GraphProto, ModelProto, ValueInfoProto

from opdiff.core.model_text import node_lines
from opdiff.core.values import Value


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """A model, and one or more sets of inputs that are run in turn on one session.

    Each set is in graph-input order and leaves out the inputs that have an initializer.
    """

    model: ModelProto
    inputs: tuple[tuple[Value, ...], ...]
    threads: int = 1

    def __repr__(self) -> str:
        return f"<case {'; '.join(line.strip() for line in node_lines(self.model))}>"

    def _repr_pretty_(self, printer: object, cycle: bool) -> None:
        """Keeps Hypothesis from printing the model's protobuf fields."""
        printer.text(repr(self))  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FiledCase(Case):
    folder: Path | None = None  # where the model's external data is, if it has any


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
