"""A video or sound file, read as `probe` found that it must be. The pack is made through it too."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from tercet.errors import MediaError
from tercet.media import deep, ultrasound
from tercet.media.container import Container
from tercet.media.frames import frames_at
from tercet.media.info import Info, Part
from tercet.media.render import Shot, render, times_of
from tercet.media.skimming import skim
from tercet.media.sound import Wave, sound_at


class Recording:
    def __init__(self, path: Path, info: Info) -> None:
        self._path, self._info = path, info
        self._parts = [Part(*part) for part in info.parts] or [Part()]
        self._container: Container | None = None

    def close(self) -> None:
        if self._container is not None:
            self._container.__exit__()
            self._container = None

    def _open(self, part: Part) -> Container:
        if self._container is None or self._container.part != part:
            self.close()
            self._container = Container(self._path, self._info, part)
        return self._container

    def _place_of(self, time: float) -> int:
        return max(bisect.bisect_right(self._parts, time + 1e-6, key=lambda part: part.time) - 1, 0)

    def frames(self, times: Sequence[float], slack: float = 0.0) -> Iterator[VideoFrame]:
        """The one on screen at each of the ascending `times`; or within `slack` seconds, the quickest to decode."""
        for place, some in itertools.groupby(times, self._place_of):
            part = self._parts[place]
            if (container := self._open(part)).video is None:
                raise MediaError("it has no picture")
            own = [time - part.time for time in some]
            can_skim = slack and container.seekable and not container.video.codec_context.codec.intra_only
            for frame in skim(container, own, slack) if can_skim else frames_at(container, own):
                if self._info.depth:
                    frame = VideoFrame.from_ndarray(deep.to_bytes(deep.values_of(frame), self._info))
                yield frame

    def pictures(self, shots: Sequence[Shot]) -> list[NDArray[np.uint8]]:
        return render(shots, self.frames(times_of(shots), min(shot.slack for shot in shots)))

    def recorded_sound(self, first: int, count: int, rate: int) -> Wave:
        """At its own level and pitch."""
        low, high = self._place_of(first / rate), self._place_of((first + count - 1) / rate)
        inner = [min(round(part.time * rate), first + count) for part in self._parts[low + 1 : high + 1]]
        waves = []
        for part, (begin, end) in zip(
            self._parts[low:], itertools.pairwise([first, *inner, first + count]), strict=False
        ):
            if (container := self._open(part)).audio is not None:
                waves.append(sound_at(container, begin - round(part.time * rate), end - begin, rate, self._info.mix))
            elif self._info.parts:
                waves.append(np.zeros(end - begin, np.float32))
            else:
                raise MediaError("it has no sound")
        return np.concatenate(waves)

    def sound(self, first: int, count: int, rate: int) -> Wave:
        """As a model hears it."""
        wave = self.recorded_sound(first, count, rate)
        if self._info.ultrasonic and rate < ultrasound.HEARS_ULTRASOUND:
            wave += ultrasound.divided(self.recorded_sound, first, count, rate)
        wave *= self._info.gain
        return wave
