"""One way to read views, whether from a video or sound file, a picture, a stack, or a folder of frames."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tercet.errors import MediaError
from tercet.media import still, tiff
from tercet.media.info import Info
from tercet.media.recording import Recording
from tercet.media.render import OVERSAMPLING, Shot
from tercet.media.sound import Wave


class Source(Protocol):
    def pictures(self, shots: Sequence[Shot]) -> list[NDArray[np.uint8]]:
        """Each shot as RGB [3, T, H, W]."""

    def sound(self, first: int, count: int, rate: int) -> Wave:
        """Samples `first` to `first + count` at `rate`, in mono."""


class Stills:
    """Pictures shown one after another: several files, or the pages of one. A single picture never changes."""

    def __init__(self, paths: Sequence[Path], frame_rate: float, info: Info) -> None:
        self._paths, self._frame_rate, self._info = paths, frame_rate, info

    def _images(self, indices: list[int], scale: float) -> Iterator[Image.Image]:
        if self._info.pages:
            return tiff.read_pages(self._paths[0], self._info, indices)
        return (still.open_still(self._paths[index], self._info, scale) for index in indices)

    def pictures(self, shots: Sequence[Shot]) -> list[NDArray[np.uint8]]:
        results = [np.empty((3, len(shot.times), shot.height, shot.width), np.uint8) for shot in shots]
        last = (self._info.pages or len(self._paths)) - 1
        uses = defaultdict[int, list[tuple[Shot, NDArray[np.uint8], list[int]]]](list)  # by picture
        for shot, result in zip(shots, results, strict=True):
            shown = [min(int(time * self._frame_rate + 1e-6), last) for time in shot.times]
            for index in set(shown):
                uses[index].append((shot, result, [place for place, each in enumerate(shown) if each == index]))
        width, height = self._info.width, self._info.height
        scale = max(max(s.width / (s.box.width * width), s.height / (s.box.height * height)) for s in shots)
        scale *= OVERSAMPLING if shots[0].as_libraries else 1
        for image, targets in zip(self._images(list(uses), min(scale, 1.0)), uses.values(), strict=True):
            views = still.views_of(image, [shot for shot, _, _ in targets])
            for view, (_, result, places) in zip(views, targets, strict=True):
                for place in places:
                    result[:, place] = view
        return results

    def sound(self, first: int, count: int, rate: int) -> Wave:
        raise MediaError("it has no sound")


@contextmanager
def open_source(path: Path, info: Info, frame_rate: float = 0.0) -> Iterator[Source]:
    if frame_rate:
        if not (path.is_dir() and (frames := still.frame_files(path))):
            raise MediaError("the folder holds no frames")
        yield Stills(frames, frame_rate, info)
    elif info.still or info.pages:
        yield Stills([path], tiff.PAGES_PER_SECOND, info)
    else:
        with closing(Recording(path, info)) as recording:
            yield recording
