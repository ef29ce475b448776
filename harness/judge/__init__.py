"""Whether a runtime got a case wrong, and how. Private to opdiff."""

__all__: list[str] = []
