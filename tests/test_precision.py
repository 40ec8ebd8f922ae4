"""bf16 may round, and no more."""

import pytest
import torch
from helpers import CPU, FACETED, QUICK, small_mufi
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import tercet
from tercet.models.safeguards import StemConv3d, widen_narrow_maps
from tercet.runtime.hardware import has_fast_bf16


class Errors(TorchDispatchMode):
    """How far each bf16 convolution's gradients are from those in fp32."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        results = func(*args, **kwargs or {})
        if func is torch.ops.aten.convolution_backward.default and args[0].dtype == torch.bfloat16:
            for ours, exact in zip(results, func(*(x.float() for x in args[:3]), *args[3:]), strict=True):
                if exact is not None and exact.any():
                    self.found.append((((ours - exact).norm() / exact.norm()).item(), args[1].shape, args[2].shape))
        return results


@pytest.mark.skipif(not has_fast_bf16(CPU), reason="this CPU has no bf16")
@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("tercet", {}),
        ("mvma", {}),
        ("mufi", {}),
        ("crisscross", {}),  # two frames
        ("crisscross", {"picture": {"size": 16, "frames": 3}, "sound.seconds": 0.4}),  # maps of one column
    ],
)
def test_every_convolution_has_fp32s_gradients(recipe, settings, scenes, pictures, facets, language, tmp_path):
    options = QUICK | {"data": pictures if recipe == "mvma" else scenes, "set": settings}
    if recipe == "mufi":
        options = FACETED | {"facet": facets, "set": small_mufi(language, **{"method.teachers": "none"})}
    with Errors() as errors:
        tercet.pretrain(out=tmp_path / "run", **options | {"recipe": recipe, "steps": 1})
    assert errors.found and [each for each in errors.found if not each[0] < 0.02] == []


@pytest.mark.parametrize("width", [1, 2, 3, 4])
@pytest.mark.parametrize("layout", [(3, 2, 1), (7, 4, 3), (7, 2, 3), (1, 2, 0), (3, 2, 2), (3, 1, "same")])
def test_widening_changes_no_output(layout, width):
    layer, x = nn.Conv2d(2, 3, *layout), torch.randn(2, 2, 5, width)
    before = layer(x)
    widen_narrow_maps(layer)
    assert_close(layer(x), before)


@pytest.mark.parametrize("frames", [1, 2, 3])
def test_the_stem_is_a_plain_convolution(frames):
    layout = (1, 2, 2), (1, 3, 3)
    layer, x = StemConv3d(3, 4, (3, 7, 7), *layout), torch.randn(2, 3, frames, 9, 8)
    assert_close(layer(x), functional.conv3d(x, layer.weight, layer.bias, *layout))
