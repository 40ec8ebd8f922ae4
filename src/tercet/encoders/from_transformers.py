"""hf/ORG/NAME, or a folder that transformers saved. What differs between families is in `models/families`."""

import functools
import itertools
import json
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional

from tercet.catalog.names import readable
from tercet.catalog.scanning import checksum_of
from tercet.encoders.encoder import Encoder, inputs_of
from tercet.encoders.fetching import family_in, fetch, lack_in
from tercet.encoders.labels import Words
from tercet.encoders.untrained import Untrained
from tercet.errors import TercetError, first_line
from tercet.models.backbone import BACKBONE
from tercet.models.families.base import Family
from tercet.recipes.settings import Inputs
from tercet.runtime import cache
from tercet.runtime.collector import without_collecting
from tercet.runtime.console import progress
from tercet.runtime.hardware import in_full_precision
from tercet.runtime.storage import digest

_TEXTS_PER_PASS = 16
_TRAINING_SECONDS = 5  # of a sound window, where windows must all be equally long


def _transformers() -> Any:
    import transformers  # which takes several seconds

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


@without_collecting()
def _read(folder: Path, kind: str, name: str, **options: Any) -> Any:
    """One of transformers' classes, from a model's folder."""
    try:
        return getattr(_transformers(), kind).from_pretrained(folder, trust_remote_code=False, **options)
    except Exception as error:  # it has many kinds
        raise TercetError(f"{name} cannot be loaded, and may be damaged: {first_line(error)}") from error


def _read_network(folder: Path, kind: str, name: str, family: type[Family], **options: Any) -> Any:
    options |= {"use_safetensors": True, "dtype": torch.float32, "attn_implementation": family.kernel}
    model, report = _read(folder, kind, name, output_loading_info=True, **options)
    # transformers would fill them in at random.
    if missing := sorted(key for key in report["missing_keys"] if not any(part in key for part in family.unused)):
        raise TercetError(f"{name} lacks some of its weights, such as {missing[0]}. Download or save it again.")
    return model.eval()


@functools.lru_cache(maxsize=1)
def _text_tower(folder: Path, name: str, identity: str) -> tuple[Any, Any]:
    """With its tokenizer. It stays in memory for the next search."""
    family, config = family_in(folder, name), _read(folder, "AutoConfig", name)
    family.side(config)
    model = _read_network(folder, family.text_architecture, name, family, config=config.text_config)
    return model, _read(folder, "AutoTokenizer", name)


