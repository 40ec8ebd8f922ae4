"""Pictures as phones and instruments really write them."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms
from pyarrow import parquet

import tercet
from tercet import read_clip

QUARTERS = np.uint8([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 220]]]).repeat(100, 0).repeat(150, 1)
RAMP = np.linspace(0, 1, 64)[None].repeat(48, 0)


def shown(path, frame=0):
    return read_clip(path, fps=4).frames[frame].permute(1, 2, 0).numpy().astype(float)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
def test_a_colour_profile_is_applied(tmp_path, suffix):
    # Swapping the tags of two primaries makes a profile whose meaning needs no colour engine to work out.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for old, new in ((b"rXYZ", b"_XYZ"), (b"bXYZ", b"rXYZ"), (b"_XYZ", b"bXYZ"), (b"s\0R\0G\0B", b"m\0i\0n\0e")):
        profile = profile.replace(old, new)
    Image.new("RGB", (32, 32), (200, 90, 30)).save(tmp_path / f"a.{suffix}", icc_profile=profile)
    assert shown(tmp_path / f"a.{suffix}")[9, 9] == pytest.approx([30, 90, 200], abs=4)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("whole-6", np.rot90(QUARTERS, -1)),
        ("tiled-1", QUARTERS),
        ("tiled-2", QUARTERS[:, ::-1]),
        ("tiled-7", QUARTERS[::-1, ::-1].transpose(1, 0, 2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_heic_whole_or_in_tiles(name, expected):
    """The files are QUARTERS as libheif writes them, in tiles of 128 pixels, with the EXIF orientation in the name."""
    assert np.abs(shown(Path(__file__).parent / f"heic/{name}.heic") - expected).mean() < 4


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_jpeg_xl(tmp_path, scale):
    (tmp_path / "a.jxl").write_bytes(imagecodecs.jpegxl_encode(QUARTERS * scale, lossless=True))
    assert np.abs(shown(tmp_path / "a.jxl") - QUARTERS).max() <= 1


@pytest.mark.parametrize(
    "values",
    [
        (4095 * RAMP).astype(np.uint16),
        (29_000 + 500 * RAMP).astype(np.uint16),
        (-1000 + 3000 * RAMP).astype(np.int16),
        (1e6 * RAMP).astype(np.uint32),
        (290 + 15 * RAMP).astype(np.float32),
        1e-5 * RAMP,
        (3000 * RAMP).astype(np.uint16)[..., None].repeat(13, 2),
    ],
    ids=lambda values: f"{values.dtype}-{values.max()}",
)
def test_an_instruments_values_keep_their_contrast(tmp_path, values):
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="minisblack", planarconfig="contig")
    row = shown(tmp_path / "a.tif")[9].mean(1)
    assert (np.diff(row) >= 0).all() and row[-1] - row[0] > 150


@pytest.mark.parametrize("gap", [np.nan, -9999, -3.4e38, 1e9])
def test_gaps_and_hot_pixels_do_not_flatten_the_rest(tmp_path, gap):
    values = (290 + 15 * RAMP).astype(np.float32)
    values[:4] = gap
    tifffile.imwrite(tmp_path / "a.tif", values)
    assert np.ptp(shown(tmp_path / "a.tif")[9]) > 200


def test_a_dim_picture_stays_dimmer_than_a_bright_one_of_its_set(run, tmp_path):
    for name, top in (("dim", 1023), ("bright", 4095)):
        tifffile.imwrite(tmp_path / f"{name}.tif", (top * RAMP).astype(np.uint16))
        Image.fromarray((top * RAMP / 16).astype(np.uint8)).save(tmp_path / f"{name}.png")
    table = parquet.read_table(tercet.embed(run, tmp_path, tmp_path / "e.parquet", workers=0)["out"])
    rows = {row["path"]: np.array(row["embedding"]) for row in table.to_pylist()}
    apart = np.linalg.norm(rows["dim.png"] - rows["bright.png"])
    for name in ("dim", "bright"):
        assert np.linalg.norm(rows[f"{name}.tif"] - rows[f"{name}.png"]) < 0.1 * apart
    # A query by itself is scaled as its set was.
    assert tercet.search(tmp_path / "e.parquet", tmp_path / "dim.tif")["results"][0]["path"].startswith("dim")


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_stacks_and_animations_are_clips(tmp_path, suffix):
    first, *others = (Image.new("L", (32, 32), 30 * number).convert("RGB") for number in range(8))
    first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=others, duration=250, lossless=True)
    assert [shown(path, frame).mean() for frame in range(8)] == pytest.approx(range(0, 240, 30), abs=2)
