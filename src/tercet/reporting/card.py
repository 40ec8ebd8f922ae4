"""A model card. It is made for sharing, so it names no file or folder."""

from typing import Any

from tercet import __version__
from tercet.recipes.loading import to_yaml
from tercet.reporting.pages import TEMPLATES
from tercet.runs.folder import RunFolder
from tercet.runs.model_file import Model
from tercet.runs.privacy import without_paths
from tercet.runtime.storage import markdown_text


def model_card(model: Model, run: RunFolder | None, form: str, encoders: dict[str, Any]) -> str:
    plan = run.read_plan() if run else None
    result, recipe = (run.read_result(plan) if run and plan else None) or {}, without_paths(model.recipe)
    datasets = []
    for name in plan.roots if plan else ():
        assert plan is not None
        items = [item for item in (*plan.items, *plan.for_teachers) if item.facet == name]
        minutes = sum(min(item.end, item.info.duration) - item.start for item in items) / 60
        datasets.append({"facet": name, "files": len({item.path for item in items}), "minutes": minutes})
    return TEMPLATES.get_template("card.md").render(
        text=markdown_text,
        version=__version__,
        recipe=recipe,
        yaml=to_yaml(recipe).replace("\n", "\n    "),
        form=form,
        encoders=encoders,
        datasets=datasets,
        verdict=result.get("verdict"),
        evaluations=run.evaluations() if run else [],
    )
