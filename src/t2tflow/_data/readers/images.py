"""Reads an image in any common format, colour mode and orientation, as a model should see it."""

import functools
import io
import warnings
from pathlib import Path
from typing import IO

from PIL import Image, ImageOps, UnidentifiedImageError

from t2tflow._data.readers.limits import MAX_PIXELS
from t2tflow.errors import InputError

# Pillow supports more formats, but some of them start external programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "HEIF", "PPM", "JPEG2000", "ICO")
# A larger image is first reduced by nearest-neighbour sampling.
_MAX_SMOOTHED_PIXELS = 4_000_000


class UnreadableImageError(Exception):
    """A file cannot be used as an image. The message is a phrase that follows the file's name."""


@functools.cache
def _register_formats() -> None:
    """Register Pillow's plugins and HEIF support, once."""
    import pi_heif

    pi_heif.register_heif_opener()
    Image.init()


@functools.cache
def configure_pillow() -> None:
    """Set Pillow's pixel limit and silence its warnings, for the whole process."""
    # Pillow itself rejects an image at twice this value, without our message.
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.filterwarnings("ignore", module="PIL")


def read_image(
    file: Path | IO[bytes], side: int | None, *, keep_pillow_settings: bool = False
) -> Image.Image:
    """Return the image upright, on a white background, in 8-bit grey or RGB.

    With `side`, it is resized to an RGB square of that many pixels a side. With
    `keep_pillow_settings`, Pillow's process-wide settings are left alone. Raises `InputError` if
    the image is too large, and `UnreadableImageError` if it cannot be decoded.
    """
    if not keep_pillow_settings:
        configure_pillow()
    try:
        image = _to_grey_or_rgb(_decode_upright(file, side))
    except Image.DecompressionBombError:
        raise InputError(
            f"{file} has more than the limit of {MAX_PIXELS:,} pixels.", "Scale it down."
        ) from None
    except UnidentifiedImageError:
        raise UnreadableImageError("is not an image") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UnreadableImageError(f"cannot be read ({cause})") from None
    return image.convert("RGB").resize((side, side)) if side else image


def open_header(file: Path | IO[bytes]) -> Image.Image:
    """Open an image for its format and size. Only an ICO file is decoded at once."""
    _register_formats()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def _decode_upright(file: Path | IO[bytes], side: int | None) -> Image.Image:
    """Decode an image, and return a copy that is turned as its EXIF orientation says.

    With `side`, the size of the square that it will be scaled to, a huge image is shrunk first. The
    copy lets the full-size original be freed before any conversion.
    """
    with open_header(file) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        return ImageOps.exif_transpose(_downscale_if_huge(opened, side) if side else opened)


def request_reduced_decoding(image: Image.Image, side: int) -> None:
    """Make Pillow decode a JPEG at reduced size, if that leaves ample resolution for `side`."""
    image.draft(None, (8 * side, 8 * side))


def _downscale_if_huge(image: Image.Image, side: int) -> Image.Image:
    """Return a reduced version of a huge image, so that no full-size copy is ever made."""
    request_reduced_decoding(image, side)
    if image.width * image.height <= _MAX_SMOOTHED_PIXELS:
        return image
    orientation = image.getexif()
    small = image.resize([min(n, max(2000, side)) for n in image.size], Image.Resampling.NEAREST)
    if image.format != "TIFF":
        small.info["exif"] = orientation.tobytes()
    return small


def _to_grey_or_rgb(image: Image.Image) -> Image.Image:
    """Convert an image to 8-bit grey or RGB, with any transparency flattened onto white."""
    if image.mode.startswith(("I", "F")):
        import numpy as np

        # Pillow would clip these at 255.
        values = np.nan_to_num(np.asarray(image, np.float32))
        if values.max() > 255 or image.mode.startswith("I;16"):
            peak = 65535
        elif image.mode == "F" and values.max() <= 1:
            peak = 1
        else:
            peak = 255
        return Image.fromarray((values * (255 / peak)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        flat = Image.alpha_composite(white, image.convert("RGBA"))
        return flat.convert("L" if image.mode in ("L", "LA") else "RGB")
    return image.convert("L" if image.mode in ("1", "L") else "RGB")


def encode_png(image: Image.Image) -> bytes:
    """Return the image as PNG bytes. Its metadata is cleared first."""
    png = io.BytesIO()
    image.info.clear()
    image.save(png, "PNG", compress_level=1)
    return png.getvalue()
