"""`--facet` and `--teacher`: several labelled datasets as one run's footage, and the teachers that join them."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import partial

import torch

from tercet.api.arguments import Named, name_of_model
from tercet.catalog.inputs import mostly_stills
from tercet.catalog.items import Catalog, Item, Items
from tercet.encoders.encoder import Encoder, weights_digest
from tercet.errors import TercetError, suggest
from tercet.models.language import pooled_width
from tercet.recipes.loading import validate
from tercet.recipes.methods import Facet, Faceted, Mufi
from tercet.recipes.settings import Recipe
from tercet.runs.encoder import TrainedEncoder
from tercet.runs.folder import Plan
from tercet.runs.model_file import Model
from tercet.runs.opening import open_encoder
from tercet.runs.starting import starting_model
from tercet.runtime.console import say
from tercet.train.downstream import train_classifier
from tercet.train.teachers import Teacher, teacher_of

_TRAINED = "trained"


def named(pairs: Named, option: str, what: str, unnamed: str = "") -> dict[str, str]:
    """`["action=clips"]` or `{"action": "clips"}` as the latter. A value with no name is called `unnamed`."""
    listed = [name_of_model(pairs)] if isinstance(pairs, str | os.PathLike | Encoder) else pairs
    texts = (
        [f"{name}={name_of_model(value)}" for name, value in listed.items()] if isinstance(listed, Mapping) else listed
    )
    found: dict[str, str] = {}
    for text in map(name_of_model, texts):
        text = f"{unnamed}={text}" if unnamed and "=" not in text else text
        if not (match := re.fullmatch(r"\s*([\w-]+)\s*=\s*(.*\S)\s*", text)):
            raise TercetError(f"Cannot read {option} '{text}'. Write NAME={what}, with a name of letters and digits.")
        if (name := match[1].lower()) in found:
            raise TercetError(f"{option} {name} is given twice. Give each a name of its own.")
        found[name] = match[2]
    return found


def chosen_facets(recipe: Recipe, catalogs: dict[str, Catalog], teachers: Mapping[str, str]) -> dict[str, Catalog]:
    """The datasets that the recipe trains on, with DATA under the empty name. Refuses what cannot work."""
    method, names = recipe.method, [name for name in catalogs if name]
    if not isinstance(method, Faceted):
        if names or teachers:
            raise TercetError(f"The recipe {recipe.name} takes no --facet or --teacher. Use --recipe mufi or tercet.")
        return catalogs
    for name in (*method.no_flip, *method.clips):
        if name not in names:
            raise TercetError(
                f"The recipe has settings for a facet '{name}', which no --facet gives. {suggest(name, names)}"
            )
    if isinstance(method, Mufi):
        if "" in catalogs:
            raise TercetError("MUFI trains on facets alone. Give each labelled dataset as --facet NAME=DATA.")
        if method.only:
            if method.only > len(names):
                raise TercetError(f"method.only is {method.only}, but there are only {len(names)} facets.")
            return {names[method.only - 1]: catalogs[names[method.only - 1]]}
    return catalogs


def with_motion(catalogs: Mapping[str, Catalog]) -> dict[str, Catalog]:
    """Less the facets of pictures, if there are videos beside them."""
    moving = {name: catalog for name, catalog in catalogs.items() if not mostly_stills(catalog.items)}
    return {name: each for name, each in catalogs.items() if not name or name in moving} if moving else dict(catalogs)


def is_for_teaching(name: str, catalog: Catalog, recipe: Recipe) -> bool:
    """Pictures never enter a video network. They train a teacher, which looks at the videos' frames."""
    return bool(name) and not recipe.takes_stills and mostly_stills(catalog.items)


def open_teachers(
    recipe: Recipe, names: Mapping[str, str], catalogs: Mapping[str, Catalog], device: torch.device
) -> dict[str, Teacher]:
    """Those of the given teachers that the recipe listens to."""
    method = recipe.method
    if (
        not isinstance(method, Faceted)
        or method.teachers == "none"
        or (isinstance(method, Mufi) and not method.has_words)
    ):
        return {}
    teachers = {}
    for facet, name in names.items():
        words = {label for item in catalogs[facet].items for label in item.labels} if facet in catalogs else ()
        teachers[facet] = teacher_of(open_encoder(name, device, lambda: ["video"]), facet, sorted(words))
    return {facet: each for facet, each in teachers.items() if method.teachers == "all" or each.picture.frames > 1}


