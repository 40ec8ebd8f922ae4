"""Tiny random models of transformers' real classes, saved as it saves them, and each family's documented use."""

import string

import tokenizers
import torch
import transformers as hf
from torch.nn import functional

from tercet.encoders import auto

WIDTHS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
SPREAD = {"initializer_range": 0.2}  # so that the output depends on the input
VIT = WIDTHS | SPREAD | {"image_size": 64, "patch_size": 16}
TEXT = WIDTHS | {"vocab_size": 40, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 3}
SQUARE, CROPPED = {"height": 64, "width": 64}, {"size": {"shortest_edge": 73}, "crop_size": {"height": 64, "width": 64}}


def tokenizer():
    """Its tokens are letters."""
    vocabulary = {token: number for number, token in enumerate(["<s>", "<pad>", "?", "</s>", *string.ascii_lowercase])}
    letters = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="?"))
    letters.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 3)])
    return hf.PreTrainedTokenizerFast(tokenizer_object=letters, pad_token="<pad>", model_max_length=64)


def clap(fused):
    sound = {"spec_size": 64, "num_mel_bins": 16, "window_size": 4, "patch_embeds_hidden_size": 8, "hidden_size": 16}
    sound |= {"depths": [1, 1], "num_attention_heads": [2, 2], "enable_fusion": fused, "fusion_type": "aff_2d"}
    config = hf.ClapConfig(text_config=TEXT | {"max_position_embeddings": 80}, audio_config=sound, projection_dim=24)
    truncation = "fusion" if fused else "rand_trunc"
    extractor = hf.ClapFeatureExtractor(feature_size=16, max_length_s=2, truncation=truncation)
    return hf.ClapModel(config), extractor, tokenizer()


def whisper():
    sizes = {"d_model": 32, "encoder_layers": 4, "decoder_layers": 1, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
    sizes |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "max_source_positions": 100, "init_std": 0.2}
    return hf.WhisperForConditionalGeneration(hf.WhisperConfig(**sizes)), hf.WhisperFeatureExtractor(chunk_length=2)


def wav2vec2(stable):
    sizes = WIDTHS | SPREAD | {"num_hidden_layers": 4, "conv_dim": [16] * 7, "do_stable_layer_norm": stable}
    return hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**sizes)), hf.Wav2Vec2FeatureExtractor()


MAKERS = {
    "siglip": lambda: (
        hf.SiglipModel(hf.SiglipConfig(text_config=TEXT, vision_config=WIDTHS | {"image_size": 64})),
        hf.SiglipImageProcessor(size=SQUARE),
        tokenizer(),
    ),
    "clip": lambda: (
        hf.CLIPModel(hf.CLIPConfig(text_config=TEXT, vision_config=VIT, projection_dim=24)),
        hf.CLIPImageProcessor(size={"shortest_edge": 64}, crop_size=SQUARE),
        tokenizer(),
    ),
    "dinov2": lambda: (hf.Dinov2Model(hf.Dinov2Config(**VIT | {"image_size": 96})), hf.BitImageProcessor(**CROPPED)),
    "dinov2_with_registers": lambda: (
        hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(**VIT)),
        hf.BitImageProcessor(**CROPPED),
    ),
    "dinov3_vit": lambda: (hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**VIT)), hf.DINOv3ViTImageProcessor(size=SQUARE)),
    "vit": lambda: (hf.ViTForImageClassification(hf.ViTConfig(**VIT)), hf.ViTImageProcessor(size=SQUARE)),
    "resnet": lambda: (
        hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])),
        hf.ConvNextImageProcessor(size={"shortest_edge": 64}),
    ),
    "convnext": lambda: (
        hf.ConvNextModel(hf.ConvNextConfig(hidden_sizes=[8, 32], depths=[1, 1], num_stages=2)),
        hf.ConvNextImageProcessor(size={"shortest_edge": 64}),
    ),
    "convnextv2": lambda: (
        hf.ConvNextV2Model(hf.ConvNextV2Config(hidden_sizes=[8, 32], depths=[1, 1], num_stages=2)),
        hf.ConvNextImageProcessor(size={"shortest_edge": 384}),
    ),
    "vjepa2": lambda: (
        hf.VJEPA2Model(
            hf.VJEPA2Config(
                crop_size=64, hidden_size=48, num_hidden_layers=2, num_attention_heads=2, pred_num_hidden_layers=1
            )
        ),
        hf.VJEPA2VideoProcessor(crop_size=64),
    ),
    "videomae": lambda: (
        hf.VideoMAEForVideoClassification(hf.VideoMAEConfig(**VIT, num_frames=4)),
        hf.VideoMAEImageProcessor(size={"shortest_edge": 64}, crop_size=SQUARE),
    ),
    "whisper": whisper,
    "wav2vec2": lambda: wav2vec2(False),
    "wav2vec2-stable": lambda: wav2vec2(True),
    "ast": lambda: (
        hf.ASTForAudioClassification(hf.ASTConfig(**WIDTHS, **SPREAD, max_length=200)),
        hf.ASTFeatureExtractor(max_length=200),
    ),
    "clap": lambda: clap(False),
    "clap-fused": lambda: clap(True),
}


