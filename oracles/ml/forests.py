"""A forest in one form, whichever operator's attributes it was written in."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from opdiff.core.values import Array
from opdiff.operators import require

# In the order of TreeEnsemble's numbers for them.
MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER", "LEAF")
MEMBER, LEAF = MODES.index("MEMBER"), MODES.index("LEAF")
_TESTS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)


@dataclass(frozen=True)
class Forest:
    """Leaves are nodes too. Each vote has a leaf, a target and a weight."""

    roots: Array
    modes: Array
    features: Array
    splits: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array
    members: dict[int, Array]  # by node
    voters: Array
    targets: Array
    weights: Array

    def leaves(self, x: Array, dtype: Any = np.longdouble) -> Array:
        """Where each sample ends in each tree, if features and splits are compared in this type."""
        used = self.features[self.modes != LEAF]
        require(((used >= 0) & (used < x.shape[1])).all(), "a node tests a feature that X lacks")
        x, splits = x.astype(dtype), self.splits.astype(dtype)
        places = np.tile(self.roots, (len(x), 1))
        for _ in range(len(self.modes) + 1):
            rows, trees = np.nonzero(self.modes[places] != LEAF)
            if not rows.size:
                return places
            nodes = places[rows, trees]
            values, modes = x[rows, self.features[nodes]], self.modes[nodes]
            holds = np.select(
                [modes == mode for mode in range(MEMBER)],
                [test(values, splits[nodes]) for test in _TESTS],
                False,
            )
            for node in np.unique(nodes[modes == MEMBER]):
                holds[nodes == node] = np.isin(values[nodes == node], self.members[node])
            holds = np.where(np.isnan(values), self.nan_is_true[nodes], holds)
            places[rows, trees] = np.where(holds, self.if_true[nodes], self.if_false[nodes])
        require(False, "a tree has a cycle")
        raise AssertionError


def _columns(attributes: dict[str, Any], prefix: str, *names: str) -> list[Array]:
    """Lists of one length. A list of floats may be given as a tensor of doubles."""
    columns = []
    for name in (f"{prefix}_{name}" for name in names):
        require(not {name, f"{name}_as_tensor"} <= attributes.keys(), f"{name} is given twice")
        given = attributes.get(f"{name}_as_tensor", attributes.get(name, []))
        is_floats = isinstance(given, list) and name.endswith(("values", "weights"))
        columns.append(np.asarray(given, np.float32 if is_floats else None))
    require(len({c.shape for c in columns}) == 1, f"the {prefix}_ lists have different lengths")
    return columns


def _nan_is_true(attributes: dict[str, Any], count: int) -> Array:
    flags = attributes.get("nodes_missing_value_tracks_true") or [0] * count
    require(len(flags) == count, "nodes_missing_value_tracks_true has the wrong length")
    return np.array(flags, bool)


def listed_forest(attributes: dict[str, Any], votes: str) -> Forest:
    """As the regressor and the classifier have it. `votes` is the prefix of their lists."""
    names = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")
    trees, ids, words, features, splits, *branches = _columns(attributes, "nodes", *names)
    numbers = {f"BRANCH_{mode}": n for n, mode in enumerate(MODES[:MEMBER])} | {"LEAF": LEAF}
    require(len(words) and set(words) <= numbers.keys(), "a node has no such mode")
    modes = np.array([numbers[word] for word in words])
    index = {key: n for n, key in enumerate(zip(trees.tolist(), ids.tolist(), strict=True))}
    require(len(index) == len(ids), "a tree has a node's id twice")

    def places(trees: Array, ids: Array, is_used: Any = True) -> Array:
        keys = zip(trees.tolist(), ids.tolist(), strict=True)
        found = np.array([index.get(key, -1) for key in keys], int)
        require(not ((found < 0) & is_used).any(), "there is no node with some id")
        return found

    if_true, if_false = (places(trees, branch, modes != LEAF) for branch in branches)
    roots = np.setdiff1d(range(len(ids)), np.stack([if_true, if_false])[:, modes != LEAF])
    require(sorted(trees[roots]) == sorted(set(trees)), "each tree needs one root")
    *voters, targets, weights = _columns(attributes, votes, "treeids", "nodeids", "ids", "weights")
    wiring = if_true, if_false, _nan_is_true(attributes, len(ids))
    return Forest(
        roots, modes, features, splits, *wiring, {}, places(*voters), targets.astype(int), weights
    )


def split_forest(attributes: dict[str, Any]) -> Forest:
    """As TreeEnsemble has it, with its leaves apart from the other nodes."""
    names = ("modes", "featureids", "splits", "truenodeids", "trueleafs", "falsenodeids")
    modes, features, splits, *branches = _columns(attributes, "nodes", *names, "falseleafs")
    targets, weights = _columns(attributes, "leaf", "targetids", "weights")
    inner, roots = len(modes), np.array(attributes["tree_roots"], int)
    require((modes <= MEMBER).all(), "a node has no such mode")
    require(((roots >= 0) & (roots < inner)).all(), "a root is out of range")
    ends = []
    for ids, is_leaf in (branches[:2], branches[2:]):
        limits = np.where(is_leaf, len(targets), inner)
        require(((ids >= 0) & (ids < limits)).all(), "a branch leads out of range")
        ends.append(ids + inner * (is_leaf != 0))
    listed = np.asarray(attributes.get("membership_values", []), np.float64)
    sets = [each[~np.isnan(each)] for each in np.split(listed, np.flatnonzero(np.isnan(listed)))]
    tested = np.flatnonzero(modes == MEMBER).tolist()
    require(len(sets) - (not sets[-1].size) == len(tested), "needs a set for each test of members")

    def with_leaves(column: Array, value: int = 0) -> Array:
        return np.concatenate([column, np.full(len(targets), value, column.dtype)])

    rest = map(with_leaves, (features, splits, *ends, _nan_is_true(attributes, inner)))
    members, voters = dict(zip(tested, sets, strict=False)), inner + np.arange(len(targets))
    return Forest(roots, with_leaves(modes, LEAF), *rest, members, voters, targets, weights)  # type: ignore[call-arg,arg-type]
