"""Limits of attention and its embeddings."""

LIMITS = [
    # It takes a sequence longer than the caches for a request to extend them.
    (
        r"Updating cos_cache and sin_cache in RotaryEmbedding is not currently supported",
        "more tokens than cached positions",
    ),
    # It checks a local function against the schemas that it has, before it refuses opset 29.
    (
        r"Invalid output count for op LinearAttention in function \w+: expected 2 to 2",
        "opset too new",
    ),
]
