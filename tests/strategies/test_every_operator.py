"""Every generator makes valid cases, and reaches all that its operator has."""

import itertools
import os
import random

import pytest
from helpers import assert_valid, expected, typed, words

from opdiff.backends.worker.values import encode
from opdiff.core.dtypes import dtype_name
from opdiff.core.expectation import Within
from opdiff.operators.registry import operator_names, operator_of
from opdiff.operators.schemas import schema_of
from opdiff.strategies.choices import Choices
from opdiff.strategies.scope import Scope

CASES = int(os.environ.get("OPDIFF_TEST_CASES", "25"))
MOST_ELEMENTS = 7 * 2**16

pytestmark = pytest.mark.parametrize("op", operator_names())


def test_cases_and_their_neighbours_are_valid(op):
    scope = Scope(op)
    for seed in range(CASES):
        rng = random.Random(seed)
        case = scope.build({}, rng.randrange)
        assert scope.build(case.origin.values).model == case.model
        traits = expected(case).traits
        assert set(typed(*words(traits))) == traits != set()
        for _ in range(3):
            assert_valid(case)
            assert max(case.origin.sizes) <= MOST_ELEMENTS
            name = rng.choice(list(case.origin.choices))
            case = case.origin.changed({name: rng.choice(case.origin.choices[name].options[:9])})


def test_a_first_look_allows_nothing_that_the_full_answer_does_not(op):
    for seed in range(CASES // 2):
        case = Scope(op).build({}, random.Random(seed).randrange)
        first = expected(case, quick=True)
        pairs = zip(first.outputs[0], first.in_full().outputs[0], strict=True)
        for narrow, full in pairs:
            assert type(narrow) is type(full)
            readings = (getattr(answer, "accepted", [answer]) for answer in (narrow, full))
            for mine, theirs in zip(*readings, strict=True):
                if isinstance(mine, Within):
                    assert encode(mine.value) == encode(theirs.value)
                    assert not (mine.bound > theirs.bound).any()


def test_the_simplest_case_of_every_version_and_dtype_is_valid(op):
    operator, scope = operator_of(op), Scope(op)
    for version in operator.versions:
        for dtype in map(dtype_name, operator.dtypes(version)):
            case = scope.build({"version": version, "dtype": dtype})
            assert (case.origin.values["version"], case.origin.values["dtype"]) == (version, dtype)
            assert_valid(case)
            assert max(case.origin.sizes) <= 18  # one block of DequantizePacked


def test_every_attribute_input_and_output_is_generated(op):
    operator, scope = operator_of(op), Scope(op)
    for version in operator.versions:
        schema = schema_of(op, version)
        missing = {("attribute", name) for name in schema.attributes.keys() - operator.left_out}
        missing |= {("input", slot) for slot in range(len(schema.inputs))}
        missing |= {("no input", n) for n, formal in enumerate(schema.inputs) if formal.optional}
        missing |= {("output", slot) for slot in range(len(schema.outputs))}
        for kind, formals in (("input", schema.inputs), ("output", schema.outputs)):
            missing -= {(kind, n) for n, f in enumerate(formals) if f.name in operator.left_out}
        missing -= {
            ("no input", n) for f, n in schema.slots.items() if f"no {f}" in operator.left_out
        }
        for seed in itertools.takewhile(lambda _: missing, range(400)):  # noqa: B023
            draft = scope.draft(Choices({"version": version}, random.Random(seed).randrange))
            operands = [*draft.operands, *[None] * len(schema.inputs)]
            missing -= {("attribute", name) for name in draft.attributes}
            missing -= {("input" if o else "no input", slot) for slot, o in enumerate(operands)}
            missing -= {("output", slot) for slot in range(len(draft.results))}
        assert not missing, f"version {version}"


def test_an_oracle_turns_mistakes_down_on_purpose(op):
    """Any other error than InvalidCase would be raised here."""
    scope = Scope(op, mistaken=True).without({"large"})
    for seed in range(12):
        case = scope.build({}, random.Random(seed).randrange)
        assert expected(case).may_be_refused or not case.mistake
