"""Runs a model a few nodes at a time, unoptimized, and judges each node on what it was fed."""

import contextlib
import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from onnx import NodeProto, TypeProto, helper

from opdiff.backends.client import Reply
from opdiff.backends.worker.adapter import OFF
from opdiff.check.cutting import Cutter
from opdiff.check.ledger import Ledger
from opdiff.check.model import in_order, name_of
from opdiff.check.state import State
from opdiff.core.case import Case
from opdiff.core.errors import InvalidCase, NoOracle, OpdiffError, one_line
from opdiff.core.expectation import Satisfies, allows_refusal
from opdiff.core.nodes import nested, reads, renamed, subgraphs
from opdiff.core.verdict import Verdict
from opdiff.findings.report import NOT_TAKEN, RANDOM
from opdiff.judge.kernels import node_verdict, same
from opdiff.operators import OpId
from opdiff.oracles.evaluate import Evaluator, Trace
from opdiff.oracles.sizes import FRUGAL, SIZED_BY_VALUES

Tick = Callable[[], None]
_SEGMENT_NODES, _SEGMENT_BYTES = 32, 1 << 25
_MOST_JUDGED_ELEMENTS = 2**24
_FAILED = {"error": Verdict.REJECTED, "crash": Verdict.CRASH}
_UNREACHED = "it follows a node that could not be run"
_QUICK_ELEMENTS = 2**16  # no sound runtime takes long over so few


