"""Limits of attention and its embeddings."""

LIMITS = [
    # It takes a sequence longer than the caches for a request to extend them.
    (
        r"Updating cos_cache and sin_cache in RotaryEmbedding is not currently supported",
        "more tokens than cached positions",
    ),
]
