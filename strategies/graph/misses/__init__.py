"""Near misses: small changes to any node of any motif, after which it may still look the same.

An optimizer that forgets to check one of these things rewrites a pattern that it should not. A
miss returns None where it does not apply, and one that makes the node invalid is dropped.
"""

from opdiff.strategies.graph.misses import leaves, settings, wiring
from opdiff.strategies.graph.misses.leaves import numbers_as_vectors
from opdiff.strategies.graph.misses.registry import Miss, misses_of

__all__ = ["HABITS", "Miss", "leaves", "misses_of", "numbers_as_vectors", "settings", "wiring"]

# Exporters write all of a pattern in one way, which one near miss at a time would seldom reach.
HABITS: dict[Miss | None, int] = {None: 72, wiring.commuted: 16, numbers_as_vectors: 12}
