"""Cutting text into tokens, and keeping a decoder from repeating them."""

import numpy as np

from opdiff.operators import generator
from opdiff.oracles.microsoft.tokens import REPEAT_BLOCK, TOKENIZER
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.text.strings import add_words

_SEPARATORS = {" ": 8, ",": 3, r"\.": 2, r"\s+": 3, "[,.;]": 2, ", ": 2, "。": 2, "-|--": 1}
_SEPARATORS |= {"--": 1, "é": 1, r"\W": 1, "ab": 1, r"\n": 1}
_TOKENS = {"[a-z]+": 4, "[a-zA-Z0-9_]+": 3, r"\w\w+": 2, r"\S+": 3, "[^ ,]+": 2, "a|ab|abc": 2}
_TOKENS |= {"[a-c]*": 1, r"\w+?": 1, "..": 1, "(?i)[a-zà-ü]+": 1, "中|文+": 1, "a|bc|bcd": 1}
# Some are of one character and several bytes, and some share a byte with a separator.
_PIECES = {"ab": 4, "a": 3, "abcd": 3, "": 2, "Hello": 2, "é": 2, "中文": 2, "😀": 1, "èà、": 1}
_PIECES |= {"x_1": 1, "long" * 5: 1}
_GAPS = {" ": 8, ",": 2, ", ": 2, ".": 1, "  ": 1, "--": 1, "。": 1, "\n": 1, "\t": 1}


@generator(TOKENIZER)
def tokenizer(d: Draft) -> None:
    choose = d.choices
    shape = d.shape("x", {1: 1, 2: 1}, limit=256, empty_percent=5)
    mode = choose.pick("mode", {"separators": 5, "tokenexp": 4, "characters": 1, "dot": 1})
    if mode == "separators":
        count = choose.integer("separators", 1, 3, (1, 1, 2, 3))
        d.set("separators", [choose.pick(f"separator {n}", _SEPARATORS) for n in range(count)])
    elif mode == "tokenexp":
        d.set("tokenexp", choose.pick("tokenexp", _TOKENS))
    else:
        d.set(*(("tokenexp", ".") if mode == "dot" else ("separators", [""])))
    d.option("mark", {0: 3, 1: 2})
    d.option("mincharnum", {1: 8, 2: 3, 3: 1})
    d.option("pad_value", {"#": 4, "": 2, "é pad": 1})
    texts = []
    for text in range(choose.integer("texts", 1, 3)):
        parts = [choose.pick(f"text {text} piece 0", _PIECES)]
        for n in range(1, choose.integer(f"text {text} pieces", 1, 5)):
            parts.append(choose.pick(f"text {text} gap {n}", _GAPS))
            parts.append(choose.pick(f"text {text} piece {n}", _PIECES))
        texts.append("".join(parts))
    add_words(d, shape, texts)
    d.output("y", len(shape) + bool(shape[-1]))


@generator(REPEAT_BLOCK)
def repeat_block(d: Draft) -> None:
    batch, words = shape = d.shape("scores", {2: 1}, simplest_rank=2, empty_percent=3)
    usual = (1, 2, 3, 4, 5, 6, 8, 12, 20, 50)
    length = d.length("sequence", min(d.room_beside(batch), 512), usual) * bool(words)
    d.option("ngram_size", {1: 2, 2: 5, 3: 4, 4: 1, 7: 1})
    # Only a few words, from all over the vocabulary, make n-grams that come again.
    few = np.linspace(words - 1, 0, d.choices.integer("words used", 1, 4, (1, 2, 2, 2, 3, 4)))
    d.fixed("input_ids", d.rng().choice(few, (batch, length)), np.int64)
    d.tensor("scores", shape, np.dtype(np.float32))
    d.output("y", 2, np.dtype(np.float32))
