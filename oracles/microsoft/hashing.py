"""Hashes: of single elements, and of the n-grams that end at each token."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opdiff.core.dtypes import STRING, integer_range
from opdiff.core.expectation import Expectation, OneOf, Unspecified
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, require, traits
from opdiff.oracles.bounds import exactly
from opdiff.oracles.microsoft.fused import INT32, named, padded, require_shape, spans_of
from opdiff.traits import Fact, Facts, Trait, about, contents, count_traits, holding

MURMUR, NGRAMS, PACKED_NGRAMS = named("MurmurHash3", "NGramHashMapping", "VarlenNGramHashMapping")
MOST_CAPTURED = 8
_KEYS = ("int32", "uint32", "int64", "uint64", "float32", "float64", "string")
_IDS = ("int64", "int32")
_TABLES = dict.fromkeys(("input_ids", "multipliers", "vocab_sizes"), _IDS)
_EXTRAS = dict.fromkeys(("past_ids?", "head_offsets?", "eos_token_id?"), _IDS)
_REQUIRED = dict.fromkeys(("max_ngram_size", "n_head_per_ngram", "pad_id"), int)

declare(
    MURMUR,
    inputs={"X": _KEYS},
    outputs={"Y": ("uint32", "int32")},
    attributes={"positive": 1, "seed": 0},
)
declare(
    NGRAMS,
    inputs=_TABLES | _EXTRAS | {"segment_ids?": INT32},
    outputs={"hash_ids": _IDS, "present_ids?": _IDS},
    attributes={**_REQUIRED, "reset_on_eos": 0},
    required=_REQUIRED,
)
declare(
    PACKED_NGRAMS,
    inputs={**_TABLES, "cumulative_sequence_length": INT32, **_EXTRAS}
    | dict.fromkeys(("segment_ids?", "past_segment_ids?", "capture_count?"), INT32),
    outputs={"hash_ids": _IDS, "present_ids?": _IDS}
    | {"present_segment_ids?": INT32, "state_update?": _IDS},
    attributes={**_REQUIRED, "reset_on_eos": 0, "state_update_capacity": 0},
    required=_REQUIRED,
)


def _murmur(keys: Array, seed: int) -> Array:
    """MurmurHash3_x86_32 of each row of bytes."""

    def rotated(words: Array, bits: int) -> Array:
        return np.asarray(words << bits | words >> 32 - bits)

    count, length = keys.shape
    blocks = np.pad(keys, ((0, 0), (0, -length % 4))).view("<u4")
    state = np.full(count, seed, np.uint32)
    for number, block in enumerate(blocks.T):
        state ^= rotated(block * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
        if number < length // 4:  # the bytes that are left over get no such step
            state = rotated(state, 13) * np.uint32(5) + np.uint32(0xE6546B64)
    state ^= np.uint32(length)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * np.uint32(factor)
    return state


@oracle(MURMUR, newest=1)
def murmur_hash(ctx: Context, x: Array, *, positive: int, seed: int) -> Array:
    """Ruling hashed-bytes."""
    require(0 <= seed < 2**32, "the seed must be an unsigned 32-bit integer")
    if x.dtype == STRING:
        texts, hashes = [text.encode() for text in x.flat], np.zeros(x.size, np.uint32)
        lengths = np.array(list(map(len, texts)))
        for length in set(lengths.tolist()):
            (at,) = np.nonzero(lengths == length)
            keys = np.frombuffer(b"".join(texts[i] for i in at), np.uint8)
            hashes[at] = _murmur(keys.reshape(len(at), length), seed)
    else:
        keys = x.astype(x.dtype.newbyteorder("<")).ravel().view(np.uint8)
        hashes = _murmur(keys.reshape(x.size, x.itemsize), seed)
    return hashes.view(np.uint32 if positive == 1 else np.int32).reshape(x.shape)


@dataclass(frozen=True)
class _Hasher:
    """What the sequences of one node share."""

    multipliers: Array
    vocabularies: Array  # [orders, heads]
    offsets: Array | int
    filler: Array  # stands for a token that is not there
    stops: bool  # the filler is the end of a sequence, and hides what came before it

    @classmethod
    def of(cls, multipliers: Array, sizes: Array, offsets: Any, eos: Any, given: Any) -> "_Hasher":
        longest, heads, pad = (given[name] for name in _REQUIRED)
        low, high = integer_range(sizes.dtype)
        require(longest >= 2 and heads > 0, "needs n-grams of two tokens or more, and a head")
        require(low <= pad <= high, "pad_id does not fit the type of the ids")
        require(multipliers.ndim == 1 and len(multipliers) >= longest, "a multiplier is missing")
        require_shape("vocab_sizes", sizes, ((longest - 1) * heads,))
        require((sizes > 0).all(), "a vocabulary size is not positive")
        require_shape("head_offsets", offsets, sizes.shape)
        require_shape("eos_token_id", eos, (), (1,))
        filler = np.array(pad, sizes.dtype) if eos is None else eos.reshape(())
        stops = eos is not None and bool(given["reset_on_eos"])
        offsets = 0 if offsets is None else offsets
        return cls(multipliers[:longest], sizes.reshape(-1, heads), offsets, filler, stops)

    def past(self, given: Array | None, batch: int) -> Array:
        require_shape("past_ids", given, shape := (batch, len(self.vocabularies)))
        return np.full(shape, self.filler) if given is None else given

    def hashes(self, ids: Array, segments: Array) -> Array:
        """Of ids and their segments that begin with the past. Ruling ngram-hash."""
        reach, length = len(self.vocabularies), ids.shape[-1]
        mix, heads = ids[..., reach:] * self.multipliers[0], []
        is_cut = np.zeros(mix.shape, bool)
        for back, sizes in enumerate(self.vocabularies, 1):
            earlier = ..., slice(reach - back, length - back)
            is_cut |= segments[earlier] != segments[..., reach:]
            is_cut |= self.stops & (ids[earlier] == self.filler)
            mix = mix ^ np.where(is_cut, self.filler, ids[earlier]) * self.multipliers[back]
            heads.append(mix[..., None] % sizes)
        return np.asarray(np.concatenate(heads, -1) + self.offsets)


def _continued(segments: Array | None, ids: Array, reach: int) -> Array:
    """With a past that lies in the first token's segment."""
    require_shape("segment_ids", segments, ids.shape)
    own = np.zeros(ids.shape, np.int32) if segments is None else segments
    widths = [(0, 0)] * (ids.ndim - 1) + [(reach, 0)]
    return np.pad(own, widths, "edge" if own.size else "constant")


