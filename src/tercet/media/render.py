"""From a decoded frame to the pixels of one view: crop, resize, turn upright and convert colour."""

import contextlib
import functools
import itertools
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import av
import numpy as np
from av import VideoFrame
from av.filter import Graph
from av.sidedata.sidedata import Type as SideData
from numpy.typing import NDArray
from PIL import Image

from tercet.errors import MediaError
from tercet.media import hdr

OVERSAMPLING = 3  # before a resize `as_libraries`, a quicker one may come down to so many times its size
_UNSPECIFIED = 2


class Box(NamedTuple):
    """A part of the picture as a player shows it, in fractions of its width and height."""

    left: float = 0.0
    top: float = 0.0
    width: float = 1.0
    height: float = 1.0

    def pixels(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Left, top, width and height in a picture of that size; never empty, never outside."""
        across, down = max(1, round(self.width * width)), max(1, round(self.height * height))
        left, top = round(self.left * width), round(self.top * height)
        return min(left, width - across), min(top, height - down), across, down

    def corners(self, width: int, height: int) -> tuple[float, float, float, float]:
        """Left, top, right and bottom, not rounded."""
        right, bottom = min(self.left + self.width, 1), min(self.top + self.height, 1)
        return self.left * width, self.top * height, right * width, bottom * height


class Shot(NamedTuple):
    """The frames at `times`, cut to `box` and resized."""

    times: Sequence[float]
    box: Box
    width: int
    height: int
    bicubic: bool = False
    exact: bool = True  # whether a still picture needs Pillow's very filter, as stored embeddings do
    as_libraries: bool = False  # in RGB, by Pillow's filter, and with the box not rounded, as timm and transformers do
    slack: float = 0.0  # seconds by which each time may move, where another frame is quicker to decode

    @property
    def filter(self) -> Image.Resampling:
        return Image.Resampling.BICUBIC if self.bicubic else Image.Resampling.BILINEAR


class Turn(NamedTuple):
    """How to get a stored frame upright: first transpose, then flip."""

    transpose: bool = False
    flip_across: bool = False
    flip_down: bool = False

    @classmethod
    def of(cls, frame: VideoFrame) -> Turn:
        # The whole matrix is needed: `frame.rotation` reports a mirror image as a half turn.
        matrix: Any = frame.side_data.get(SideData.DISPLAYMATRIX)
        if matrix is None:
            return cls()
        a, b, _, c, d = struct.unpack_from("5i", matrix)
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def undo(self, box: Box) -> Box:
        left = 1 - box.left - box.width if self.flip_across else box.left
        top = 1 - box.top - box.height if self.flip_down else box.top
        return Box(top, left, box.height, box.width) if self.transpose else Box(left, top, box.width, box.height)


Chain = tuple[tuple[str, str], ...]  # filters, with their arguments


@functools.lru_cache(maxsize=32)
def _idle_graphs(chain: Chain) -> list[list[Any]]:
    """Building a graph costs as much as rendering four frames, so shots that differ only in their box share them."""
    return []


def _take_graph(chain: Chain) -> list[Any]:
    """The graph, and then its filters."""
    with contextlib.suppress(IndexError):
        return _idle_graphs(chain).pop()
    graph = Graph()
    graph.threads = 1
    filters = [graph.add(name, arguments or None) for name, arguments in chain]
    graph.link_nodes(*filters).configure()
    return [graph, *filters]


class Renderer:
    """Renders one shot's frames. It works on the YUV planes, so that only the small result is converted."""

    def __init__(self, shot: Shot, yuv: bool = False) -> None:
        self._shot, self._yuv = shot, yuv
        self._prepared_for: tuple[object, ...] = ()
        self._chain: Chain = ()
        self._graph: list[Any] = []

    def __call__(self, frame: VideoFrame) -> VideoFrame:
        layout = (frame.width, frame.height, frame.format.name, frame.interlaced_frame)
        kind = (*layout, frame.colorspace, frame.color_range, frame.color_trc)
        try:
            if kind != self._prepared_for:  # a stream may change its size midway
                self._prepare(frame)
                self._prepared_for = kind
            self._graph[1].push(frame)
            rendered: VideoFrame = self._graph[-1].pull()
        except av.FFmpegError as error:
            raise MediaError(f"its {frame.format.name} picture cannot be converted") from error
        if hdr.is_hdr(frame):
            rendered = self._mapped(rendered, frame)
        if self._shot.as_libraries:
            return VideoFrame.from_image(resized_as_libraries(Image.fromarray(rendered.to_ndarray()), self._shot))
        return rendered

    def _mapped(self, rendered: VideoFrame, source: VideoFrame) -> VideoFrame:
        mapped = VideoFrame.from_image(hdr.to_srgb(rendered.to_image(), source))
        if not self._yuv:
            return mapped
        return mapped.reformat(format="yuv420p", dst_colorspace="ITU601", dst_color_range="MPEG", threads=1)

    def finish(self) -> None:
        """Leave the graph to a later shot."""
        if len(idle := _idle_graphs(self._chain)) < 8:
            idle.append(self._graph)
        self._graph, self._prepared_for = [], ()

    def _prepare(self, frame: VideoFrame) -> None:
        shot, turn = self._shot, Turn.of(frame)
        # One field has no combing, and unlike a deinterlacer, it needs no neighbouring frames.
        fields = [("field", "top")] if frame.interlaced_frame else []
        lines = (frame.height + 1) // 2 if fields else frame.height
        box = turn.undo(shot.box)
        width, height = (shot.height, shot.width) if turn.transpose else (shot.width, shot.height)
        if shot.as_libraries:
            width = min(frame.width, round(OVERSAMPLING * width / box.width))
            height = min(lines, round(OVERSAMPLING * height / box.height))
            box = Box()
        left, top, across, down = box.pixels(frame.width, lines)
        left -= left % _crop_step(frame)
        scale = f"{width}:{height}:threads=1:flags={'bicubic' if shot.bicubic or shot.as_libraries else 'bilinear'}"
        # Planes are the quickest, but without resizing FFmpeg's planar converter leaves the last columns black.
        pixel_format = "rgb24" if (across, down) == (width, height) else "gbrp"
        if hdr.is_hdr(frame) or shot.as_libraries:
            pixel_format = "rgb24"
        elif self._yuv:
            pixel_format = "yuv420p"
            scale += ":out_color_matrix=bt601:out_range=tv"
        source = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1000"
            f":colorspace={frame.colorspace}:range={frame.color_range}"
        )
        chain = [("buffer", source), *fields, ("crop", "exact=1")]
        if (frame.color_trc, frame.color_primaries) != (_UNSPECIFIED, _UNSPECIFIED):
            # The scaler refuses some of these tags, and has no use for any.
            chain.append(("setparams", "color_trc=unknown:color_primaries=unknown"))
        turns = itertools.compress([("transpose", "cclock_flip"), ("hflip", ""), ("vflip", "")], turn)
        self._chain = (*chain, ("scale", scale), ("format", pixel_format), *turns, ("buffersink", ""))
        self._graph = _take_graph(self._chain)
        for name, value in zip("xywh", (left, top, across, down), strict=True):
            self._graph[2 + len(fields)].process_command(name, str(value))


