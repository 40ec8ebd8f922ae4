"""The default recipe, stage by stage: the sound, the picture, the facets, and the space that both sides share."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tercet.adapting import fits, judging
from tercet.adapting.candidates import Candidate, as_it_is, fitted_picture, fitted_sound, size_for
from tercet.adapting.facets import Facet, fitted_facet
from tercet.adapting.judging import Choice
from tercet.adapting.outputs import Setting, having, in_time
from tercet.adapting.starts import crowds, optional
from tercet.adapting.teaching import taught
from tercet.encoders import auto
from tercet.encoders.encoder import Encoder, inputs_of
from tercet.methods import build_method
from tercet.models.families.whisper import Whisper
from tercet.recipes.methods import Adapted
from tercet.recipes.settings import SECTIONS, Recipe, Train
from tercet.runs.model_file import Model
from tercet.runs.privacy import public_name
from tercet.train.teachers import Teacher

_CROSS, _FEWEST_PAIRS = 32, 8
_TEACHING_SHARE = 0.2  # of a CPU's time
_GPU_STEPS = 300  # for each minute. In a CPU's share of the time, it would see each window hundreds of times.
_WINDOWS_PER_MINUTE, _FEWEST_WINDOWS, _MOST_WINDOWS = 200, 48, 5000


def _sound(start: Encoder, setting: Setting) -> Choice:
    trial, is_crowded = judging.labelled_trial(setting, "audio"), crowds(start, "audio", setting)
    if not (is_crowded or trial):
        return judging.by_crowding(as_it_is(start, "audio", setting), None)
    plain, fitted = fitted_sound(start, setting, setting.after(0.5 if trial else 1))
    if trial:
        return judging.by_labels([plain, fitted], trial, is_crowded, setting)
    return judging.by_crowding(plain, fitted if len(fitted.fitted_on) >= judging.FEWEST_SOUNDS else None)


def _pictures_are_crowded(setting: Setting) -> bool:
    """Not by the start, since other models' cosines lie on other scales. With no judge, none is assumed."""
    judge = optional(next(iter(auto.SPECIALISTS["video"])), setting)
    return judge is not None and crowds(judge, "video", setting)


def _teacher(start: Encoder, setting: Setting) -> Encoder | None:
    """One whose features follow the sound in time."""
    if "audio" in start.modalities and isinstance(start.backbone("audio"), Whisper):
        return start
    return optional(next(iter(auto.SPECIALISTS["audio"])), setting)


def _students(start: Encoder, setting: Setting, train: Train, out: Path) -> list[Candidate]:
    """One, if most pictures come with a sound that can teach them."""
    pictures, minutes = having(setting.items, "video"), train.minutes or 0
    if 2 * len(having(pictures, "audio")) <= len(pictures) or not (teacher := _teacher(start, setting)):
        return []
    settings = Train(steps=train.steps, epochs=train.epochs, largest_batch=16, precision="fp32")
    if not (train.steps or train.epochs):
        by_time, by_steps = {"minutes": _TEACHING_SHARE * minutes}, {"steps": math.ceil(_GPU_STEPS * minutes)}
        settings = settings.model_copy(update=by_time if setting.device.type == "cpu" else by_steps)
    windows = min(max(round(_WINDOWS_PER_MINUTE * minutes), _FEWEST_WINDOWS), _MOST_WINDOWS)
    return [taught(start, teacher, setting, settings, windows, out / "student")]


def _referee(plain: Candidate, setting: Setting) -> tuple[Candidate, judging.Trial] | None:
    """With as much of its trial as a small share of the time allows. A model cannot judge a fit of itself."""
    trial = judging.refereed_trial(setting)
    if not trial or not (model := optional(auto.REFEREE, setting)):
        return None
    referee = as_it_is(model, "video", setting, size=size_for(model, trial.bank), test_crop=1.0)
    if referee.inputs.backbone.partition(".")[0] == plain.inputs.backbone.partition(".")[0]:
        return None
    trial = judging.affordable(trial, [plain, referee], setting.within(0.2))
    return (referee, trial) if trial else None


