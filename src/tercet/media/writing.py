"""Writing a video or a sound, for pages and explanations."""

from collections.abc import Iterable
from fractions import Fraction
from typing import IO, Any

import av
import numpy as np
from numpy.typing import NDArray

from tercet.media.sound import Wave

REPEATABLE = "cpu-independent=1"  # without it, x264 codes small pictures differently each time on a CPU with AVX-512
_OPUS = {"b": "32k", "compression_level": "5"}  # a third of the time of the default, 10
_CODECS = {
    "mp4": ("libx264", {"preset": "veryfast", "crf": "22", "x264-params": REPEATABLE}, "aac", {"aac_coder": "fast"}),
    "webm": ("libvpx", {"deadline": "realtime", "cpu-used": "8", "crf": "20", "b": "1M"}, "libopus", _OPUS),
}


def write_clip(
    target: str | IO[bytes],
    form: str,
    frames: Iterable[NDArray[np.uint8]],
    fps: float,
    sound: Wave | None,
    rate: int = 16000,
) -> None:
    """`form` is "mp4" or "webm". Frames are RGB [H, W, 3] with even sides; there may be none."""
    video_codec, video_options, audio_codec, audio_options = _CODECS[form]
    remaining = iter(frames)
    pixels = next(remaining, None)
    with av.open(target, "w", format=form) as file:
        if pixels is not None:
            video: Any = file.add_stream(
                video_codec, Fraction(fps).limit_denominator(1001), video_options | {"threads": "1"}
            )
            video.codec_context.height, video.codec_context.width = pixels.shape[:2]
        packets = []
        if sound is not None:
            audio: Any = file.add_stream(audio_codec, rate, audio_options, layout="mono")
            block = av.AudioFrame.from_ndarray(sound.clip(-1, 1).astype(np.float32)[None], "fltp", "mono")
            block.sample_rate, block.pts = rate, 0
            packets += [*audio.encode(block), *audio.encode(None)]
        while pixels is not None:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24").reformat(
                format="yuv420p", threads=1
            )
            pixels = next(remaining, None)
            packets += [*video.encode(frame), *(video.encode(None) if pixels is None else ())]
        file.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
