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
    """White, with a dark top left corner and a grey bottom right one."""
    pixels = np.full((4, 4), 255, "uint8")
    pixels[:2, :2], pixels[2:, 2:] = 0, 128
    return Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST)


def stored(picture, kind, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def lying(kind, size=(60, 40)):
    exif = Image.Exif()
    exif[0x0112] = 6
    return stored(upright(size).rotate(90, expand=True), kind, exif=exif)


def see_through():
    grey = np.asarray(upright())
    return Image.fromarray(np.dstack([grey * 0] * 3 + [255 - grey]))


WAYS = {
    **{kind: stored(upright(), kind) for kind in ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP")},
    "avif": stored(upright().convert("RGB"), "AVIF"),
    "palette": stored(upright().convert("P"), "PNG"),
    "cmyk": stored(upright().convert("CMYK"), "JPEG"),
    "16 bits": stored(Image.fromarray(np.asarray(upright()).astype("uint16") * 257), "PNG"),
    "floats": stored(Image.fromarray(np.asarray(upright(), "float32") / 255), "TIFF"),
    "transparent": stored(see_through(), "PNG"),
    **{f"lying {kind}": lying(kind) for kind in ("JPEG", "PNG", "TIFF")},
    **{f"large lying {kind}": lying(kind, (2600, 1800)) for kind in ("JPEG", "PNG", "TIFF")},
}


@pytest.mark.parametrize("way", WAYS)
def test_a_picture_looks_the_same_however_it_was_saved(way):
    picture = read_image(io.BytesIO(WAYS[way]), 16)
    assert (picture.mode, picture.size) == ("RGB", (16, 16))
    corners = np.asarray(picture, int)[3::9, 3::9].mean(2)
    np.testing.assert_allclose(corners, [[0, 255], [255, 128]], atol=8)


def test_a_picture_with_too_many_pixels_is_refused_from_its_header():
    header = b"IHDR" + struct.pack(">II5B", 20_000, 20_000, 8, 0, 0, 0, 0)
    bomb = WAYS["PNG"][:12] + header + struct.pack(">I", zlib.crc32(header)) + WAYS["PNG"][33:]
    with pytest.raises(InputError, match="limit of 250,000,000 pixels"):
        read_image(io.BytesIO(bomb), 16)


def test_a_folder_is_read_among_its_litter(tmp_path):
    good = ["cafe\u0301/a.PNG", "cafe\u0301/more/b.jpg", "dog/no-suffix", "dog/c.png"]
    for name in [*good, ".thumbnails/x.png", "__MACOSX/dog/._c.png", "dog/@eaDir/c.png"]:
        saved(tmp_path / name, WAYS["PNG"])
    for name in (".DS_Store", "README.md", "dog/Thumbs.db", "dog/desktop.ini", "dog/notes.txt"):
        saved(tmp_path / name, "litter")
    saved(tmp_path / "dog" / "cut.png", WAYS["PNG"][:60])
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
def test_another_layout_is_refused(tmp_path, names, message):
    for name in names:
        saved(tmp_path / name, WAYS["PNG"])
    with pytest.raises(InputError, match=message):
        read_all(tmp_path)
