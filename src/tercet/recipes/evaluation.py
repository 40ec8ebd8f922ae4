"""An evaluation protocol's settings, and the papers' as named presets."""

from typing import Any, Literal

from pydantic import Field

from tercet.errors import TercetError, suggest
from tercet.recipes.fields import Amount, Count, Natural, Positive, Settings, Share
from tercet.recipes.loading import HERE, Overrides, merge, overlay, parse_overrides, read_yaml, validate
from tercet.recipes.methods import Caption, Detect, Pool
from tercet.recipes.settings import Inputs, Optimiser, Recipe, Train

_OF_THE_NETWORK = {"backbone", "options", "width", "blocks", "patch", "layout", "hub", "parts"}


class Propagation(Settings):
    short_side: int = Field(default=480, ge=32, le=2048)
    context: Natural = 7  # the latest frames that are consulted, beside the first
    radius: Natural = 12  # cells
    neighbours: Count = 5
    temperature: Positive = 0.1


class Evaluation(Settings):
    # Changes to the run's own input, with the keys of a recipe's sections.
    picture: dict[str, Any] = Field(default_factory=dict)
    sound: dict[str, Any] = Field(default_factory=dict)
    pipelines: dict[str, Any] = Field(default_factory=dict)
    pool: dict[Literal["video", "audio"], Pool] = Field(default_factory=dict)
    windows: Count | None = None  # evenly spaced over each file, and averaged; by default, those that `embed` takes
    per_class: Natural = 0  # use only so many training items of each class, and as many test items; 0 for all
    uncapped: tuple[str, ...] = ()  # facets that `per_class` leaves whole
    leaks: Literal["drop", "keep"] = "drop"  # test items that training has seen; "keep" scores a list as published
    crops: Literal[1, 3] = 1
    seed: Natural = 0
    # knn
    k: Count = 20
    metric: Literal["cosine", "euclidean"] = "cosine"
    # retrieval
    gallery: Literal["files", "windows"] = "files"  # the neighbours: each training file's mean, or each window
    # svm and logistic
    train_windows: Natural = 0  # augmented, from each training file; with 0, a file is the mean of its `windows`
    normalise: Literal["none", "unit", "standard"] = "standard"
    # The costs, strengths or learning rates to choose from, on a share of the training sources.
    sweep: tuple[Positive, ...] = ()
    hold_out: float = Field(default=0.2, gt=0, le=0.5)
    # linear and finetune
    optimiser: Optimiser = Optimiser()
    train: Train = Train()
    dropout: Share = 0.0
    decays: tuple[Amount, ...] = ()  # to choose from, with each rate of `sweep`; each is divided by that rate
    slow_norms: bool = False  # as for the supervised method
    # detect, which uses `optimiser` and `train` too; and segment
    detector: Detect = Detect()
    propagation: Propagation = Propagation()
    # caption, which also uses `optimiser` and `train`; and zero-shot
    captioner: Caption = Caption()
    facet: str | None = None  # whose head to use; by default, the one whose labels are most like the data's

    def applied_to(self, inputs: Inputs) -> Inputs:
        """An encoder's inputs, as this evaluation feeds them."""
        if fixed := {*self.picture, *self.sound} & _OF_THE_NETWORK:
            raise TercetError(f"An evaluation can change a model's input, but not its {min(fixed)}.")
        tree = inputs.model_dump()
        changes = {part: getattr(self, part) for part in ("picture", "sound") if tree[part]}
        if inputs.takes_stills and self.picture:  # a picture encoder sees one frame, whatever the preset says
            changes["picture"] = self.picture | {"frames": 1}
        if tree["picture"]:  # evaluation takes one view of one size
            tree["picture"] |= {"local": None, "augment": tree["picture"]["augment"][:1]}
        if tree["sound"]:
            tree["sound"] |= {"local": None, "more_augment": ()}
        tree["pipelines"] = read_yaml(HERE / "pipelines.yaml") | tree["pipelines"]
        return validate(type(inputs), merge(tree, changes | {"pipelines": self.pipelines}), "the evaluation's settings")

    def for_picture_head(self, fed: Inputs, method: Caption | Detect) -> Recipe:
        """The recipe that trains a head on the picture encoder, whose input `applied_to` has set."""
        tree: dict[str, Any] = {"name": method.kind, "method": method, "sound": None, "init": None, "seed": self.seed}
        tree |= {"optimiser": self.optimiser, "train": self.train}
        return validate(Recipe, fed.model_dump() | tree, "the evaluation's settings")


def presets() -> dict[str, dict[str, Any]]:
    return read_yaml(HERE / "evaluations.yaml")


def load_evaluation(protocol: str, preset: str | None, overrides: Overrides) -> Evaluation:
    """A preset has a section for each protocol that it serves, and may have one for `all` of them."""
    known, name = presets(), (preset or "default").lower()
    if name not in known:
        raise TercetError(f"There is no preset '{preset}'. {suggest(name, known)}")
    if protocol not in known[name]:
        serving = [other for other, sections in known.items() if protocol in sections]
        raise TercetError(f"The preset {name} has no settings for {protocol}. These do: {', '.join(serving)}.")
    tree = overlay(merge(known[name].get("all", {}), known[name][protocol]), parse_overrides(overrides))
    return validate(Evaluation, tree, "the evaluation's settings")
