"""How soon one core finds each planted fault and each real bug, told only its operators.

A real bug is sought on the last release that has it. It is found if a reproducer has its signs and,
where a later release has fixed the bug, does not fail in the same way on the first such release, in
its own opset or in that of the bug's case. That of a graph must also be blamed on the same
optimizer. With no fix to tell it from other bugs, it must be refused just if the bug's own case is,
and in the same words.
"""

import contextlib
import math
import queue
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from packaging.version import Version
from running import (
    CORES,
    FAULTS,
    FOLDER,
    GRAPHS,
    MISTAKEN,
    TUNED,
    on_release,
    real_bugs,
    start_fuzz,
    table,
)

from opdiff import OpdiffError
from opdiff.backends.client import Worker
from opdiff.backends.worker.onnxruntime.optimizers import family_of
from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.files import write_atomically
from opdiff.core.folder import read_case
from opdiff.core.trait import THREADED, Trait
from opdiff.findings.format1 import trait_in
from opdiff.judge.blame import blame
from opdiff.judge.expected import Expected
from opdiff.judge.runner import Runner
from opdiff.oracles.graph_traits import graph_traits
from opdiff.oracles.validity import is_valid
from opdiff.reports.store import read_report


def fixed_in(bug):
    return [r for r in bug.passes_on if Version(r) > Version(bug.fails_on[-1])]


def outline(bug, symptom, blamed):
    families = sorted(map(family_of, blamed.optimizers if blamed else ()))
    refusal = symptom.verdict == "rejected" and not fixed_in(bug) and symptom.error
    return refusal, symptom.optimized, families[:1]


def own_outline(bug, backend):
    with Worker(backend) as worker:
        runner = Runner(worker, 10)
        failure = runner.judge(runner.expect(bug.case), wait=10)
        # Where a kernel is wrong too, its symptom hides the optimizer's.
        return (
            outline(bug, failure.symptom, blame(failure, runner))
            if failure.symptom.optimized
            else None
        )


def is_this_bug(bug, variant):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in variant.files.items():
            write_atomically(Path(folder, name), content)
        expected = Expected(read_case(Path(folder)), PrecisionProfile())
    is_one_node = Expected(bug.case, PrecisionProfile()).is_graph and not expected.is_graph
    traits = graph_traits(expected.case, expected.steps) if is_one_node else expected.traits
    has_signs = set(map(trait_in, bug.signs)) <= traits
    if not has_signs or bug.verdict not in ("", variant.symptom.verdict):
        return False
    if bug.case.mistake and expected.traits != Expected(bug.case, PrecisionProfile()).traits:
        return False
    if not (releases := fixed_in(bug)):
        return True
    with Worker(on_release(releases[0])) as worker:
        runner, found = Runner(worker, 10), replace(variant.symptom, optimizer="")
        if runner.judge(expected, wait=10).symptom != found:
            return True
        # A fix may hold only from some opset on, and shrinking goes to a plainer one.
        model = deepcopy(expected.case.model)
        model.opset_import[0].version = bug.case.model.opset_import[0].version
        model.ir_version = max(model.ir_version, bug.case.model.ir_version)
        moved = replace(expected.case, model=model)
        return is_valid(model) and runner.judge(runner.expect(moved), wait=10).verdict == "agree"


def variants_in(folder):
    while Path(folder, "report.json").exists():
        with contextlib.suppress(OpdiffError):  # the run may move a reproducer as it is read
            return [v for finding in read_report(folder).findings for v in finding.variants]
    raise SystemExit("opdiff fuzz wrote no report")


def first_found(options, cores, is_wanted):
    """The first variant that is wanted, or None if the run ends without one."""
    with (
        tempfile.TemporaryDirectory() as out,
        start_fuzz(out, *options, "--no-known", "--jobs", "1", cores=cores) as process,
    ):
        read = set()

        def news():
            fresh = [variant for variant in variants_in(Path(out)) if variant.key not in read]
            read.update(variant.key for variant in fresh)
            return filter(is_wanted, sorted(fresh, key=lambda variant: variant.found_after))

        record, written = Path(out, "report.json"), 0
        while process.poll() is None:
            time.sleep(0.2)
            is_newer = record.exists() and written < (written := record.stat().st_mtime_ns)
            if is_newer and (variant := next(news(), None)):
                process.terminate()
                return variant
        return next(news(), None)


