"""Hashes: of single elements, and of the n-grams that end at each token."""

import math

import numpy as np

from opdiff.core.dtypes import DTYPES, STRING, integer_range
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.oracles.microsoft.hashing import MOST_CAPTURED, MURMUR, NGRAMS, PACKED_NGRAMS
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.text.strings import add_words
from opdiff.strategies.shapes import Shape

_INT32 = DTYPES["int32"]
# Of each number of bytes past a whole word, with the top bit set in some of those.
_WORDS = ("a", "ab", "abc", "abcd", "abcde", "", "é", "中", "😀", "abcdé", "ab中中", "word " * 13)
_TOKENS = odds({1: 5, 2: 4, 3: 4, 4: 3, 5: 3, 7: 2, 10: 1})


@generator(MURMUR)
def murmur_hash(d: Draft) -> None:
    d.set("seed", d.choices.pick("hash seed", {0: 4, 42: 3, 2**31: 1, 2**32 - 1: 1}))
    positive = d.option("positive", {1: 12, 0: 12, 2: 1})
    shape = d.shape("x")
    if d.dtype == STRING and d.choices.flag("words", 70):
        add_words(d, shape, _WORDS)
    else:
        d.tensor("x", shape)
    d.output("y", len(shape), DTYPES["uint32" if positive == 1 else "int32"])


@generator(NGRAMS, PACKED_NGRAMS)
def ngram_hashes(d: Draft) -> None:
    choose, is_packed = d.choices, d.op == PACKED_NGRAMS
    batch, length = shape = d.shape(
        "ids",
        {2: 1},
        simplest_rank=2,
        usual=lambda axis: _TOKENS if axis else (1, 1, 2, 2, 3),
        limit=2**11,
        empty_percent=4,
        may_be_empty=lambda axis: not is_packed,
    )
    lengths = np.full(batch, length)
    if is_packed and choose.flag("lengths differ", 70):
        lengths = d.rng().integers(length, size=batch) + 1
    shape = (int(lengths.sum()),) if is_packed else shape
    reach = choose.integer("past tokens", 1, 7, (1, 1, 2, 2, 2, 3, 4, 7))
    heads = choose.integer("heads", 1, 8, (1, 1, 2, 2, 3, 8))
    d.set("max_ngram_size", reach + 1)
    d.set("n_head_per_ngram", heads)
    d.set("pad_id", choose.pick("pad_id", {0: 3, 2: 2, 9: 2, -1: 1}))
    d.option("reset_on_eos", {0: 8, 1: 10, 2: 1})
    # Only among a few words does the end of a sequence come up.
    words = choose.pick("words", {5: 6, 129_280: 2, None: 2})

    def tokens(name: str, shape: Shape) -> None:
        d.tensor(
            name, shape, adjust=(lambda _: d.rng().integers(words, size=shape)) if words else None
        )

    tokens("ids", shape)
    sizes = _tables(
        d, reach + 1 + choose.integer("spare multipliers", 0, 2, (0, 0, 0, 1, 2)), reach * heads
    )
    if is_packed:
        d.fixed("ends", np.cumsum([0, *lengths]), _INT32)
    if d.given("past_ids"):
        tokens("past_ids", (batch, reach))
    if d.given("head_offsets", 35):
        if choose.flag("one table for all heads", 70):
            d.fixed("head_offsets", np.cumsum(sizes) - sizes, d.dtype)
        else:
            d.tensor("head_offsets", sizes.shape)
    if d.given("eos_token_id", 55):
        d.fixed("eos_token_id", choose.pick("EOS", {1: 3, 2: 1, 0: 1}), d.dtype)
    if has_segments := d.given("segment_ids", 45):
        d.fixed("segment_ids", _segments(d, shape), _INT32)
    d.output("hash_ids", len(shape) + 1)
    d.output("present_ids", 2)
    if not is_packed:
        return
    if not has_segments:
        d.skip()
    elif d.given("past_segment_ids"):
        d.fixed("past_segment_ids", _segments(d, (batch, reach))[:, ::-1], _INT32)
    d.output("present_segment_ids", 2, _INT32) if has_segments else d.skip_output()
    if slots := d.option("state_update_capacity", {0: 5, 1: 1, 3: 2, MOST_CAPTURED: 1}):
        d.fixed("capture_count", d.rng().integers(slots + 2, size=batch), _INT32)
        d.output("state_update", 3)


def _tables(d: Draft, shifts: int, heads: int) -> Array:
    """Adds the multipliers, and the sizes of the vocabularies, which it gives."""
    highest = integer_range(d.dtype)[1]
    if most := d.choices.pick("multipliers up to", {99: 3, highest // 2**17: 3, highest: 2, 0: 2}):
        d.tensor("multipliers", (shifts,), adjust=lambda _: d.rng().integers(most, size=shifts) | 1)
    else:
        d.tensor("multipliers", (shifts,))
    largest = d.choices.pick("vocabularies up to", {101: 4, 646_403: 3, 4: 1, highest: 1})
    d.fixed("vocab_sizes", sizes := largest - 2 * np.arange(heads) % largest, d.dtype)
    d.mark_weights(2)
    return sizes


def _segments(d: Draft, shape: Shape) -> Array:
    """Runs of equal numbers. One may come back after another, and is then a new segment."""
    changes = d.rng().random(math.prod(shape)) < 0.35
    return np.asarray(changes.reshape(shape).cumsum(-1) % 2 + 3)
