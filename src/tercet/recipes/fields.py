"""What all settings share: no unknown keys, no changes after loading, and a few checked types."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, Tag

from tercet.runtime.plugins import is_plugged

_PLUGGED = "PLUGIN:Name"
if TYPE_CHECKING:  # so that a comparison with one of our own names still narrows a union
    PluggedName = Literal["PLUGIN:Name"]
else:
    PluggedName = str


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def told_apart(union: Any, key: str) -> Any:
    """A union of settings that `key` chooses among. Its last member is for users' own parts."""
    *own, plugged = get_args(union)

    def tag(value: Any) -> str | None:
        name = value.get(key) if isinstance(value, dict) else getattr(value, key, None)
        return _PLUGGED if is_plugged(name) else name if name is None else str(name)

    tagged = [Annotated[each, Tag(each.model_fields[key].default)] for each in own]
    return Annotated[Union[*tagged, Annotated[plugged, Tag(_PLUGGED)]], Discriminator(tag)]


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("the smaller value must come first")
    return pair


Count = Annotated[int, Field(gt=0)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Range = Annotated[tuple[Positive, Positive], AfterValidator(_ordered)]
