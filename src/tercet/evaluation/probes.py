"""Keeping an SVM or a logistic regression as a model, for `tercet tag`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from tercet.catalog.items import fingerprints_of
from tercet.catalog.ranges import ranges_of
from tercet.encoders.encoder import Encoder
from tercet.errors import TercetError
from tercet.evaluation.control import TRAINED
from tercet.evaluation.features import FeatureStore
from tercet.evaluation.trained import classifier_recipe
from tercet.methods import build_method
from tercet.runs.folder import Plan, RunFolder
from tercet.runs.model_file import Model, save_model
from tercet.runtime import ranks
from tercet.runtime.outputs import Output, place_of


@torch.no_grad()
def save_probe(store: FeatureStore, places: list[int], weight: Tensor, bias: Tensor, out: Path) -> None:
    """`weight` [D, classes] and `bias` [classes] apply to the plain features, and were fitted on `places`."""
    items, start = store.task.pick(places), store.encoders[TRAINED]
    recipe = classifier_recipe(store, TRAINED, True, 0.0, items)
    facts = {"standardise": False, "dropout": 0.0, "averages": "logits"}
    recipe = recipe.model_copy(update={"name": "probe", "method": recipe.method.model_copy(update=facts)})
    model = Model(recipe, build_method(recipe), start.trained_on | fingerprints_of(items))
    model.ranges = ranges_of(items)
    columns, first = [store.task.classes.index(label) for label in recipe.method.label_sets["class"]], 0
    for modality in recipe.modalities:
        model.method.backbone(modality).load_state_dict(start.backbone(modality).state_dict())
        layer = model.method.get_submodule(f"classifiers.{modality}.2")
        assert isinstance(layer, nn.Linear)
        layer.weight.copy_(weight[first : (first := first + layer.in_features), columns].T)
        layer.bias.copy_(bias[columns] / len(recipe.modalities))
    with probe_folder(out, start, store.task.root) as (run, output):
        run.write_plan(Plan(recipe, recipe, {"": store.task.root}, items))
        ranks.first(lambda: _write(model, output))
        run.write_result({"steps": recipe.train.steps})


def _write(model: Model, output: Output) -> None:
    with output.writing() as scratch:
        save_model(scratch, model)


@contextmanager
def probe_folder(out: Path, encoder: Encoder, root: Path) -> Iterator[tuple[RunFolder, Output]]:
    """An earlier probe of the same model and data may be replaced, as one is after labelling more files."""
    run = RunFolder(out)
    with run.claimed():
        if (plan := run.read_plan()) and plan.recipe.name != "probe":
            raise TercetError(f"{run.path} already holds a run. Give --out a new folder.")
        job = [place_of(source, run.model) for source in (*encoder.sources, root)]
        yield run, ranks.first(Output(run.model, "probe", job).checked)
