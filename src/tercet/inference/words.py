"""New words in a model's label space."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from tercet.data.names import readable
from tercet.errors import TercetError, suggest
from tercet.models.language import pool_texts
from tercet.recipes.methods import Faceted
from tercet.runs.model_file import Model
from tercet.runs.privacy import LANGUAGE_FOLDER, LOCAL


def label_space_of(model: Model) -> Faceted:
    settings = model.recipe.method
    if not (isinstance(settings, Faceted) and settings.facet_spaces):
        raise TercetError("This model has no label space, so it cannot read words. Train one with --facet NAME=DATA.")
    return settings


def embed_words(model: Model, texts: Sequence[str]) -> Tensor:
    """S(text), [N, dimensions]."""
    settings, space = label_space_of(model), model.method.words
    if settings.language.model.startswith(LOCAL):
        raise TercetError(
            f"This model reads words through a local language model. Put that beside it, as {LANGUAGE_FOLDER}/."
        )
    known = next(iter(settings.label_sets.values()))[0]
    pooled = pool_texts(settings.language.model, [readable(text) for text in (known, *texts)])
    rows = space.projection(pooled) if pooled.shape[1] == len(space.mean) else None
    if rows is None or not torch.allclose(rows[0], space.table[0], atol=0.02):
        raise TercetError(
            f"{settings.language.model} is no longer the language model that this model was trained with."
        )
    return rows[1:]


def facet_for(model: Model, words: Tensor, name: str | None) -> str:
    """The facet that is named, or else the one whose labels are most like these embedded words."""
    facets, space = list(label_space_of(model).facets), model.method.words
    if name is not None:
        if name.lower() not in facets:
            raise TercetError(f"This model has no facet '{name}'. {suggest(name, facets)}")
        return name.lower()
    cosines = functional.normalize(words) @ functional.normalize(space.table).T
    # A facet with a thousand labels has a near one for anything, so each is judged against what chance would give it.
    best = cosines[:, None].masked_fill(space.members == 0, -1).amax(2).mean(0)
    luck = cosines.std() * (2 * space.members.sum(1).log()).sqrt()
    return facets[int((best - luck).argmax())]
