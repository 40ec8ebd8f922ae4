"""A model card. It is made for sharing, so it names no file or folder."""

from typing import Any

from tercet import __version__
from tercet.encoders.auto import licence_of
from tercet.encoders.encoder import Encoder
from tercet.recipes.loading import to_yaml
from tercet.reporting.pages import TEMPLATES
from tercet.runs.encoder import TrainedEncoder
from tercet.runs.folder import RunFolder, folder_of
from tercet.runs.privacy import LOCAL, without_paths
from tercet.runtime.storage import markdown_text


def _datasets(run: RunFolder | None) -> list[dict[str, Any]]:
    if run is None or (plan := run.read_plan()) is None:
        return []
    datasets = []
    for name in plan.roots:
        items = [item for item in (*plan.items, *plan.for_teachers) if item.facet == name]
        minutes = sum(min(item.end, item.info.duration) - item.start for item in items) / 60
        datasets.append({"facet": name, "files": len({item.path for item in items}), "minutes": minutes})
    return datasets


def model_card(encoder: Encoder, form: str, encoders: dict[str, Any]) -> str:
    recipe = without_paths(encoder.model.recipe) if isinstance(encoder, TrainedEncoder) else None
    run = folder_of(encoder)
    result = run.read_result(plan) if run and (plan := run.read_plan()) else None
    return TEMPLATES.get_template("card.md").render(
        text=markdown_text,
        version=__version__,
        origin=" and ".join(source if isinstance(source, str) else LOCAL for source in encoder.sources) or LOCAL,
        starts={name: licence_of(name) for name in getattr(recipe and recipe.method, "starts", ())},
        inputs=encoder.inputs,
        recipe=recipe,
        yaml=recipe and to_yaml(recipe).replace("\n", "\n    "),
        form=form,
        encoders=encoders,
        datasets=_datasets(run),
        verdict=(result or {}).get("verdict"),
        evaluations=run.evaluations() if run else [],
    )
