"""What to try. `cases` and `graphs` are public; the rest is private to opdiff."""

from opdiff.strategies.search_strategies import cases, graphs

__all__ = ["cases", "graphs"]