def _crop_step(frame: VideoFrame) -> int:
    """FFmpeg crops shared colour samples by the byte. Where one has several, an odd edge would cut it in two."""
    colour = frame.format.components[-1 if len(frame.format.components) < 3 else 1]
    is_one_byte = colour.bits <= 8 and len(frame.planes) >= len(frame.format.components)
    return 1 if is_one_byte else round(frame.width / colour.width)


def resized_as_libraries(image: Image.Image, shot: Shot) -> Image.Image:
    return image.resize((shot.width, shot.height), shot.filter, shot.box.corners(*image.size))


def resize_planes(planes: NDArray[np.uint8], width: int, height: int, bicubic: bool) -> NDArray[Any]:
    """[3, H, W], antialiased. FFmpeg's scaler is three times as fast as Pillow's."""
    # Planes that are called YUV are scaled as they are. Called RGB, they would be converted to YUV and back.
    frame = VideoFrame.from_ndarray(planes, "yuv444p")
    return frame.reformat(width, height, interpolation="BICUBIC" if bicubic else "BILINEAR", threads=1).to_ndarray()


def times_of(shots: Sequence[Shot]) -> list[float]:
    return sorted({time for shot in shots for time in shot.times})


def render(shots: Sequence[Shot], frames: Iterable[VideoFrame]) -> list[NDArray[np.uint8]]:
    """Each shot as RGB [3, T, H, W], given a frame for each of `times_of(shots)`."""
    results = [np.empty((3, len(shot.times), shot.height, shot.width), np.uint8) for shot in shots]
    renderers = {shot[1:]: Renderer(shot) for shot in shots}  # shots that differ only in their times share one
    uses: dict[float, dict[Renderer, list[NDArray[np.uint8]]]] = {time: {} for time in times_of(shots)}
    for shot, result in zip(shots, results, strict=True):
        for place, time in enumerate(shot.times):
            uses[time].setdefault(renderers[shot[1:]], []).append(result[:, place])
    for wanted, frame in zip(uses.values(), frames, strict=True):
        for renderer, targets in wanted.items():
            rendered = renderer(frame)
            for target in targets:
                _copy(rendered, target)
    for renderer in renderers.values():
        renderer.finish()
    return results


def _copy(frame: VideoFrame, target: NDArray[np.uint8]) -> None:
    """Into RGB [3, H, W]."""
    height, width = target.shape[1:]
    planes: Any = frame.planes
    order = 1 if planes[0].line_size > 0 else -1  # a vertical flip only negates the stride
    rows = [np.frombuffer(plane, np.uint8).reshape(height, -1)[::order] for plane in planes]
    if len(rows) == 1:
        target[:] = rows[0][:, : 3 * width].reshape(height, width, 3).transpose(2, 0, 1)
    else:
        target[1], target[2], target[0] = rows[0][:, :width], rows[1][:, :width], rows[2][:, :width]
