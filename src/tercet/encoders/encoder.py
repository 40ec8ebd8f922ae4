"""The Encoder: what every command needs of a model, wherever it came from."""

import copy
import dataclasses
import hashlib
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tercet.catalog.items import Item
from tercet.catalog.ranges import Ranges
from tercet.catalog.scanning import scan
from tercet.encoders.labels import Labels, Words
from tercet.encoders.precision import Precision
from tercet.errors import MediaError, TercetError, suggest
from tercet.inference.engine import Engine, Network
from tercet.inference.files import each_item
from tercet.inference.stretches import Windows, held_by, tracks, why_not
from tercet.models.backbone import BACKBONE, Backbone
from tercet.models.folding import folded
from tercet.models.plain import width_of
from tercet.recipes.loading import HERE, read_yaml, validate
from tercet.recipes.settings import Inputs
from tercet.runtime.hardware import pick_device
from tercet.runtime.pool import one_pool
from tercet.runtime.storage import digest

PathLike = str | os.PathLike[str]


def weights_digest(*modules: nn.Module) -> str:
    hashed = hashlib.blake2b(digest_size=12)
    for module in modules:
        for tensor in module.state_dict().values():
            hashed.update(tensor.cpu().numpy().tobytes())
    return hashed.hexdigest()


def inputs_of(name: str, picture: dict[str, Any] | None = None, sound: dict[str, Any] | None = None) -> Inputs:
    """For a model that comes with no augmentation of its own."""
    pipelines = {"light": read_yaml(HERE / "pipelines.yaml")["light"]}
    picture = picture and {"frames": 1, "stride": 5, "augment": ["light"]} | picture
    return validate(Inputs, {"picture": picture, "sound": sound, "pipelines": pipelines}, name)


