"""The untrained network that a score stands beside."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor, nn

from tercet.catalog.items import Item
from tercet.encoders.encoder import Encoder
from tercet.evaluation.calibration import calibrate, calibration_sample
from tercet.recipes.settings import Inputs
from tercet.runtime.storage import digest

TRAINED, UNTRAINED = "trained", "untrained"


class Control(Encoder):
    """Its batch norm is calibrated on inputs as `fed` makes them, but not before it is run: features may be cached."""

    def __init__(
        self, like: Encoder, blank: Encoder, fed: Inputs, root: Path, items: Sequence[Item], workers: int | None
    ) -> None:
        super().__init__(like.device)
        self._blank, self._root, self._workers = blank, root, workers
        self._samples = {modality: calibration_sample(fed, modality, items) for modality in like.modalities}
        self.name, self.inputs, self.modalities, self.spaces = like.name, like.inputs, like.modalities, blank.spaces
        self.identity = digest(UNTRAINED, like.identity, [plan.key(some) for some, plan in self._samples.values()])

    def load_tower(self, modality: str) -> nn.Module:
        calibrate([self._blank], self._root, *self._samples[modality], self._workers)
        return self._blank.backbone(modality)

    def encode(self, modality: str, x: Tensor, spaces: Sequence[str]) -> list[Tensor]:
        self.tower(modality)
        return self._blank.encode(modality, x, spaces)


def with_control(
    encoder: Encoder, wanted: bool, fed: Inputs, root: Path, items: Sequence[Item], workers: int | None
) -> dict[str, Encoder]:
    blank = encoder.untrained() if wanted else None
    return {TRAINED: encoder} | ({UNTRAINED: Control(encoder, blank, fed, root, items, workers)} if blank else {})
