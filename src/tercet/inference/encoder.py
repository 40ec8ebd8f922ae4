"""A trained model, ready for use."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from tercet.data.items import Item
from tercet.data.scanning import scan
from tercet.errors import MediaError, TercetError, suggest
from tercet.inference.streaming import stream
from tercet.inference.stretches import WINDOWS, stretches, tracks, why_not
from tercet.methods.base import BACKBONE
from tercet.recipes.settings import Recipe
from tercet.runs.model_file import Model, load_model
from tercet.runtime.console import progress
from tercet.runtime.hardware import pick_device
from tercet.runtime.pool import one_pool

PathLike = str | os.PathLike[str]
Networks = Mapping[str, Callable[[Tensor], Tensor]]


def pick_modality(recipe: Recipe, name: str | None) -> str:
    """Gives "video" or "audio". "image" names the same encoder as "video", and None the recipe's first."""
    modality = "video" if name == "image" else name or recipe.modalities[0]
    if modality not in recipe.modalities:
        names = [*recipe.modalities, *["image"] * (recipe.picture is not None)]
        raise TercetError(f"This model has no '{name}' encoder. {suggest(name, names)}")
    return modality


def over_files(
    recipe: Recipe,
    networks: Networks,
    root: Path,
    items: Sequence[Item],
    windows: int,
    device: torch.device,
    workers: int | None,
) -> Iterator[tuple[Item, dict[str, Tensor] | str]]:
    """Each scanned item, with the outputs [windows, D] for those of the modalities that it has; or why it has none."""
    if windows < 1:
        raise TercetError("`windows` must be at least 1.")
    wanted = (each for item in items for each in stretches(recipe, item, tracks(item, networks), None, windows))
    outputs = stream(recipe, networks, root, wanted, device, workers)
    with progress("Embedding", len(items)) as bar:
        for item in items:
            mine = {stretch.modality: out for stretch, out in itertools.islice(outputs, len(tracks(item, networks)))}
            read = {modality: out for modality, out in mine.items() if isinstance(out, Tensor)}
            causes = [out for out in mine.values() if isinstance(out, str)]
            bar.advance()
            yield item, causes[0] if causes else read or why_not(item, networks)
    next(outputs, None)  # the ranks meet once more, to see that none has anything left


class Encoder:
    def __init__(self, model: Model, device: torch.device) -> None:
        self.recipe, self.device = model.recipe, device
        self._ranges = model.ranges
        self._method = model.method.to(device).eval()

    @property
    def modalities(self) -> tuple[str, ...]:
        return self.recipe.modalities

    @property
    def spaces(self) -> tuple[str, ...]:
        return (BACKBONE, *self._method.spaces())

    def backbone(self, modality: str | None = None) -> nn.Module:
        """A plain module in eval mode, from normalised [B, 3, T, H, W] or log-mel [B, 1, mels, frames] to [B, D]."""
        return self._method.backbone(pick_modality(self.recipe, modality))

    @one_pool()
    def embed(
        self,
        paths: PathLike | Iterable[PathLike],
        modality: str | None = None,
        space: str = BACKBONE,
        windows: int = WINDOWS,
        workers: int | None = None,
    ) -> Tensor:
        """One row per file, on the CPU: the mean over evenly spaced windows. A short file is looped.

        With no `modality`, files are embedded by their picture; by their sound if none has one.
        """
        if space not in self.spaces:
            raise TercetError(f"This model has no space '{space}'. {suggest(space, self.spaces)}")
        listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        if not listed:
            raise TercetError("Give at least one file.")
        items = scan(Path(), [Item(os.fspath(path)) for path in listed], workers, remember=False, ranges=self._ranges)
        if modality is None and "audio" in self.modalities and not any(item.info.width for item in items):
            modality = "audio"
        name, rows = pick_modality(self.recipe, modality), []
        for item in (item for item in items if not tracks(item, [name])):
            raise MediaError(f"Cannot embed {item.path}: {why_not(item, [name])}.")
        networks = {name: lambda x: self._method.encode(name, x, [space])[0]}
        for item, outputs in over_files(self.recipe, networks, Path(), items, windows, self.device, workers):
            if isinstance(outputs, str):
                raise MediaError(f"Cannot embed {item.path}: {outputs}.")
            rows.append(outputs[name].mean(0))
        return torch.stack(rows)


def load(run: PathLike, device: str | None = None) -> Encoder:
    """Open a run folder, or its model file alone."""
    return Encoder(load_model(run), pick_device(device))