class Encoder:
    """A source of models fills in the attributes, `inputs` and `load_tower`. Nothing is loaded before it is needed."""

    name: str
    modalities: tuple[str, ...]  # "video", which takes pictures too, and "audio"
    sources: tuple[str | Path, ...] = ()  # what opens it again: one MODEL, or the two of a pair
    starts: tuple[str, ...] = ()  # the downloads that it was adapted from
    spaces: tuple[str, ...] = (BACKBONE,)
    worded: tuple[str, ...] = ()  # the modalities that can be compared with text
    makeshift: tuple[str, ...] = ()  # those that it was not made for, and uses only if asked or if there is no other
    trained_on: frozenset[int] = frozenset()  # files' fingerprints, to spot leaks in testing

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.ranges: Ranges = {}  # of the deep pictures that it was trained on
        self._towers: dict[str, nn.Module] = {}
        self._precisions: dict[str, Precision] = {}
        self._folded: dict[str, tuple[list[int], nn.Module]] = {}

    @staticmethod
    def around(module: nn.Module, size: int = 224, device: str | None = None, **picture: Any) -> Encoder:
        """Of your own module, from normalised [B, 3, T, H, W] to [B, D]. `picture` takes a recipe's picture settings,
        such as `frames`, `fps`, `mean` and `std`. The module is left as it is. By default the encoder works on its
        device, and follows its weights as they train."""
        name, tensors = type(module).__name__, [*module.parameters(), *module.buffers()]
        inputs, where = inputs_of(name, {"size": size} | picture), pick_device(device or _device_of(tensors))
        # A copy, so that eval mode stays out of the user's own loop; but of the very same tensors.
        shared = {id(tensor): tensor for tensor in tensors if device is None}
        encoder = Given(name, inputs, {"video": copy.deepcopy(module, shared)}, where)
        width_of(encoder.backbone(), name, torch.zeros(2, *inputs.input_shape("video"), device=where))
        return encoder

    @cached_property
    def inputs(self) -> Inputs:
        """What it takes, and how that is prepared."""
        raise NotImplementedError

    @cached_property
    def identity(self) -> str:
        """The same for every copy of the model, and for no other."""
        return digest(self.inputs.by_modality, weights_digest(*map(self.tower, self.modalities)))

    @property
    def cache_key(self) -> str:
        """What its outputs are cached by."""
        return self.identity

    @cached_property
    def labels(self) -> Labels | None:
        """Its own classes, if it has any."""
        return None

    def load_tower(self, modality: str) -> nn.Module:
        """The module with all the weights that this modality needs."""
        raise NotImplementedError

    def untrained(self) -> Encoder | None:
        """The same networks with random weights, if they can be built."""
        return None

    def words(self, texts: Sequence[str], modality: str, facet: str | None = None) -> Words:
        example = "hf/laion/clap-htsat-fused" if modality == "audio" else "hf/google/siglip2-base-patch16-224"
        raise TercetError(
            f"{self.name} has no label space or text tower for {modality}, so it cannot read words. Use a model that "
            f"is paired with text, such as {example}, or train one with --facet NAME=DATA."
        )

    def text_source(self, modality: str) -> str | Path | None:
        """The transformers model whose text tower reads words for it, if one does."""
        return None

    def tower(self, modality: str) -> nn.Module:
        if modality not in self._towers:
            self._towers[modality] = self.load_tower(modality).to(self.device).eval()
        return self._towers[modality]

    def backbone(self, modality: str | None = None) -> nn.Module:
        """A plain module in eval mode, from normalised [B, 3, T, H, W] or log-mel [B, 1, mels, frames] to [B, D]."""
        return self.tower(self.pick(modality))

    def folded_backbone(self, modality: str) -> nn.Module:
        """A faster copy, which is made again if the weights have changed."""
        backbone = self.backbone(modality)
        versions = [x._version for x in (*backbone.parameters(), *backbone.buffers()) if not x.is_inference()]
        if modality not in self._folded or self._folded[modality][0] != versions:
            example = torch.rand(1, *self.inputs.input_shape(modality), generator=torch.Generator().manual_seed(0))
            self._folded[modality] = versions, folded(backbone, example.to(self.device))
        return self._folded[modality][1]

    def with_maps(self, modality: str) -> Backbone:
        if not isinstance(backbone := self.backbone(modality), Backbone):
            raise TercetError(f"This needs a backbone's last map, and {self.name} gives only vectors.")
        return backbone

    def encode(self, modality: str, x: Tensor, spaces: Sequence[str]) -> list[Tensor]:
        """Windows in each of these spaces, from one pass."""
        return [self.backbone(modality)(x)]

    def start_digest(self, modalities: Sequence[str]) -> str:
        """What the plan of a run that starts from these backbones knows them by."""
        return weights_digest(*map(self.backbone, modalities))

    def network(self, modality: str, *spaces: str) -> Network:
        """For the engine: from windows to these spaces, side by side."""
        return self.at_best_precision(modality, lambda x: torch.cat(self.encode(modality, x, spaces), 1))

    def at_best_precision(self, modality: str, network: Network) -> Network:
        if modality not in self._precisions:
            self._precisions[modality] = Precision(self.backbone(modality), self.device)
        return self._precisions[modality].applied_to(network)

    def windows(self, modalities: Sequence[str], count: int | None = None) -> Windows:
        """Those that stand for a file."""
        return dataclasses.replace(Windows.of(self.inputs, modalities, count), together=False)

    def pick(self, name: str | None) -> str:
        """Gives "video" or "audio". "image" names the same side as "video", and None the first."""
        modality = "video" if name == "image" else name or self.modalities[0]
        if modality not in self.modalities:
            names = [*self.modalities, *["image"] * ("video" in self.modalities)]
            raise TercetError(f"This model has no '{name}' encoder. {suggest(name, names)}")
        return modality

    def pick_all(self, name: str | None, items: Sequence[Item]) -> list[str]:
        """The one that is named; or all that suit these scanned files."""
        if name not in (None, "both"):
            return [self.pick(name)]
        usual = [modality for modality in self.modalities if modality not in self.makeshift]
        return usual if name is None and set(usual) & set(held_by(items)) else list(self.modalities)

    @one_pool()
    def embed(
        self,
        paths: PathLike | Iterable[PathLike],
        modality: str | None = None,
        space: str = BACKBONE,
        windows: int | None = None,
        workers: int | None = None,
    ) -> Tensor:
        """One row per file, on the CPU: the mean over evenly spaced windows, by default as many as suit the model.

        With no `modality`, files are embedded by their picture; by their sound if none has one.
        """
        listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        if space not in self.spaces:
            raise TercetError(f"This model has no space '{space}'. {suggest(space, self.spaces)}")
        if not listed:
            raise TercetError("Give at least one file.")
        if windows is not None and windows < 1:
            raise TercetError("`windows` must be at least 1.")

        items = scan(Path(), [Item(os.fspath(path)) for path in listed], workers, remember=False, ranges=self.ranges)
        if modality is None and "audio" in self.modalities and "video" not in held_by(items):
            modality = "audio"
        return self.embed_items(items, self.pick(modality), space, windows, workers)

    def embed_items(
        self, items: Sequence[Item], modality: str, space: str, windows: int | None = None, workers: int | None = None
    ) -> Tensor:
        """The same, for scanned items."""
        for item in items:
            if not tracks(item, [modality]):
                raise MediaError(f"Cannot embed {item.path}: {why_not(item, [modality])}.")
        engine, rows = Engine(self.windows([modality], windows), Path(), self.device, workers), []
        for item, outputs in each_item(engine, {space: (modality, self.network(modality, space))}, items):
            if isinstance(outputs, str):
                raise MediaError(f"Cannot embed {item.path}: {outputs}.")
            rows.append(outputs[space].mean(0).numpy().copy())  # small tensors would pin freed batches' memory
        return torch.from_numpy(np.stack(rows))


def _device_of(tensors: Sequence[Tensor]) -> torch.device | None:
    return tensors[0].device if tensors else None


class Given(Encoder):
    """Of modules that exist already."""

    def __init__(self, name: str, inputs: Inputs, backbones: dict[str, nn.Module], device: torch.device) -> None:
        super().__init__(device)
        self.name, self.inputs, self.modalities, self._backbones = name, inputs, tuple(backbones), backbones

    def load_tower(self, modality: str) -> nn.Module:
        return self._backbones[modality]

    @property
    @torch.no_grad()
    def cache_key(self) -> str:
        """The same weights may be used by other code, which its answer to a fixed input gives away."""
        answers = []
        for modality in self.modalities:
            x = torch.randn(2, *self.inputs.input_shape(modality), generator=torch.Generator().manual_seed(0))
            answers.append(self.backbone(modality)(x.to(self.device)).tolist())
        return digest(self.identity, answers)
