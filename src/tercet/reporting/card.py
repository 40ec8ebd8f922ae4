"""A model card. It names datasets by their folders alone, and no file or path."""

import re
from pathlib import Path
from typing import Any

from tercet import __version__
from tercet.media.writing import MARK as MARK
from tercet.recipes.loading import to_yaml
from tercet.recipes.methods import Faceted
from tercet.recipes.settings import Recipe
from tercet.reporting.pages import TEMPLATES
from tercet.runs.folder import RunFolder
from tercet.runs.model_file import Model
from tercet.runtime.storage import markdown_text


def _without_paths(recipe: Recipe) -> Recipe:
    def short(name: str) -> str:
        return name if re.fullmatch(r"[\w-]+/[\w.-]+", name) else Path(name).name

    method = recipe.method
    if isinstance(method, Faceted):
        method = method.model_copy(
            update={"language": method.language.model_copy(update={"model": short(method.language.model)})}
        )
    return recipe.model_copy(update={"init": recipe.init and short(recipe.init), "method": method})


def model_card(model: Model, run: RunFolder | None, form: str, encoders: dict[str, Any]) -> str:
    plan = run.read_plan() if run else None
    result, recipe = (run.read_result(plan) if run and plan else None) or {}, _without_paths(model.recipe)
    datasets = []
    for name, root in plan.roots.items() if plan else ():
        assert plan is not None
        items = [item for item in (*plan.items, *plan.for_teachers) if item.facet == name]
        minutes = sum(min(item.end, item.info.duration) - item.start for item in items) / 60
        datasets.append(
            {"name": root.name, "facet": name, "files": len({item.path for item in items}), "minutes": minutes}
        )
    return TEMPLATES.get_template("card.md").render(
        text=markdown_text,
        mark=MARK,
        version=__version__,
        recipe=recipe,
        yaml=to_yaml(recipe).replace("\n", "\n    "),
        form=form,
        encoders=encoders,
        datasets=datasets,
        verdict=result.get("verdict"),
        evaluations=run.evaluations() if run else [],
    )