class NodePass:
    _case: Case  # the nodes in hand, with all their results exposed

    def __init__(self, state: State, cutter: Cutter, ledger: Ledger, tick: Tick) -> None:
        self._state, self._cutter, self._ledger, self._tick = state, cutter, ledger, tick
        self._runner, self._held_bytes, self._right_alone = cutter.runner, 0, False
        self._evaluator = Evaluator(state.model.flat, self._runner.profile)

    def run(self) -> None:
        waiting = deque(self._state.model.nodes)
        while waiting:
            node = waiting[0]
            if not self._state.values.keys() >= set(reads(node)):
                self._ledger.pass_over(waiting.popleft(), _UNREACHED)
            elif (branch := self._branch(node)) is not None:
                waiting.popleft()
                waiting.extendleft(reversed(branch))
            else:
                self._run(self._segment(waiting))
            self._tick()

    def _branch(self, node: NodeProto) -> list[NodeProto] | None:
        """The nodes that an If stands for on these inputs, since a whole model may be in one."""
        state = self._state
        if (node.domain, node.op_type) != ("", "If") or len(node.input) != 1:
            return None
        branches, condition = {a.name: a for a in node.attribute}, state.values[node.input[0]]
        is_single = isinstance(condition, np.ndarray) and condition.size == 1
        if not is_single or branches.keys() != {"then_branch", "else_branch"}:
            raise InvalidCase(f"{name_of(node)} needs one condition and two branches")
        taken = branches.pop("then_branch" if condition else "else_branch")
        (idle,) = branches.values()
        for inner in _with_names(idle.g.node, self._ledger.names_in(node, idle)):
            self._ledger.pass_over(inner, NOT_TAKEN)
        self._ledger.enter(node)
        names, constants = self._ledger.names_in(node, taken), state.model.constants_of(taken.g)
        state.values.update({names[name]: value for name, value in constants.items()})
        state.constants.update(names[name] for name in constants)
        nodes = _with_names(in_order(taken.g, {*constants, *reads(node)}), names)
        given = (names.get(info.name, info.name) for info in taken.g.output)
        results = zip(given, node.output, strict=False)
        return nodes + [helper.make_node("Identity", [a], [b]) for a, b in results if b]

    def _segment(self, waiting: deque[NodeProto]) -> list[NodeProto]:
        values, segment, made, size = self._state.values, list[NodeProto](), set[str](), 0
        while waiting and len(segment) < _SEGMENT_NODES and size < _SEGMENT_BYTES:
            node = waiting[0]
            outer = [name for name in reads(node) if name not in made]
            # The values that decide a result's size must be seen before it is asked for.
            is_sized = node.op_type in SIZED_BY_VALUES and not made.isdisjoint(node.input)
            is_ready = node.op_type != "If" and not is_sized and all(n in values for n in outer)
            if segment and not is_ready:
                break
            segment.append(waiting.popleft())
            made.update(node.output)
            size += sum(getattr(values[name], "nbytes", 0) for name in outer)
        return segment

    def _run(self, nodes: Sequence[NodeProto]) -> None:
        state = self._state
        try:
            case = self._case = state.exposed(nodes)
            reply = self._run_case()
            if reply.status in _FAILED and (again := self._run_case()).status == "ran":
                self._cutter.note_uncut(_FAILED[reply.status], nodes)
                reply = again
        except InvalidCase as error:  # such as a map, whose type is not known
            reply = Reply("unsupported", str(error))
        if reply.status == "ran" and len(reply.outputs[0]) == len(case.model.graph.output):
            names = (info.name for info in case.model.graph.output)
            state.values.update(zip(names, reply.outputs[0], strict=True))
            self._hold(sum(getattr(value, "nbytes", 0) for value in reply.outputs[0]))
            for node in nodes:
                self._judge(node, None)
                self._tick()
            if self._right_alone:
                self._judge_together(nodes)
        elif len(nodes) == 1:
            self._judge(nodes[0], reply)
        else:
            half = len(nodes) // 2
            self._run(nodes[:half])
            for node in nodes[half:]:
                if state.values.keys() >= set(reads(node)):
                    self._run([node])
                else:
                    self._ledger.pass_over(node, _UNREACHED)

    def _run_case(self) -> Reply:
        return self._runner.worker.run(self._case, OFF, self._runner.timeout)

    def _is_flaky(self, node: NodeProto) -> bool:
        """Whether the same run again feeds it the same values, and yet it gives others."""
        values, reply = self._state.values, self._run_case()
        names = (info.name for info in self._case.model.graph.output)
        again = dict(zip(names, next(iter(reply.outputs), ()), strict=False))
        changed = {name for name, value in again.items() if not same(value, values[name])}
        return changed.isdisjoint(reads(node)) and not changed.isdisjoint(node.output)

    def _judge_together(self, nodes: Sequence[NodeProto]) -> None:
        """A node was wrong among these but right alone, so it may take several to go wrong."""
        state, self._right_alone = self._state, False
        sound = [node for node in nodes if not state.is_apart(node)]
        with contextlib.suppress(NoOracle):
            if cut := self._cutter.cut(state.part(sound), only=OFF):
                at_fault = list(filter(cut.holds, sound)) or sound
                self._ledger.blame(cut, at_fault)
                state.set_apart(at_fault)

    def _hold(self, size: int) -> None:
        self._held_bytes += size
        if self._held_bytes > (limit := self._runner.worker.spec.memory):
            raise OpdiffError(
                f"the model's values pass the limit of {limit >> 20:,} MiB; give it smaller "
                "inputs, or raise --memory"
            )

    def _judge(self, node: NodeProto, refusal: Reply | None) -> None:
        state, trace, stands_in = self._state, None, False
        try:
            trace = self._trace(node)
            verdict, reason = self._verdict(node, trace, refusal)
        except NoOracle as error:
            reason = re.sub("^no oracle", "there is no oracle", str(error))
            verdict = Verdict.UNSPECIFIED
            if refusal is None:
                stands_in = self._can_stand_in(node)
            elif refusal.status == "crash" and not refusal.is_over_memory:
                verdict = self._crash(node)
            else:
                verdict, reason = Verdict.UNSUPPORTED, f"{reason}, and the runtime cannot run it"
        except InvalidCase as error:
            if refusal and refusal.status != "unsupported":
                raise InvalidCase(f"{name_of(node)}: {error}") from None
            verdict, reason = Verdict.UNSPECIFIED, f"the specification does not allow it: {error}"
        if trace and (refusal or verdict in (Verdict.WRONG_SHAPE, Verdict.WRONG_TYPE)):
            # The nodes after it can still be judged, on what it should have given.
            right = {name: trace.examples.get(name) for name in node.output if name}
            state.values.update({name: v for name, v in right.items() if v is not None})
        is_random = trace is not None and _is_random(trace)
        reason = RANDOM if is_random and verdict is Verdict.UNSPECIFIED else reason
        state.random.update(node.output if is_random else ())
        if is_random or not (verdict is Verdict.AGREE or stands_in):
            state.set_apart([node])
        elif state.is_constant(node):
            state.constants.update(node.output)
        state.done += [node] if state.values.keys() >= set(filter(None, node.output)) else []
        state.refused |= refusal is not None
        self._ledger.record(node, verdict, one_line(reason, 160), trace.steps if trace else ())

    def _can_stand_in(self, node: NodeProto) -> bool:
        """Whether its unoptimized result can be held against the optimized model."""
        values = map(self._state.values.get, (*reads(node), *filter(None, node.output)))
        return all(isinstance(v, np.ndarray) and v.size <= _MOST_JUDGED_ELEMENTS for v in values)

    def _crash(self, node: NodeProto) -> Verdict:
        """Cuts out a node that crashes and has no oracle, so that its results have no type."""
        net = self._state.part([node])
        net = replace(net, types={**dict.fromkeys(net.outputs, TypeProto()), **net.types})
        cut = None
        with contextlib.suppress(NoOracle):
            cut = self._cutter.cut(net, only=OFF)
        if cut:
            self._ledger.blame(cut, [node])
        else:
            self._cutter.note_uncut(Verdict.CRASH, [node])
        return Verdict.CRASH

    def _trace(self, node: NodeProto) -> Trace:
        values = self._state.values
        weighed = [*node.output, *(() if OpId.of(node) in FRUGAL else reads(node))]
        if any(getattr(values.get(name), "size", 0) > _MOST_JUDGED_ELEMENTS for name in weighed):
            raise NoOracle(f"it has a tensor of over {_MOST_JUDGED_ELEMENTS:,} elements")
        return self._evaluator.follow([node], {name: values[name] for name in reads(node)})

    def _verdict(self, node: NodeProto, trace: Trace, refusal: Reply | None) -> tuple[Verdict, str]:
        state = self._state
        if refusal is None:
            verdict = node_verdict(node, trace.values, state.values)
            if not verdict.is_finding:
                return verdict, "the specification leaves its result open"
        elif refusal.status == "unsupported":
            return Verdict.UNSUPPORTED, f"the runtime does not support it: {refusal.cause}"
        elif any(allows_refusal(trace.values[name]) for name in node.output if name):
            return Verdict.UNSPECIFIED, "it may be invalid, and the runtime refuses it"
        elif (refusal.status == "timeout" or refusal.is_over_memory) and _is_large(trace):
            return Verdict.UNSUPPORTED, "it takes longer than --timeout, or more than --memory"
        # Its neighbours may have handed it more digits than they returned, so it is run alone.
        cut = self._cutter.cut(state.part([node]), only=OFF)
        if cut is None and refusal:
            if refusal.status == "crash":
                self._cutter.note_uncut(Verdict.CRASH, [node])
            return Verdict.UNSUPPORTED, f"the runtime refused it, but not alone: {refusal.cause}"
        if cut is None and not _is_random(trace) and self._is_flaky(node):
            self._cutter.note_uncut(verdict, [node])
            return verdict, ""
        if cut:
            self._ledger.blame(cut, list(filter(cut.holds, nested([node]))) or [node])
        self._right_alone |= cut is None and not subgraphs(node)
        return (cut.verdict if cut else Verdict.AGREE), ""


def _with_names(nodes: Iterable[NodeProto], names: dict[str, str]) -> list[NodeProto]:
    return [renamed(node, lambda name: names.get(name, name)) for node in nodes]


def _is_random(trace: Trace) -> bool:
    return any(isinstance(result, Satisfies) for step in trace.steps for result in step.outputs)


def _is_large(trace: Trace) -> bool:
    return sum(getattr(value, "size", 0) for value in trace.examples.values()) > _QUICK_ELEMENTS
