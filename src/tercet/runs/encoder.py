"""What Tercet trained, as an Encoder."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.catalog.names import readable
from tercet.encoders.encoder import Encoder, weights_digest
from tercet.encoders.from_transformers import TransformersEncoder
from tercet.encoders.labels import Labels, Words
from tercet.errors import TercetError, suggest
from tercet.inference.engine import Network
from tercet.inference.stretches import Windows
from tercet.methods import build_method
from tercet.methods.supervised import Supervised
from tercet.models.backbone import BACKBONE
from tercet.models.blend import Blend
from tercet.models.language import pool_texts
from tercet.recipes.methods import Faceted
from tercet.runs import model_file
from tercet.runs.model_file import Model
from tercet.runs.privacy import LANGUAGE_FOLDER, LOCAL, source_of


class TrainedEncoder(Encoder):
    def __init__(self, model: Model, device: torch.device) -> None:
        super().__init__(device)
        self.model, self._method = model, model.method.to(device).eval()
        self.name, self.inputs, self.modalities = "This model", model.recipe, model.recipe.modalities
        self.spaces = (BACKBONE, *model.method.spaces())
        self.worded = self.modalities if getattr(model.recipe.method, "facet_spaces", ()) else ()
        self._text: dict[str, str] = getattr(model.recipe.method, "text", {})
        self.worded = self.worded or tuple(self._text)
        self.starts = getattr(model.recipe.method, "starts", ())
        self.trained_on, self.ranges = model.trained_on, model.ranges

    @classmethod
    def stored_at(cls, place: Path, device: torch.device) -> TrainedEncoder:
        """`place` is a run's folder, or a model file."""
        stored = model_file.read(place)
        encoder = cls(model_file.unpack(stored), device)
        encoder.name, encoder.sources, encoder.identity = place.name, (stored.path,), stored.identity
        return encoder

    @cached_property
    def labels(self) -> Labels | None:
        method = self._method
        if not (sets := self.model.recipe.method.label_sets):
            return None
        labels = Labels(sets, method.logits, method, temperatures=self.model.temperatures)
        if not isinstance(method, Supervised):
            return labels
        return dataclasses.replace(labels, fuse=method.fuse, needs_all=True, multi_label=method.multi_label)

    def load_tower(self, modality: str) -> nn.Module:
        return self._method

    def backbone(self, modality: str | None = None) -> nn.Module:
        return self._method.backbone(self.pick(modality))

    def encode(self, modality: str, x: Tensor, spaces: Sequence[str]) -> list[Tensor]:
        return self._method.encode(modality, x, spaces)

    def network(self, modality: str, *spaces: str) -> Network:
        backbone = self.backbone(modality)
        is_student = isinstance(backbone, Blend) and backbone.parts[0].output_only
        if is_student and spaces == (BACKBONE,):  # it is there to be quick
            return self.at_best_precision(modality, self.folded_backbone(modality))
        return super().network(modality, *spaces)

    def start_digest(self, modalities: Sequence[str]) -> str:
        return weights_digest(self._method.backbones)

    def windows(self, modalities: Sequence[str], count: int | None = None) -> Windows:
        # A classifier of picture and sound was fitted and scored on windows of both that share their centres.
        return dataclasses.replace(super().windows(modalities, count), together=isinstance(self._method, Supervised))

    def text_source(self, modality: str) -> str | Path | None:
        return source_of(self._text[modality]) if modality in self._text else None

    def untrained(self) -> Encoder:
        return TrainedEncoder(Model(self.model.recipe, build_method(self.model.recipe)), self.device)

    def words(self, texts: Sequence[str], modality: str, facet: str | None = None) -> Words:
        settings = self.model.recipe.method
        if modality in self._text:
            return self._words_of_its_start(texts, modality, facet)
        if modality not in self.worded or not isinstance(settings, Faceted):
            return super().words(texts, modality)
        space, facets = self._method.words, list(settings.facets)
        vectors = self._in_label_space(settings, texts)
        if facet is not None and facet.lower() not in facets:
            raise TercetError(f"This model has no facet '{facet}'. {suggest(facet, facets)}")
        place = self._nearest_facet(vectors) if facet is None else facets.index(facet.lower())
        # A softmax over labels leaves a head free to add what they all share.
        shared = space.table[space.members[place] > 0].mean(0).cpu()
        name = facets[place]
        return Words(f"facet_{name}", name, vectors.cpu(), lambda q: space.against(q, vectors), shared)

    def _words_of_its_start(self, texts: Sequence[str], modality: str, facet: str | None) -> Words:
        """Its embedding begins with a vector in the start's space, so the start's words need only padding."""
        source = source_of(self._text[modality])
        if source is None or (isinstance(source, Path) and not source.is_dir()):
            raise TercetError("This model reads words through a local model, which is not where it was.")
        words = TransformersEncoder(source, self.device).words(texts, modality, facet)
        width = words.vectors.shape[1]
        padded = functional.pad(words.vectors, (0, self._method.backbone(modality).dim - width))
        return words._replace(vectors=padded, logits=lambda embeddings: words.logits(embeddings[:, :width]))

    def _in_label_space(self, settings: Faceted, texts: Sequence[str]) -> Tensor:
        """S(text), [N, dimensions]. A label that it knows goes first, to show that the language model is the same."""
        language, space = settings.language.model, self._method.words
        if language.startswith(LOCAL):
            raise TercetError(
                f"This model reads words through a local language model. Put that beside it, as {LANGUAGE_FOLDER}/."
            )
        known = next(iter(settings.label_sets.values()))[0]
        pooled = pool_texts(language, [readable(text) for text in (known, *texts)])
        rows = space.projection(pooled) if pooled.shape[1] == len(space.mean) else None
        if rows is None or not torch.allclose(rows[0], space.table[0], atol=0.02):
            raise TercetError(f"{language} is no longer the language model that this model was trained with.")
        return rows[1:]

    def _nearest_facet(self, vectors: Tensor) -> int:
        """The one whose labels are most like these words."""
        space = self._method.words
        cosines = functional.normalize(vectors) @ functional.normalize(space.table).T
        best = cosines[:, None].masked_fill(space.members == 0, -1).amax(2).mean(0)
        # A facet with a thousand labels has a near one for anything, so each is judged against what chance would give.
        luck = cosines.std() * (2 * space.members.sum(1).log()).sqrt()
        return int((best - luck).argmax())