def with_facets(
    recipe: Recipe,
    catalogs: Mapping[str, Catalog],
    items: Sequence[Item],
    pictures: Sequence[Item],
    teachers: Mapping[str, Teacher],
) -> Recipe:
    """The recipe, told its facets' labels. `pictures` are the items that only train teachers."""
    method = recipe.method
    if not isinstance(method, Faceted):
        return recipe
    labels: dict[str, set[str]] = {name: set() for name in catalogs if name}
    visible: dict[str, set[str]] = {name: set() for name in labels}
    everything = Items.joined([items, pictures])
    for item in everything[everything.columns["facet"].where()]:
        labels[item.facet].update(item.labels)
        visible[item.facet].update(item.labels if item.info.width else ())
    groups, facets = Items.of(items).columns["facet"].distinct(), {}
    listening = method.teachers != "none" and getattr(method, "intra", "distance") in ("contrastive", "distance")
    for name in labels | dict.fromkeys(teachers):
        teacher = teachers.get(name)
        if name in labels and len(labels[name]) < 2:
            raise TercetError(
                f"A facet needs two classes or more, and the training files of {name} have {len(labels[name])}."
            )
        wanted = listening and bool(groups - {name} and (name in groups or method.teachers == "all") and recipe.picture)
        wanted = wanted and (
            teacher is not None or len(visible[name]) > 1
        )  # a facet of sounds has nothing to teach from
        if teacher and not wanted:
            say(f"The {name} teacher goes unused: a teacher teaches only the pictures of other datasets than its own.")
        if name in groups or wanted:
            # Something-Something's labels tell left from right.
            fixed = name in method.no_flip or (name in catalogs and catalogs[name].layout.startswith("Something"))
            facets[name] = Facet(
                labels=tuple(sorted(labels.get(name, set()).union(teacher.labels if teacher and wanted else ()))),
                videos=name in groups,
                flip=not fixed,
                teacher="" if not wanted else teacher.digest if teacher else _TRAINED,
            )
    method = method.model_copy(update={"facets": facets})
    if method.has_words:
        language = method.language.model_copy(update={"width": pooled_width(method.language.model)})
        method = method.model_copy(update={"language": language})
    for name, facet in facets.items():
        source = {"": "", _TRAINED: ", and a teacher trained for it"}.get(facet.teacher, ", and the given teacher")
        say(f"Facet {name}: {len(facet.labels)} labels, {sum(item.facet == name for item in items)} files{source}.")
    cycles = len(groups) if getattr(method, "in_sequence", False) else recipe.optimiser.cycles
    return recipe.model_copy(
        update={"method": method, "optimiser": recipe.optimiser.model_copy(update={"cycles": cycles})}
    )


def steps_beside_teachers(recipe: Recipe, items: Sequence[Item]) -> int:
    """The run's share of the steps that its time allows. The rest trains its teachers, and stores their outputs."""
    method, steps, batch = recipe.method, recipe.train.steps or 1, recipe.train.batch_size or 1
    if not isinstance(method, Faceted):
        return steps
    teachers = {name: facet.teacher for name, facet in method.facets.items() if facet.teacher}
    windows = method.teacher_windows * sum(item.facet != name for item in items for name in teachers)
    storing = windows / batch / 3  # a forward pass is a third of a step
    training = list(teachers.values()).count(_TRAINED) / len({item.facet for item in items})
    return max(round(max(steps - storing, steps / 4) / (1 + training)), 1)


def check_teachers(recipe: Recipe, given: Mapping[str, Teacher]) -> None:
    """Before a run goes on."""
    for name, facet in getattr(recipe.method, "facets", {}).items():
        if facet.teacher not in ("", _TRAINED) and name in given and given[name].digest != facet.teacher:
            raise TercetError(f"The {name} teacher has changed since this run began. Give --out a new folder.")


def all_teachers(
    plan: Plan, start: Model, given: Mapping[str, Teacher], device: torch.device, workers: int | None
) -> dict[str, Teacher]:
    """Those that were given, and those that have to be trained first, which the cache keeps."""
    teachers = {}
    for name, facet in getattr(plan.recipe.method, "facets", {}).items():
        if facet.teacher == _TRAINED:
            items = [item for item in (*plan.items, *plan.for_teachers) if item.facet == name and item.info.width]
            recipe = _teacher_recipe(plan, name, items[0].info.still, weights_digest(start.method.backbone("video")))
            same = recipe.picture and plan.recipe.picture and recipe.picture.backbone == plan.recipe.picture.backbone
            first = partial(_teachers_start, start if same else None, recipe)
            model = train_classifier(first, recipe, plan.roots[name], items, None, device, workers)
            teachers[name] = teacher_of(TrainedEncoder(model, device), name)
        elif facet.teacher:
            teachers[name] = given[name]
    return teachers


def _teachers_start(shared: Model | None, recipe: Recipe) -> Encoder:
    return TrainedEncoder(shared or starting_model(recipe), torch.device("cpu"))


def _teacher_recipe(plan: Plan, name: str, stills: bool, start: str) -> Recipe:
    """The single-facet baseline on the run's own backbone. It sees as many of its facet's clips as the run does."""
    recipe, tree = plan.recipe, plan.recipe.model_dump()
    assert recipe.picture is not None and isinstance(recipe.method, Faceted)
    facet = recipe.method.facets[name].model_copy(update={"teacher": "", "videos": True})
    picture = tree["picture"] | {"local": None, "augment": recipe.picture.augment[:1]}
    if stills and recipe.init in (None, "imagenet"):
        picture |= {"frames": 1, "backbone": recipe.picture.backbone.replace("lgd/", "timm/")}
    steps = -(-(plan.teacher_steps or 1) // len({item.facet for item in plan.items}))
    tree |= {
        "name": f"the {name} teacher ({start[:8]})",  # which the cache knows it by, with its starting weights
        "method": Mufi(intra="classifier", facets={name: facet}),
        "picture": picture,
        "sound": None,
        "train": recipe.train.model_copy(update={"steps": steps, "minutes": None, "epochs": None, "compile": False}),
    }
    return validate(Recipe, tree, f"the {name} teacher's recipe")
