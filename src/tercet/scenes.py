"""The demo's footage: short videos of one object each, with a motion and a sound of its own."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tercet.media.writing import write_clip
from tercet.runtime.console import progress
from tercet.runtime.pool import run_all
from tercet.runtime.storage import atomic

Array = NDArray[Any]
Field = Callable[[Array, Array], Array]

_WIDTH, _HEIGHT, _FPS, _RATE, _SECONDS = 96, 80, 16, 16000, 4
_TURN = 2 * np.pi


class Kind(NamedTuple):
    outline: Field  # of x and y about the centre, in radii: 1 on the edge
    pattern: Field  # positive where the object is light
    motion: Callable[[Array], tuple[Array, Array, Array, Array]]  # of time in beats: x, y, angle and scale
    voice: Field  # of time in beats, and of the phase of the scene's pitch


def _noise(like: Array) -> Array:
    return np.random.default_rng(len(like)).standard_normal(len(like))


KINDS = {
    "ball": Kind(
        np.hypot,
        lambda x, y: np.ones_like(x),
        lambda t: (0 * t, 1 - 2 * np.abs(np.sin(np.pi * t)), 0 * t, 1 + 0 * t),
        lambda t, phase: np.sin(phase / 2) * np.exp(-9 * (t % 1)),
    ),
    "bell": Kind(
        lambda x, y: np.maximum(y, 2 * np.abs(x) - y),
        lambda x, y: np.sin(9 * y),
        lambda t: (np.sin(np.pi * t), 0 * t, 0.2 * np.sin(np.pi * t), 1 + 0 * t),
        lambda t, phase: (np.sin(3 * phase) + np.sin(8.3 * phase)) / 2 * np.exp(-3 * (t % 1)),
    ),
    "fan": Kind(
        np.hypot,
        lambda x, y: np.sin(6 * np.arctan2(y, x)),
        lambda t: (0 * t, 0 * t, 3 * t, 1 + 0 * t),
        lambda t, phase: _noise(t) * (0.3 + 0.15 * np.sin(4 * _TURN * t)),
    ),
    "siren": Kind(
        np.hypot,
        lambda x, y: np.sin(11 * np.hypot(x, y)),
        lambda t: (0 * t, 0 * t, 0 * t, 1 + 0.2 * np.sin(_TURN * t)),
        lambda t, phase: 0.6 * np.sin(3 * phase + 250 * np.sin(_TURN * t)),
    ),
    "tram": Kind(
        lambda x, y: np.maximum(np.abs(x) / 1.2, np.abs(y) / 0.8),
        lambda x, y: np.sin(9 * x),
        lambda t: (np.sin(t), 0 * t, 0 * t, 1 + 0 * t),
        lambda t, phase: (phase / 3 / _TURN % 1) - 0.5,
    ),
    "shaker": Kind(
        lambda x, y: np.maximum(np.abs(x), np.abs(y)) / 0.9,
        lambda x, y: np.sin(7 * x) * np.sin(7 * y),
        lambda t: (0.3 * np.sin(3 * _TURN * t), 0.3 * np.cos(3 * _TURN * t), 0 * t, 1 + 0 * t),
        lambda t, phase: np.diff(_noise(t), prepend=0) * 0.4 * np.exp(-8 * (3 * t % 1)),
    ),
}


def _draw(kind: Kind, beats: Array, rng: np.random.Generator) -> Array:
    """uint8 [T, H, W, 3]. Colours, place and size are random, so that only shape and motion tell the kind."""
    patches = rng.integers(40, 216, 3) + rng.normal(0, 25, (*rng.integers(2, 5, 2), 3))
    background = Image.fromarray(patches.clip(0, 255).astype(np.uint8)).resize((_WIDTH, _HEIGHT))
    radius, (across, down) = rng.uniform(24, 32), rng.uniform(0.42, 0.58, 2)
    shift_x, shift_y, angle, scale = (values[:, None, None].astype(np.float32) for values in kind.motion(beats))
    x = (np.arange(_WIDTH, dtype=np.float32) - float(across * _WIDTH) - 12 * shift_x) / (radius * scale)
    y = (np.arange(_HEIGHT, dtype=np.float32)[:, None] - float(down * _HEIGHT) - 10 * shift_y) / (radius * scale)
    x, y = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    palette = np.stack([rng.integers(0, 90, 3), rng.integers(165, 256, 3)]).astype(np.uint8)
    surface = palette[(kind.pattern(x, y) > 0).astype(np.uint8)]
    return np.where((kind.outline(x, y) < 1)[..., None], surface, np.asarray(background))


def write_scene(job: tuple[Path, str, int]) -> None:
    path, name, seed = job
    rng, kind = np.random.default_rng(seed), KINDS[name]
    tempo, lead, pitch = rng.uniform(1.2, 2.2), rng.random(), rng.uniform(220, 440)
    frames = _draw(kind, lead + tempo * np.arange(_SECONDS * _FPS) / _FPS, rng)
    time = np.arange(_SECONDS * _RATE) / _RATE
    wave = rng.uniform(0.2, 0.7) * kind.voice(lead + tempo * time, _TURN * pitch * time)
    wave += rng.normal(0, 10 ** rng.uniform(-2.7, -1.5), len(time))
    wave += rng.uniform(0, 0.05) * np.sin(_TURN * rng.uniform(60, 3000) * time)  # the room's hum
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as scratch:
        write_clip(str(scratch), "mp4", frames, _FPS, wave.astype(np.float32), _RATE)


def write_scenes(folder: Path, train: int = 45, val: int = 15) -> None:
    """That many scenes of each kind, in class folders under `train/` and `val/`. Those already there are kept."""
    names = [("train" if n < train else "val", kind, n) for n in range(train + val) for kind in KINDS]
    jobs = [(folder / part / kind / f"{kind}-{n:03}.mp4", kind, seed) for seed, (part, kind, n) in enumerate(names)]
    jobs = [job for job in jobs if not job[0].exists()]
    with progress("Writing scenes", len(jobs)) as bar:
        for _ in run_all(write_scene, jobs, None):
            bar.advance()
