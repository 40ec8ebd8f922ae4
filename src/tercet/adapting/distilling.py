"""`--recipe distil`: a small network's levels, regressed into a teacher's space on the user's files."""

from typing import Any

import torch
from torch.nn import functional

from tercet.adapting import fits
from tercet.adapting.candidates import Candidate, blend_of, features_of, part_of, windows_of
from tercet.adapting.outputs import Outputs, Setting, having, in_time, readable
from tercet.adapting.recipe import assembled
from tercet.catalog.splits import FEWEST
from tercet.encoders.encoder import Encoder
from tercet.evaluation.verdict import compare, matching
from tercet.models.backbone import BACKBONE
from tercet.recipes.settings import Picture, Recipe
from tercet.recipes.steps import Flip
from tercet.runs.model_file import Model
from tercet.runtime.console import say

_STRENGTHS = (0.03, 0.1, 0.3, 1.0, 3.0)
_VIEWS, _JUDGED = 4, 64  # of each picture; held-out items


def distil(
    teacher: Encoder, student: Encoder, modality: str, requested: Recipe, setting: Setting
) -> tuple[Model, dict[str, Any]]:
    inputs, network = student.inputs.by_modality[modality], student.with_maps(modality)
    taught = Outputs(setting, teacher.windows([modality]), teacher.network(modality, BACKBONE), teacher.identity)
    judged = readable(having(setting.held_out, modality)[:_JUDGED], taught)
    items = having(setting.items, modality)
    width = taught(items[:1]).shape[1]
    part = part_of(network, inputs).model_copy(update={"fitted": width})
    blend = blend_of(inputs, [part], [network])

    # The student is cheap, so it sees each item several times over, for one answer of the teacher's.
    plain = features_of(blend, student.windows([modality]), setting, student.identity)
    seen = [plain]
    if isinstance(inputs, Picture):
        views = inputs.model_copy(update={"crop_area": (0.5, 1.0)})
        plan = windows_of(views, _VIEWS, random=True, pipeline={"flip": Flip(p=0.5)}, seed=setting.seed)
        seen.append(features_of(blend, plan, setting, student.identity))
    items = in_time(items, setting.after(0.93), taught, *seen)
    say(f"Fitting the student on {len(items)} items.")
    rows = torch.cat([outputs.windows(items) for outputs in seen], 1)
    targets = functional.normalize(taught(items)).repeat_interleave(rows.shape[1], 0)
    projections = fits.ridge(rows.flatten(0, 1), targets, part.widths, _STRENGTHS)

    judged = readable(judged, plain)
    verdict: dict[str, Any] = {"learned": None, "summary": "Too few files to tell how well it learned.", "scores": []}
    best = projections[len(projections) // 2]
    if len({item.source for item in judged}) >= FEWEST:
        truth = functional.normalize(taught(judged))
        best = max(projections, key=lambda each: float(torch.cosine_similarity(each(plain(judged)), truth).mean()))
        guesses, centre = best(plain(judged)), targets.mean(0)
        found = matching((guesses - centre)[:, None], (truth - centre)[:, None], judged)
        score = compare(
            "finds the teacher's embedding", [found, torch.full_like(found, 0.5)], [i.source for i in judged], {}
        )
        learned, cosine = score["outcome"] == "better", torch.cosine_similarity(guesses - centre, truth - centre).mean()
        opening = (
            "It follows its teacher"
            if learned
            else "It follows its teacher no better than chance, and needs more files"
        )
        summary = f"{opening}: on held-out files, less their mean, its cosine with {teacher.name} is {cosine:.2f}."
        verdict = {"learned": learned, "summary": summary, "scores": [score]}
    best.into(blend.projections["0"])
    side = Candidate("distilled", blend.inputs, blend, plain, blend.project, student.sources + teacher.sources)
    return assembled(requested, teacher, {modality: side}), verdict
