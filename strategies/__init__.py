"""What to try. `cases` is public; the rest is private to opdiff."""

# Importing a family registers its generators.
from opdiff.strategies import _indexing, _normalization, _pooling, _shape  # noqa: F401
from opdiff.strategies._hypothesis import cases

__all__ = ["cases"]