class TransformersEncoder(Encoder):
    def __init__(self, source: str | Path, device: torch.device) -> None:
        super().__init__(device)
        if isinstance(source, Path):
            self._folder, self.name, self.sources = source, source.name, (source,)
            if lack := lack_in(source, self.name):
                raise TercetError(f"{source} has no {lack}.")
        else:
            self._folder, self.name = fetch(source), source.partition("@")[0]
            self.sources = (f"{self.name}@{self._folder.name}",)
        self._family = family_in(self._folder, self.name)
        self.modalities = (self._family.modality,)
        self.worded = self.modalities if self._family.text_architecture else ()

    @cached_property
    def identity(self) -> str:
        if isinstance(self.sources[0], str):  # which names a commit
            return digest(self.sources)
        files = sorted([*self._folder.glob("*.json"), *self._folder.glob("*.safetensors")])
        return digest([checksum_of([path]) for path in files])

    @cached_property
    def _config(self) -> tuple[str, Any]:
        """The whole model's type, and the config of the side that is used."""
        config = _read(self._folder, "AutoConfig", self.name)
        return config.model_type, self._family.side(config)

    @cached_property
    def inputs(self) -> Inputs:
        model_type, config = self._config
        left_out = ("_", "id2label", "label2id", "auto_map", "transformers_version")
        described = {"config": {key: value for key, value in config.to_dict().items() if not key.startswith(left_out)}}
        if self._family.modality == "video":
            picture = {"backbone": f"hf/{model_type}", "hub": json.dumps(described), **self._picture_settings()}
            return inputs_of(self.name, picture=picture | self._family.settings)

        with warnings.catch_warnings(action="ignore"):  # AST's own settings draw one
            extractor = _read(self._folder, "AutoFeatureExtractor", self.name)
        described |= {"extractor": json.loads(extractor.to_json_string()), "options": self._family.extracting}
        sound = {"backbone": f"hf/{model_type}", "hub": json.dumps(described), **_sound_settings(extractor)}
        return inputs_of(self.name, sound=sound | self._family.settings)

    def _picture_settings(self) -> dict[str, Any]:
        """Its processor's steps, which workers then do as they decode."""
        is_for_video = (self._folder / "video_preprocessor_config.json").exists()
        processor = _read(self._folder, "AutoVideoProcessor" if is_for_video else "AutoImageProcessor", self.name)
        short = processor.size.get("shortest_edge")
        resized = short or processor.size["height"]
        size = processor.crop_size["height"] if getattr(processor, "do_center_crop", False) else resized
        share = size / resized
        if crop_pct := getattr(processor, "crop_pct", None):  # ConvNeXt's: it cuts small sizes, and squashes large ones
            short, share = (short, crop_pct) if size < 384 else (None, 1)
        return {
            "frames": getattr(self._config[1], "num_frames", 1),
            "size": size,
            "test_crop": min(share, 1),
            "framing": "transformers" if short else "whole",
            "bicubic": processor.resample == Image.Resampling.BICUBIC,
            "mean": processor.image_mean if processor.do_normalize else (0, 0, 0),
            "std": processor.image_std if processor.do_normalize else (1, 1, 1),
        }

    def load_tower(self, modality: str) -> nn.Module:
        family, (_, config) = self._family, self._config
        model = _read_network(self._folder, family.architecture, self.name, family, config=config, **family.options)
        return family(model)

    def text_source(self, modality: str) -> str | Path | None:
        return self.sources[0] if modality in self.worded else None

    def untrained(self) -> Encoder:
        return Untrained(self)

    def words(self, texts: Sequence[str], modality: str, facet: str | None = None) -> Words:
        if modality not in self.worded:
            return super().words(texts, modality)
        if facet is not None:
            raise TercetError(f"{self.name} has no facets. Leave out --facet.")
        # A single word may be a folder's name, such as ApplyEyeMakeup.
        plain = [text.strip().lower() if " " in text.strip() and "_" not in text else readable(text) for text in texts]
        prompts = [self._family.prompt.format(text.rstrip(".")) for text in plain]
        vectors = torch.from_numpy(cache.array("words", (self.identity, prompts), lambda: self._embed_texts(prompts)))

        def logits(embeddings: Tensor) -> Tensor:
            with in_full_precision(self.device):  # the scale would magnify its rounding
                return self._scale * functional.normalize(embeddings.float()) @ vectors.to(self.device).T

        return Words(BACKBONE, "words", vectors, logits)

    @torch.no_grad()
    def _embed_texts(self, prompts: list[str]) -> Any:
        (model, tokenizer), rows = _text_tower(self._folder, self.name, self.identity), []
        with progress("Reading the words", len(prompts)) as bar:
            for some in itertools.batched(prompts, _TEXTS_PER_PASS, strict=False):
                rows.append(self._family.embed_texts(model, tokenizer, list(some)))
                bar.advance(len(some))
        return functional.normalize(torch.cat(rows)).numpy()

    @cached_property
    def _scale(self) -> float:
        """What it learned to multiply cosines by. It belongs to neither tower."""
        for path in self._folder.glob("model*.safetensors"):
            with safe_open(path, "pt") as file:
                if self._family.scale_name in file.keys():  # noqa: SIM118 (not a dict)
                    return float(file.get_tensor(self._family.scale_name).exp())
        raise TercetError(f"{self.name} lacks its {self._family.scale_name}. Download or save it again.")


def _sound_settings(extractor: Any) -> dict[str, Any]:
    """Whisper and CLAP state their longest window in seconds, and AST in frames of 10 ms."""
    longest = getattr(extractor, "chunk_length", None) or getattr(extractor, "max_length_s", None)
    longest = longest or getattr(extractor, "max_length", 1000) / 100
    return {
        "sample_rate": extractor.sampling_rate,
        "stride": longest,
        "seconds": min(longest, _TRAINING_SECONDS),
        "mels": getattr(extractor, "num_mel_bins", extractor.feature_size),
        "hop": getattr(extractor, "hop_length", 1),
    }
