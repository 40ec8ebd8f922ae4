import numpy as np
import onnxruntime
import pytest
import timm
import torch
from torch.testing import assert_close

import tercet
from tercet import TercetError
from tercet.augment.mel import LogMel
from tercet.encoders import exporting
from tercet.methods import build_method
from tercet.models.registry import PICTURE_BACKBONES, SOUND_BACKBONES
from tercet.recipes.loading import load_recipe
from tercet.recipes.methods import Backbones
from tercet.runs.model_file import Model, save_model

VIT = {"backbone": "timm/test_vit", "patch": 8, "frames": 1}
PICTURES = [{"backbone": name, "width": 8} for name in (*PICTURE_BACKBONES, "timm/resnet10t", "lgd/resnet18")]
PICTURES += [{"backbone": "lgd/resnet18", "width": 8, "layout": "cheap", "frames": 8}, VIT]


def stored(tmp_path, part, settings):
    """With statistics and weights that are not at their starting values."""
    recipe = load_recipe("crisscross", "tiny", {part: settings, "sound" if part == "picture" else "picture": None})
    method = build_method(recipe := recipe.model_copy(update={"method": Backbones()}))
    torch.manual_seed(0)
    for weight in method.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    method.backbone(recipe.modalities[0])(torch.randn(4, *recipe.input_shape(recipe.modalities[0])))
    save_model(tmp_path / "stored.safetensors", Model(recipe, method))
    return tmp_path / "stored.safetensors", recipe


@pytest.mark.parametrize(
    ("part", "settings"),
    [*(("picture", each) for each in PICTURES), *(("sound", {"backbone": name}) for name in SOUND_BACKBONES)],
    ids=str,
)
def test_onnx_matches_at_batch_1_and_3(tmp_path, part, settings):
    model, recipe = stored(tmp_path, part, settings)
    tercet.export(model, tmp_path / "encoder.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "encoder.onnx")
    for batch in (1, 3):
        x = (
            0.2 * torch.randn(batch, recipe.sound.samples)
            if recipe.sound
            else torch.randn(batch, *recipe.input_shape("video"))
        )
        expected = tercet.load(model).backbone()(LogMel(recipe.sound)(x) if recipe.sound else x)
        np.testing.assert_allclose(
            session.run(None, {session.get_inputs()[0].name: x.numpy()})[0], expected.detach(), atol=1e-4
        )


@pytest.mark.parametrize("settings", [{"backbone": "timm/resnet18", "width": 8, "frames": 1}, VIT], ids=str)
def test_timm_loads_a_picture_backbone_with_its_preprocessing(tmp_path, settings):
    model, _ = stored(tmp_path, "picture", settings)
    tercet.export(model, tmp_path / "out", format="timm")
    loaded, x = timm.create_model(f"local-dir:{tmp_path / 'out'}", pretrained=True).eval(), torch.randn(2, 3, 48, 48)
    assert_close(loaded(x), tercet.load(model).backbone()(x[:, :, None]), atol=1e-4, rtol=1e-4)
    assert tuple(timm.data.resolve_data_config(model=loaded)["input_size"]) == (3, 48, 48)


def test_a_folder_has_every_encoder_and_a_card_without_paths(joint_run, scenes, tmp_path):
    score = tercet.evaluate(joint_run, scenes, control=False, workers=0)["top1"]
    result = tercet.export(joint_run, tmp_path / "out")
    assert list(result["encoders"]["audio"]["outputs"]) == ["embedding", "cross", "facet_round", "logits"]
    card = (tmp_path / "out/README.md").read_text()
    assert f"| {score:.1f} (" in card and "The facet round" in card and "16000 Hz" in card
    for file in (tmp_path / "out").iterdir():
        assert str(tmp_path.parent).encode() not in file.read_bytes() and b"site-packages" not in file.read_bytes()


def test_nothing_wrong_is_kept_and_nothing_of_the_users_is_replaced(run, tmp_path, monkeypatch):
    with pytest.raises(TercetError, match="Use --format onnx"):
        tercet.export(run, tmp_path / "out", format="timm")
    with pytest.raises(TercetError, match="no part of this export"):
        tercet.export(run, run)
    monkeypatch.setattr(exporting, "TOLERANCE", 0)
    with pytest.raises(TercetError, match="differs from PyTorch"):
        tercet.export(run, tmp_path / "a.onnx", modality="audio")
    assert not list(tmp_path.iterdir())
