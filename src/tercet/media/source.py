"""One way to read views, whether from a video or sound file, a picture, or a folder of frames."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tercet.errors import MediaError
from tercet.media import still
from tercet.media.container import Container
from tercet.media.frames import frames_at
from tercet.media.probe import Info
from tercet.media.render import Shot, render, times_of
from tercet.media.sound import Wave, sound_at


class Source(Protocol):
    def pictures(self, shots: Sequence[Shot]) -> list[NDArray[np.uint8]]:
        """Each shot as RGB [3, T, H, W]."""

    def sound(self, first: int, count: int, rate: int) -> Wave:
        """Samples `first` to `first + count` at `rate`, in mono."""


class Recording:
    def __init__(self, container: Container) -> None:
        self._container = container

    def pictures(self, shots: Sequence[Shot]) -> list[NDArray[np.uint8]]:
        if self._container.video is None:
            raise MediaError("it has no picture")
        return render(shots, frames_at(self._container, times_of(shots)))

    def sound(self, first: int, count: int, rate: int) -> Wave:
        if self._container.audio is None:
            raise MediaError("it has no sound")
        return sound_at(self._container, first, count, rate)


class Stills:
    """Pictures shown one after another. A single picture is a clip in which nothing moves."""

    def __init__(self, paths: Sequence[Path], frame_rate: float, info: Info) -> None:
        self._paths, self._frame_rate, self._info = paths, frame_rate, info

    def pictures(self, shots: Sequence[Shot]) -> list[NDArray[np.uint8]]:
        results = [np.empty((3, len(shot.times), shot.height, shot.width), np.uint8) for shot in shots]
        uses = defaultdict[int, list[tuple[Shot, NDArray[np.uint8], list[int]]]](list)  # by picture
        for shot, result in zip(shots, results, strict=True):
            shown = [min(int(time * self._frame_rate + 1e-6), len(self._paths) - 1) for time in shot.times]
            for index in set(shown):
                uses[index].append((shot, result, [place for place, each in enumerate(shown) if each == index]))
        width, height = self._info.width, self._info.height
        scale = max(max(s.width / (s.box.width * width), s.height / (s.box.height * height)) for s in shots)
        for index, targets in uses.items():
            image = still.open_still(self._paths[index], min(scale, 1.0))
            views = still.views_of(image, [shot for shot, _, _ in targets])
            for view, (_, result, places) in zip(views, targets, strict=True):
                result[:, places] = view[:, None]
        return results

    def sound(self, first: int, count: int, rate: int) -> Wave:
        raise MediaError("it has no sound")


@contextmanager
def open_source(path: Path, info: Info, frame_rate: float = 0.0) -> Iterator[Source]:
    if frame_rate:
        if not (path.is_dir() and (frames := still.frame_files(path))):
            raise MediaError("the folder holds no frames")
        yield Stills(frames, frame_rate, info)
    elif info.still:
        yield Stills([path], 0.0, info)
    else:
        with Container(path) as container:
            yield Recording(container)
