"""Reading the backbone files that CrissCross's authors released."""

import pickle
import re
from pathlib import Path

import torch
from torch import Tensor, nn

from tercet.errors import TercetError

_RENAMES = {
    r"^(module\.)?(backbone\.)?": "",
    r"^conv1\.": "stem.",
    r"^conv(\d)x\.": lambda match: f"stages.{int(match[1]) - 2}.",
    r"^block(\d)\.": lambda match: f"stages.{int(match[1]) - 1}.",
    "spt_conv": "spatial",
    "tmp_conv": "temporal",
    "res_conv": "shortcut",
    "spt_bn1": "norms.0",
    "tmp_bn1": "norms.1",
    "spt_bn2": "norms.2",
    "out_bn": "norms.3",
}


def _our_name(name: str) -> str:
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    return name


def load_released(backbone: nn.Module, path: Path, modality: str) -> None:
    if not path.is_file():
        raise TercetError(f"{path} does not exist.")
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)  # which runs no code from the file
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, ValueError, OSError) as error:
        raise TercetError(f"{path} is damaged, or holds more than plain weights. Nothing in it was run.") from error
    if not isinstance(stored, dict) or not all(isinstance(value, Tensor) for value in stored.values()):
        raise TercetError(f"{path} is not a state dict. Give the released file of the {modality} backbone.")
    weights, expected = {_our_name(str(name)): value for name, value in stored.items()}, backbone.state_dict()
    for name in expected | weights:
        shapes = [list(state[name].shape) if name in state else "missing" for state in (weights, expected)]
        if shapes[0] != shapes[1]:
            raise TercetError(
                f"{path} is not CrissCross's {modality} backbone: {name} is {shapes[0]}, and should be {shapes[1]}. "
                "Are --video and --audio the right way round?"
            )
    backbone.load_state_dict(weights)
