"""The vocabulary: values, cases, expectations, verdicts, traits and findings. Private to opdiff."""

__all__: list[str] = []
