"""transformers' models as backbones, a file for each family."""

from tercet.errors import TercetError
from tercet.models.families.ast import Ast
from tercet.models.families.base import Family
from tercet.models.families.clap import Clap
from tercet.models.families.clip import Clip
from tercet.models.families.pictures import ConvNet, Dino, Vit
from tercet.models.families.siglip import Siglip
from tercet.models.families.videos import VideoMae, VJepa
from tercet.models.families.wav2vec2 import Wav2Vec2
from tercet.models.families.whisper import Whisper

FAMILIES: dict[str, type[Family]] = {  # by the model_type of a config.json
    "siglip": Siglip,
    "clip": Clip,
    "dinov2": Dino,
    "dinov2_with_registers": Dino,
    "dinov3_vit": Dino,
    "vit": Vit,
    "resnet": ConvNet,
    "convnext": ConvNet,
    "convnextv2": ConvNet,
    "vjepa2": VJepa,
    "videomae": VideoMae,
    "whisper": Whisper,
    "wav2vec2": Wav2Vec2,
    "audio-spectrogram-transformer": Ast,
    "clap": Clap,
}


def family_of(model_type: str, name: str = "This model") -> type[Family]:
    if model_type not in FAMILIES:
        raise TercetError(
            f"{name} is of the family '{model_type}', which Tercet cannot use. Choose one of {', '.join(FAMILIES)}; "
            "or look for it as timm/NAME; or wrap it in Python with tercet.Encoder.around."
        )
    return FAMILIES[model_type]
