"""CrissCross (Sarkar and Etemad, 2023): two views each of picture and sound predict one another."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.loading.loader import Batch
from tercet.methods.base import Method, Output
from tercet.models.heads import mlp
from tercet.models.passes import per_view
from tercet.recipes.settings import Recipe

View = tuple[str, int]
V1, V2, A1, A2 = ("video", 0), ("video", 1), ("audio", 0), ("audio", 1)

# Each pair counts in both directions.
PAIRS: dict[str, list[tuple[View, View]]] = {
    "intra_video": [(V1, V2)],  # Eq. 2
    "intra_audio": [(A1, A2)],  # Eq. 2
    "synchronous": [(V1, A1), (V2, A2)],  # Eq. 3
    "asynchronous": [(V1, A2), (V2, A1)],  # Eq. 4
}


def distance(p: Tensor, z: Tensor) -> Tensor:
    """Eq. 1, D(p, S(z)): the negative cosine of [B, D] rows, with no gradient into `z`."""
    return -functional.cosine_similarity(p.float(), z.detach().float()).mean()


def crisscross_loss(p: dict[View, Tensor], z: dict[View, Tensor], terms: list[str]) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss and each of its terms. Eq. 5 comes to the plain mean over all pairs, and so do ablations.

    `p` and `z` have predictions and projections [B, D] under ("video", 0), ("video", 1), ("audio", 0) and ("audio", 1).
    `terms` are among "intra_video", "intra_audio", "synchronous" and "asynchronous".
    """
    pairs = {
        term: torch.stack([(distance(p[a], z[b]) + distance(p[b], z[a])) / 2 for a, b in PAIRS[term]]) for term in terms
    }
    return torch.cat(list(pairs.values())).mean(), {term: values.mean() for term, values in pairs.items()}


class CrissCross(Method):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        assert recipe.method.kind == "crisscross"
        self._settings = settings = recipe.method
        self._terms = settings.terms(recipe.modalities)
        width = settings.projector_width
        self.projectors = nn.ModuleDict(  # Table S7
            {
                modality: mlp(self.backbone(modality).dim, *[width] * settings.projector_layers, last_norm=True)
                for modality in recipe.modalities
            }
        )
        owners = ["shared"] if settings.shared_predictor else recipe.modalities
        self.predictors = nn.ModuleDict(
            {name: mlp(width, settings.predictor_width, width) for name in owners}
        )  # Table S8

    def _predict(self, modality: str, z: Tensor) -> Tensor:
        if self._settings.shared_predictor:  # section 4.4: a common predictor takes unit vectors
            modality, z = "shared", functional.normalize(z)
        return self.predictors[modality](z)  # type: ignore[no-any-return]

    def forward(self, batch: Batch) -> Output:
        z = {
            (modality, number): projection
            for modality, backbone in self.backbones.items()
            for number, projection in enumerate(
                per_view(self.projectors[modality], per_view(backbone, batch[modality]))
            )
        }
        p = {view: self._predict(view[0], projection) for view, projection in z.items()}
        return Output(*crisscross_loss(p, z, self._terms), {modality: z[modality, 0] for modality in self.backbones})

    def spaces(self) -> tuple[str, ...]:
        crossed = "synchronous" in self._terms or "asynchronous" in self._terms
        return ("projection", "prediction", *["cross"] * crossed)

    def project(self, modality: str, space: str, features: Tensor) -> Tensor:
        z: Tensor = self.projectors[modality](features)
        if space == "projection":
            return z
        p = self._predict(modality, z)
        if space == "prediction":
            return p
        # The two projections share no space: it is one side's prediction that matches the other's projection.
        # Laid out crosswise, a picture's dot product with a sound is the mean of both such cosines.
        halves = [p, z] if modality == "video" else [z, p]
        return torch.cat([functional.normalize(half) for half in halves], 1) / 2**0.5