def _picture(start: Encoder, sound: Candidate | None, setting: Setting, requested: Recipe, out: Path) -> Choice:
    plain, trial = as_it_is(start, "video", setting), judging.labelled_trial(setting, "video")
    is_crowded = _pictures_are_crowded(setting)
    if not (is_crowded or trial):
        return judging.by_crowding(plain, None)

    sounding = judging.sounding_trial(setting) if sound else None
    students = _students(start, setting, requested.train, out) if is_crowded and (trial or sounding) else []
    refereed = None if trial else _referee(plain, setting)

    # What is left goes to fitting, less the time to solve and to judge.
    share = 0.15 if students else 0.5 if trial else 0.88
    fitted = fitted_picture(start, optional(auto.HELPER, setting), setting, setting.after(share))
    candidates = [plain, fitted, *students]
    if trial:
        return judging.by_labels(candidates, trial, is_crowded, setting)
    if students and sound and sounding and (heard := judging.by_sound(candidates, sound, sounding, setting)):
        return heard
    if refereed:
        return judging.by_referee(plain, fitted, *refereed, setting)
    return judging.by_crowding(plain, fitted)


def assembled(
    requested: Recipe, start: Encoder, sides: Mapping[str, Candidate], cross: int = 0, facets: Sequence[Facet] = ()
) -> Model:
    """A model that needs none of its starts again, unless it is to read words."""
    names = [public_name(source) for side in sides.values() for source in side.starts]
    names += [public_name(source) for facet in facets for source in facet.teacher.sources]
    names += start.starts  # whose licences still apply
    text = {modality: source for modality in sides if (source := start.text_source(modality))}
    method = Adapted(
        starts=tuple(dict.fromkeys(names)),
        text={m: public_name(each) for m, each in text.items()},
        cross=cross,
        taught={facet.name: facet.teacher.labels for facet in facets},
    )
    inputs: dict[str, Any] = dict.fromkeys(SECTIONS.values()) | {SECTIONS[m]: side.inputs for m, side in sides.items()}
    if inputs["picture"]:
        inputs["picture"] = inputs["picture"].model_copy(update={"augment": ("light",), "local": None})
    recipe = requested.model_copy(update={"method": method, "pipelines": inputs_of("").pipelines, **inputs})
    model = Model(recipe, build_method(recipe), start.trained_on)
    for modality, side in sides.items():
        model.method.backbone(modality).load_state_dict(side.backbone.state_dict())
        if facets:
            heads = fits.Projection.side_by_side([facet.heads[modality] for facet in facets])
            heads.into(model.method.get_submodule(f"heads.{modality}"))
    return model


def _choices(
    start: Encoder, modalities: Sequence[str], requested: Recipe, setting: Setting, out: Path
) -> dict[str, Choice]:
    choices, sound = {}, None
    if "audio" in modalities:
        choices["audio"] = _sound(start, setting.within(0.15 if "video" in modalities else 0.95))
        sound = choices["audio"].candidate
    if "video" in modalities:
        choices = {"video": _picture(start, sound, setting.within(0.85 if sound else 1), requested, out)} | choices
    return choices


def adapt(
    start: Encoder,
    modalities: Sequence[str],
    teachers: Mapping[str, Teacher],
    requested: Recipe,
    setting: Setting,
    out: Path,
) -> tuple[Model, Model, dict[str, Any]]:
    """The model to hand over, its start, and the verdict."""
    choices = _choices(start, modalities, requested, setting.within(0.65 if teachers else 1), out)
    sides = {modality: choice.candidate for modality, choice in choices.items()}
    facets = [
        fitted_facet(name, teacher, sides, setting.within(1 / (len(teachers) - place)))
        for place, (name, teacher) in enumerate(teachers.items())
    ]

    pairs = having(setting.items, "video", "audio") if len(sides) == 2 else []
    pairs = in_time(pairs, setting.after(0.7), *(side.outputs for side in sides.values()))
    width = min(_CROSS, *(side.backbone.dim for side in sides.values())) if len(pairs) >= _FEWEST_PAIRS else 0
    model = assembled(requested, start, sides, width, facets)
    if width:
        projections = fits.correlated(sides["video"].embed(pairs), sides["audio"].embed(pairs), width)
        for modality, projection in zip(sides, projections, strict=True):
            projection.into(model.method.get_submodule(f"cross.{modality}"))

    beginning = assembled(requested, start, {modality: as_it_is(start, modality, setting) for modality in sides})
    verdict = judging.verdict_of(choices)
    verdict["summary"] = " ".join([verdict["summary"], *(facet.summary for facet in facets)])
    return model, beginning, verdict
