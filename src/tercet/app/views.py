"""What the app shows of an index: a row's picture, spectrogram and clip, the map, and the files."""

import io
from functools import lru_cache, partial
from typing import Any

import numpy as np
from PIL import Image
from pyarrow import compute

from tercet.catalog.items import Item
from tercet.catalog.scanning import stamp_of
from tercet.errors import MediaError
from tercet.index import clustering
from tercet.index.opened import Index
from tercet.index.rows import Rows
from tercet.media.excerpt import cut_out
from tercet.reporting.excerpts import middle, picture_of, spectrogram
from tercet.runtime.watchdog import with_deadline

_HEIGHTS = {"thumbnail": 132, "picture": 540, "spectrogram": 120, "clip": 270}
_LONGEST = 20  # seconds that are played of a row
_FPS, _RATE, _SPECTROGRAM_WIDTH = 15, 24000, 720
_POINTS, _FILES = 600, 200


@lru_cache(maxsize=4096)
def _item(index: Index, rows: Rows, first_row: int, stamp: str) -> Item | None:
    """Checking a file's content reads all of it, so that is done once for as long as it stays the same."""
    return index.items(rows, [first_row])[0]


def _jpeg(image: Image.Image) -> tuple[bytes, str]:
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return buffer.getvalue(), "image/jpeg"


def media(index: Index, rows: Rows, row: int, kind: str) -> tuple[bytes, str]:
    """The content and its type. It is always coded anew, so that any browser can show it."""
    root, name = index.needed_root(rows), rows.name_at(row)
    if kind not in _HEIGHTS:
        raise MediaError(f"There is no {kind}.")
    if (item := _item(index, rows, rows.of_file(int(rows.file[row])).start, stamp_of(root / name))) is None:
        raise MediaError(f"{name} has changed or gone since it was embedded.")
    item = item._replace(start=float(rows.start[row]), end=float(rows.end[row]))
    cut = middle(root, item, _HEIGHTS[kind], _LONGEST)._replace(fps=_FPS, rate=_RATE, plays=kind == "clip")
    if kind == "spectrogram" or (kind == "thumbnail" and rows.modality == "audio"):
        if not item.info.has_track:
            raise MediaError(f"{name} has no sound.")
        cut = cut._replace(info=item.info._replace(width=0))
    if (cutting := with_deadline(partial(cut_out, cut))) is None:
        raise MediaError(f"{name} can no longer be read.")
    if kind == "clip":
        return cutting.webm, "video/webm"
    if kind == "spectrogram" and cutting.sound is not None:
        return _jpeg(spectrogram(cutting.sound, cut.rate, (_SPECTROGRAM_WIDTH, cut.height)))
    return _jpeg(picture_of(cutting, cut))


@lru_cache(maxsize=2)
def map_of(rows: Rows) -> dict[str, Any]:
    """Of a sample of the rows, in their groups."""
    from tercet.reporting.maps import flat_map  # scikit-learn takes a second to import

    places = rows.sampled[:_POINTS]
    points = clustering.centred(rows, places)
    groups, grid = clustering.nearest_centre(points, clustering.group_centres(points)).tolist(), flat_map(points)
    shown = [
        rows.facts(row) | {"row": row, "group": group, "cell": cell}
        for row, group, cell in zip(places.tolist(), groups, grid.pop("cells"), strict=True)
    ]
    return grid | {"points": shown}


def files(rows: Rows, part: str) -> dict[str, Any]:
    """The first of those with `part` in their names, each with its first row."""
    found = np.flatnonzero(compute.match_substring(rows.names, part, ignore_case=True).to_numpy(zero_copy_only=False))
    owns = map(rows.of_file, found[:_FILES].tolist())
    return {"count": len(found), "files": [rows.facts(own[0], own[-1]) | {"row": own[0]} for own in owns]}
