"""One model on one runtime, checked sample after sample."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from opdiff.check.cutting import Cutter
from opdiff.check.distance import distances
from opdiff.check.ledger import Ledger
from opdiff.check.model import Model
from opdiff.check.node_pass import NodePass
from opdiff.check.privacy import data_left
from opdiff.check.rewrite_pass import RewritePass
from opdiff.check.samples import Sample
from opdiff.check.state import State
from opdiff.check.stored import judge_stored
from opdiff.core.errors import InvalidCase, OpdiffError
from opdiff.core.files import write_atomically
from opdiff.core.folder import read_case
from opdiff.core.values import Feeds
from opdiff.findings.comparison import merged
from opdiff.findings.finding import Variant
from opdiff.findings.grouping import group
from opdiff.findings.report import Place, Report

Progress = Callable[[str, float], None]  # the stage, and the share that is done
_SHARE_OF_THE_NODES = 0.6


class Run(NamedTuple):
    """What came of one sample."""

    state: State
    outputs: Feeds  # of the whole model, optimized, if it ran
    wrong: set[str]  # the results of the nodes at fault
    unjudged: set[str]  # and of those that could not be judged


class Side:
    def __init__(self, model: Model, cutter: Cutter, report: Report) -> None:
        assert report.model
        self.model, self._cutter, self._report, self._record = model, cutter, report, report.model
        self._ledger = Ledger()

    def check(self, sample: Sample, progress: Progress) -> Run:
        state, ledger, started = State(self.model, sample.feeds), self._ledger, time.monotonic()
        count = self.model.node_count

        def tick() -> None:
            self.model.weights.release()
            done = min(len(state.done), count)
            progress(f"node {done:,} of {count:,}", _SHARE_OF_THE_NODES * done / max(count, 1))

        def tick_window(done: int, windows: int) -> None:
            self.model.weights.release()
            share = _SHARE_OF_THE_NODES + (1 - _SHARE_OF_THE_NODES) * done / windows
            progress(f"optimized, part {done + 1:,} of {windows:,}", share)

        try:
            NodePass(state, self._cutter, ledger, tick).run()
        except InvalidCase as error:
            raise self._not_runnable(error) from None
        # Whole, it takes no longer than it did in parts, but for loading and optimizing it.
        timeout = self._cutter.runner.timeout * (2 + self.model.weights.size / 2e8)
        record, timeout = self._record, timeout + time.monotonic() - started
        whole = RewritePass(state, self._cutter, ledger, record, timeout)
        plain, optimized = whole.run(tick_window)
        if optimized is not plain:
            record.optimizations = merged(record.optimizations, distances(optimized, plain))
        judge_stored(sample, state, plain or optimized, whole.verdict_from_inputs, record)
        return Run(state, optimized, self._wrong(), self._unjudged())

    def _wrong(self) -> set[str]:
        places, strict = self._ledger.places, self._report.plan.strict
        failing = (places[key] for key in places if key.symptom.verdict.fails(strict))
        return {node.output for groups in failing for nodes in groups for node in nodes}

    def _unjudged(self) -> set[str]:
        gaps = (group for group in self._ledger.passed_over() if group.is_gap)
        return {node.output for group in gaps for node in group.nodes}

    def finish(self) -> None:
        """Fills in the report with what there is so far."""
        report, record, ledger = self._report, self._record, self._ledger
        variants = self._cutter.variants
        report.operators, record.passed_over = ledger.tallies(), ledger.passed_over()
        record.unexplained += self._cutter.uncut
        for key, places in ledger.places.items():
            variants[key].cases = len(places)
        report.findings = group(variants[key] for key in ledger.places)
        for key, places in ledger.places.items():
            variant = variants[key]
            finding = next(f for f in report.findings if any(v is variant for v in f.variants))
            place = Place(finding=finding.id, nodes=places, data_left=_data_left(variant))
            record.places.append(place)

    def _not_runnable(self, error: InvalidCase) -> OpdiffError:
        if problem := self.model.objection():
            return self.model.invalid(problem)
        is_made_up = self._record.made_up or self._record.made_up_inputs
        advice = "; they were made up, so give --dim or --inputs" if is_made_up else ""
        return OpdiffError(f"{self.model.path}: not valid on these inputs: {error}{advice}")


def _data_left(variant: Variant) -> list[str]:
    """Read off the files themselves, as those are what gets posted."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in variant.files.items():
            write_atomically(Path(folder, name), content)
        return data_left(read_case(Path(folder), checked=False))
