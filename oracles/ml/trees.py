"""Ensembles of decision trees."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.dtypes import STRING, is_integer
from opdiff.core.expectation import Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, presume, require, traits
from opdiff.oracles.bounds import Approx, Precision, working_precision
from opdiff.oracles.ml.forests import LEAF, MODES, Forest, listed_forest, split_forest
from opdiff.oracles.ml.scores import (
    FLOAT32,
    TRANSFORMS,
    one_of,
    real,
    single,
    top_class,
    transformed,
    two_classes,
)
from opdiff.traits import Fact, Trait, about, count_traits, holding, several

# In the order of TreeEnsemble's numbers for them.
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


def _scores(forest: Forest, x: Array, count: int, how: str, precision: Precision) -> Approx:
    """For each sample and target, what the leaves' votes come to."""
    # The text gives X the shape [N, F], but a vector can only mean one sample.
    presume(x.ndim != 1, "X is one sample with no batch")
    require(x.ndim == 2, "X must be a batch of samples")
    require(how in AGGREGATES, f"there is no aggregate function {how}")
    require(((forest.targets >= 0) & (forest.targets < count)).all(), "a vote has no such target")
    leaves, weights = forest.leaves(x), real(forest.weights, precision)
    voters, rows = np.unique(forest.voters, return_inverse=True)
    # The last row is for the leaves that have no vote.
    lookup = np.full(len(forest.modes), len(voters))
    lookup[voters] = range(len(voters))

    def folded(votes: Array, fold: np.ufunc = np.add, start: float = 0) -> Array:
        table = np.full((len(voters) + 1, count), start, np.float64)
        fold.at(table, (rows, forest.targets), votes)
        return np.asarray(fold.reduce(table[lookup[leaves]], 1, initial=start))

    terms = folded(np.ones(len(rows)))
    if how in ("MIN", "MAX"):
        best = folded(
            weights.value, *((np.minimum, np.inf) if how == "MIN" else (np.maximum, -np.inf))
        )
        scores = real(np.where(terms, best, 0), precision).unknown_where(terms == 0)
    else:
        scores = weights.sum(folded, terms)
        scores = scores / scores.constant(len(forest.roots)) if how == "AVERAGE" else scores
    if is_integer(x.dtype) or forest.splits.itemsize > x.itemsize:  # ruling split-precision
        is_open = (forest.leaves(x, np.float32) != leaves).any(1, keepdims=True)
        scores = scores.unknown_where(is_open)
    return scores


def _with_base(scores: Approx, attributes: dict[str, Any], trees: int) -> Approx:
    base = attributes.get("base_values_as_tensor", attributes.get("base_values", []))
    require(len(base) in (0, scores.shape[1]), "needs a base value for each score")
    # The votes may be added to it one by one.
    return scores + real(base, scores.precision).sum(np.asarray, trees + 1) if len(base) else scores


@oracle("ai.onnx.ml.TreeEnsembleRegressor", newest=3)
def tree_regressor(ctx: Context, x: Array, **attributes: Any) -> Within:
    forest, how = listed_forest(attributes, "target"), attributes["aggregate_function"]
    require(attributes.get("n_targets", 0) > 0, "needs n_targets")
    scores = _scores(forest, x, attributes["n_targets"], how, single(ctx))
    scores = _with_base(scores, attributes, len(forest.roots))
    return transformed(scores, attributes["post_transform"]).stored(FLOAT32)


def _has_one_score(forest: Forest, labels: Array) -> bool:
    return len(labels) == 2 and len(set(forest.targets.tolist())) == 1


def _labels(attributes: dict[str, Any]) -> Array:
    return one_of(**{kind: attributes.get(f"classlabels_{kind}") for kind in ("strings", "int64s")})


@oracle("ai.onnx.ml.TreeEnsembleClassifier", newest=3)
def tree_classifier(ctx: Context, x: Array, **attributes: Any) -> tuple[Within, Within]:
    forest, labels = listed_forest(attributes, "class"), _labels(attributes)
    transform, count = attributes["post_transform"], len(labels)
    base = attributes.get("base_values_as_tensor", attributes.get("base_values", []))
    if has_one_score := _has_one_score(forest, labels):
        require(forest.targets[0] in (0, 1), "a vote has no such class")
        forest, count = replace(forest, targets=0 * forest.targets), 1
    scores = _scores(forest, x, count, "SUM", single(ctx))
    if has_one_score and len(base) == 2:  # nothing says which of the two goes with the score
        return two_classes(scores.unknown_where(True), transform, labels, None)
    scores = _with_base(scores, attributes, len(forest.roots))
    if has_one_score:
        return two_classes(scores, transform, labels, bool((forest.weights >= 0).all()))
    return top_class(scores, transform, labels), transformed(scores, transform).stored(FLOAT32)


