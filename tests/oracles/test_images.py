"""ImageDecoder, on streams whose pixels are known without decoding them."""

import io

import numpy as np
import pytest
from helpers import expectations, node_case, verdict_on
from PIL import Image

from opdiff.core.errors import NoOracle

PIXELS = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
RED_AND_GREY = b"P6 2 1 255 " + bytes([255, 0, 0, 9, 9, 9])


def decoded(data, pixel_format="RGB"):
    node = f'y = ImageDecoder<pixel_format="{pixel_format}">(a)'
    return node_case(node, 20, np.frombuffer(data, np.uint8))


def encoded(pixels, name, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, name, **options)
    return file.getvalue()


@pytest.mark.parametrize("name", ["BMP", "PNG", "TIFF", "PPM", "JPEG2000", "WEBP"])
def test_a_lossless_format_gives_back_its_very_pixels(name):
    case = decoded(encoded(PIXELS, name, lossless=True))
    assert verdict_on(case, PIXELS) == "agree"
    assert verdict_on(case, PIXELS ^ 1) == "wrong-value"


@pytest.mark.parametrize(
    ("name", "options"),
    [("JPEG", {"quality": 100}), ("JPEG2000", {"irreversible": True}), ("WEBP", {"quality": 100})],
)
def test_a_lossy_format_has_a_small_bound(name, options):
    flat = np.full((8, 8, 3), [200, 90, 30], np.uint8)
    case = decoded(encoded(flat, name, **options))
    assert verdict_on(case, flat + 1) == "agree"
    assert verdict_on(case, flat + 12) == "wrong-value"


@pytest.mark.parametrize(
    ("data", "pixel_format", "got", "verdict"),
    [
        (RED_AND_GREY, "BGR", [[[0, 0, 255], [9, 9, 9]]], "agree"),
        (RED_AND_GREY, "RGB", [[[0, 0, 255], [9, 9, 9]]], "wrong-value"),
        (RED_AND_GREY, "Grayscale", [[[76], [9]]], "agree"),  # grey-weights
        (RED_AND_GREY, "Grayscale", [[[54], [9]]], "agree"),
        (RED_AND_GREY, "Grayscale", [[[29], [9]]], "wrong-value"),
        (b"not an image", "RGB", np.zeros((0, 0, 3), np.uint8), "agree"),  # empty-image
        (b"not an image", "RGB", [[[0, 0, 0]]], "wrong-shape"),
        (RED_AND_GREY[:-2], "RGB", np.zeros(0, np.uint8), "unspecified"),  # plain-images
    ],
)
def test_pixel_formats_and_damage(data, pixel_format, got, verdict):
    assert verdict_on(decoded(data, pixel_format), got) == verdict


@pytest.mark.parametrize("side", [10_000, 40_000])
def test_a_header_that_claims_a_vast_image_has_no_oracle(side):
    with pytest.raises(NoOracle, match="pixels"):
        expectations(decoded(b"P6 %d %d 255 " % (side, side)))
