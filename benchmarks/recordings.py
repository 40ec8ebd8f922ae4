"""Long recordings with known events, built from the sample clips."""

import json
from pathlib import Path

import numpy as np
import torch
from adapting import files_of
from torch.nn import functional

import tercet
from tercet.media.writing import write_clip

RATE, FPS, SIZE = 32000, 4, (168, 224)
_NOISE_DB = -45


def _chosen(name: str, part: str, count: int, rng: np.random.Generator) -> list[tuple[Path, str]]:
    files = list(files_of(name, part).items())
    return [files[place] for place in rng.permutation(len(files))[:count]]


def sound_recording(folder: Path, part: str, count: int) -> list[dict]:
    """ESC-10 clips, less the silence at their ends, with 2 to 6 s between them, all over brown noise."""
    rng, pieces, events = np.random.default_rng(0), [], []
    for path, label in _chosen("esc10", part, count, rng):
        wave = tercet.read_clip(path, sample_rate=RATE).audio.numpy()
        loud = np.flatnonzero(np.abs(wave) > 0.02 * np.abs(wave).max())
        pieces.append(np.zeros(round(rng.uniform(2, 6) * RATE), np.float32))
        start = sum(map(len, pieces)) / RATE
        pieces.append(wave[loud[0] : loud[-1] + 1])
        events.append({"path": "long.mp4", "start": start, "end": start + len(pieces[-1]) / RATE, "label": label})
    wave = np.concatenate([*pieces, np.zeros(3 * RATE, np.float32)])
    spectrum = np.fft.rfft(rng.normal(size=len(wave))) / np.fft.rfftfreq(len(wave), 1 / RATE).clip(min=200)
    noise = np.fft.irfft(spectrum, len(wave))
    write_clip(str(folder / "long.mp4"), "mp4", (), 1, wave + noise / noise.std() * 10 ** (_NOISE_DB / 20), RATE)
    return events


def video_recording(folder: Path, part: str, count: int) -> list[dict]:
    """UCF101 clips, with 2 to 4 s of other footage between them, from Kinetics."""
    rng, frames, events = np.random.default_rng(0), [], []
    others = sorted((next(iter(files_of("ucf101", part))).parents[3] / "kinetics400").rglob("*.mp4"))

    def add(path: Path, seconds: float) -> float:
        clip = tercet.read_clip(path, fps=FPS).frames[: round(seconds * FPS)]
        frames.extend(functional.interpolate(clip, SIZE, mode="bilinear", antialias=True).permute(0, 2, 3, 1))
        return len(frames) / FPS

    for path, label in _chosen("ucf101", part, count, rng):
        start = add(others[rng.integers(len(others))], rng.uniform(2, 4))
        events.append({"path": "long.mp4", "start": start, "end": add(path, 5), "label": label})
    write_clip(str(folder / "long.mp4"), "mp4", map(torch.Tensor.numpy, frames), FPS, None)
    return events


def recording(keep: Path, kind: str, part: str, count: int) -> tuple[Path, list[dict]]:
    """Its folder and its events. It is built once."""
    folder, truth = keep / f"{kind}-{part}", keep / f"{kind}-{part}.json"
    if not truth.exists():
        folder.mkdir(parents=True, exist_ok=True)
        build = sound_recording if kind == "sound" else video_recording
        truth.write_text(json.dumps(build(folder, part, count)))
    return folder, json.loads(truth.read_text())
