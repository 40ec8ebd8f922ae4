"""Each method's own settings."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from tercet.recipes.fields import Count, Settings, Share


class Pool(Settings):
    """How a backbone's last map becomes a vector. By default it is the backbone's own output."""

    kind: Literal["average", "max"] = "average"
    grid: tuple[Count, ...] | None = None  # the cells to pool into, along each of the map's axes
    kernel: tuple[Count, ...] | None = None  # or else a sliding window
    stride: tuple[Count, ...] | None = None
    unit: Literal["none", "all", "time"] = "none"  # scale to unit length: the whole vector, or along time


class _Method(Settings):
    views: ClassVar[int] = 2  # windows of each modality in a sample

    def check(self, modalities: tuple[str, ...]) -> None:
        """Raise ValueError if the method cannot work with these inputs."""


class Backbones(_Method):
    """Weights that were trained elsewhere, with no heads and no loss."""

    kind: Literal["backbones"] = "backbones"


class CrissCross(_Method):
    kind: Literal["crisscross"] = "crisscross"
    intra_video: bool = True
    intra_audio: bool = True
    synchronous: bool = True
    asynchronous: bool = True
    projector_layers: Literal[2, 3] = 3
    projector_width: Count = 2048
    predictor_width: Count = 512
    shared_predictor: bool = False

    def terms(self, modalities: tuple[str, ...]) -> list[str]:
        """The loss terms that are switched on and have the inputs they need."""
        both = len(modalities) == 2
        wanted = {
            "intra_video": self.intra_video and "video" in modalities,
            "intra_audio": self.intra_audio and "audio" in modalities,
            "synchronous": self.synchronous and both,
            "asynchronous": self.asynchronous and both,
        }
        return [name for name, on in wanted.items() if on]

    def check(self, modalities: tuple[str, ...]) -> None:
        if not self.terms(modalities):
            raise ValueError(f"every loss that could train {' and '.join(modalities)} is switched off")


class Supervised(_Method):
    """A linear classifier on the backbones."""

    views: ClassVar[int] = 1

    kind: Literal["supervised"] = "supervised"
    labels: tuple[str, ...] = ()  # taken from the data
    multi_label: bool = False
    frozen: bool = False  # train only the classifier
    pool: dict[Literal["video", "audio"], Pool] = Field(default_factory=dict)
    standardise: bool = True  # the features, by a batch norm without weights
    dropout: Share = 0.0
    start: str | None = None  # a digest of the weights that it started from


MethodSettings = Annotated[CrissCross | Supervised | Backbones, Field(discriminator="kind")]
