"""Each method's own settings."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from tercet.recipes.fields import Amount, Count, Natural, PluggedName, Positive, Range, Settings, Share, told_apart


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
    takes_either: ClassVar[bool] = False  # whether a file with only a picture, or only sound, can train it

    @property
    def label_sets(self) -> dict[str, tuple[str, ...]]:
        """The labels that the trained model can give, by facet, in the order of its logits."""
        return {}

    def check(self, modalities: tuple[str, ...]) -> None:
        """Raise ValueError if the method cannot work with these inputs."""


class Backbones(_Method):
    """Weights that were trained elsewhere, with no heads and no loss."""

    multi_view: ClassVar[bool] = True
    kind: Literal["backbones"] = "backbones"


class Adapted(_Method):
    """Downloaded networks, with what was fitted to the user's files on top."""

    takes_either: ClassVar[bool] = True
    kind: Literal["adapted"] = "adapted"
    starts: tuple[str, ...] = ()  # the models that it is made of
    text: dict[str, str] = Field(default_factory=dict)  # by modality, the model in whose space its embedding begins
    cross: Natural = 0  # the width of the space that picture and sound share
    facet_teachers: dict[str, str] = Field(default_factory=dict)  # as --teacher names them; never in a model file
    taught: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # by facet, its teacher's labels

    @property
    def label_sets(self) -> dict[str, tuple[str, ...]]:
        return self.taught


class Taught(_Method):
    """A picture network that predicts stored features of the sound, step by step."""

    views: ClassVar[int] = 1
    kind: Literal["taught"] = "taught"
    teacher: str = ""  # its identity


class Paired(_Method):
    """Which of CrissCross's pairs of views are used."""

    intra_video: bool = True
    intra_audio: bool = True
    synchronous: bool = True
    asynchronous: bool = True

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


class CrissCross(Paired):
    kind: Literal["crisscross"] = "crisscross"
    projector_layers: Literal[2, 3] = 3
    projector_width: Count = 2048
    predictor_width: Count = 512
    shared_predictor: bool = False


class Language(Settings):
    model: str = "google-bert/bert-base-uncased"  # any text encoder of transformers, by name or folder
    dimensions: Count = 256
    energy: Positive = 16  # the mean of |S|^2, which sets the range of the logits
    background: bool = True  # fit the PCA on ImageNet's class names too, so that a few labels leave room for new words
    width: Natural = 0  # of the pooled output; taken from the model


class Facet(Settings):
    """Taken from the data and the teachers."""

    labels: tuple[str, ...] = ()
    videos: bool = True  # whether it has any of its own, or only a teacher
    flip: bool = True
    teacher: str = ""  # a digest of its weights, "trained" for one that Tercet trains, or empty


class Clips(Settings):
    count: Count = 5
    seconds: Positive = 5


class Faceted(_Method):
    language: Language = Language()
    teachers: Literal["all", "video", "none"] = "all"  # whose inter-facet loss counts
    teacher_windows: Count = 3  # of each item, for which a teacher's output is cached
    no_flip: tuple[str, ...] = ()  # facets whose labels tell left from right
    clips: dict[str, Clips] = Field(default_factory=dict)  # facets whose long videos give only some random clips
    probe_videos: Natural = 0  # of each class, kept out of training for the linear probe
    facets: dict[str, Facet] = Field(default_factory=dict)

    @property
    def has_words(self) -> bool:
        """Whether it has a label space."""
        return bool(self.facets)

    @property
    def label_sets(self) -> dict[str, tuple[str, ...]]:
        return {name: facet.labels for name, facet in self.facets.items()}

    @property
    def facet_spaces(self) -> tuple[str, ...]:
        return tuple(f"facet_{name}" for name in self.facets if self.has_words)


class Mufi(Faceted):
    views: ClassVar[int] = 1
    kind: Literal["mufi"] = "mufi"
    # Eq. 4, Eq. 3, or Eq. 1 with a classifier for each facet or one for all.
    intra: Literal["contrastive", "distance", "classifier", "joint"] = "contrastive"
    attention: bool = True
    in_sequence: bool = False  # one facet after another, each with a schedule of its own
    only: Count | None = None  # train on this one of the facets alone, counting from 1
    dropout: Share = 0.0

    @property
    def has_words(self) -> bool:
        return self.intra in ("contrastive", "distance")

    def check(self, modalities: tuple[str, ...]) -> None:
        if modalities != ("video",):
            raise ValueError("MUFI learns from the picture alone, so `sound` must be null")


class Tercet(Paired, Faceted):
    multi_view: ClassVar[bool] = True
    takes_either: ClassVar[bool] = True
    kind: Literal["tercet"] = "tercet"
    hidden: Count = 2048
    output: Count = 256
    temperature: Positive = 0.25
    dropout: Share = 0.4  # of the features, before the projector
    far: Amount = 30  # seconds between two windows of one file, from which on they are each other's negatives
    facet_weight: Amount = 1.0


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
    slow_norms: bool = False  # batch norm's statistics average over a tenth of an epoch, or ten steps if that is more
    dropout: Share = 0.0
    averages: Literal["probabilities", "logits"] = "probabilities"  # over a file's windows
    start: str | None = None  # a digest of the weights that it started from

    @property
    def label_sets(self) -> dict[str, tuple[str, ...]]:
        return {"class": self.labels}


class Caption(_Method):
    """A Transformer encoder-decoder on the frozen picture encoder's features."""

    views: ClassVar[int] = 1
    kind: Literal["caption"] = "caption"
    width: Count = 512
    layers: Count = 6  # of the encoder, and of the decoder
    heads: Count = 8
    feed_forward: Count = 2048
    dropout: Share = 0.1
    feature_dropout: Share = 0.5
    smoothing: Share = 0.1
    longest: Count = 20  # words
    rarest: Count = 1  # times that a word must occur to be in the vocabulary
    beam: Count = 5
    # Taken from the evaluation and the data.
    windows: Count = 50  # feature vectors of a video
    words: tuple[str, ...] = ()
    start: str | None = None  # a digest of the weights that it started from

    def check(self, modalities: tuple[str, ...]) -> None:
        if self.width % (2 * self.heads):
            raise ValueError("the captioner's width must be a multiple of twice its heads")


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


class PluggedMethod(_Method, extra="allow"):
    """A user's own. Any other key is an argument of its constructor."""

    kind: PluggedName
    traits: dict[str, Any] = Field(default_factory=dict)  # what its class declares

    @property
    def views(self) -> int:  # type: ignore[override]
        return int(self.traits.get("views", 2))

    @property
    def multi_view(self) -> bool:  # type: ignore[override]
        return bool(self.traits.get("multi_view"))

    @property
    def takes_either(self) -> bool:  # type: ignore[override]
        return bool(self.traits.get("takes_either"))


_Own = Tercet | CrissCross | Mvma | Dino | Mufi | Supervised | Detect | Caption | Backbones | Adapted | Taught
if TYPE_CHECKING:
    MethodSettings = _Own | PluggedMethod
else:
    MethodSettings = told_apart(_Own | PluggedMethod, "kind")
