"""What is known of each of a model's nodes, over all sets of inputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from onnx import AttributeProto, NodeProto

from opdiff.check.cutting import Cut
from opdiff.check.model import name_of
from opdiff.core.nodes import given_names, nested
from opdiff.core.verdict import Verdict
from opdiff.findings.comparison import NodeName
from opdiff.findings.finding import Key
from opdiff.findings.report import NEVER_RAN, PassedOver, Tally
from opdiff.operators import Step
from opdiff.operators.step import data_type

_MARK = "\N{PRIME}"


@dataclass(frozen=True)
class _Entry:
    node: NodeName
    verdict: Verdict
    reason: str = ""
    version: int = 0
    dtype: str = ""


class Ledger:
    def __init__(self) -> None:
        self.places: dict[Key, list[list[NodeName]]] = {}
        self._entries: dict[tuple[str, ...], _Entry] = {}
        self._branches: dict[tuple[str, ...], int] = {}
        self._stand_ins: set[str] = set()  # the results of Ifs, which Identity nodes hand on

    def enter(self, node: NodeProto) -> None:
        """Records an If, whose branch is run in its place."""
        self._note(node, _Entry(self._name(node), Verdict.AGREE))
        self._stand_ins.update(node.output)

    def names_in(self, node: NodeProto, branch: AttributeProto) -> dict[str, str]:
        """New names for a branch's own values, as another branch may have the same."""
        number = self._branches.setdefault((*node.output, branch.name), len(self._branches))
        own = given_names(branch.g) + [sparse.values.name for sparse in branch.g.sparse_initializer]
        own += [name for inner in branch.g.node for name in inner.output if name]
        return {name: f"{name}{_MARK}{number}" for name in own}

    def record(self, node: NodeProto, verdict: Verdict, reason: str, steps: Sequence[Step]) -> None:
        """`steps` are those of the node and of the nodes in its body."""
        if self._is_stand_in(node):
            return
        ran = {tuple(step.node.output): step for step in steps}
        for place, inner in enumerate(nested([node])):
            step = ran.get(tuple(inner.output))
            entry = _Entry(self._name(inner), verdict, reason)
            if place and verdict.is_judged:
                is_idle = step is None and inner.op_type != "Constant"
                own = (Verdict.UNSPECIFIED, NEVER_RAN) if is_idle else (Verdict.AGREE, "")
                entry = _Entry(entry.node, *own)
            if step:
                entry = replace(entry, version=step.schema.version, dtype=data_type(step))
            self._note(inner, entry, (*node.output, str(place)))

    def pass_over(self, node: NodeProto, reason: str) -> None:
        self.record(node, Verdict.UNSPECIFIED, reason, ())

    def blame(self, cut: Cut, nodes: Iterable[NodeProto]) -> None:
        places = self.places.setdefault(cut.key, [])
        names = [self._name(node) for node in nodes if not self._is_stand_in(node)]
        if names not in places:
            places.append(names)

    def _is_stand_in(self, node: NodeProto) -> bool:
        return node.op_type == "Identity" and not self._stand_ins.isdisjoint(node.output)

    def _name(self, node: NodeProto) -> NodeName:
        name = name_of(node)
        return name.model_copy(update={"output": name.output.partition(_MARK)[0]})

    def _note(self, node: NodeProto, entry: _Entry, key: tuple[str, ...] = ()) -> None:
        """The worst verdict stays, and any verdict beats none."""
        key = key or (*node.output, "0")
        self._entries[key] = min(entry, self._entries.get(key, entry), key=lambda e: e.verdict.rank)

    def tallies(self) -> dict[str, Tally]:
        tallies: dict[str, Tally] = {}
        for entry in self._entries.values():
            tally = tallies.setdefault(entry.node.op, Tally())
            tally.count(entry.verdict, entry.version, entry.dtype, entry.reason)
        return dict(sorted(tallies.items()))

    def passed_over(self) -> list[PassedOver]:
        groups: dict[str, list[NodeName]] = {}
        for entry in self._entries.values():
            if not entry.verdict.is_judged:
                groups.setdefault(entry.reason, []).append(entry.node)
        return [PassedOver(reason=reason, nodes=nodes) for reason, nodes in groups.items()]
