"""HEIC, as phones write it: a grid of HEVC tiles. FFmpeg decodes each tile, but PyAV does not say how they fit."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from tercet.errors import MediaError
from tercet.media import hdr, pixels
from tercet.media.container import Container, decode_packet

_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"mif1")
_MOST_HEADER = 1 << 22  # bytes


class _Layout(NamedTuple):
    """Of the primary picture (ISO/IEC 23008-12)."""

    tiles: list[int]  # items, row by row
    properties: list[tuple[bytes, bytes]]  # by type, in the order in which they apply


def is_heif(head: bytes) -> bool:
    """From a file's first bytes."""
    return head[4:8] == b"ftyp" and head[8:12] in _BRANDS and b"avif" not in head


def _boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    place = 0
    while place + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, place)
        header = 8
        if size == 1:
            size, header = int.from_bytes(data[place + 8 : place + 16]), 16
        if size < header:
            return
        yield kind, data[place + header : place + size]
        place += size


def _numbers(data: bytes, size: int) -> list[int]:
    return [int.from_bytes(data[place : place + size]) for place in range(0, len(data), size)]


def _associations(box: bytes) -> dict[int, list[int]]:
    """Each item's properties, counted from 1."""
    item_size, index_size = 4 if box[0] else 2, 2 if box[3] & 1 else 1
    found, place = {}, 8
    while place < len(box):
        item, count = int.from_bytes(box[place : place + item_size]), box[place + item_size]
        place += item_size + 1
        indices = _numbers(box[place : place + count * index_size], index_size)
        found[item] = [index % (1 << (8 * index_size - 1)) for index in indices]  # less the bit for "essential"
        place += count * index_size
    return found


def _layout(path: Path) -> _Layout:
    with path.open("rb") as file:
        meta = dict(_boxes(dict(_boxes(file.read(_MOST_HEADER)))[b"meta"][4:]))
    primary = int.from_bytes(meta[b"pitm"][4:])
    references = meta.get(b"iref", bytes(4))
    item_size, tiles = 4 if references[0] else 2, [primary]
    for kind, box in _boxes(references[4:]):
        if kind == b"dimg" and int.from_bytes(box[:item_size]) == primary:
            tiles = _numbers(box[item_size + 2 :], item_size)
    described = dict(_boxes(meta[b"iprp"]))
    every, associations = list(_boxes(described[b"ipco"])), _associations(described[b"ipma"])
    own, of_tile = ([every[index - 1] for index in associations[item] if index] for item in (primary, tiles[0]))
    return _Layout(tiles, [each for each in of_tile if each[0] == b"colr"] + own)


def _tiles(path: Path, items: list[int]) -> Iterator[tuple[int, Any]]:
    """Each one's place among `items`, and its frame."""
    with Container(path) as container:
        streams: dict[int, Any] = {stream.id: stream for stream in container.file.streams.video}
        for packet in container.packets(*(streams[item] for item in items)):
            packet.stream.codec_context.thread_count = 1
            [frame, *_] = decode_packet(packet.stream, packet) + decode_packet(packet.stream, None)
            yield items.index(packet.stream.id), frame


def _assembled(path: Path, layout: _Layout) -> Image.Image:
    width, height = struct.unpack_from(">II", dict(layout.properties)[b"ispe"], 4)
    if width * height > pixels.MAX_PIXELS:
        raise MediaError(pixels.TOO_LARGE)
    image, missing = Image.new("RGB", (width, height)), set(range(len(layout.tiles)))
    for place, frame in _tiles(path, layout.tiles):
        tile = frame.to_image(threads=1)
        row, column = divmod(place, -(-width // tile.width))
        image.paste(hdr.to_srgb(tile, frame) if hdr.is_hdr(frame) else tile, (column * tile.width, row * tile.height))
        missing.discard(place)
    if missing:
        raise MediaError("the picture is damaged: some of its tiles are missing")
    return image


def _clean_aperture(image: Image.Image, box: bytes) -> Image.Image:
    fractions = struct.unpack(">8i", box)
    width, height, across, down = (a / b for a, b in zip(fractions[::2], fractions[1::2], strict=True))
    left, top = (image.width - width) / 2 + across, (image.height - height) / 2 + down
    return image.crop((max(left, 0), max(top, 0), min(left + width, image.width), min(top + height, image.height)))


def open_heif(path: Path) -> Image.Image:
    """Upright, and with its colour profile in `info`."""
    try:
        layout = _layout(path)
        image = _assembled(path, layout)
        for kind, box in layout.properties:
            if kind == b"clap":
                image = _clean_aperture(image, box)
            elif kind == b"irot":
                image = image.rotate(90 * (box[0] & 3), expand=True)
            elif kind == b"imir":
                image = image.transpose(pixels.TURNS[2 if box[0] & 1 else 4])
            elif kind == b"colr" and box[:4] in (b"prof", b"rICC"):
                image.info["icc_profile"] = box[4:]
    except (KeyError, IndexError, ValueError, ZeroDivisionError, struct.error) as error:
        raise MediaError("the picture is damaged, or is a kind of HEIF that cannot be read") from error
    return image
