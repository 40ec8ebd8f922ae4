"""What cached results are known by, so that a changed model, file or setting is never served stale."""

import dataclasses
import hashlib
from collections.abc import Sequence

from torch import nn

from tercet.data.items import Item
from tercet.data.views import Windows
from tercet.runtime.storage import digest

_VERSION = 2  # of how windows are made


def weights_digest(module: nn.Module) -> str:
    hashed = hashlib.blake2b(digest_size=12)
    for tensor in module.state_dict().values():
        hashed.update(tensor.cpu().numpy().tobytes())
    return hashed.hexdigest()


def windows_digest(plan: Windows, items: Sequence[Item]) -> str:
    if not plan.random:  # plain windows do not depend on how a protocol would augment, so neither may their key
        unused = {"augment": None, "crop_area": None, "crop_aspect": None}
        picture = plan.picture and plan.picture.model_copy(update=unused)
        sound = plan.sound and plan.sound.model_copy(update={"augment": None})
        plan = dataclasses.replace(plan, picture=picture, sound=sound)
    return digest(_VERSION, plan, [(item.path, item.stamp, item.reading, item.start, item.end) for item in items])
