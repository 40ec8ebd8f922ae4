"""Each method's own settings."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from tercet.recipes.fields import Amount, Count, Positive, Range, Settings, Share


class Pool(Settings):
    """How a backbone's last map becomes a vector. By default it is the backbone's own output."""

    kind: Literal["average", "max"] = "average"
    grid: tuple[Count, ...] | None = None  # the cells to pool into, along each of the map's axes
    kernel: tuple[Count, ...] | None = None  # or else a sliding window
    stride: tuple[Count, ...] | None = None
    unit: Literal["none", "all", "time"] = "none"  # scale to unit length: the whole vector, or along time


class _Method(Settings):
    views: ClassVar[int] = 2  # windows of each modality in a sample
    multi_view: ClassVar[bool] = False  # whether it can use local crops and several pipelines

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


class _Momentum(_Method):
    multi_view: ClassVar[bool] = True

    probe_lr: Amount = 0.2  # of the linear probe that trains alongside; 0 for none
    labels: tuple[str, ...] = ()  # the probe's classes, taken from the data

    def check(self, modalities: tuple[str, ...]) -> None:
        if modalities != ("video",):
            raise ValueError("this method learns from pictures alone, so `sound` must be null")


class Mvma(_Momentum):
    kind: Literal["mvma"] = "mvma"
    alpha: Share = 0.4  # the weight of the global pairs against the mixed ones
    hidden: Count = 4096
    output: Count = 512
    tau: Share = 0.99  # the target's momentum, which rises to 1


class Dino(_Momentum):
    kind: Literal["dino"] = "dino"
    hidden: Count = 2048
    bottleneck: Count = 256
    output: Count = 65536
    tau: Share = 0.996
    student_temperature: Positive = 0.1
    teacher_temperature: tuple[Positive, Positive] = (0.04, 0.07)
    temperature_epochs: Amount = 30  # but at most 30% of the run
    centre_momentum: Share = 0.9
    clip: Positive = 3.0  # the largest norm of each backbone tensor's gradient
    freeze_epochs: Amount = 1  # for the head's last layer; at most a tenth of the run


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


class Detect(_Method):
    """Mask R-CNN with a feature pyramid."""

    kind: Literal["detect"] = "detect"
    short_side: Range = (640, 800)  # in training; the larger in testing
    long_side: Count = 1333
    jitter: Range | None = None  # scale by this in place of `short_side`, and crop to a square of `long_side`
    width: Count = 256  # of the pyramid and the heads
    smallest_anchor: Count = 32
    proposals: Count = 1000
    regions: Count = 512  # that the heads train on, in each picture
    # Taken from the data.
    labels: tuple[str, ...] = ()
    masks: bool = True
    start: str | None = None  # a digest of the weights that it started from, and of the annotations


MethodSettings = Annotated[CrissCross | Mvma | Dino | Supervised | Detect | Backbones, Field(discriminator="kind")]
