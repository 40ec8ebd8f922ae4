"""Which labels an encoder is to choose among: its own, or the user's words."""

from collections.abc import Sequence

from torch import Tensor

from tercet.encoders.encoder import Encoder
from tercet.encoders.labels import Labels
from tercet.errors import TercetError


def labels_of_words(encoder: Encoder, texts: Sequence[str], modalities: Sequence[str], facet: str | None) -> Labels:
    words = {modality: encoder.words(texts, modality, facet) for modality in modalities}

    def logits(modality: str, x: Tensor) -> Tensor:
        [embeddings] = encoder.encode(modality, x, [words[modality].space])
        return words[modality].logits(embeddings)

    name, own = words[modalities[0]].facet, encoder.labels
    return Labels({name: texts}, logits, encoder.tower(modalities[0]), temperatures=own.temperatures if own else {})


def choose_labels(
    encoder: Encoder, texts: Sequence[str], modalities: Sequence[str], facet: str | None
) -> tuple[Labels, list[str]]:
    """With those of the modalities that they apply to."""
    # An adapted download's facets have no space for words, so there the words choose among a facet's own labels.
    is_closed = facet is not None and encoder.starts and encoder.labels
    if texts and not is_closed and (worded := [modality for modality in modalities if modality in encoder.worded]):
        if len(texts) == 1:
            raise TercetError("One label would fit every file best. Give two or more, or use `tercet search`.")
        return labels_of_words(encoder, texts, worded, facet), worded
    if encoder.labels:
        usual = [modality for modality in modalities if modality not in encoder.makeshift]
        return encoder.labels.only(facet, texts), usual or [encoder.modalities[0]]
    if encoder.worded and not texts:
        raise TercetError("This model has no labels of its own. Give some, as in --labels 'heron,otter'.")
    raise TercetError(
        f"This model has no labels, and cannot read words for {' or '.join(modalities)}. Make a classifier from a few "
        "examples with `tercet evaluate MODEL DATA --protocol logistic --out PROBE`, or train with --facet."
    )
