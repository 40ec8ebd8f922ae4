import json
import re

import pytest
import torch
import torchvision
from helpers import SHARED, needs_samples
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import tercet
from tercet.methods import build_method
from tercet.methods.crisscross import A1, A2, PAIRS, V1, V2, crisscross_loss
from tercet.models.convolutions import FlatConv3d
from tercet.models.r2plus1d import R2Plus1D
from tercet.models.resnet import SoundResNet
from tercet.recipes.loading import load_recipe


def count(module):
    return sum(weight.numel() for weight in module.parameters())


def views(seed):
    generator = torch.Generator().manual_seed(seed)
    return {view: torch.randn(5, 7, generator=generator, requires_grad=True) for view in (V1, V2, A1, A2)}


def random_batch(recipe, size=4):
    return {modality: torch.randn(2, size, *recipe.input_shape(modality)) for modality in recipe.modalities}


def test_paper_size_has_the_published_counts(monkeypatch):
    # Counted as plain convolutions, as the paper does: ours skip the products with padding.
    monkeypatch.delattr(FlatConv3d, "_conv_forward")
    recipe = load_recipe("crisscross", "paper")
    method = build_method(recipe)
    assert [count(method.backbone("video")), count(method.backbone("audio"))] == [15_379_136, 11_170_240]
    assert count(method) == 49_662_080
    assert method.backbone("video").feature_map(torch.zeros(2, 3, 8, 112, 112)).shape == (2, 512, 1, 4, 4)
    assert method.backbone("audio").feature_map(torch.zeros(2, 1, 80, 201)).shape == (2, 512, 3, 7)
    with FlopCounterMode(display=False) as flops:
        method(random_batch(recipe, 2)).loss.backward()
    assert flops.get_total_flops() / 2 == pytest.approx(41.7e9, rel=0.01)


def test_loss_follows_equations_1_to_5():
    p, z = views(0), views(1)

    def d(a, b):
        rows = zip(p[a].detach().numpy(), z[b].detach().numpy(), strict=True)
        return sum(-(x @ y) / (x @ x) ** 0.5 / (y @ y) ** 0.5 for x, y in rows) / 5

    intra = (d(V1, V2) / 2 + d(V2, V1) / 2 + d(A1, A2) / 2 + d(A2, A1) / 2) / 2
    sync = (d(V1, A1) / 2 + d(A1, V1) / 2 + d(V2, A2) / 2 + d(A2, V2) / 2) / 2
    crossed = (d(V1, A2) / 2 + d(A2, V1) / 2 + d(V2, A1) / 2 + d(A1, V2) / 2) / 2
    loss, terms = crisscross_loss(p, z, list(PAIRS))
    assert loss.item() == pytest.approx((intra + sync + crossed) / 3, abs=1e-6)
    assert [terms["synchronous"].item(), terms["asynchronous"].item()] == pytest.approx([sync, crossed], abs=1e-6)
    ablated, _ = crisscross_loss(p, z, ["intra_video", "intra_audio", "synchronous"])
    assert ablated.item() == pytest.approx((intra + sync) / 2, abs=1e-6)


def test_no_gradient_passes_the_stop_gradient():
    p, z = views(0), views(1)
    crisscross_loss(p, z, list(PAIRS))[0].backward()
    assert all(target.grad is None for target in z.values())
    assert all(prediction.grad.abs().sum() > 0 for prediction in p.values())


CROSS_OFF = ["method.synchronous=false", "method.asynchronous=false"]


@pytest.mark.parametrize(
    ("settings", "terms", "modalities"),
    [
        (["method.projector_layers=2", "method.shared_predictor=true"], list(PAIRS), ("video", "audio")),
        (["method.intra_video=false", "method.intra_audio=false"], ["synchronous", "asynchronous"], ("video", "audio")),
        (CROSS_OFF, ["intra_video", "intra_audio"], ("video", "audio")),
        ([*CROSS_OFF, "method.intra_audio=false"], ["intra_video"], ("video",)),
        (["picture=null"], ["intra_audio"], ("audio",)),
    ],
)
def test_every_variant_trains_all_its_weights(settings, terms, modalities):
    recipe = load_recipe("crisscross", "tiny", settings)
    method = build_method(recipe)
    output = method(random_batch(recipe))
    output.loss.backward()
    assert (list(output.terms), recipe.modalities) == (terms, modalities)
    assert all(weight.grad is not None for weight in method.parameters())
    assert len(method.predictors) == (1 if recipe.method.shared_predictor else len(modalities))
    assert sum(isinstance(m, nn.Linear) for m in method.projectors[modalities[0]]) == recipe.method.projector_layers


def test_cross_space_is_prediction_against_projection():
    method = build_method(load_recipe("crisscross", "tiny")).eval()
    v, a = torch.randn(2, 3, method.backbone("video").dim)
    (pv, zv), (pa, za) = (
        [method.project(name, space, x) for space in ("prediction", "projection")]
        for name, x in (("video", v), ("audio", a))
    )
    dots = (method.project("video", "cross", v) * method.project("audio", "cross", a)).sum(1)
    assert_close(dots, (functional.cosine_similarity(pv, za) + functional.cosine_similarity(pa, zv)) / 2)


