"""A trained model, ready for use."""

import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from tercet.data.corpus import Corpus
from tercet.data.items import Item
from tercet.data.scanning import scan
from tercet.data.views import Windows
from tercet.errors import MediaError, TercetError, suggest
from tercet.hardware import pick_device
from tercet.inference.features import extract
from tercet.methods.supervised import Supervised
from tercet.parallel import cores
from tercet.recipes.settings import Recipe
from tercet.runs.model_file import Model, load_model

PathLike = str | os.PathLike[str]


def pick_modality(recipe: Recipe, name: str | None) -> str:
    """Gives "video" or "audio". "image" names the same encoder as "video", and None the recipe's first."""
    modality = "video" if name == "image" else name or recipe.modalities[0]
    if modality not in recipe.modalities:
        names = [*recipe.modalities, *["image"] * (recipe.picture is not None)]
        raise TercetError(f"This model has no '{name}' encoder. {suggest(name, names)}")
    return modality


class Encoder:
    def __init__(self, model: Model, device: torch.device) -> None:
        self.recipe, self.device = model.recipe, device
        self._method = model.method.to(device).eval()

    @property
    def modalities(self) -> tuple[str, ...]:
        return self.recipe.modalities

    @property
    def spaces(self) -> tuple[str, ...]:
        return ("backbone", *self._method.spaces())

    def backbone(self, modality: str | None = None) -> nn.Module:
        """A plain module in eval mode, from normalised [B, 3, T, H, W] or log-mel [B, 1, mels, frames] to [B, D]."""
        return self._method.backbone(pick_modality(self.recipe, modality))

    def embed(
        self,
        paths: PathLike | Iterable[PathLike],
        modality: str | None = None,
        space: str = "backbone",
        windows: int = 10,
        workers: int | None = None,
    ) -> Tensor:
        """One row per file, on the CPU: the mean over evenly spaced windows. A short file is looped.

        With no `modality`, files are embedded by their picture; by their sound if none has one.
        """
        if space not in self.spaces:
            raise TercetError(f"This model has no space '{space}'. {suggest(space, self.spaces)}")
        items = _scanned(paths, workers)
        if modality is None and "audio" in self.modalities and not any(item.info.width for item in items):
            modality = "audio"
        name = pick_modality(self.recipe, modality)

        def network(x: Tensor) -> Tensor:
            features: Tensor = self._method.backbone(name)(x)
            return features if space == "backbone" else self._method.project(name, space, features)

        return self._run({name: network}, items, windows, workers)[name].mean(1)

    @property
    def labels(self) -> tuple[str, ...]:
        """A classifier's classes; none for other models."""
        return self.recipe.method.labels if self.recipe.method.kind == "supervised" else ()

    def predict(
        self, paths: PathLike | Iterable[PathLike], windows: int = 10, workers: int | None = None
    ) -> list[dict[str, float]]:
        """For each file, every class with its probability, best first."""
        if not isinstance(method := self._method, Supervised):
            raise TercetError(
                "This model has no classes. Make one with `tercet evaluate --protocol finetune --out RUN`."
            )
        networks = {name: partial(method.logits, name) for name in self.modalities}
        logits = self._run(networks, _scanned(paths, workers), windows, workers)
        rows = method.probabilities(list(logits.values())).tolist()
        return [dict(sorted(zip(self.labels, row, strict=True), key=lambda pair: -pair[1])) for row in rows]

    def _run(
        self, networks: Mapping[str, Callable[[Tensor], Tensor]], items: list[Item], windows: int, workers: int | None
    ) -> dict[str, Tensor]:
        if windows < 1:
            raise TercetError("`windows` must be at least 1.")
        for item, modality in itertools.product(items, networks):
            if item.info.status == "unreadable":
                raise MediaError(f"Cannot embed {item.path}: {item.info.cause}.")
            if not (item.info.width if modality == "video" else item.info.has_track):
                raise MediaError(
                    f"Cannot embed {item.path}: it has no {'picture' if modality == 'video' else 'sound'}."
                )
        plan = Windows.of(self.recipe, list(networks), 1 if all(item.info.still for item in items) else windows)
        features = extract(
            {modality: (modality, network) for modality, network in networks.items()},
            Corpus(Path(), [item._replace(end=item.info.duration) for item in items]),
            plan,
            self.device,
            cores() if workers is None else workers,
        )
        for path, cause in features.failures:
            raise MediaError(f"Cannot embed {path}: {cause}.")
        return features.rows


def _scanned(paths: PathLike | Iterable[PathLike], workers: int | None) -> list[Item]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not listed:
        raise TercetError("Give at least one file.")
    return scan(Path(), [Item(os.fspath(path)) for path in listed], workers, remember=False)


def load(run: PathLike, device: str | None = None) -> Encoder:
    """Open a run folder, or its model file alone."""
    return Encoder(load_model(run), pick_device(device))
