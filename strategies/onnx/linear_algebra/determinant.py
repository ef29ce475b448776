"""Det."""

import math

import numpy as np

from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.strategies.draft import Draft

# Most free matrices of any size are near singular, where hardly any result can be called wrong.
_FORMS = {"free": 8, "dominant": 3, "rows shuffled": 6, "triangular": 2, "singular": 1}


@generator("Det")
def det(d: Draft) -> None:
    d.output("Y", square_matrices(d, _FORMS))


def square_matrices(d: Draft, forms: dict[str, int]) -> int:
    """Adds a batch of them, and gives its rank."""
    batch = d.shape("batch", {0: 45, 1: 30, 2: 15, 3: 7, 4: 2, 5: 1}, simplest_rank=0, limit=256)
    most = math.isqrt(8500 // math.prod(max(length, 1) for length in batch))
    order = d.length("order", most, (1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6))
    form, anything = d.choices.pick("form", forms), d.choices.flag("X anywhere", 15)

    def shaped(x: Array) -> Array:
        numbers: Array = x.astype(np.float64)
        if not anything:
            numbers = np.nan_to_num(numbers, nan=0, posinf=1, neginf=-1)
        if form == "singular":
            numbers[..., -1:, :] = numbers[..., :1, :]
        if form in ("free", "singular") or not numbers.size:
            return numbers
        numbers = numbers / np.maximum(np.abs(numbers).sum(-1, keepdims=True), 1)
        numbers = (np.triu(numbers) if form == "triangular" else numbers) / 2 + np.eye(order)
        rows = d.rng().permutation(order) if form == "rows shuffled" else np.arange(order)
        return np.asarray(numbers[..., rows, :])

    d.tensor("X", (*batch, order, order), adjust=shaped)
    return len(batch)
