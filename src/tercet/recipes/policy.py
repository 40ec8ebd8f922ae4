"""Fast AutoAugment's policy files: JSON with `sub_policies`, each a list of [operation, chance, level]."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from tercet.recipes.fields import Share

SHIPPED = Path(__file__).with_name("policy.json")
_LARGEST = 1 << 22  # bytes; the published tables take 60 kB

Name = Literal[
    "ShearX",
    "ShearY",
    "TranslateX",
    "TranslateY",
    "Rotate",
    "AutoContrast",
    "Invert",
    "Equalize",
    "Solarize",
    "Posterize",
    "Contrast",
    "Color",
    "Brightness",
    "Sharpness",
    "Cutout",
    "SamplePairing",
    "Flip",
]
SubPolicy = tuple[tuple[Name, Share, Share], tuple[Name, Share, Share]]


def _read(policy: Any) -> Any:
    """A file's content goes into the recipe, so that a run does not depend on the file."""
    if policy is not None and not isinstance(policy, str | Path):
        return policy
    path = SHIPPED if policy is None else Path(policy).expanduser()
    if not path.is_file():
        raise ValueError("there is no such file")
    if path.stat().st_size > _LARGEST:
        raise ValueError("it is past the limit of 4 MB")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {error}") from error
    if isinstance(content, dict) and "sub_policies" not in content:
        raise ValueError("it has no `sub_policies`")
    return content["sub_policies"] if isinstance(content, dict) else content


Policy = Annotated[tuple[SubPolicy, ...], Field(min_length=1), BeforeValidator(_read)]
