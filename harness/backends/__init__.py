"""What the runtime says: the worker process and its adapters. Private to opdiff."""

__all__: list[str] = []