def planted(name):
    options = ["--backend", f"planted:{name}", "--op", FAULTS[name].op, "--time", "20"]
    return name, options, lambda variant: variant.symptom.verdict.fails(strict=False)


def tuned(name):
    options = ["--backend", f"tuned:{name}", "--op", TUNED[name].op, "--time", "15"]
    return name, options, lambda variant: variant.symptom.verdict.fails(strict=False)


def real(bug, *options):
    backend = on_release(bug.fails_on[-1])
    backend.interpreter()  # installing it is not part of the time
    alike = own_outline(bug, backend) if "--graphs" in options else None
    return (
        bug.name,
        ["--op", ",".join(bug.ops), *backend.arguments(), *options],
        lambda v: alike in (None, outline(bug, v.symptom, v.blame)) and is_this_bug(bug, v),
    )


def measure(title, searches, seeds):
    """Each core searches by itself. A miss counts as an infinite time."""
    idle = queue.SimpleQueue()
    for core in CORES:
        idle.put(core)

    def with_each_seed(search):
        _, options, is_wanted = search
        core = idle.get()
        try:
            return [first_found([*options, "--seed", seed], [core], is_wanted) for seed in seeds]
        finally:
            idle.put(core)

    row = table(title, "Median, s", "Each seed, s", "Largest tensor")
    medians, sizes, found = [], [], 0
    with ThreadPoolExecutor(len(CORES)) as pool:
        for (name, *_), variants in zip(searches, pool.map(with_each_seed, searches), strict=True):
            times = [variant.found_after if variant else math.inf for variant in variants]
            own = [variant.size[0] for variant in variants if variant]
            medians.append(statistics.median(times))
            sizes, found = sizes + own, found + len(own)
            each = " ".join(f"{seconds:.1f}" for seconds in times)
            row(name, f"{medians[-1]:.1f}", each, max(own, default=""))
    print(
        f"\n{sum(map(math.isfinite, medians))} of {len(searches)} are found at the median seed, "
        f"and in {found} of {len(searches) * len(seeds)} runs. The median time is "
        f"{statistics.median(medians):.1f} s, and the longest {max(medians):.1f} s. The largest "
        f"tensor has {statistics.median(sizes or [0]):g} elements at the median."
    )


def race(seed_count):
    """onnxruntime's, in ScatterND. It needs every core, so the seeds take turns."""

    def is_it(variant):
        return {THREADED, Trait("duplicate indices")} <= set(variant.trigger)

    row = table("Seed", "Found after, s")
    for seed in range(1, seed_count + 1):
        variant = first_found(["--op", "ScatterND", "--time", 40, "--seed", seed], CORES, is_it)
        row(seed, f"{variant.found_after:.1f}" if variant else "not found")


def main(names, seed_count):
    def chosen(name):
        return name in names or not names or ("tuned" in names and name in TUNED)

    kinds = {
        "Planted fault": [planted(name) for name in FAULTS if chosen(name)],
        "Fault of a tuned kernel": [tuned(name) for name in TUNED if chosen(name)],
        "Real bug": [real(bug, "--time", "20") for bug in real_bugs(FOLDER) if chosen(bug.name)],
        "Real bug of a mistaken case": [
            real(bug, "--invalid", "--time", "30")
            for bug in real_bugs(MISTAKEN)
            if chosen(bug.name)
        ],
        "Real bug of a graph": [
            real(bug, "--graphs", "--time", "40") for bug in real_bugs(GRAPHS) if chosen(bug.name)
        ],
    }
    for title, searches in kinds.items():
        if searches:
            measure(title, searches, [str(seed) for seed in range(1, seed_count + 1)])