def save(family, folder):
    torch.manual_seed(0)
    for part in MAKERS[family]():
        part.save_pretrained(folder)
    return folder


def stand_in(monkeypatch, picture, sound, helper):
    """These folders, for what `auto` and `pretrain` would download."""
    for table in ("CHOICES", "SPECIALISTS"):
        monkeypatch.setattr(auto, table, {"video": {picture: "none"}, "audio": {sound: "none"}})
    monkeypatch.setattr(auto, "HELPER", helper)
    monkeypatch.setattr(auto, "REFEREE", picture)  # which, as the start, is passed over
    monkeypatch.setattr(auto, "STUDENTS", {"video": helper, "audio": sound})


@torch.no_grad()
def of_pictures(name, pictures):
    model, inputs = hf.AutoModel.from_pretrained(name), hf.AutoImageProcessor.from_pretrained(name)(pictures)
    pixels = torch.stack(list(map(torch.as_tensor, inputs["pixel_values"])))
    if hasattr(model, "get_image_features"):
        return model.get_image_features(pixel_values=pixels).pooler_output
    output = model(pixels)
    return output.last_hidden_state[:, 0] if model.config.model_type == "vit" else output.pooler_output.flatten(1)


@torch.no_grad()
def of_clip(name, frames):
    """From uint8 [T, 3, H, W]."""
    model = hf.AutoModel.from_pretrained(name)
    if model.config.model_type == "vjepa2":
        inputs = hf.AutoVideoProcessor.from_pretrained(name)(frames, return_tensors="pt")
        return model.get_vision_features(**inputs).mean(1)
    inputs = hf.AutoImageProcessor.from_pretrained(name)(list(frames), return_tensors="pt")
    return model(**inputs).last_hidden_state.mean(1)


@torch.no_grad()
def of_sound(name, wave):
    model, extractor = hf.AutoModel.from_pretrained(name), hf.AutoFeatureExtractor.from_pretrained(name)
    inputs = extractor(wave, sampling_rate=extractor.sampling_rate, return_tensors="pt")
    if model.config.model_type == "clap":
        inputs["is_longer"][:] = False  # the extractor marks one clip of every batch as long, for training's sake
        return model.get_audio_features(**inputs).pooler_output
    if model.config.model_type == "audio-spectrogram-transformer":
        return model(**inputs).pooler_output
    encoder = model.encoder if model.config.model_type == "whisper" else model
    states = encoder(**inputs, output_hidden_states=True).hidden_states
    middle = states[len(states) // 2]
    return functional.layer_norm(middle, middle.shape[2:]).mean(1)


@torch.no_grad()
def of_texts(name, texts):
    model, words = hf.AutoModel.from_pretrained(name), hf.AutoTokenizer.from_pretrained(name)
    if model.config.model_type == "siglip":
        tokens = words(texts, padding="max_length", max_length=64, return_tensors="pt")
        return model.get_text_features(tokens["input_ids"]).pooler_output
    tokens = words(texts, padding=True, return_tensors="pt")
    return model.get_text_features(tokens["input_ids"], tokens["attention_mask"]).pooler_output
