"""Tests for decoding images and reading folders of images."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from saving import read_all, saved, settled

from t2tflow._data.readers.images import read_image
from t2tflow.errors import InputError


def upright(size=(60, 40)):
    """Return a white image with a dark top left corner and a grey bottom right corner."""
    pixels = np.full((4, 4), 255, "uint8")
    pixels[:2, :2], pixels[2:, 2:] = 0, 128
    return Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST)


def stored(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def exif_rotated(kind, size=(60, 40)):
    exif = Image.Exif()
    exif[0x0112] = 6
    return stored(upright(size).rotate(90, expand=True), kind, exif=exif)


def transparent():
    grey = np.asarray(upright())
    return Image.fromarray(np.dstack([grey * 0] * 3 + [255 - grey]))


ENCODED_IMAGES = {
    **{kind: stored(upright(), kind) for kind in ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP")},
    "avif": stored(upright().convert("RGB"), "AVIF"),
    "palette": stored(upright().convert("P"), "PNG"),
    "cmyk": stored(upright().convert("CMYK"), "JPEG"),
    "16 bits": stored(Image.fromarray(np.asarray(upright()).astype("uint16") * 257), "PNG"),
    "floats": stored(Image.fromarray(np.asarray(upright(), "float32") / 255), "TIFF"),
    "transparent": stored(transparent(), "PNG"),
    **{f"lying {kind}": exif_rotated(kind) for kind in ("JPEG", "PNG", "TIFF")},
    **{f"large lying {kind}": exif_rotated(kind, (2600, 1800)) for kind in ("JPEG", "PNG", "TIFF")},
}


@pytest.mark.parametrize("way", ENCODED_IMAGES)
def test_image_decodes_the_same_in_every_format(way):
    image = read_image(io.BytesIO(ENCODED_IMAGES[way]), 16)
    assert (image.mode, image.size) == ("RGB", (16, 16))
    corners = np.asarray(image, int)[3::9, 3::9].mean(2)
    np.testing.assert_allclose(corners, [[0, 255], [255, 128]], atol=8)


def test_oversized_image_is_rejected_from_its_header():
    header = b"IHDR" + struct.pack(">II5B", 20_000, 20_000, 8, 0, 0, 0, 0)
    bomb = (
        ENCODED_IMAGES["PNG"][:12]
        + header
        + struct.pack(">I", zlib.crc32(header))
        + ENCODED_IMAGES["PNG"][33:]
    )
    with pytest.raises(InputError, match="limit of 250,000,000 pixels"):
        read_image(io.BytesIO(bomb), 16)


def test_image_folder_is_read_without_its_hidden_and_system_files(tmp_path):
    good = ["cafe\u0301/a.PNG", "cafe\u0301/more/b.jpg", "dog/no-suffix", "dog/c.png"]
    for name in [*good, ".thumbnails/x.png", "__MACOSX/dog/._c.png", "dog/@eaDir/c.png"]:
        saved(tmp_path / name, ENCODED_IMAGES["PNG"])
    for name in (".DS_Store", "README.md", "dog/Thumbs.db", "dog/desktop.ini", "dog/notes.txt"):
        saved(tmp_path / name, "litter")
    saved(tmp_path / "dog" / "cut.png", ENCODED_IMAGES["PNG"][:60])
    (tmp_path / "dog" / "loop").symlink_to(tmp_path)
    examples, (others, skipped) = read_all(tmp_path)
    assert settled(tmp_path).task == "classify-images"
    labels = ["café", "café", "dog", "dog"]
    assert set(examples) == set(zip((str(tmp_path / n) for n in good), labels, strict=True))
    assert "notes.txt" in others and "1 of 5" in skipped and "cut.png" in skipped


@pytest.mark.parametrize(
    ("names", "message"),
    [(["train/cat/a.png", "test/cat/b.png"], "splits, and not classes"), (["a.png"], "no folders")],
)
def test_unsupported_image_folder_layout_is_rejected(tmp_path, names, message):
    for name in names:
        saved(tmp_path / name, ENCODED_IMAGES["PNG"])
    with pytest.raises(InputError, match=message):
        read_all(tmp_path)
