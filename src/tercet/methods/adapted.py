"""What the default recipe hands over, and the one part of it that takes gradients."""

from torch import Tensor, nn
from torch.nn import functional

from tercet.loading.loader import Batch
from tercet.methods.base import Method, Output
from tercet.models.temporal import TemporalConvNet
from tercet.recipes.settings import Recipe


class Adapted(Method):
    """It has no loss: its projections are fitted in closed form."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        assert recipe.method.kind == "adapted"
        width = recipe.method.cross
        self.cross = nn.ModuleDict({m: nn.Linear(self.backbone(m).dim, width) for m in recipe.modalities if width})
        count = sum(map(len, recipe.method.taught.values()))
        self.heads = nn.ModuleDict({m: nn.Linear(self.backbone(m).dim, count) for m in recipe.modalities if count})

    def spaces(self) -> tuple[str, ...]:
        return ("cross",) if self.cross else ()

    def project(self, modality: str, space: str, features: Tensor) -> Tensor:
        return functional.normalize(self.cross[modality](features))

    def logits(self, modality: str, x: Tensor) -> Tensor:
        return self.heads[modality](self.backbone(modality)(x))  # type: ignore[no-any-return]


class Taught(Method):
    """CrissCross's synchronous term at every step, with the sound's side frozen and stored."""

    has_a_loader = False

    def forward(self, batch: Batch) -> Output:
        network = self.backbone("video")
        assert isinstance(network, TemporalConvNet)
        guesses = network.steps(network.feature_map(batch["video"])).float()
        return Output(-functional.cosine_similarity(guesses, batch["heard"], dim=2).mean(), {}, {})
