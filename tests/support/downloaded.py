"""Real models from huggingface.co, and what their owners make of them."""

from pathlib import Path

import conversions
import deployed
import ml_dtypes
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from safetensors import deserialize

_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def minilm(file="model.onnx"):
    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))


def smollm(layers=30, **options):
    """SmolLM2-135M's trained weights, which are published with no ONNX model."""
    file = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    tensors = deserialize(Path(file).read_bytes())
    weights = {
        name: np.frombuffer(each["data"], ml_dtypes.bfloat16).reshape(each["shape"]).astype("f4")
        for name, each in tensors
        if "layers" not in name or int(name.split(".")[2]) < layers
    }
    return deployed.decoder(weights, head=64, theta=1e5, **options)


MODELS = {
    "minilm": minilm,
    "minilm-optimized": lambda: conversions.optimized(minilm()),
    "minilm-float16": lambda: conversions.in_float16(minilm()),
    "minilm-int8": lambda: minilm("model_quantized.onnx"),
    "minilm-4-bits": lambda: conversions.in_4_bits(minilm()),
    "smollm": smollm,
    "smollm-fused-4-bits": lambda: conversions.in_4_bits(smollm(fused=True)),
    "piper": lambda: onnx.load(hf_hub_download("rhasspy/piper-voices", _VOICE)),
}
