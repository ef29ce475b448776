"""Limits of attention and its embeddings."""

LIMITS = [
    # Attention-25 was added to opset 25 later, so some releases have the opset without it.
    (r"Unrecognized attribute: (left|right)_window_size for operator Attention", "opset too new"),
    # Release 1.24 lacks the routine that adds a float16 mask, and says so.
    (r"Add_Fp16 is not supported", "a float16 mask"),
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
