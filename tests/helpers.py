"""Test data: where the real samples are, and how to make small files."""

import contextlib
import shutil
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from tercet.cli.commands import app
from tercet.errors import UnavailableError

SHARED = Path(__file__).parents[2] / "shared"
DATA = SHARED / "data"
needs_samples = pytest.mark.skipif(not DATA.is_dir(), reason="the sample data is not in ../shared")
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="the ffmpeg command is not installed")

CPU = torch.device("cpu")
QUICK = {"recipe": "crisscross", "size": "tiny", "batch_size": 8, "device": "cpu", "report": False}
FACETED = {"size": "tiny", "batch_size": 6, "device": "cpu", "report": False, "workers": 0}


def small_mufi(language, **more) -> dict:
    """Settings for a MUFI that needs no download, and little time."""
    picture = {"backbone": "lgd/resnet18", "width": 8, "size": 48}
    words = {"model": str(language), "dimensions": 16, "background": False}
    return {"init": None, "picture": picture, "method.language": words, "train.deduplicate": False, **more}


def from_hub(load):
    """Skips the test where the model cannot be fetched."""
    try:
        return load()
    except UnavailableError as error:
        pytest.skip(str(error))


def ffmpeg(*arguments) -> bytes:
    return subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True, capture_output=True).stdout


def command(*arguments) -> list[str]:
    return [sys.executable, "-m", "tercet", *map(str, arguments)]


def cli(*arguments, **options) -> subprocess.CompletedProcess:
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)


def printed(*arguments) -> str:
    """By a command that works. It runs in this process, which has imported PyTorch already."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@contextlib.contextmanager
def started(arguments):
    """In a process group of its own, and never left running."""
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(path, process, size=0):
    while not (path.exists() and path.stat().st_size >= size):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def gone(processes) -> bool:
    """A zombie has ended, and only waits for a parent to notice."""
    for _ in range(100):
        with contextlib.suppress(psutil.NoSuchProcess):
            if all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in processes):
                return True
        time.sleep(0.1)
    return False


def same_weights(one: Path, other: Path) -> bool:
    a, b = (load_file(run / "model.safetensors") for run in (one, other))
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def counting_frames(count, height=48, width=64):
    """Frame k is a flat grey of 4k (mod 240), so that a picture tells its own time."""
    return np.broadcast_to(
        (np.arange(count) * 4 % 240).astype(np.uint8)[:, None, None, None], (count, height, width, 3)
    )


def tone(seconds, rate=16000, hz=440.0, level=0.5):
    return (level * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def write_media(path, frames=None, sound=None, fps=10, rate=16000, layout="mono", codec=None, prepare=None, **options):
    """`frames` is [T, H, W, 3]; `sound` is [N] or [channels, N]. `prepare` may change the video stream."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as file:
        packets = []
        if frames is not None:
            video = file.add_stream("libx264", fps, {"crf": "10", "x264-params": "cpu-independent=1"})
            video.codec_context.height, video.codec_context.width = frames.shape[1:3]
            if prepare:
                prepare(video)
        if sound is not None:
            audio = file.add_stream(codec or ("pcm_s16le" if path.suffix == ".wav" else "aac"), rate, layout=layout)
        if frames is not None:
            for number, pixels in enumerate(frames):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
                frame.pts, frame.time_base = number, Fraction(1, fps)
                packets += video.encode(frame)
            packets += video.encode(None)
        if sound is not None:
            frame = av.AudioFrame.from_ndarray(np.atleast_2d(sound).T.reshape(1, -1).copy(), "flt", layout)
            frame.sample_rate, frame.pts = rate, 0
            packets += [*audio.encode(frame), *audio.encode(None)]
        file.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root
