"""`--recipe distil`: a small network, regressed into a teacher's space on the user's files."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tercet.adapting import fits
from tercet.adapting.candidates import Candidate, blend_of, features_of, part_of, size_within, windows_of
from tercet.adapting.judging import count_sources
from tercet.adapting.outputs import Outputs, Setting, having, in_time, readable
from tercet.adapting.recipe import assembled
from tercet.catalog.items import Item
from tercet.catalog.splits import FEWEST
from tercet.encoders.encoder import Encoder
from tercet.evaluation.verdict import compare, matching
from tercet.models.backbone import BACKBONE
from tercet.recipes.settings import Picture, Recipe
from tercet.recipes.steps import Flip
from tercet.runs.model_file import Model
from tercet.runtime.console import say

_SIZE = 192  # pixels
_VIEWS, _JUDGED = 6, 64  # of each picture; held-out items


def _verdict(guesses: Tensor, truth: Tensor, items: Sequence[Item], teacher: str) -> dict[str, Any]:
    """From both models' embeddings of held-out items, less the teacher's mean."""
    found = matching(guesses[:, None], truth[:, None], items)
    chance, sources = torch.full_like(found, 0.5), [item.source for item in items]
    score = compare("finds the teacher's embedding", [found, chance], sources, {})
    learned, cosine = score["outcome"] == "better", torch.cosine_similarity(guesses, truth).mean()
    opening = "It follows its teacher" + ("" if learned else " no better than chance, and needs more files")
    summary = f"{opening}: on held-out files, less their mean, its cosine with {teacher} is {cosine:.2f}."
    return {"learned": learned, "summary": summary, "scores": [score]}


def distil(
    teacher: Encoder, student: Encoder, modality: str, requested: Recipe, setting: Setting
) -> tuple[Model, dict[str, Any]]:
    inputs, network = student.inputs.by_modality[modality], student.with_maps(modality)
    is_picture = isinstance(inputs, Picture)
    if is_picture:  # more frames are worth more to it than larger ones
        changes = {"stride": inputs.stride and inputs.stride / 2, "size": size_within(student, _SIZE)}
        inputs = inputs.model_copy(update=changes)
    taught = Outputs(setting, teacher.windows([modality]), teacher.network(modality, BACKBONE), teacher.identity)
    judged = readable(having(setting.held_out, modality)[:_JUDGED], taught)
    items = having(setting.items, modality)
    width = taught(in_time(items, 0, taught)).shape[1]  # of the first few, since one may be unreadable
    # A picture's early levels tell recordings apart, which does not carry over to new ones.
    part = part_of(network, inputs, output_only=is_picture).model_copy(update={"fitted": width})
    blend = blend_of(inputs, [part], [network])

    # It sees each item several times over, for one answer of the teacher's.
    plans = [replace(windows_of(inputs), count=None)]
    if is_picture:
        views = inputs.model_copy(update={"crop_area": (0.5, 1.0)})
        plans.append(windows_of(views, _VIEWS, random=True, pipeline={"flip": Flip(p=0.5)}, seed=setting.seed))
    seen = [features_of(blend, plan, setting, student.identity) for plan in plans]
    items = in_time(items, setting.after(0.93), taught, *seen)
    say(f"Fitting the student on {len(items)} items.")
    rows = torch.cat([outputs.windows(items) for outputs in seen], 1)
    targets = functional.normalize(taught(items)).repeat_interleave(rows.shape[1], 0)
    projections = fits.ridge(rows.flatten(0, 1), targets, part.widths)

    plain = seen[0]
    judged = readable(judged, plain)
    verdict: dict[str, Any] = {"learned": None, "summary": "Too few files to tell how well it learned.", "scores": []}
    best = projections[len(projections) // 2]
    if count_sources(judged) >= FEWEST:
        unseen, truth, centre = plain(judged), functional.normalize(taught(judged)), targets.mean(0)
        best = max(projections, key=lambda each: float(torch.cosine_similarity(each(unseen), truth).mean()))
        best = fits.stretched(best, unseen, truth, centre)
        verdict = _verdict(best(unseen) - centre, truth - centre, judged, teacher.name)
    best.into(blend.projections["0"])
    side = Candidate("distilled", blend.inputs, blend, plain, blend.project, student.sources + teacher.sources)
    return assembled(requested, teacher, {modality: side}), verdict
