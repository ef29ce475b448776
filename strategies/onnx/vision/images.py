"""ImageDecoder."""

import io
from typing import Any

import numpy as np

from opdiff.operators import generator
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft

_LENGTHS = odds({1: 2, 2: 2, 3: 3, 4: 2, 5: 3, 7: 2, 8: 2, 9: 2, 15: 1, 16: 2, 17: 2, 33: 1})
# The kinds of sample that each format can hold, and the ways to write it.
_FORMATS: dict[str, tuple[tuple[str, ...], dict[str, tuple[Any, ...]]]] = {
    "PPM": (("RGB", "L", "1"), {}),
    "BMP": (("RGB", "L", "P", "1"), {}),
    "PNG": (("RGB", "L", "P", "1", "RGBA", "LA"), {"compress_level": (0, 6)}),
    "TIFF": (
        ("RGB", "L", "P", "1", "RGBA"),
        {"compression": ("raw", "packbits", "tiff_lzw", "tiff_adobe_deflate")},
    ),
    "JPEG": (
        ("RGB", "L"),
        {"quality": (95, 75, 30), "subsampling": (0, 1, 2), "progressive": (False, True)},
    ),
    "JPEG2000": (("RGB", "L"), {"irreversible": (False, True), "no_jp2": (False, True)}),
    "WEBP": (("RGB", "RGBA"), {"lossless": (True, False)}),
}


@generator("ImageDecoder")
def image_decoder(d: Draft) -> None:
    from PIL import Image

    choose = d.choices
    d.option("pixel_format", {"RGB": 1, "BGR": 1, "Grayscale": 1})
    name = choose.pick("format", dict.fromkeys(_FORMATS, 1) | {"JPEG": 3, "PNG": 2})
    modes, ways = _FORMATS[name]
    mode = choose.pick("samples", dict.fromkeys(modes, 1) | {"RGB": 4})
    options = {key: choose.pick(key, dict.fromkeys(values, 1)) for key, values in ways.items()}
    height, width = (d.length(side, 67, _LENGTHS, empty_percent=0) for side in ("height", "width"))
    if choose.flag("noise", 50):
        pixels = d.rng().integers(256, size=(height, width, 3))
    else:
        pixels = np.tensordot(np.indices((height, width)), [[3, 1, -2], [1, -3, 2]], (0, 0))
        pixels = pixels + np.array([40, 200, 120])
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).convert(mode).save(file, name, **options)
    data = file.getvalue()
    damaged = {None: data, "empty": b"", "no signature": b"?" * 12 + data[12:], "cut": data[:-9]}
    damage = choose.pick("damage", dict(zip(damaged, (90, 3, 5, 2), strict=True)))
    d.fixed("stream", np.frombuffer(damaged[damage], np.uint8).copy())
    d.output("image", 3)
