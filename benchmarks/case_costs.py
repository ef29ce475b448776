"""What a distinct model costs, in multiples of the floor, and where that time goes."""

import os
import statistics
from collections import defaultdict

from baselines import floor, plain_way
from running import CORES, FIRST_FIVE, fuzz, table
from stages import STAGES, rig

from opdiff.strategies.graph.scope import GraphScope
from opdiff.strategies.scope import scopes

_HEADINGS = ("ms a model", "Times the floor", *STAGES, "rest")


def _cells(costs):
    """Of these operators together."""
    seconds, models = sum(c.seconds for c in costs), sum(len(c.models) for c in costs)
    floors = sum(c.seconds / c.floor for c in costs)
    shares = [sum(c.stages[stage] for c in costs) / seconds for stage in STAGES]
    shown = (f"{share:.0%}" for share in (*shares, 1 - sum(shares)))
    return f"{seconds / models * 1e3:.2f}", f"{floors / models:.1f}", *shown


def _floor_on_last_core():
    """The cores of a virtual machine drift apart."""
    os.sched_setaffinity(0, CORES[-1:])
    try:
        return floor(4000)
    finally:
        os.sched_setaffinity(0, CORES)


def _whole_command(options, models, rounds=3):
    """Its CPU time, start-up and report included, as cells of the same table: the median round."""
    floors, results = [_floor_on_last_core()], []
    for _ in range(rounds):
        run = fuzz(*options, "--seed", 1, "--jobs", 1, cores=CORES[-1:])
        floors.append(_floor_on_last_core())
        each = run.cpu_seconds / models(run.report)
        results.append((each / statistics.mean(floors[-2:]), each))
    ratio, each = statistics.median_low(results)
    return f"{each * 1e3:.2f}", f"{ratio:.1f}", *[""] * (len(STAGES) + 1)


def first_five(cases=4000):
    row, blank = table("", *_HEADINGS), [""] * (len(STAGES) + 1)
    before, plain, after = floor(2000), plain_way(), floor(2000)
    row("the floor", f"{(before + after) / 2 * 1e3:.2f}", 1, *blank)
    row("the plain way", f"{plain * 1e3:.2f}", f"{2 * plain / (before + after):.1f}", *blank)
    costs = []
    with rig() as measured:
        for scope in scopes(FIRST_FIVE, [], []):
            costs.append(measured.cost(scope, cases))
            row(scope.op, *_cells(costs[-1:]))
    row("the five together", *_cells(costs))
    options = ["--op", ",".join(FIRST_FIVE), "--examples", cases]
    models = sum(len(cost.models) for cost in costs)
    row("the same as a whole command", *_whole_command(options, lambda report: models))


def every_operator(cases=300):
    families, ratios = defaultdict(list), {}
    with rig() as measured:
        for scope in scopes([], [], []):
            cost = measured.cost(scope, cases)
            family = scope.operator.generate.__module__.split(".")[-2]
            families[family].append(cost)
            ratios[scope.op] = cost.each / cost.floor
    row = table("Family", "Operators", *_HEADINGS)
    for family, costs in sorted(families.items()):
        row(family, len(costs), *_cells(costs))
    row("all", len(ratios), *_cells([cost for costs in families.values() for cost in costs]))
    dearest = sorted(ratios, key=ratios.get, reverse=True)[:12]
    print(f"\nThe median operator costs {statistics.median(ratios.values()):.1f} times the floor.")
    print("The dearest:", ", ".join(f"{op} {ratios[op]:.0f}" for op in dearest))


def graphs(cases=5000):
    row = table("", *_HEADINGS)
    with rig() as measured:
        row("graphs", *_cells([measured.cost(GraphScope.of([], [], []), cases)]))
    tally = {}

    def count(report):
        tally.update(report["graphs"])
        return tally["cases"]

    row("as a whole command", *_whole_command(["--graphs", "--examples", cases], count))
    print(f"\nA graph has {tally['nodes'] / tally['cases']:.1f} nodes on average.")


def shrinking():
    """From a failure to its finding: confirming, shrinking, the trigger, blame and reproducer."""
    row = table("Shrinking", "Findings", "Median, s", "Longest, s")
    kinds = {
        "100 cases of each operator": [(scope, 1) for scope in scopes([], [], [])],
        "1,000 graphs": [(GraphScope.of([], [], []), 10)],
    }
    for title, work in kinds.items():
        with rig(with_known=False) as measured:
            for scope, blocks in work:
                keys = []
                for block in range(blocks):
                    measured.run_block(scope, block, keys)
        times = measured.shrinking
        row(title, len(times), f"{statistics.median(times):.2f}", f"{max(times):.1f}")
