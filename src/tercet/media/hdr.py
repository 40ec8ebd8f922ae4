"""HDR as an ordinary screen shows it."""

import functools

import numpy as np
from av import VideoFrame
from av.filter import Graph
from av.video.reformatter import ColorPrimaries, ColorTrc
from PIL import Image, ImageFilter

_SIDE = 65  # of the table, which is the most that Pillow takes
_CURVES = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)  # PQ and HLG


def is_hdr(frame: VideoFrame) -> bool:
    return frame.color_trc in _CURVES


@functools.cache
def _table(curve: int, primaries: int) -> ImageFilter.Color3DLUT:
    """FFmpeg's mapping takes seconds to set up for each size of picture, so it maps one lattice of colours instead."""
    steps = np.linspace(0, 65535, _SIDE).round().astype(np.uint16)
    blue, green, red = np.meshgrid(steps, steps, steps, indexing="ij")
    lattice = np.stack([red, green, blue], -1).reshape(-1, _SIDE, 3)
    graph = Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add("buffer", f"video_size={_SIDE}x{len(lattice)}:pix_fmt=rgb48le:time_base=1/1"),
        graph.add("setparams", f"color_trc={curve}:color_primaries={primaries}"),
        graph.add("scale", "out_transfer=iec61966-2-1:out_primaries=bt709:intent=relative_colorimetric:threads=1"),
        graph.add("format", "rgb48le"),
        graph.add("buffersink"),
    ).configure()
    graph.vpush(VideoFrame.from_ndarray(lattice, "rgb48le"))
    mapped = graph.vpull().to_ndarray().reshape(_SIDE, _SIDE, _SIDE, 3)
    return ImageFilter.Color3DLUT(_SIDE, (mapped / 65535).astype(np.float32))


def to_srgb(image: Image.Image, source: VideoFrame) -> Image.Image:
    """`image` is a view of the HDR frame `source`, in that frame's own RGB."""
    primaries = (
        ColorPrimaries.BT2020 if source.color_primaries == ColorPrimaries.UNSPECIFIED else source.color_primaries
    )
    return image.filter(_table(int(source.color_trc), int(primaries)))
