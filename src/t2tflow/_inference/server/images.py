"""Refuses an image whose header shows that decoding it would take too much memory or time.

A file of a few bytes can hold a huge image, so the limit on a request's size is no help here.
"""

import io

from PIL import Image, TiffImagePlugin

from t2tflow._inference.codec import RefusalError
from t2tflow._readers.pictures import open_header

# This admits a phone's photo, and a screenshot of any screen up to 5K.
MAX_PIXELS = 4096 * 4096
# A HEIC file takes more memory to decode. This is still a phone's photo.
MAX_HEIC_PIXELS = 4096 * 3072
# The decoders of these formats need up to 30 bytes for each pixel. This admits Full HD.
_COSTLY_FORMATS = ("TIFF", "WEBP", "AVIF", "JPEG2000", "HEIF")
MAX_COSTLY_PIXELS = 1536 * 1536
# A model that does not scale its images works on all of their pixels.
MAX_UNSCALED_PIXELS = 1024 * 1024
# Rows and columns have a cost of their own, however short they are.
MAX_SIDE = 16_384
_ICO_SIGNATURE = b"\0\0\1\0"


def check_image(content: bytes, *, is_scaled: bool) -> None:
    """Raise RefusalError if the image file in `content` is over a limit.

    A file that is no image passes, since the decoder has the better message for it.
    """
    if content.startswith(_ICO_SIGNATURE):
        # The header of an icon need not tell the size of the image in it.
        raise RefusalError("is an ICO file, which the server does not decode.", "Send it as PNG.")
    try:
        with open_header(io.BytesIO(content)) as image:
            width, height = _decoded_size(image)
            limit = _max_pixels(image) if is_scaled else MAX_UNSCALED_PIXELS
    except Image.DecompressionBombError:
        raise _too_many_pixels(MAX_PIXELS) from None
    except (OSError, ValueError, SyntaxError, EOFError):
        return
    if width * height > limit:
        raise _too_many_pixels(limit)
    if max(width, height) > MAX_SIDE:
        raise RefusalError(
            f"has a side of more pixels than the limit of {MAX_SIDE:,}.", "Scale it down."
        )


def _max_pixels(image: Image.Image) -> int:
    if image.format == "HEIF" and image.mode == "RGB" and image.info["bit_depth"] == 8:
        return MAX_HEIC_PIXELS
    return MAX_COSTLY_PIXELS if image.format in _COSTLY_FORMATS else MAX_PIXELS


def _decoded_size(image: Image.Image) -> tuple[int, int]:
    """Return the image's size or, for a TIFF file whose tiles are larger, that of a tile."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return image.size
    tile_width = image.tag_v2.get(TiffImagePlugin.TILEWIDTH)
    tile_height = image.tag_v2.get(TiffImagePlugin.TILELENGTH)
    if not (isinstance(tile_width, int) and isinstance(tile_height, int)):
        return image.size
    return max(image.width, tile_width), max(image.height, tile_height)


def _too_many_pixels(limit: int) -> RefusalError:
    return RefusalError(f"has more pixels than the limit of {limit:,}.", "Scale it down.")
