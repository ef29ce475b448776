"""MurmurHash3, the n-gram hashes, Tokenizer and NGramRepeatBlock."""

import numpy as np
import pytest
from unfused import assert_allowed, op, plus, results_of

from opdiff.core.errors import InvalidCase

MURMUR, TOKENIZER = "com.microsoft.MurmurHash3", "com.microsoft.Tokenizer"
NGRAMS, BLOCK = "com.microsoft.NGramHashMapping", "com.microsoft.NGramRepeatBlock"
PLAIN = {"mark": 0, "mincharnum": 1, "pad_value": "#"}


def texts(*values):
    return np.array(values, object)


def test_murmur_hash_is_that_of_scikit_learn():
    from sklearn.utils import murmurhash3_32  # which is slow to import

    rng = np.random.default_rng(0)
    keys = [rng.integers(99, size=5).astype(t) * t(2**24 + 1) for t in (np.int32, np.uint64)]
    keys += [rng.normal(size=5).astype(t) for t in (np.float32, np.float64)]
    keys += [texts("", "a", "é", "中", "😀", "abcdé", "a longer text")]
    for x, seed, positive in ((x, *rest) for x in keys for rest in ((0, 1), (2**32 - 1, 0))):
        data = [key.encode() if isinstance(key, str) else key.tobytes() for key in x]
        (y,) = results_of(MURMUR, x, seed=seed, positive=positive)
        assert y.tolist() == [murmurhash3_32(key, seed, bool(positive)) for key in data]


def hashed(ids, multipliers, sizes, past, offsets, eos, segments, past_segments, given):
    """One sequence, token by token, with a history that is wiped where it must be."""
    reach, filler = given["max_ngram_size"] - 1, given["pad_id"] if eos is None else eos.item()
    past = [filler] * reach if past is None else past.tolist()
    segments = [0] * len(ids) if segments is None else segments.tolist()
    parts = [*(segments[:1] * reach if past_segments is None else past_segments), *segments]
    history, windows = [filler] * reach, []
    for n, token in enumerate([*past, *ids.tolist()]):
        history = [filler] * reach if n and parts[n] != parts[n - 1] else history
        windows.append([token, *history])
        is_end = eos is not None and given["reset_on_eos"] and token == filler
        history = [filler] * reach if is_end else [token, *history[:-1]]
    terms = op.Mul(np.array(windows[reach:], ids.dtype), multipliers[: reach + 1])
    mix, heads = terms[:, :1], []
    for back, own in enumerate(sizes.reshape(reach, -1), 1):
        mix = op.BitwiseXor(mix, terms[:, back, None])
        heads.append(op.Mod(mix, own))
    whole = np.array([*past, *ids], ids.dtype)
    return plus(op.Concat(*heads, axis=1), offsets), whole, np.int32(parts)


def row(x, index):
    return None if x is None else x[index]


def test_ngram_hashes_of_a_batch():
    def form(ids, multipliers, sizes, past=None, offsets=None, eos=None, segments=None, **given):
        own = (
            hashed(x, multipliers, sizes, row(past, n), offsets, eos, row(segments, n), None, given)
            for n, x in enumerate(ids)
        )
        hashes, whole, _ = map(np.stack, zip(*own, strict=True))
        return hashes, whole[:, 1 - given["max_ngram_size"] :]

    assert_allowed(NGRAMS, form, count=25)


def test_ngram_hashes_of_packed_sequences():
    def form(ids, multipliers, sizes, ends, *rest, **given):
        past, offsets, eos, segments, before, counts = (*rest, *[None] * 6)[:6]
        reach, hashes, lasts = given["max_ngram_size"] - 1, [], []
        shape = len(ends) - 1, given["state_update_capacity"], reach
        states = np.full(shape, given["pad_id"], ids.dtype)
        for n, span in enumerate(map(slice, ends, ends[1:])):
            extras = row(past, n), offsets, eos, row(segments, span), row(before, n)
            y, whole, parts = hashed(ids[span], multipliers, sizes, *extras, given)
            hashes.append(y)
            lasts.append((whole[-reach:], parts[-reach:]))
            for slot in range(0 if counts is None else min(counts[n], len(y), shape[1])):
                states[n, slot] = whole[slot + 1 : slot + 1 + reach]
        return np.concatenate(hashes), *map(np.stack, zip(*lasts, strict=True)), states

    assert_allowed("com.microsoft.VarlenNGramHashMapping", form, count=25)


def test_a_token_is_blocked_if_it_would_repeat_an_ngram():
    def form(ids, scores, *, ngram_size):
        for tokens, own in zip(ids.tolist(), scores, strict=True):
            for word in range(len(own)):
                grams = list(zip(*([*tokens, word][n:] for n in range(ngram_size)), strict=False))
                own[word] = -np.inf if grams and grams[-1] in grams[:-1] else own[word]
        return scores

    assert_allowed(BLOCK, form, count=30)


@pytest.mark.parametrize(
    ("x", "given", "readings"),
    [
        (["a b", " c  d e"], {"separators": [" "]}, [[["a", "b", "#"], ["c", "d", "e"]]]),
        (["a", ""], {"separators": [" "], "mark": 1}, [[list("\2a\3"), list("\2\3#")]]),
        (["é中\n"], {"separators": [""]}, [[["é", "中", "\n"]]]),
        (["é中\n"], {"tokenexp": "."}, [[["é", "中", "\n"]]]),
        (["é ab 中文"], {"separators": [" "], "mincharnum": 2}, [[["ab", "中文"]]]),
        (["abc-ab"], {"tokenexp": "a|ab|abc"}, [[["abc", "ab"]]]),
        (["xa-b"], {"tokenexp": "[ab]*"}, [[["a", "b"]]]),
        (["xabcy"], {"separators": ["bc", "ab"]}, [[["xa", "y"]], [["x", "cy"]]]),
        ([" "], {"separators": [" "], "mark": 1}, [[["\2", "\3"]], [[]]]),
    ],
)
def test_tokens(x, given, readings):
    (y,) = results_of(TOKENIZER, texts(*x), **PLAIN | given)
    assert [reading.value.tolist() for reading in y.accepted] == readings


IDS, PAIRS = np.array([[1, 2, 1]]), {"max_ngram_size": 2, "n_head_per_ngram": 1, "pad_id": 0}


@pytest.mark.parametrize(
    ("name", "inputs", "given", "problem"),
    [
        (MURMUR, [IDS], {"seed": 2**32}, "seed"),
        (TOKENIZER, [texts("a")], PLAIN, "either"),
        (TOKENIZER, [texts([["a"]])], PLAIN | {"tokenexp": "a"}, "rank"),
        (NGRAMS, [IDS, np.array([3]), np.array([5])], PAIRS, "multiplier"),
        (NGRAMS, [IDS, np.array([3, 7]), np.array([0])], PAIRS, "not positive"),
        (BLOCK, [IDS, np.zeros((1, 2), np.float32)], {"ngram_size": 2}, "no score"),
    ],
)
def test_a_mistake_is_invalid(name, inputs, given, problem):
    with pytest.raises(InvalidCase, match=problem):
        results_of(name, *inputs, **given)
