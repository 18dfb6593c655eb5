"""Refuses an image whose header shows that decoding it would take too much memory or time.

A file of a few bytes can hold a huge image, so the limit on a request's size is no help here.
`benchmarks/worst_requests.py` measures the memory that these limits allow.
"""

import ctypes
import functools
import io
import platform
import warnings

from PIL import Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from t2tflow._data.readers.images import open_header, request_reduced_decoding
from t2tflow._inference.codec import InvalidInputError

MAX_PIXELS = 4096 * 4096
# The decoders of these formats need up to 30 bytes for each pixel.
MAX_PIXELS_BY_FORMAT = {
    "WEBP": 2048 * 2048,
    "TIFF": 2048 * 2048,
    "AVIF": 1536 * 1536,
    "HEIF": 1536 * 1536,
}
# For a HEIC file of 8 bits without transparency, such as a phone's photo of 12 megapixels.
MAX_PLAIN_HEIC_PIXELS = 4096 * 3072
# A model that does not scale its images works on all of their pixels.
MAX_UNSCALED_PIXELS = 1024 * 1024
# Pillow refuses any image above this. Only a JPEG that is decoded small gets near it.
MAX_HEADER_PIXELS = 8192 * 8192
# Rows and columns have a cost of their own, however short they are.
MAX_SIDE = 16_384
_MAX_PNG_TEXT_CHARACTERS = 4 << 20
# The headers of these formats do not tell how much memory the decoder will take.
_REFUSED_SIGNATURES = {
    "ICO": (b"\0\0\1\0",),
    "JPEG 2000": (b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  "),
}
_JPEG_START_OF_SCAN = b"\xff\xda"
# The number of this option of glibc's `mallopt`, and the size in bytes that it is given.
_M_MMAP_THRESHOLD = -3
_LARGE_BUFFER_BYTES = 1 << 20


def limit_pillow() -> None:
    """Bound what Pillow allocates while it reads a header. This holds for the whole process."""
    # Pillow warns above this setting, and raises an error above twice as much.
    Image.MAX_IMAGE_PIXELS = MAX_HEADER_PIXELS // 2
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    PngImagePlugin.MAX_TEXT_MEMORY = _MAX_PNG_TEXT_CHARACTERS


def check_image(content: bytes, side: int | None) -> None:
    """Raise `InvalidInputError` if the image file in `content` is over a limit.

    `side` is the side length of the square to which the model scales its images, or None if it does
    not scale them. A file that is not an image passes, since the decoder has the better message for
    it.
    """
    for name, signatures in _REFUSED_SIGNATURES.items():
        if content.startswith(signatures):
            raise InvalidInputError(
                f"is in the format {name}, which the server does not decode.",
                "Send it as JPEG or PNG.",
            )
    try:
        with open_header(io.BytesIO(content)) as image:
            if side and _is_single_scan_jpeg(image, content):
                request_reduced_decoding(image, side)
            width, height = _decoded_size(image)
            limit = _max_pixels(image) if side else MAX_UNSCALED_PIXELS
            file_format = image.format
    except Image.DecompressionBombError:
        raise InvalidInputError(
            "has more pixels than any limit allows.", "Scale it down."
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError):
        return

    if file_format == "HEIF":
        _release_large_buffers_when_freed()
    if width * height > limit:
        raise InvalidInputError(
            f"has more pixels than the limit of {limit:,} for this {file_format} file: "
            f"{width:,} by {height:,}.",
            "Scale it down, or send it as a baseline JPEG." if side else "Scale it down.",
        )
    if max(width, height) > MAX_SIDE:
        raise InvalidInputError(
            f"has a side of more pixels than the limit of {MAX_SIDE:,}.", "Scale it down."
        )


@functools.cache
def _release_large_buffers_when_freed() -> None:
    """Make glibc return large buffers to the system at once, for the rest of the process.

    Otherwise each of the HEIC decoder's threads keeps the ones it has freed, which doubles the
    memory of a request. Large allocations get slower, so other servers are left as they are.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BUFFER_BYTES)


def _max_pixels(image: Image.Image) -> int:
    """Return the pixel limit for an image that will be scaled, which depends on its format."""
    if image.format == "HEIF" and image.mode == "RGB" and image.info["bit_depth"] == 8:
        return MAX_PLAIN_HEIC_PIXELS
    return MAX_PIXELS_BY_FORMAT.get(str(image.format), MAX_PIXELS)


def _is_single_scan_jpeg(image: Image.Image, content: bytes) -> bool:
    """Return True for a JPEG as cameras write it. Any other is buffered at its full size."""
    if not isinstance(image, JpegImagePlugin.JpegImageFile) or image.info.get("progressive"):
        return False
    # After the signature, each segment has a marker from FF C0 to FF FE, and then its length.
    start = 2
    while b"\xff\xc0" <= (marker := content[start : start + 2]) <= b"\xff\xfe":
        if marker == _JPEG_START_OF_SCAN:
            components_in_scan = int.from_bytes(content[start + 4 : start + 5])
            return components_in_scan == len(image.getbands())
        start += 2 + int.from_bytes(content[start + 2 : start + 4])
    return False


def _decoded_size(image: Image.Image) -> tuple[int, int]:
    """Return the image's size or, for a TIFF file whose tiles are larger, that of a tile."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return image.size
    tile_width = image.tag_v2.get(TiffImagePlugin.TILEWIDTH)
    tile_height = image.tag_v2.get(TiffImagePlugin.TILELENGTH)
    if not (isinstance(tile_width, int) and isinstance(tile_height, int)):
        return image.size
    return max(image.width, tile_width), max(image.height, tile_height)
