"""String operators and n-gram counts, on values worked out from the text."""

import numpy as np
import pytest
from helpers import expectations, node_case, verdict_on
from onnx import helper

from opdiff.core.errors import InvalidCase, NoOracle


def strings(values):
    return np.array(values, object)


def case_of(op, x, outputs="y", **attributes):
    case = node_case(f"{outputs} = {op}(a)", 20, strings(x))
    case.model.graph.node[0].attribute.extend(helper.make_node(op, [], [], **attributes).attribute)
    return case


def test_concatenation_broadcasts():
    case = node_case("y = StringConcat(a, b)", 20, strings([["a"], ["é"]]), strings(["", "b"]))
    assert verdict_on(case, [["a", "ab"], ["é", "éb"]]) == "agree"


@pytest.mark.parametrize(
    ("text", "attributes", "right", "wrong"),
    [
        (",a,,", {"delimiter": ","}, [["", "a", "", ""]], ["a"]),
        ("a---b", {"delimiter": "--"}, [["a", "-b"]], ["a-", "b"]),
        ("", {"delimiter": ","}, [[""], []], ["", ""]),  # ruling split-empty
        (" a\t\nb ", {}, [["a", "b"]], ["a\t\nb"]),
        ("a\u3000b", {}, [["a", "b"], ["a\u3000b"]], ["ab"]),  # ruling whitespace
        (" a  b c ", {"maxsplit": 1}, [["a", "b c"], ["a", "b c "]], ["a", " b c"]),
        (" a b", {"maxsplit": 0}, [["a b"]], ["a", "b"]),
    ],
)
def test_split(text, attributes, right, wrong):
    case = case_of("StringSplit", text, "y, z", **attributes)
    assert {verdict_on(case, parts) for parts in right} == {"agree"}
    assert verdict_on(case, wrong).is_finding


UPPER = {"case_change_action": "UPPER"}


@pytest.mark.parametrize(
    ("x", "attributes", "right", "wrong"),
    [
        (["Ab", "c"], {"stopwords": ["aB"]}, [["c"]], ["Ab", "c"]),
        (["Ab", "AB"], {"stopwords": ["AB"], "is_case_sensitive": 1} | UPPER, [["AB"]], [""]),
        ([["a"]], {"stopwords": ["a"]}, [[[""]]], [[]]),
        ([], {}, [[], [""]], ["", ""]),  # ruling no-words
        (["éß"], UPPER, [["Éß"], ["ÉSS"]], ["éß"]),  # ruling letter-case
        (["aé"], {"locale": "C"} | UPPER, [["AÉ"], ["Aé"]], ["aé"]),
    ],
)
def test_normalizer(x, attributes, right, wrong):
    case = case_of("StringNormalizer", x, **attributes)
    assert {verdict_on(case, words) for words in right} == {"agree"}
    assert verdict_on(case, wrong).is_finding


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        ("a|ab", "ab", "abc"),
        ("a$\n?", "a", "a\n"),
        (".", "😀", "\n"),
        (r"\s", "\f", "\v"),
        (r"\w", "_", "é"),
        (r"[^\W\d]", "a", "1"),
        ("[a^-]+", "^-a", "b"),
        ("[[:alpha:]]{2}", "aZ", "a]"),
        (r"\B", "", "a"),
        (r"é\b.", "éa", "é "),
        ("(?i)é", "É", "e"),
    ],
)
def test_regex(pattern, matching, other):
    case = case_of("RegexFullMatch", [matching, other], pattern=pattern)
    assert verdict_on(case, [True, False]) == "agree"


@pytest.mark.parametrize("pattern", [r"\pL", "a{,2}", "a*+", "(?=a)", r"(a)\1", "(?m)a", "(a"])
def test_other_regex_syntax_has_no_oracle(pattern):
    with pytest.raises(NoOracle):
        expectations(case_of("RegexFullMatch", ["a"], pattern=pattern))


def counted(mode, skips, counts="[0, 1]"):
    """The pool has the 1-gram 1, and the 2-grams (1, 1) and (1, 2), in reverse order of place."""
    attributes = (
        f'mode="{mode}", min_gram_length=1, max_gram_length=2, max_skip_count={skips}, '
        f"pool_int64s=[1, 1, 1, 1, 2], ngram_counts={counts}, ngram_indexes=[2, 1, 0], "
        "weights=[10.0, 20.0, 30.0]"
    )
    return node_case(f"y = TfIdfVectorizer<{attributes}>(a)", 9, np.array([1, 2, 1, 2]))


@pytest.mark.parametrize(
    ("mode", "skips", "right", "wrong"),
    [
        ("TF", 0, [2, 0, 2], [60, 0, 20]),
        ("TF", 2, [3, 1, 2], [3, 1, 6]),
        ("IDF", 0, [30, 0, 10], [10, 0, 30]),
        ("TFIDF", 1, [60, 20, 20], [20, 20, 60]),
    ],
)
def test_ngrams(mode, skips, right, wrong):
    assert verdict_on(counted(mode, skips), right) == "agree"
    assert verdict_on(counted(mode, skips), wrong) == "wrong-value"


@pytest.mark.parametrize(
    "case",
    [
        counted("TF", 0, "[0, 2]"),
        case_of("StringNormalizer", [["a"], ["b"]]),
        node_case("y = StringConcat(a, b)", 20, strings(["a"] * 2), strings(["a"] * 3)),
    ],
)
def test_invalid_cases_are_refused(case):
    with pytest.raises(InvalidCase):
        expectations(case)