@oracle(NGRAMS, newest=1)
def ngram_hashes(ctx: Context, ids: Array, *rest: Any, **given: int) -> tuple[Expectation, ...]:
    multipliers, sizes, past, offsets, eos, segments = padded(rest, 6)
    require(ids.ndim == 2, "input_ids must have a batch and a sequence")
    hasher = _Hasher.of(multipliers, sizes, offsets, eos, given)
    whole, reach = np.hstack([hasher.past(past, len(ids)), ids]), len(hasher.vocabularies)
    results = hasher.hashes(whole, _continued(segments, ids, reach)), whole[:, -reach:]
    # Ruling ngram-hash.
    may_wrap = offsets is not None and (offsets > integer_range(ids.dtype)[1] - sizes).any()
    return tuple(OneOf([exactly(y)], may_refuse=True) for y in results) if may_wrap else results


@oracle(PACKED_NGRAMS, newest=1)
def packed_ngram_hashes(
    ctx: Context, ids: Array, *rest: Any, state_update_capacity: int, **given: int
) -> tuple[Expectation, ...]:
    multipliers, sizes, ends, past, offsets, eos, segments, past_segments, counts = padded(rest, 9)
    require(ids.ndim == 1, "input_ids must be a vector")
    hasher, spans = _Hasher.of(multipliers, sizes, offsets, eos, given), spans_of(ends, len(ids))
    past, slots = hasher.past(past, len(spans)), state_update_capacity
    reach = past.shape[1]
    require_shape("segment_ids", segments, ids.shape)
    require_shape("past_segment_ids", past_segments, past.shape)
    require(0 <= slots <= MOST_CAPTURED, "state_update_capacity is out of range")
    require((counts is None) == (not slots), "capture_count goes with state_update_capacity")
    require_shape("capture_count", counts, (len(spans),))
    hashes, present, present_segments = [], past.copy(), np.zeros(past.shape, np.int32)
    states = np.full((len(spans), slots, reach), given["pad_id"], ids.dtype)
    for n, span in enumerate(spans):
        whole = np.concatenate([past[n], ids[span]])
        parts = _continued(None if segments is None else segments[span], ids[span], reach)
        if segments is not None and past_segments is not None:
            parts[:reach] = past_segments[n]
        hashes.append(hasher.hashes(whole, parts))
        present[n], present_segments[n] = whole[-reach:], parts[-reach:]
        taken = sliding_window_view(whole, reach)[1:][
            : min(max(counts[n], 0), slots) if slots else 0
        ]
        states[n, : len(taken)] = taken
    # Ruling ngram-hash: nothing says what segment a token is in whose own was never given.
    is_open = (np.arange(reach) < reach - np.diff(ends)[:, None]) & (past_segments is None)
    known = exactly(present_segments, is_open)
    last = Unspecified("there are no segment_ids") if segments is None else known
    return np.concatenate(hashes), present, last, states


@traits(MURMUR, replaces=about("seed"))
def murmur_traits(step: Step, x: Array, *, positive: int, seed: int) -> Iterator[Fact]:
    tails = x.dtype == STRING and any(len(text.encode()) % 4 for text in x.flat)
    facts: Facts = {Trait("seed", ">", 0): seed, Trait("seed", ">=", 2**31): seed >= 2**31}
    yield from holding(facts | {"bytes left over": tails})


@traits(
    NGRAMS,
    PACKED_NGRAMS,
    replaces=[about("pad_id"), contents("vocab_sizes", "cumulative_sequence_length")],
)
def ngram_traits(step: Step, ids: Array, *rest: Any, **given: int) -> Iterator[Fact]:
    inputs = dict(zip((formal.name for formal in step.schema.inputs[1:]), rest, strict=False))
    ends, eos, segments = map(
        inputs.get, ("cumulative_sequence_length", "eos_token_id", "segment_ids")
    )
    lengths = np.full(len(ids), ids.shape[-1]) if ends is None else np.diff(ends)
    largest = [np.abs(x.astype(np.float64)).max(initial=0) for x in (ids, rest[0])]
    yield from count_traits("sequences", len(lengths))
    facts: Facts = {
        "fewer tokens than the past": (lengths < given["max_ngram_size"] - 1).any(),
        "a product may wrap": largest[0] * largest[1] > integer_range(ids.dtype)[1],
        "EOS among the tokens": eos is not None and (ids == eos.item()).any(),
        "several segments": segments is not None and len(np.unique(segments)) > 1,
    }
    yield from holding(facts)
