import numpy as np
import pytest
import torch
from helpers import tone, write_media
from PIL import Image
from torch.testing import assert_close

import tercet
from tercet import TercetError
from tercet.methods import build_method
from tercet.recipes.loading import load_recipe
from tercet.reporting.heat import grad_cam


def scaled(maps):
    maps = maps - maps.amin((1, 2), keepdim=True)
    return maps / maps.amax((1, 2), keepdim=True)


@pytest.mark.parametrize("backbone", ["r2plus1d", "timm/resnet18"])
def test_on_a_linear_head_grad_cam_is_the_class_activation_map(backbone):
    method = build_method(load_recipe("crisscross", "tiny", {"picture.backbone": backbone})).eval()
    network, x = method.backbone("video"), torch.randn(2, 3, 2, 128, 96, generator=torch.Generator().manual_seed(0))
    weights = torch.rand(network.dim, generator=torch.Generator().manual_seed(0)) - 0.3
    expected = scaled(torch.einsum("c,bcthw->bthw", weights, network.feature_map(x)).relu().sum(1))
    assert_close(grad_cam(network, lambda: network(x) @ weights), expected, atol=1e-4, rtol=1e-4)


def test_a_vits_attention_is_the_one_that_it_uses():
    method, seen = build_method(load_recipe("mvma-vit", "tiny")).eval(), []
    attention = method.backbone("video").model.blocks[-1].attn
    attention.fused_attn = False
    attention.attn_drop.register_forward_hook(lambda module, inputs, output: seen.append(output))
    maps = scaled(method.backbone("video").attention(torch.randn(2, 3, 1, 48, 64))[:, 0])
    assert_close(maps, scaled(seen[0].mean(1)[:, 0, 1:].view(maps.shape)), atol=1e-3, rtol=1e-3)


def test_each_model_is_explained_in_its_own_way(run, mufi_run, joint_run, scenes, tmp_path):
    clip, sound = scenes / "val/fan/fan-005.mp4", write_media(tmp_path / "tone.wav", sound=tone(3))
    cases = [(run, clip, "sound"), (mufi_run, clip, "labels"), (joint_run, sound, "labels"), (run, sound, "features")]
    for model, file, kind in cases:
        result = tercet.explain(model, file, tmp_path / "heat.png")
        assert result["kind"] == kind and np.asarray(Image.open(tmp_path / "heat.png")).std() > 20
        assert [title.split(":")[0] for title in result["titles"]] == ["round", "square"] or model != mufi_run
    with pytest.raises(TercetError, match="needs a ViT"):
        tercet.explain(run, clip, tmp_path / "heat.png", kind="attention")


def test_a_video_keeps_its_sound_and_the_users_own_is_not_replaced(run, own_scenes, tmp_path):
    clip = own_scenes / "val/siren/siren-005.mp4"
    for _ in range(2):
        tercet.explain(run, clip, tmp_path / "heat.mp4", start=1, seconds=2)
    made, original = tercet.read_clip(tmp_path / "heat.mp4", 0, 1.9), tercet.read_clip(clip, 1, 1.9)
    assert np.corrcoef(made.audio, original.audio)[0, 1] > 0.9
    mine = write_media(tmp_path / "mine.mp4", original.frames.permute(0, 2, 3, 1).numpy())
    with pytest.raises(TercetError, match="no receipt"):
        tercet.explain(run, clip, mine)