def released(modality):
    """Random weights under the names and shapes of the authors' files."""
    layout = json.loads((SHARED / "specs" / "crisscross-weight-layout.json").read_bytes())[modality]
    generator = torch.Generator().manual_seed(0)

    def weight(name, shape):
        values = torch.rand(shape, generator=generator)
        if len(shape) > 1:
            return (values - 0.5) * 4 / values[0].numel() ** 0.5
        return values + 0.5 if name.endswith(("var", "weight")) else (values - 0.5 if shape else values.long())

    return {name: weight(name, shape) for name, shape in layout.items()}


def video_by_the_description(w, x):
    def norm(name, x):
        statistics = (w[f"{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(x, *statistics).relu()

    def conv(name, x, stride=1):
        return functional.conv3d(x, w[f"{name}.weight"], None, stride, [k // 2 for k in w[f"{name}.weight"].shape[2:]])

    x = functional.max_pool3d(norm("conv1.1", conv("conv1.0", x, (1, 2, 2))), (1, 3, 3), (1, 2, 2), (0, 1, 1))
    for block in [f"conv{stage}x.{number}" for stage in range(2, 6) for number in range(2)]:
        s = 2 if f"{block}.res_conv.weight" in w else 1
        y = norm(f"{block}.spt_bn1", conv(f"{block}.spt_conv1", x, (1, s, s)))
        y = norm(f"{block}.tmp_bn1", conv(f"{block}.tmp_conv1", y, (s, 1, 1)))
        y = conv(f"{block}.tmp_conv2", norm(f"{block}.spt_bn2", conv(f"{block}.spt_conv2", y)))
        x = norm(f"{block}.out_bn", y + (conv(f"{block}.res_conv", x, 2) if s == 2 else x))
    return x.mean((2, 3, 4))


@needs_samples
def test_imported_backbones_compute_what_the_released_files_mean(tmp_path):
    video, audio = released("video"), released("audio")
    torch.save(video, tmp_path / "video.pth")
    torch.save(audio, tmp_path / "audio.pth")
    tercet.import_weights(video=tmp_path / "video.pth", audio=tmp_path / "audio.pth", out=tmp_path / "run")
    encoder = tercet.load(tmp_path / "run", "cpu")
    assert encoder.spaces == ("backbone",)
    clips, spectrograms = torch.randn(1, 3, 8, 48, 48), torch.randn(1, 1, 80, 64)
    assert_close(encoder.backbone("video")(clips), video_by_the_description(video, clips), rtol=1e-3, atol=1e-3)
    resnet = torchvision.models.resnet18().eval()
    resnet.conv1, resnet.fc = nn.Conv2d(1, 64, 7, 2, 3, bias=False), nn.Identity()
    names = {
        name: re.sub(r"^conv1\.0", "conv1", name).replace("conv1.1", "bn1").replace("block", "layer") for name in audio
    }
    resnet.load_state_dict({names[name]: weight for name, weight in audio.items()})
    assert_close(encoder.backbone("audio")(spectrograms), resnet(spectrograms), rtol=1e-3, atol=1e-3)
    with pytest.raises(tercet.TercetError, match="not empty"):
        tercet.import_weights(audio=tmp_path / "audio.pth", out=tmp_path / "run")


def test_import_refuses_other_weights_and_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"conv1.0.weight": Trap()}, tmp_path / "trap.pth")
    with pytest.raises(tercet.TercetError, match="more than plain weights"):
        tercet.import_weights(video=tmp_path / "trap.pth", out=tmp_path / "run")
    torch.save(SoundResNet(8).state_dict(), tmp_path / "sound.pth")
    with pytest.raises(tercet.TercetError, match="not CrissCross's video backbone"):
        tercet.import_weights(video=tmp_path / "sound.pth", out=tmp_path / "run")
    assert not (tmp_path / "ran").exists() and not (tmp_path / "run").exists()


@pytest.mark.parametrize(("backbone", "shape"), [(R2Plus1D(8, 1), (3, 1, 16, 16)), (SoundResNet(8, 1), (1, 8, 5))])
def test_backbones_take_small_inputs(backbone, shape):
    assert backbone.eval()(torch.zeros(2, *shape)).shape == (2, backbone.dim)


@pytest.mark.parametrize("frames", [1, 2, 5])
@pytest.mark.parametrize(
    "layout",
    [((3, 1, 1), 1, (1, 0, 0)), ((3, 1, 1), (2, 1, 1), (1, 0, 0)), ((1, 3, 3), (1, 2, 2), (0, 1, 1)), (1, 2, 0)],
)
def test_flat_convolutions_match_3d_ones_with_their_gradients(layout, frames):
    layer, x = FlatConv3d(4, 6, *layout).double(), torch.randn(3, 4, frames, 5, 4).double().requires_grad_()
    layer.bias = layer.bias if frames == 2 else None
    ours = layer(x).relu_()
    theirs = torch.nn.functional.conv3d(x, layer.weight, layer.bias, *layout[1:]).relu()
    slopes, inputs = torch.randn_like(theirs), [x, *layer.parameters()]
    torch.testing.assert_close(*([y, *torch.autograd.grad(y, inputs, slopes)] for y in (ours, theirs)))
