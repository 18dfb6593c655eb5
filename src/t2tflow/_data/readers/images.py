"""One picture, in any common format, colour mode and orientation, as a model is to see it."""

import functools
import io
import warnings
from pathlib import Path
from typing import IO

from PIL import Image, ImageOps, UnidentifiedImageError

from t2tflow._data.readers.limits import MOST_PIXELS
from t2tflow.errors import InputError

# Pillow knows more, of which some start other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "HEIF", "PPM", "JPEG2000", "ICO")
_SMOOTHED_PIXELS = 4_000_000


class NotAPictureError(Exception):
    """Its text follows the file's name."""


@functools.cache
def _register_formats() -> None:
    import pi_heif

    pi_heif.register_heif_opener()
    Image.init()


@functools.cache
def take_over_pillow() -> None:
    """These settings hold for the whole process."""
    # Pillow refuses at twice this, with no word of ours.
    Image.MAX_IMAGE_PIXELS = MOST_PIXELS
    warnings.filterwarnings("ignore", module="PIL")


def read_picture(
    file: Path | IO[bytes], side: int | None, *, as_guest: bool = False
) -> Image.Image:
    """Upright, on white, in 8-bit grey or RGB. With `side`, squeezed into an RGB square."""
    if not as_guest:
        take_over_pillow()
    try:
        picture = _plain(_decode(file, side))
    except Image.DecompressionBombError:
        raise InputError(
            f"{file} has more than the limit of {MOST_PIXELS:,} pixels.", "Scale it down."
        ) from None
    except UnidentifiedImageError:
        raise NotAPictureError("is not a picture") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise NotAPictureError(f"cannot be read ({cause})") from None
    return picture.convert("RGB").resize((side, side)) if side else picture


def open_header(file: Path | IO[bytes]) -> Image.Image:
    """Open an image for its format and size. Only an ICO file is decoded at once."""
    _register_formats()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def _decode(file: Path | IO[bytes], side: int | None) -> Image.Image:
    """Return an upright copy, so that the full-size original is freed before any conversion."""
    with open_header(file) as opened:
        if opened.width * opened.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        return ImageOps.exif_transpose(_shrunk(opened, side) if side else opened)


def decode_small(image: Image.Image, side: int) -> None:
    """Have a JPEG file decoded at a fraction of its size, if that is plenty for a `side`."""
    image.draft(None, (8 * side, 8 * side))


def _shrunk(picture: Image.Image, side: int) -> Image.Image:
    """So that no copy of a huge picture is made."""
    decode_small(picture, side)
    if picture.width * picture.height <= _SMOOTHED_PIXELS:
        return picture
    orientation = picture.getexif()
    small = picture.resize(
        [min(n, max(2000, side)) for n in picture.size], Image.Resampling.NEAREST
    )
    if picture.format != "TIFF":
        small.info["exif"] = orientation.tobytes()
    return small


def _plain(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):
        import numpy as np

        # Pillow would clip these at 255.
        values = np.nan_to_num(np.asarray(picture, np.float32))
        peak = 1 if picture.mode == "F" and values.max() <= 1 else 255
        peak = 65535 if values.max() > 255 or picture.mode.startswith("I;16") else peak
        return Image.fromarray((values * (255 / peak)).round().clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        flat = Image.alpha_composite(white, picture.convert("RGBA"))
        return flat.convert("L" if picture.mode in ("L", "LA") else "RGB")
    return picture.convert("L" if picture.mode in ("1", "L") else "RGB")


def as_png(picture: Image.Image) -> bytes:
    png = io.BytesIO()
    picture.info.clear()
    picture.save(png, "PNG", compress_level=1)
    return png.getvalue()
