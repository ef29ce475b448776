"""Ensembles of decision trees: one forest is grown, and written in each operator's lists."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opdiff.core.dtypes import is_float
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.oracles.ml.forests import MEMBER, MODES
from opdiff.oracles.ml.scores import TRANSFORMS
from opdiff.oracles.ml.trees import AGGREGATES
from opdiff.strategies.draft import Draft
from opdiff.strategies.ml.parts import (
    FLOAT32,
    class_labels,
    classes,
    samples,
    targets,
    trained,
    transform,
    weights,
)
from opdiff.strategies.onnx.elementwise.operands import operand

# Most are among the values that inputs have, so that ties are common.
_SPLITS = (1, 2, 0, 3, -1, 1.5, 0.5, -2.5, 0.1, 100)


@dataclass(eq=False)
class _Node:
    mode: str = "LEAF"
    feature: int = 0
    split: float = 0
    nan_is_true: int = 0
    branches: list["_Node"] = field(default_factory=list)  # if true, and if false


def _grow(d: Draft, rng: np.random.Generator, modes: tuple[str, ...]) -> list[list[_Node]]:
    """Adds X too. Each tree's nodes, with the root first."""
    choose, shape = d.choices, samples(d, may_be_one=False, limit=2**12)
    operand(d, "x", shape, spreads={None: 4, (-3, 4): 3}, points=_SPLITS, percent=35)
    count = d.length("trees", min(d.room_beside(*shape[:-1]) // 8, 140), empty_percent=0)
    size = d.length("branches", min(40, 1000 // count), empty_percent=4 * (d.version < 5))
    mode = choose.pick("mode", dict.fromkeys(modes, 2) | {"LEQ": 5, "mixed": 6})
    # Converters write a test of membership as a chain of equalities that lead to one leaf.
    is_chain = choose.flag("chains", 35)
    is_shared = is_chain and choose.flag("shared leaves", 50)
    nans = choose.pick("NaN goes to", {None: 5, "true": 2, "either": 3, "false": 1})
    is_plain = not choose.flag("any splits", 85)

    def tree() -> list[_Node]:
        nodes = [_Node()]
        for number in range(size):
            leaves = [node for node in nodes if not node.branches]
            node = leaves[-1 if is_chain or is_plain else rng.integers(len(leaves))]
            node.mode = str(rng.choice(modes)) if mode == "mixed" else mode
            feature = 0 if is_chain else number if is_plain else int(rng.integers(shape[-1]))
            node.feature = feature % shape[-1]
            node.split = _SPLITS[number % 4 if is_plain else rng.integers(len(_SPLITS))]
            node.nan_is_true = int(nans == "true" or (nans == "either" and rng.random() < 0.5))
            others = [leaf for leaf in leaves if leaf is not node and is_shared]
            node.branches = [others[0] if others else _Node(), _Node()]
            nodes += node.branches[bool(others) :]
        return nodes

    trees = [tree() for _ in range(count)]
    if choose.flag("nodes in any order", 30):
        trees = [[t[0], *(t[n + 1] for n in rng.permutation(len(t) - 1))] for t in trees]
    d.attributes |= {"nodes_missing_value_tracks_true": []} if nans else {}
    return trees


def _set_lists(d: Draft, **lists: list[Any] | Array) -> None:
    for name, listed in lists.items():
        if name != "nodes_missing_value_tracks_true" or name in d.attributes:
            d.set(name, listed)


def _set_floats(d: Draft, name: str, numbers: Any, as_tensor: bool) -> None:
    tensor = np.array(numbers, np.float64).ravel()
    d.set(*((f"{name}_as_tensor", tensor) if as_tensor else (name, tensor.tolist())))


def _listed(d: Draft, votes: str, scores: int) -> None:
    """As the regressor and the classifier have it. `votes` is the prefix of their lists."""
    rng, is_a_probability = trained(d), transform(d) == "PROBIT"
    trees = _grow(d, rng, MODES[:MEMBER])
    owners = {node: (number, n) for number, t in enumerate(trees) for n, node in enumerate(t)}
    _set_lists(
        d,
        nodes_treeids=[tree for tree, _ in owners.values()],
        nodes_nodeids=[number for _, number in owners.values()],
        nodes_modes=["BRANCH_" * bool(node.branches) + node.mode for node in owners],
        nodes_featureids=[node.feature for node in owners],
        nodes_truenodeids=[owners[n.branches[0]][1] if n.branches else 0 for n in owners],
        nodes_falsenodeids=[owners[n.branches[1]][1] if n.branches else 0 for n in owners],
        nodes_missing_value_tracks_true=[node.nan_is_true for node in owners],
    )
    is_double = d.version >= 3 and d.dtype == np.float64 and d.choices.flag("doubles", 60)
    _set_floats(d, "nodes_values", [node.split for node in owners], is_double)
    if d.choices.flag("hit rates", 20):
        _set_floats(d, "nodes_hitrates", np.ones(len(owners)), is_double)
    # A forest votes for every class in each leaf, and a boosted tree for one.
    is_boosted = scores > 1 and d.choices.flag("one vote a leaf", 40)
    cast = [
        (*owners[leaf], target)
        for leaf in owners
        for target in ([owners[leaf][0] % scores] if is_boosted else range(scores))
        if not leaf.branches
    ]
    for name, column in zip(("treeids", "nodeids", "ids"), zip(*cast, strict=True), strict=True):
        d.set(f"{votes}_{name}", list(column))
    share = is_a_probability / (len(trees) + 1)
    _set_floats(d, f"{votes}_weights", weights(d, "votes", rng, len(cast), share=share), is_double)
    if d.choices.flag("with a base", 35):
        _set_floats(d, "base_values", weights(d, "base", rng, scores, share=share), is_double)


@generator("ai.onnx.ml.TreeEnsembleRegressor")
def tree_regressor(d: Draft) -> None:
    d.option("aggregate_function", {"SUM": 4, "AVERAGE": 2, "MIN": 1, "MAX": 1})
    d.set("n_targets", count := targets(d, 8))
    _listed(d, "target", count)
    d.output("y", 2, FLOAT32)


@generator("ai.onnx.ml.TreeEnsembleClassifier")
def tree_classifier(d: Draft) -> None:
    count = classes(d, 8)
    _listed(d, "class", 1 if count == 2 and d.choices.flag("one score", 60) else count)
    d.output("y", 1, class_labels(d, count, "classlabels_int64s"))
    d.output("z", 2, FLOAT32)


@generator("ai.onnx.ml.TreeEnsemble")
def tree_ensemble(d: Draft) -> None:
    assert is_float(d.dtype)
    d.option("aggregate_function", {AGGREGATES.index("SUM"): 4, 0: 2, 2: 1, 3: 1})
    is_a_probability = (
        TRANSFORMS[d.option("post_transform", {0: 8, 1: 3, 2: 3, 3: 2, 4: 2})] == "PROBIT"
    )
    d.set("n_targets", count := targets(d, 8))
    trees = _grow(d, rng := trained(d), MODES[: MEMBER + 1])
    inner, leaves = (
        [n for t in trees for n in t if bool(n.branches) is so] for so in (True, False)
    )
    places = {node: place for nodes in (inner, leaves) for place, node in enumerate(nodes)}
    for side, name in enumerate(("true", "false")):
        d.set(f"nodes_{name}nodeids", [places[node.branches[side]] for node in inner])
        d.set(f"nodes_{name}leafs", [int(not node.branches[side].branches) for node in inner])
    share = is_a_probability / (len(trees) + 1)
    _set_lists(
        d,
        tree_roots=[places[tree[0]] for tree in trees],
        nodes_featureids=[node.feature for node in inner],
        nodes_modes=np.array([MODES.index(node.mode) for node in inner], np.uint8),
        nodes_splits=np.array([node.split for node in inner], d.dtype),
        nodes_missing_value_tracks_true=[node.nan_is_true for node in inner],
        leaf_targetids=[place % count for place in range(len(leaves))],
        leaf_weights=weights(d, "votes", rng, len(leaves), share=share).astype(d.dtype),
    )
    if sets := [node.split for node in inner if node.mode == "MEMBER"]:
        size = d.choices.integer("members", 1, 40, (1, 2, 3, 4, 40))
        members = [[*range(int(split), int(split) + size), np.nan] for split in sets]
        d.set("membership_values", np.array(members, d.dtype).ravel())
    if d.choices.flag("hit rates", 20):
        d.set("nodes_hitrates", np.ones(len(inner), np.float32))
    d.output("y", 2)
