"""A recipe: everything that decides what a run learns. Workers and device are no part of it."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tercet.errors import suggest
from tercet.recipes.fields import Amount, Count, Natural, Positive, Range, Settings, Share
from tercet.recipes.methods import MethodSettings
from tercet.recipes.steps import Pipeline, PluggedStep, PluggedSteps

Size = Literal["tiny", "small", "paper"]
SECTIONS = {"video": "picture", "audio": "sound"}  # of a recipe, by modality; also what users read
_AFTER_NORMALISE = {"cutout", "flip", "blur", "still_or_motion"}  # the steps that may come there


class Local(Settings):
    """Small crops beside the two global ones."""

    count: Natural = 4
    size: int = Field(default=96, ge=16, le=4096)
    area: Range = (0.1, 0.3)


class Picture(Settings):
    """The picture encoder and its input. A still picture is a clip of one frame."""

    backbone: str = "r2plus1d"
    options: dict[str, Any] = Field(default_factory=dict)  # of a plugin's backbone
    width: Count = 64  # channels of the first stage
    blocks: Count = 2  # per stage
    patch: Count | None = None  # a ViT's patch size, if not its own
    layout: Literal["fine", "cheap"] = "fine"  # LGD's: that of its paper, or that of its author's later code
    drop_path: float = Field(default=0.0, ge=0, lt=1)  # for timm's models
    frames: Count = 8
    fps: Positive = 16
    consecutive: bool = False  # take each video's own frames, one after another; `fps` is then only a guide
    size: int = Field(default=112, ge=16, le=4096)
    crop_area: Range = (0.08, 1.0)
    crop_of: Literal["picture", "square"] = "picture"  # what that is a share of: all of it, or its short side squared
    crop_aspect: Range = (3 / 4, 4 / 3)
    local: Local | None = None
    test_crop: float = Field(default=0.875, gt=0, le=1)  # of the short side
    # How a whole file's window is cut: that square, resized; resized and then cut, as either library rounds; or uncut.
    framing: Literal["square", "timm", "transformers", "whole"] = "square"
    stride: Positive | None = None  # seconds of a file that one window stands for; by default, a tenth of it
    hub: str | None = None  # for an hf/ backbone, its configuration as JSON
    parts: str | None = None  # for a blend, its networks and their projections' sizes, as JSON
    bicubic: bool = False
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[Positive, Positive, Positive] = (0.229, 0.224, 0.225)
    augment: tuple[str, ...] = Field(default=("crisscross",), min_length=1)  # every crop goes through each
    per_frame: bool = False  # draw crop and augmentation anew for every frame

    @property
    def seconds(self) -> float:
        return self.frames / self.fps

    @property
    def shape(self) -> tuple[int, ...]:
        return 3, self.frames, self.size, self.size

    def at_rate(self, own: float) -> Picture:
        """As it applies to a video with so many frames a second; 0 if that is not known."""
        return self.model_copy(update={"fps": own}) if self.consecutive and own else self


class Masks(Settings):
    count: Natural = 2
    size: Count = 10


class SoundAugment(Settings):
    gain: Share = 0.2
    warp: Natural = 0  # frames by which the time warp may move its point
    frequency_masks: Masks = Masks()
    time_masks: Masks = Masks(size=20)
    crop: Range | None = (0.6, 1.5)  # of each side
    canvas: float = Field(default=1.5, ge=1)  # the length that the crop is cut from, in spectrograms
    waveform: PluggedSteps = Field(default_factory=dict)  # a plugin's steps, after the gain
    spectrogram: PluggedSteps = Field(default_factory=dict)  # and after the crop


class LocalSound(Settings):
    """Short stretches of the two spectrograms, as further views."""

    count: Natural = 2
    share: float = Field(default=0.4, gt=0, le=1)  # of the length


class Sound(Settings):
    """The sound encoder and its log-mel input."""

    backbone: str = "resnet"
    options: dict[str, Any] = Field(default_factory=dict)  # of a plugin's backbone
    width: Count = 64
    blocks: Count = 2
    seconds: Positive = 2.0
    sample_rate: int = Field(default=16000, ge=1000, le=1_000_000)
    fft: Count = 1024
    hop: Count = 160
    mels: Count = 80
    low_hz: Amount = 0
    high_hz: Positive | None = None  # half the sample rate
    mean: float = -5.3688
    std: Positive = 4.41
    stride: Positive | None = None  # if set, a file is heard whole, in equal windows of at most so many seconds
    hub: str | None = None  # for an hf/ backbone, its configuration and its own front end, as JSON
    parts: str | None = None  # as for a picture
    augment: SoundAugment = SoundAugment()
    more_augment: tuple[SoundAugment, ...] = ()  # further pipelines, which every window goes through too
    local: LocalSound | None = None

    @property
    def samples(self) -> int:
        return round(self.seconds * self.sample_rate)

    @property
    def shape(self) -> tuple[int, ...]:
        return 1, self.mels, 1 + self.samples // self.hop

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if not self.low_hz < (self.high_hz or self.sample_rate / 2) <= self.sample_rate / 2:
            raise ValueError("low_hz must be below high_hz, and high_hz at most half of sample_rate")
        if self.samples < max(self.fft, self.hop):
            raise ValueError("fft and hop must fit in a window of `seconds`")
        return self


class Optimiser(Settings):
    name: Literal["adam", "adamw", "sgd", "lars"] = "adam"
    lr: Amount = 2e-4
    lr_batch: Count | None = None  # the batch size that `lr` is meant for; it is scaled to the run's
    warmup_epochs: Amount = 2  # but at most a fifth of the run
    start_lr: Share = 0.0  # as a share of `lr`
    final_lr: Share = 0.0  # likewise, at the end of the cosine
    milestones: tuple[Share, ...] = ()  # in place of the cosine: shares of the run, at each of which...
    gamma: Share = 0.1  # ...the rate is multiplied by this
    cycles: Count = 1  # times that the whole schedule is gone through
    predictor_lr: Amount | None = None  # a constant rate for predictors, as a multiple of `lr`
    head_lr: Amount = 1.0  # the heads' rate, as a multiple of the backbones'
    weight_decay: Amount = 1e-4
    final_weight_decay: Amount | None = None  # reached along a cosine
    momentum: Share = 0.9
    nesterov: bool = False
    clip: Positive | None = None  # the largest norm of the whole gradient
    clip_values: Positive | None = None  # the largest size of any one entry of it
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (0.9, 0.999)
    larc: Positive | None = None  # the trust coefficient of LARC's clipping


class Train(Settings):
    """A null here is chosen when the run starts, and stored with it."""

    batch_size: int | None = Field(default=None, ge=2)
    largest_batch: int = Field(default=512, ge=2)  # the limit for a chosen batch size
    accumulate: Count = 1  # passes that a batch is split into
    steps: Count | None = None
    minutes: Positive | None = None
    epochs: Positive | None = 100
    step_range: tuple[Count, Count] | None = None  # limits on the steps that `epochs` comes to
    windows_per_epoch: Positive = 1  # samples that an epoch draws from each item
    hold_out: float = Field(default=0.1, ge=0, le=0.5)  # the share of sources kept back for the verdict
    share: float = Field(default=1, gt=0, le=1)  # of the remaining sources that is trained on, to study the data's size
    deduplicate: bool = True  # leave out near copies of validation and test files, and not only exact ones
    compile: bool = False  # the backbones, with torch.compile, which needs a C++ compiler and takes minutes
    precision: Literal["fp32", "bf16"] | None = None
    log_every: Count = 20  # steps
    score_every: Count | None = None  # steps, after which the held-out files are scored and that is logged
    save_every: Amount = 120  # seconds


class Pack(Settings):
    short_side: int = Field(default=256, ge=16)  # at least what `picture.size` needs; sources are never enlarged
    crf: int = Field(default=27, ge=1, le=51)  # H.264's quality; lower is finer


class Inputs(Settings):
    """What an encoder takes, and the pipelines that may augment it."""

    picture: Picture | None = None
    sound: Sound | None = None
    pipelines: dict[str, Pipeline] = Field(default_factory=dict)

    @property
    def by_modality(self) -> dict[str, Picture | Sound]:
        return {modality: getattr(self, section) for modality, section in SECTIONS.items() if getattr(self, section)}

    @property
    def modalities(self) -> tuple[str, ...]:
        return tuple(self.by_modality)

    @property
    def takes_stills(self) -> bool:
        return self.picture is not None and self.picture.frames == 1

    def input_shape(self, modality: str) -> tuple[int, ...]:
        """Of one window, as its backbone takes it."""
        return self.by_modality[modality].shape

    @model_validator(mode="after")
    def _has_its_pipelines(self) -> Self:
        for name in self.picture.augment if self.picture else ():
            if name not in self.pipelines:
                raise ValueError(f"picture.augment: there is no pipeline '{name}'. {suggest(name, self.pipelines)}")
            steps = [step.op for step in self.pipelines[name].values() if not isinstance(step, PluggedStep)]
            if "normalise" in steps and set(steps[steps.index("normalise") + 1 :]) - _AFTER_NORMALISE:
                raise ValueError(f"pipelines.{name}: colour steps must come before normalise")
        return self


class Recipe(Inputs):
    name: str
    size: Size = "paper"
    seed: int = Field(default=0, ge=0, lt=2**32)
    method: MethodSettings
    init: str | None = None  # a MODEL, or "imagenet" for timm's usual weights of the picture backbone
    relaxation: Literal["none", "mild", "medium", "mixed", "extreme"] = "mild"  # how two views lie in time
    optimiser: Optimiser = Optimiser()
    train: Train = Train()
    pack: Pack = Pack()

    def with_training(self, **changes: object) -> Recipe:
        return self.model_copy(update={"train": self.train.model_copy(update=changes)})

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.modalities:
            raise ValueError("a recipe needs `picture`, `sound` or both")
        if (batch := self.train.batch_size) and (batch % self.train.accumulate or batch < 2 * self.train.accumulate):
            raise ValueError("train.accumulate must split train.batch_size into equal parts of at least 2")
        self.method.check(self.modalities)
        many = self.picture and (len(self.picture.augment) > 1 or (self.picture.local and self.picture.local.count))
        if (many or (self.sound and (self.sound.more_augment or self.sound.local))) and not self.method.multi_view:
            raise ValueError(f"{self.method.kind} takes one pipeline, and no local crops")
        return self
