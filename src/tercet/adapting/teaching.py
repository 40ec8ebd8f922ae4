"""The sound teaches the picture what moves: a small network predicts a sound model's features at each frame."""

import itertools
import math
from collections.abc import Generator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tercet.adapting import fits
from tercet.adapting.candidates import Candidate, blend_of, features_of, part_of, size_for, windows_of
from tercet.adapting.outputs import Outputs, Setting, having, in_time, readable
from tercet.encoders.encoder import Encoder, inputs_of
from tercet.loading.loader import Batch, my_parts
from tercet.models.temporal import WIDTH
from tercet.recipes.loading import validate
from tercet.recipes.settings import Picture, Recipe, Train
from tercet.runs.folder import RunFolder
from tercet.runtime.console import say
from tercet.train.downstream import train_from

_FRAMES, _STORED, _SIZE = 16, 64, 58  # a second of video; and the pixels that are stored, and that a view takes
_STUDENT = {
    "backbone": "temporal-convnet",
    "frames": _FRAMES,
    "fps": 16,
    "size": _SIZE,
    "test_crop": _SIZE / _STORED,
    "stride": 0.5,
}
_WINDOWS_PER_ITEM, _FITTED, _FITTED_ON = 4, 64, 240


class _Windows:
    """Batches of stored windows, each shifted a little, with what the teacher heard in them."""

    waited = 0.0

    def __init__(self, recipe: Recipe, frames: Tensor, heard: Tensor, device: torch.device) -> None:
        self._recipe, self._frames, self._heard, self._device = recipe, frames, heard, device

    def batches(self, first_step: int = 0) -> Generator[Batch]:
        train = self._recipe.train
        for step in itertools.count(first_step):
            rng = np.random.default_rng([self._recipe.seed, step])
            chosen = torch.as_tensor(rng.integers(len(self._frames), size=(train.batch_size,)))
            top, left = rng.integers(_STORED - _SIZE + 1, size=2).tolist()
            for part in my_parts(train):
                mine = chosen[part.start : part.stop]
                frames = self._frames[mine, None, :, top : top + _SIZE, left : left + _SIZE]
                yield {"video": frames.to(self._device).float(), "heard": self._heard[mine].to(self._device)}


def _at_each_frame(teacher: Encoder, x: Tensor) -> Tensor:
    steps = teacher.with_maps("audio").feature_map(x).mean(2)
    return functional.adaptive_avg_pool1d(steps, _FRAMES).mT.flatten(1)


def taught(start: Encoder, teacher: Encoder, setting: Setting, train: Train, windows: int, out: Path) -> Candidate:
    """It learns from at most so many `windows`, in a run of its own in `out`."""
    tree = inputs_of("the student", _STUDENT).model_dump() | {"name": "taught by the sound", "size": "tiny"}
    tree |= {"method": {"kind": "taught", "teacher": teacher.identity}, "seed": setting.seed, "train": train}
    recipe = validate(Recipe, tree | {"optimiser": {"name": "adamw", "lr": 8e-3, "weight_decay": 0.05}}, "the student")
    student, sound = recipe.picture, teacher.inputs.sound
    assert student is not None and sound is not None

    items = having(setting.items, "video", "audio")[:windows]
    seconds = sum(item.end - item.start for item in items) / len(items)
    count = max(min(windows // len(items), math.floor(seconds), _WINDOWS_PER_ITEM), 1)
    stored = student.model_copy(update={"size": _STORED, "test_crop": 1.0})
    seen = Outputs(setting, windows_of(stored, count), lambda x: x.mean(1).flatten(1), None)
    plan = windows_of(sound.model_copy(update={"seconds": student.seconds}), count)
    heard = Outputs(setting, plan, partial(_at_each_frame, teacher), (teacher.identity, "at each frame"))
    begun = RunFolder(out).read_plan()  # and then it must go on with the same items
    items = readable(begun.items, seen, heard) if begun else in_time(items, setting.after(0.55), seen, heard)
    say(f"The sound teaches the picture, on {count * len(items)} windows.")
    frames = seen.windows(items).view(-1, _FRAMES, _STORED, _STORED).half()
    targets = heard.windows(items).view(len(frames), _FRAMES, -1)
    targets = fits.half_whitened(targets.flatten(0, 1), WIDTH)(targets)
    targets = functional.pad(targets, (0, WIDTH - targets.shape[2]))

    feed = partial(_Windows, frames=frames, heard=targets, device=setting.device)
    model = train_from(None, recipe, setting.root, items, lambda _: (feed, False), out, setting.device)
    network = model.method.backbone("video").to(setting.device).eval()

    # The start's own output stays beside it, with what it knows of colour and of words.
    seeing, own = start.with_maps("video"), start.inputs.by_modality["video"]
    own = own.model_copy(update={"size": size_for(start, items)})
    assert isinstance(own, Picture)
    inputs = student.model_copy(update={"size": own.size})
    parts = [part_of(seeing, own, kept=1), part_of(network, student, network=1, fitted=_FITTED)]
    blend, starts = blend_of(inputs, parts, [seeing, network]), start.sources + teacher.sources
    outputs = features_of(blend, windows_of(inputs), setting, None)
    own_rows = blend.by_part(outputs(items[:_FITTED_ON]))[-1]
    fits.half_whitened(own_rows, _FITTED).into(blend.projections["1"])
    return Candidate("taught by the sound", blend.inputs, blend, outputs, blend.project, starts, items)
