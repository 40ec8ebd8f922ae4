"""The steps that a picture pipeline is composed of. `p` is the chance that a sample gets the step."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from tercet.recipes.fields import Amount, Count, PluggedName, Positive, Range, Settings, Share, told_apart
from tercet.recipes.policy import Policy


class Flip(Settings):
    op: Literal["flip"] = "flip"
    p: Share = 0.5


class Jitter(Settings):
    """Brightness, contrast, saturation and hue, in a random order."""

    op: Literal["jitter"] = "jitter"
    p: Share = 1.0
    brightness: Amount = 0.4
    contrast: Amount = 0.4
    saturation: Amount = 0.4
    hue: float = Field(default=0.2, ge=0, le=0.5)


class Rotate(Settings):
    op: Literal["rotate"] = "rotate"
    p: Share = 1.0
    degrees: Positive = 30  # at most, either way


class Grey(Settings):
    op: Literal["grey"] = "grey"
    p: Share = 0.2


class Blur(Settings):
    op: Literal["blur"] = "blur"
    p: Share = 0.5
    kernel: Count = 11
    sigma: Range = (0.1, 2.0)

    @field_validator("kernel")
    @classmethod
    def _odd(cls, kernel: int) -> int:
        if kernel % 2 == 0:
            raise ValueError("it must be odd")
        return kernel


class Solarise(Settings):
    op: Literal["solarise"] = "solarise"
    p: Share = 0.2
    threshold: Share = 0.5


class AutoAugment(Settings):
    """The ImageNet policy."""

    op: Literal["auto_augment"] = "auto_augment"
    p: Share = 1.0


class RandAugment(Settings):
    """MVMA's expanded RandAugment: its code's 20 operations at `magnitude`, or its paper's 18 at up to that."""

    op: Literal["rand_augment"] = "rand_augment"
    p: Share = 1.0
    count: Count = 2
    magnitude: float = Field(default=9, ge=0, le=30)
    operations: Literal["code", "paper"] = "code"


class FastAutoAugment(Settings):
    op: Literal["fast_auto_augment"] = "fast_auto_augment"
    p: Share = 1.0
    policy: Policy = Field(default=None, validate_default=True)  # a file, or else our own


class Normalise(Settings):
    """Subtract `picture.mean` and divide by `picture.std`. It comes last unless a pipeline places it."""

    op: Literal["normalise"] = "normalise"


class Cutout(Settings):
    """Fill a square, with a side of 1 to `size` pixels, with the first frame's mean."""

    op: Literal["cutout"] = "cutout"
    p: Share = 1.0
    size: Count = 20


class StillOrMotion(Settings):
    """Leave a clip only its first frame, or only how the others differ from it. It comes after `normalise`."""

    op: Literal["still_or_motion"] = "still_or_motion"
    p: Share = 0.6


class PluggedStep(Settings, extra="allow"):
    """A user's own. Any other key is an argument of its constructor."""

    op: PluggedName
    p: Share = 1.0


Step = (
    Flip
    | Jitter
    | Grey
    | Blur
    | Rotate
    | Solarise
    | AutoAugment
    | RandAugment
    | FastAutoAugment
    | Normalise
    | Cutout
    | StillOrMotion
    | PluggedStep
)


def _name_steps(steps: Any) -> Any:
    """A step's key is its operation, unless it gives `op` (to use one twice). A null step is dropped."""
    if not isinstance(steps, dict):
        return steps
    return {
        name: {"op": name, **step} if isinstance(step, dict) else step
        for name, step in steps.items()
        if step is not None
    }


if TYPE_CHECKING:
    Pipeline = dict[str, Step]
else:
    Pipeline = Annotated[dict[str, told_apart(Step, "op")], BeforeValidator(_name_steps)]
PluggedSteps = Annotated[dict[str, PluggedStep], BeforeValidator(_name_steps)]
