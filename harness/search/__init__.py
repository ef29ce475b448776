"""Shrinking, grouping and campaigns. Private to opdiff."""

__all__: list[str] = []
