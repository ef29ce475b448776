"""Whether a run passes. Private to opdiff."""

__all__: list[str] = []
