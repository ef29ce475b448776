"""ImageDecoder. The formats have specifications of their own, so Pillow does the decoding."""

import io
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opdiff.core.errors import NoOracle
from opdiff.core.expectation import Expectation, OneOf, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import exactly
from opdiff.traits import Fact, Trait, compared, contents, count_traits

_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
_SIGNATURES = re.compile(rb"BM|\xff[\xd8\x4f]|\0\0\0\x0cjP|II[*+]|MM\0|\x89PNG|RIFF|P[1-7]")
_EIGHT_BIT_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
_LUMAS = np.array([[0.299, 0.587, 0.114], [0.2126, 0.7152, 0.0722]])  # BT.601 and BT.709
_ORIENTATION = 274  # the EXIF tag
# Two inverse transforms that are each within 1 of the true one may be 2 apart. Blue is
# Y + 1.772 Cb, and is rounded once more.
_GREY_ERROR = 2
_COLOUR_ERROR = 7
_DAMAGED = Unspecified("a decoder may or may not get past the damage")


@oracle("ImageDecoder", newest=20)
def image_decoder(ctx: Context, stream: Array, *, pixel_format: str) -> Expectation:
    require(pixel_format in ("RGB", "BGR", "Grayscale"), f"no pixel_format {pixel_format}")
    require(stream.ndim == 1, "the stream must have rank 1")
    image = _opened(stream)
    if image is None and not _SIGNATURES.match(stream.tobytes()):
        # Ruling empty-image: "an empty matrix" has no stated shape.
        shapes = [(0, 0, 1 if pixel_format == "Grayscale" else 3), (0, 0, 0), (0, 0), (0,)]
        return OneOf([exactly(np.zeros(shape, np.uint8)) for shape in shapes])
    if image is None:
        return _DAMAGED
    # Ruling plain-images: the text does not say what becomes of the rest.
    if image.format not in _FORMATS or image.mode not in _EIGHT_BIT_MODES:
        return Unspecified("the format is not listed, or its samples are not 8-bit grey or RGB")
    rescaled = any(";16" in str(tile.args) or tile.codec_name == "ppm" for tile in image.tile)
    try:
        rgba = np.asarray(image.convert("RGBA"))
    except (OSError, SyntaxError, ValueError):
        return _DAMAGED
    if image.getexif().get(_ORIENTATION, 1) != 1:
        return Unspecified("the image may or may not be turned upright")
    rgb = rgba[..., :3]
    bound = np.where(rgba[..., 3:] < 255, np.inf, _lossy_error(image, stream, rgb) + rescaled)
    if pixel_format != "Grayscale":
        return Within(rgb[..., :: 1 if pixel_format == "RGB" else -1], bound)
    # Ruling grey-weights: either standard's luma, rounded either way. Grey stays as it is.
    value, *also = (np.rint(rgb @ weights[:, None]).astype(np.uint8) for weights in _LUMAS)
    if image.format == "JPEG":  # or the luma that the file holds, which no clipping has touched
        image = _opened(stream)
        image.draft("L", None)
        also.append(np.asarray(image.convert("L"))[..., None])
    return Within(value, bound + (np.ptp(rgb, -1, keepdims=True) > 0), also=also)


def _opened(stream: Array) -> Any:
    from PIL import Image

    try:
        with warnings.catch_warnings(action="error", category=UserWarning):  # of damaged tags
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            return Image.open(io.BytesIO(stream.tobytes()))
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise NoOracle(f"no oracle for over {Image.MAX_IMAGE_PIXELS:,} pixels") from None
    except (OSError, ValueError, UserWarning):
        return None


def _is_lossy(image: Any, stream: Array) -> bool:
    data = stream.tobytes()
    if image.format == "JPEG2000":  # the coding style segment names the wavelet; 1 is reversible
        return data[data.index(b"\xff\x52") + 13] != 1
    if image.format == "WEBP":
        return b"VP8L" not in data
    return image.format == "JPEG" or "jpeg" in str(image.info.get("compression"))


def _is_subsampled(image: Any) -> bool:
    return any(layer[1:3] != (1, 1) for layer in getattr(image, "layer", ())) and image.mode != "L"


def _lossy_error(image: Any, stream: Array, rgb: Array) -> Any:
    if not _is_lossy(image, stream):
        return 0
    if image.mode == "L":
        return _GREY_ERROR
    # The text fixes how JPEG's chroma is upsampled, but libjpeg only does so from 3 samples a row.
    if image.format != "WEBP" and not (_is_subsampled(image) and image.width <= 4):
        return _COLOUR_ERROR
    # Otherwise a pixel's chroma may be any blend of the samples around it. Those are not at hand:
    # the 3:1 blends that are show at least a quarter of their contrast.
    chroma = np.pad(rgb - rgb @ _LUMAS[0][:, None], [(2, 2), (2, 2), (0, 0)], "edge")
    contrast = np.ptp(sliding_window_view(chroma, (5, 5), (0, 1)), (3, 4)).max(-1, keepdims=True)
    return _COLOUR_ERROR + np.ceil(2 * contrast)


@traits(
    "ImageDecoder", replaces=[contents("encoded_stream"), compared("size")], edge="not an image"
)
def image_traits(step: Step, stream: Array, **_: Any) -> Iterator[Fact]:
    if (image := _opened(stream)) is None:
        yield "not an image"
        return
    yield from (
        Trait("format", "=", str(image.format)),
        Trait("samples", "=", 1 if image.mode == "1" else image.mode),
    )
    yield from count_traits("width", image.width) + count_traits("height", image.height)
    yield from ["subsampled chroma"] * _is_subsampled(image)
    yield from ["progressive"] * bool(image.info.get("progressive"))
