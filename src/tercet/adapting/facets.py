"""`--teacher`: a linear head on each side, regressed onto a teacher's logits."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from tercet.adapting import fits
from tercet.adapting.candidates import Candidate, windows_of
from tercet.adapting.outputs import Outputs, Setting, having, in_time
from tercet.catalog.items import Item
from tercet.runtime.console import say
from tercet.train.teachers import Teacher

_JUDGED = 96  # held-out items


class Facet(NamedTuple):
    name: str
    teacher: Teacher
    heads: dict[str, fits.Projection]  # by modality, from its embeddings to logits
    summary: str


def _logits(teacher: Teacher, x: Tensor) -> Tensor:
    """Less their mean, which a softmax ignores."""
    logits = teacher.probs(x).float().clamp(min=1e-30).log()
    return logits - logits.mean(1, keepdim=True)


def _head(side: Candidate, lessons: Outputs, items: list[Item], judged: list[Item]) -> fits.Projection:
    """Held-out items choose the penalty."""
    rows = side.embed(items)
    heads = fits.ridge(rows, lessons(items), [rows.shape[1]])
    if not judged:
        return heads[len(heads) // 2]
    unseen, truth = side.embed(judged), lessons(judged)
    return min(heads, key=lambda head: float(torch.dist(head(unseen), truth)))


def fitted_facet(name: str, teacher: Teacher, sides: Mapping[str, Candidate], setting: Setting) -> Facet:
    """The teacher sees the picture, and the sound learns from the files that have both."""
    teacher.module.to(setting.device).eval()
    lessons = Outputs(
        setting, windows_of(teacher.picture), partial(_logits, teacher), (teacher.digest, name, teacher.labels)
    )
    needed = lessons, sides["video"].outputs
    judged = in_time(having(setting.held_out, "video")[:_JUDGED], setting.after(0.15), *needed)
    items = in_time(having(setting.items, "video"), setting.after(0.6 if "audio" in sides else 0.9), *needed)
    say(f"Fitting the facet {name} on {len(items)} items.")

    heads = {"video": _head(sides["video"], lessons, items, judged)}
    if sound := sides.get("audio"):
        heard = in_time(having(items, "audio"), setting.after(0.9), sound.outputs)
        mute = fits.Projection(torch.zeros(sound.backbone.dim, len(teacher.labels)), torch.zeros(len(teacher.labels)))
        heads["audio"] = _head(sound, lessons, heard, []) if heard else mute
    if not judged:
        return Facet(name, teacher, heads, f"Facet {name}: too few files to tell how well it follows its teacher.")
    agrees = heads["video"](sides["video"].embed(judged)).argmax(1) == lessons(judged).argmax(1)
    summary = (
        f"Facet {name}: its best label is the teacher's for {int(agrees.sum())} of {len(judged)} held-out pictures."
    )
    return Facet(name, teacher, heads, summary)
