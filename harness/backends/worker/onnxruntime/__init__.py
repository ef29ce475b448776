"""All that opdiff knows of onnxruntime. Only `adapter` and `providers` import it."""
