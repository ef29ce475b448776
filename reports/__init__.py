"""What people read. Private to opdiff."""

__all__: list[str] = []
