"""Fast AutoAugment's search (Lim et al., 2019): policies under which pictures still look real to a classifier.

For each fold, a classifier learns from part of the pictures without any policy. Bayesian optimisation then looks for
five sub-policies that keep its loss low on the rest, which matches the augmented density to the plain one.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from tercet.augment.pictures import PicturePipeline
from tercet.catalog.items import Item
from tercet.catalog.splits import apart, held_out
from tercet.errors import TercetError, needing
from tercet.evaluation.calibration import some
from tercet.inference.engine import Engine
from tercet.inference.files import whole_items
from tercet.inference.stretches import Windows
from tercet.loading.metadata import targets_of
from tercet.methods.supervised import Supervised
from tercet.recipes.policy import Name, SubPolicy
from tercet.recipes.settings import Recipe
from tercet.recipes.steps import FastAutoAugment
from tercet.runs.model_file import Model
from tercet.runtime.console import progress, say
from tercet.train.downstream import train_classifier

_SUB_POLICIES = 5
_PICTURES = 256  # that each candidate is tried on


def search(
    recipe: Recipe,
    root: Path,
    items: Sequence[Item],
    folds: int,
    trials: int,
    keep: int,
    device: torch.device,
    workers: int | None,
) -> tuple[list[SubPolicy], list[dict[str, float]]]:
    """The sub-policies of each fold's `keep` best candidates, and each fold's losses."""
    with needing("Optuna", "policy"):
        import optuna
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    policy, losses = [], []
    for fold in range(folds):
        plain, held = apart(items, held_out(items, 0.2, recipe.seed + fold))
        if not held:
            raise TercetError("There are too few pictures to hold any out for the search.")
        say(f"Fold {fold + 1} of {folds}.")
        classifier = train_classifier(None, recipe, root, plain, None, device, workers)
        judge = Judge(classifier, root, some(held, _PICTURES), device)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=recipe.seed + fold))
        tried = []
        with progress("Searching", trials) as bar:
            for _ in range(trials):
                trial = study.ask()
                candidate = list(_propose(trial))
                study.tell(trial, loss := judge.loss(candidate))
                tried.append((loss, candidate))
                bar.advance()
        best = sorted(tried)[:keep]
        policy += [sub_policy for _, candidate in best for sub_policy in candidate]
        nothing: SubPolicy = (("Flip", 0, 0), ("Flip", 0, 0))
        kept, every = (float(np.mean([loss for loss, _ in part])) for part in (best, tried))
        losses.append({"unaugmented": judge.loss([nothing]), "kept": kept, "tried": every})
    return policy, losses


def _propose(trial: Any) -> Iterator[SubPolicy]:
    def step(key: str) -> tuple[Name, float, float]:
        chance, level = (round(trial.suggest_float(f"{key} {part}", 0, 1), 3) for part in ("chance", "level"))
        return trial.suggest_categorical(key, get_args(Name)), chance, level

    return ((step(f"{number}a"), step(f"{number}b")) for number in range(_SUB_POLICIES))


class Judge:
    def __init__(self, model: Model, root: Path, items: Sequence[Item], device: torch.device) -> None:
        assert isinstance(model.method, Supervised)
        self._recipe, self._method, self._device = model.recipe, model.method.to(device).eval(), device
        engine = Engine(Windows.of(model.recipe, ["video"], 1), root, device, 0)
        jobs = engine.decoded(whole_items(engine.plan, items))
        read = {stretch.item: clips for job in jobs for stretch, clips in job if not isinstance(clips, str)}
        self._clips = torch.from_numpy(np.concatenate(list(read.values()))).to(device)
        self._targets = targets_of(list(read), getattr(model.recipe.method, "labels", ())).to(device)

    @torch.no_grad()
    def loss(self, candidate: list[SubPolicy]) -> float:
        """Each picture counts with its best sub-policy. On the mean, doing nothing would win."""
        assert self._recipe.picture is not None
        losses: list[Tensor] = []
        for number, sub_policy in enumerate(candidate):
            pipeline = PicturePipeline(
                self._recipe.picture, {"try": FastAutoAugment(policy=(sub_policy,))}, self._device
            )
            parts = pipeline(self._clips, np.random.default_rng(number)).split(64)  # the same luck for every candidate
            logits = torch.cat([self._method.logits("video", part) for part in parts])
            losses.append(-(logits.log_softmax(1) * self._targets).sum(1))
        return float(torch.stack(losses).amin(0).mean())
