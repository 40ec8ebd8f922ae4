"""Labels as a language model should read them."""

import functools
import re


@functools.cache
def imagenet_names() -> dict[str, str]:
    """The first name of each of ImageNet's 1,000 classes, by its id."""
    from timm.data import ImageNetInfo  # timm takes a second to import

    return {key: text.partition(",")[0] for key, text in ImageNetInfo().label_descriptions(as_dict=True).items()}


def readable(label: str) -> str:
    """`ApplyEyeMakeup`, `chopping_wood`, `n01440764`, `/b/bakery/shop` and `Moving [something] up` as plain words."""
    if re.fullmatch(r"n\d{8}", label):
        label = imagenet_names().get(label, label)
    text = re.sub(r"^/[a-z]/", "", label)  # Places365 files its names by their first letter
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", text)
    return " ".join(re.sub(r"[_/+\[\]]", " ", text).lower().split()) or label
