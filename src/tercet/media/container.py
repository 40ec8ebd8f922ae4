"""Opening a file as a player does: its default streams, on one clock, decoded from any time."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import av
from av.stream import Discard, Disposition, Stream

from tercet.errors import MediaError
from tercet.runtime import watchdog

MAX_PIXELS = 8192 * 8192
RESTART = 1.5  # seconds; a clock that goes back further has started again, as in joined recordings
# Formats that hold their own data. Playlists are left out: they would open other files and addresses.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,dv,rm,ivf,yuv4mpegpipe,"
    "wav,w64,aiff,au,caf,flac,mp3,aac,ac3,eac3,amr,ape,wv"
)


def _default[AnyStream: Stream](streams: tuple[AnyStream, ...]) -> AnyStream | None:
    """The track marked as the default. Among equals it is the largest picture, or else the first."""
    real = [stream for stream in streams if not stream.disposition & Disposition.attached_pic]

    def rank(stream: AnyStream) -> tuple[bool, int]:
        pixels = getattr(stream.codec_context, "width", 0) * getattr(stream.codec_context, "height", 0)
        return bool(stream.disposition & Disposition.default), pixels

    return max(real, key=rank, default=None)


class Container:
    """An open file. Time zero is when the earlier of its picture and its sound begins."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with ExitStack() as stack:
            self._pulse = stack.enter_context(watchdog.reading(path))
            self._open()
            self._watched = stack.pop_all()
        starts = [
            float(stream.start_time * stream.time_base)
            for stream in self.streams
            if stream.start_time is not None and stream.time_base
        ]
        self.origin = min(starts, default=0.0)

    def _open(self) -> None:
        try:
            # An absolute path cannot be mistaken for a protocol such as "concat:".
            self.file = av.open(
                str(self.path.absolute()),
                container_options={"format_whitelist": _FORMATS, "protocol_whitelist": "file"},
            )
        except OSError as error:
            raise MediaError(error.strerror or "it cannot be opened") from error
        except av.FFmpegError as error:
            raise MediaError("it is not a video or sound file, or its header or index is missing") from error
        self.format = self.file.format.name.split(",")[0]
        self.video, self.audio = _default(self.file.streams.video), _default(self.file.streams.audio)
        self.streams: list[Stream] = [stream for stream in (self.video, self.audio) if stream is not None]
        self._at_start = True
        for stream in self.streams:
            if stream.codec_context is None:
                raise MediaError(f"there is no decoder for its {stream.type} stream")
            stream.codec_context.thread_count = 1  # files are read in parallel instead
        if self.video and (picture := self.video.codec_context).width * picture.height > MAX_PIXELS:
            raise MediaError(f"its {picture.width}x{picture.height} picture is past the limit of 8192x8192")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._watched:
            self.file.close()

    def packets(self, *streams: Stream) -> Iterator[Any]:
        """Packets from here on, up to the end or the first damage; of all streams if none is given."""
        self._at_start = False
        # MP4's index lets it pass over other tracks unread. A picture may have 100 times the bytes of its sound.
        for track in self.file.streams if self.format == "mov" else ():
            track.discard = Discard.default if not streams or track in streams else Discard.all
        try:
            for packet in self.file.demux(*streams):
                self._pulse.beats += 1
                if packet.size:
                    yield packet
        except av.FFmpegError, IndexError:  # IndexError: a stream that the header did not announce
            return

    def rewind(self) -> None:
        """Reopen, because seeking to the very start fails in AVI and skips frames in MPEG-TS."""
        if not self._at_start:
            self.file.close()
            self._open()

    def rewind_roughly(self, stream: Stream) -> None:
        """To glance at one stream's start. In MP4 a seek will do, though the decoder's output may differ a little."""
        if self.format == "mov":
            with suppress(av.FFmpegError):
                self.file.seek(-(1 << 48), stream=stream)
                self._at_start = True
        self.rewind()

    def decode_from[Frame](
        self, time: float, kind: str, decode: Callable[[], Iterator[tuple[float, Frame]]]
    ) -> Iterator[tuple[float, Frame]]:
        """`decode()`'s timed frames of the "video" or "audio" stream, beginning at or before `time`."""
        back = 0.0
        while (target := time - back) > 0.25:
            stream = getattr(self, kind)
            self._at_start = False
            try:
                self.file.seek(int((target + self.origin) / stream.time_base), stream=stream)
            except av.FFmpegError:
                break
            frames = decode()
            first = next(frames, None)
            if first is not None and first[0] <= time:
                return itertools.chain([first], frames)
            back = max(0.5, 2 * back)  # a seek can land late, or past the last keyframe
        self.rewind()
        return decode()


def decode_packet(stream: Any, packet: Any) -> list[Any]:
    """A packet's frames; None drains the decoder. Like a player, it carries on past a damaged packet."""
    try:
        return list(stream.decode(packet))
    except av.FFmpegError:
        return []
