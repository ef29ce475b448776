"""Facts about a case, which triggers are made of. Operators write their own with these names."""

from opdiff.core.trait import Trait
from opdiff.operators.patterns import (
    Fact,
    Pairs,
    Pattern,
    about,
    compared,
    contents,
    having,
    more,
    several,
    that,
)
from opdiff.traits.helpers import (
    Facts,
    broadcast_traits,
    count_traits,
    holding,
    rank_traits,
    steps_above_one,
)
from opdiff.traits.values import value_traits
