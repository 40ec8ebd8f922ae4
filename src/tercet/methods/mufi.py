"""MUFI (Qiu et al., 2021) and its baselines: one video encoder, embedded beside several datasets' label texts."""

from collections.abc import Sequence

from torch import Tensor, nn

from tercet.loading.loader import Batch
from tercet.methods.base import Method, Output
from tercet.methods.facets import AttentionHeads, LabelSpace
from tercet.models.backbone import BACKBONE
from tercet.recipes.settings import Recipe


class Mufi(Method):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        assert recipe.method.kind == "mufi"
        self._settings = settings = recipe.method
        self._attends = settings.has_words and settings.attention
        backbone, width = self.backbone("video"), settings.language.dimensions
        self.label_space = LabelSpace(settings)
        self.dropout = nn.Dropout(settings.dropout)
        self.heads: nn.Module
        if self._attends:
            self.heads = AttentionHeads(len(settings.facets), backbone.channels, width)
        else:  # Eq. 2's one projection of the pooled feature, or Eq. 1's classifiers side by side
            self.heads = nn.Linear(backbone.dim, width if settings.has_words else self.label_space.members.shape[1])

    def networks(self) -> list[nn.Module]:
        return [self]  # which has one view, and takes its backbone's map

    def _head(self, features: Tensor) -> Tensor:
        """P_n(F(v)) for every facet, [B, facets, dimensions]; or the classifiers' logits [B, labels]."""
        out: Tensor = self.heads(self.dropout(features))
        shared = self._settings.has_words and not self._attends
        return out[:, None].expand(-1, len(self._settings.facets), -1) if shared else out

    def _run(self, x: Tensor) -> Tensor:
        backbone = self.backbone("video")
        return self._head(backbone.feature_map(x) if self._attends else backbone(x))

    def forward(self, batch: Batch) -> Output:
        out = self._run(batch["video"][0])
        if not self._settings.has_words:
            joint = self._settings.intra == "joint"
            return Output(self.label_space.contrastive(out.float(), batch, joint).mean(), {}, {})
        return Output(*self.label_space.loss(out, batch), {})

    def spaces(self) -> tuple[str, ...]:
        return self._settings.facet_spaces

    def encode(self, modality: str, x: Tensor, spaces: Sequence[str]) -> list[Tensor]:
        maps, vector = self.backbone(modality).map_and_vector(x)
        facets = self._head(maps if self._attends else vector).unbind(1) if self.spaces() else ()
        found = {BACKBONE: vector, **dict(zip(self.spaces(), facets, strict=True))}
        return [found[space] for space in spaces]

    def logits(self, modality: str, x: Tensor) -> Tensor:
        out = self._run(x)
        return self.label_space.logits(out) if self._settings.has_words else out
