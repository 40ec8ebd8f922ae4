"""Opening a file as a player does: its default streams, on one clock, decoded from any time."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import av
from av.stream import Discard, Disposition, Stream

from tercet.errors import MediaError
from tercet.media.info import UNPROBED, Info, Part
from tercet.runtime import watchdog

MAX_PIXELS = 8192 * 8192
RAW_STREAMS = ("h264", "hevc", "vvc", "m4v", "obu", "mjpeg")  # bare pictures, without timestamps
ANIMATIONS = ("gif", "apng", "webp_anim")  # each frame is drawn over the last, so none can be sought
# Formats that hold their own data. Playlists are left out: they would open other files and addresses.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,dv,rm,ivf,yuv4mpegpipe,nut,wtv,dhav,"
    "wav,w64,aiff,au,caf,flac,mp3,aac,ac3,eac3,dts,amr,ape,wv,nistsphere,voc,gsm"
)
_WHOLE = Part()


class NotMediaError(MediaError):
    """This reader does not know the file's format. Another may."""


def by_preference[AnyStream: Stream](streams: tuple[AnyStream, ...]) -> list[AnyStream]:
    """The tracks that have a decoder. The default one comes first, and then the largest picture."""

    def rank(stream: AnyStream) -> tuple[bool, int]:
        pixels = getattr(stream.codec_context, "width", 0) * getattr(stream.codec_context, "height", 0)
        return bool(stream.disposition & Disposition.default), pixels

    playable = [each for each in streams if each.codec_context and not each.disposition & Disposition.attached_pic]
    return sorted(playable, key=rank, reverse=True)


class Container:
    """An open file, or a part of one. Time zero is when the earlier of its picture and its sound begins."""

    def __init__(self, path: Path, info: Info = UNPROBED, part: Part = _WHOLE) -> None:
        self.path, self.part, self._info = path, part, info
        self._tracks = info.tracks or (0, 0)
        with ExitStack() as stack:
            self._pulse = stack.enter_context(watchdog.reading(path))
            self._open()
            self._watched = stack.pop_all()

    def _open(self) -> None:
        address = str(self.path.absolute())  # which cannot be mistaken for a protocol such as "concat:"
        options = {"format_whitelist": ",".join((_FORMATS, *RAW_STREAMS, *ANIMATIONS)), "protocol_whitelist": "file"}
        if self.part.first or self.part.end:
            address = f"subfile,,start,{self.part.first},end,{self.part.end},,:{address}"
            options["protocol_whitelist"] = "file,subfile"
        if self._info.past_header:
            options["ignore_length"] = "1"
        try:
            self.file = av.open(address, container_options=options)
        except OSError as error:
            raise MediaError(error.strerror or "it cannot be opened") from error
        except av.FFmpegError as error:
            raise NotMediaError("it is not a video or sound file, or its header or index is missing") from error
        self.format = self.file.format.name.split(",")[0]
        self.seekable = self._info.seekable and self.format not in RAW_STREAMS + ANIMATIONS
        self.at_start = True
        self.pictures, self.sounds = by_preference(self.file.streams.video), by_preference(self.file.streams.audio)
        self.choose(*self._tracks)

    def choose(self, picture: int, sound: int) -> None:
        """Tracks by their place in `by_preference`. A place past the last is no track."""
        self._tracks = picture, sound
        self.video = next(iter(self.pictures[picture:]), None)
        self.audio = next(iter(self.sounds[sound:]), None)
        self.streams: list[Any] = [stream for stream in (self.video, self.audio) if stream is not None]
        for stream in self.streams:
            if not stream.codec_context.is_open:
                stream.codec_context.thread_count = 1  # files are read in parallel instead
        if self.video and (context := self.video.codec_context).width * context.height > MAX_PIXELS:
            raise MediaError(f"its {context.width}x{context.height} picture is past the limit of 8192x8192")
        timed = [stream for stream in self.streams if stream.start_time is not None and stream.time_base]
        self.origin = min((float(stream.start_time * stream.time_base) for stream in timed), default=0.0)

    def twin(self) -> Container:
        """The same file, with a place and decoders of its own."""
        return Container(self.path, self._info, self.part)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._watched:
            self.file.close()

    def packets(self, *streams: Stream) -> Iterator[Any]:
        """Packets from here on, up to the end or the first damage; of all streams if none is given."""
        self.at_start = False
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
        if not self.at_start:
            self.file.close()
            self._open()

    def rewind_roughly(self, stream: Stream) -> None:
        """To glance at one stream's start. In MP4 a seek will do, though the decoder's output may differ a little."""
        if self.format == "mov":
            with suppress(av.FFmpegError):
                self.file.seek(-(1 << 48), stream=stream)
                self.at_start = True
        self.rewind()

    def decode_from[Frame](
        self, time: float, kind: str, decode: Callable[[], Iterator[tuple[float, Frame]]]
    ) -> Iterator[tuple[float, Frame]]:
        """`decode()`'s timed frames of the "video" or "audio" stream, beginning at or before `time`."""
        back = 0.0
        while self.seekable and (target := time - back) > 0.25:
            stream = getattr(self, kind)
            self.at_start = False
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
