"""The steps that a picture pipeline is composed of. `p` is the chance that a sample gets the step."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from tercet.recipes.fields import Amount, Count, Range, Settings, Share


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


class Normalise(Settings):
    """Subtract `picture.mean` and divide by `picture.std`. It comes last unless a pipeline places it."""

    op: Literal["normalise"] = "normalise"


class Cutout(Settings):
    """Fill a square, with a side of 1 to `size` pixels, with the first frame's mean."""

    op: Literal["cutout"] = "cutout"
    p: Share = 1.0
    size: Count = 20


Step = Flip | Jitter | Grey | Blur | Normalise | Cutout


def _name_steps(steps: Any) -> Any:
    """A step's key is its operation, unless it gives `op` (to use one twice). A null step is dropped."""
    if not isinstance(steps, dict):
        return steps
    return {
        name: {"op": name, **step} if isinstance(step, dict) else step
        for name, step in steps.items()
        if step is not None
    }


Pipeline = Annotated[dict[str, Annotated[Step, Field(discriminator="op")]], BeforeValidator(_name_steps)]
