"""Keeping an SVM or a logistic regression as a model, for `tercet tag`."""

from pathlib import Path

import torch
from torch import Tensor, nn

from tercet import ranks
from tercet.errors import TercetError
from tercet.evaluation.bench import TRAINED, Bench
from tercet.evaluation.trained import classifier_recipe
from tercet.methods import build_method
from tercet.recipes.loading import to_yaml
from tercet.runs.folder import RunFolder
from tercet.runs.model_file import Model
from tercet.storage import write_text


@torch.no_grad()
def save_probe(bench: Bench, places: list[int], weight: Tensor, bias: Tensor, out: Path) -> None:
    """`weight` [D, classes] and `bias` [classes] apply to the plain features, and were fitted on `places`."""
    items, start = bench.task.pick(places), bench.models[TRAINED]
    recipe = classifier_recipe(bench, TRAINED, True, 0.0, items)
    facts = {"standardise": False, "dropout": 0.0, "averages": "logits"}
    recipe = recipe.model_copy(update={"name": "probe", "method": recipe.method.model_copy(update=facts)})
    model = Model(recipe, build_method(recipe), start.trained_on.union(item.fingerprint for item in items))
    columns, first = [bench.task.classes.index(label) for label in recipe.method.label_sets["class"]], 0
    for modality in recipe.modalities:
        model.method.backbone(modality).load_state_dict(start.method.backbone(modality).state_dict())
        layer = model.method.get_submodule(f"classifiers.{modality}.2")
        assert isinstance(layer, nn.Linear)
        layer.weight.copy_(weight[first : (first := first + layer.in_features), columns].T)
        layer.bias.copy_(bias[columns] / len(recipe.modalities))
    run = RunFolder(out)
    with run.claimed():
        if run.read_plan():
            raise TercetError(f"{run.path} already holds a run. Give --out a new folder.")
        run.save_model(model)
        ranks.first(lambda: write_text(run.path / "recipe.yaml", to_yaml(recipe)))