@oracle("ai.onnx.ml.TreeEnsemble", newest=5)
def tree_ensemble(
    ctx: Context, x: Array, *, aggregate_function: int, post_transform: int, **attributes: Any
) -> Within:
    forest, count = split_forest(attributes), attributes.get("n_targets", 0)
    require(count > 0, "needs n_targets")
    require(forest.splits.dtype == forest.weights.dtype == x.dtype, "needs attributes of X's type")
    require(0 <= aggregate_function < len(AGGREGATES), "has no such aggregate function")
    require(0 <= post_transform < len(TRANSFORMS), "has no such transform")
    precision = working_precision(ctx.profile, x.dtype)
    scores = _scores(forest, x, count, AGGREGATES[aggregate_function], precision)
    return transformed(scores, TRANSFORMS[post_transform]).stored(x.dtype)


def _begin_alike(forest: Forest) -> bool:
    """Whether a runtime that merges equal leaves has to compare more than their first weights."""
    votes = defaultdict[int, list[tuple[float, int]]](list)
    for leaf, weight, target in zip(forest.voters, forest.weights, forest.targets, strict=True):
        votes[leaf].append((weight, target))
    distinct = set(map(tuple, votes.values()))
    return len({own[0][0] for own in distinct}) < len(distinct)


_LISTS = [f"{of}_{ids}ids" for of in ("nodes", "class", "target") for ids in ("tree", "node", "")]
_LISTS += [f"nodes_{each}" for each in ("featureids", "truenodeids", "falsenodeids")]
_LISTS += ["nodes_trueleafs", "nodes_falseleafs", "leaf_targetids", "tree_roots"]
_NUMBERED = {"aggregate_function": AGGREGATES, "post_transform": TRANSFORMS}


@traits(
    *(f"ai.onnx.ml.TreeEnsemble{kind}" for kind in ("", "Regressor", "Classifier")),
    enabling=several("trees", "branches", "scores"),
    replaces=about(*_LISTS, *_NUMBERED, "n_targets", "classlabels_int64s"),
)
def tree_traits(step: Step, x: Array, **attributes: Any) -> Iterator[Fact]:
    votes = {"TreeEnsembleRegressor": "target", "TreeEnsembleClassifier": "class"}.get(step.op.name)
    forest = listed_forest(attributes, votes) if votes else split_forest(attributes)
    for name in _NUMBERED.keys() & attributes.keys():
        yield Trait(name, "=", attributes[name] if votes else _NUMBERED[name][attributes[name]])
    inner, count = forest.modes != LEAF, attributes.get("n_targets", 0)
    if votes == "class":
        labels = _labels(attributes)
        count = 1 if _has_one_score(forest, labels) else len(labels)
        is_odd = labels.dtype != STRING and labels.tolist() != list(range(len(labels)))
        yield from holding({"two classes": len(labels) == 2, "labels not from 0": is_odd})
    yield from count_traits("scores", count)
    yield from count_traits("trees", len(forest.roots))
    yield from count_traits("branches", int(inner.sum()) // max(len(forest.roots), 1))
    yield from (Trait("mode", "=", MODES[mode]) for mode in set(forest.modes[inner].tolist()))
    ends = np.concatenate([forest.if_true[inner], forest.if_false[inner]])
    has_vote = np.zeros((len(forest.modes), max(count, 2)), bool)
    has_vote[forest.voters, forest.targets] = True
    yield from holding(
        {
            "shared node": len(set(ends.tolist())) < len(ends),
            "several votes in a leaf": len(set(forest.voters.tolist())) < len(forest.voters),
            "unlike leaves with one first weight": _begin_alike(forest),
            "a score without votes": has_vote[forest.leaves(x)].any(1).sum() < count * len(x),
            "NaN goes to true": forest.nan_is_true[inner].any(),
            "on the threshold": np.isin(x, forest.splits[inner]).any(),
            Trait("votes", "negative"): (forest.weights < 0).any(),
        }
    )
