"""What is right: NumPy oracles written from the specification. Private to opdiff."""

# Importing a family registers its oracles.
from opdiff.oracles import _control, _indexing, _normalization, _pooling, _shape  # noqa: F401

__all__: list[str] = []
