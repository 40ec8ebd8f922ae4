"""The baselines of training.py, as one would write them without Tercet."""

import copy
import itertools
import os
from pathlib import Path

import torch
import torchvision
from PIL import Image, ImageFilter
from torch import Tensor, nn
from torchvision.transforms import v2

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # or importing it asks its makers' server for news


def _blurred(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(0.1 + 1.9 * torch.rand(()).item()))


class PlainViews(torch.utils.data.Dataset):
    """BYOL's two views, or MVMA's twelve."""

    def __init__(self, paths: list[Path], multi: bool) -> None:
        tensor = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.45] * 3, [0.225] * 3)]
        colour = [v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), v2.RandomGrayscale(0.2)]
        simclr = v2.Compose([v2.RandomHorizontalFlip(), *colour, _blurred, v2.RandomSolarize(128, 0.2), *tensor])
        self.paths, self.pipelines = paths, [simclr] + [v2.Compose([v2.RandAugment(2, 9), *tensor])] * multi
        sizes = [(224, (0.3 if multi else 0.08, 1))] * 2 + [(96, (0.1, 0.3))] * 4 * multi
        self.crops = [v2.RandomResizedCrop(size, area, interpolation=3) for size, area in sizes]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> list[Tensor]:
        image = Image.open(self.paths[index]).convert("RGB")
        return [pipeline(view) for view in [crop(image) for crop in self.crops] for pipeline in self.pipelines]


def byol_with_lightly(root: Path, multi: bool, output: int, batch: int, device: torch.device):
    """The loss of a batch, the weights to train, and endless batches."""
    from lightly.loss import NegativeCosineSimilarity
    from lightly.models.modules import BYOLPredictionHead, BYOLProjectionHead
    from lightly.models.utils import update_momentum

    resnet = nn.Sequential(*list(torchvision.models.resnet50().children())[:-1], nn.Flatten())
    online = nn.Sequential(resnet, BYOLProjectionHead(2048, 4096, output)).to(device)
    predictor = BYOLPredictionHead(output, 4096, output).to(device)
    target, distance = copy.deepcopy(online).requires_grad_(False), NegativeCosineSimilarity()
    views, workers = PlainViews(sorted(root.iterdir()), multi), max(len(os.sched_getaffinity(0)) - 1, 1)
    sampler = torch.utils.data.RandomSampler(views, True, 10**6)
    loader = torch.utils.data.DataLoader(views, batch, None, sampler, None, workers, pin_memory=device.type == "cuda")

    def loss(batch: list[Tensor]) -> Tensor:
        update_momentum(online, target, 0.99)
        batch = [view.to(device, non_blocking=True) for view in batch]
        p, z = [predictor(online(view)) for view in batch], [target(view) for view in batch if view.shape[-1] == 224]
        return sum(distance(a, b) for (i, a), (j, b) in itertools.product(enumerate(p), enumerate(z)) if i != j)

    return loss, [*online.parameters(), *predictor.parameters()], iter(loader)


def _spatial(layer: nn.Conv2d) -> nn.Conv3d:
    sizes = ((1, *layer.kernel_size), (1, *layer.stride), (0, *layer.padding))
    return nn.Conv3d(layer.in_channels, layer.out_channels, *sizes, bias=False)


def _temporal(width: int) -> list[nn.Module]:
    return [nn.Conv3d(width, width, (3, 1, 1), padding=(1, 0, 0), bias=False), nn.BatchNorm3d(width), nn.ReLU(True)]


class _Block(nn.Module):
    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        inputs, width, outputs = block.conv1.in_channels, block.conv2.in_channels, block.conv3.out_channels
        first = [_spatial(block.conv1), nn.BatchNorm3d(width), nn.ReLU(True), _spatial(block.conv2)]
        self.local = nn.Sequential(*first, *_temporal(width), _spatial(block.conv3), nn.BatchNorm3d(outputs))
        self.shortcut = nn.Sequential(
            *([_spatial(block.downsample[0]), nn.BatchNorm3d(outputs)] if block.downsample else [])
        )
        self.a, self.b, self.c = (
            nn.Sequential(nn.Linear(size, outputs // 16), nn.Linear(outputs // 16, outputs))
            for size in (inputs, inputs, outputs)
        )

    def forward(self, x: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        g = (self.a(x.mean((2, 3, 4))) + self.b(g)).relu()
        return (self.local(x) + self.shortcut(x) + self.c(g)[..., None, None, None]).relu(), g


class PlainLgd(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        flat, self.pool = torchvision.models.resnet50(), nn.MaxPool3d((2, 1, 1))
        self.stem = nn.Sequential(_spatial(flat.conv1), *_temporal(64), self.pool)
        self.blocks = nn.ModuleList(map(_Block, [*flat.layer1, *flat.layer2, *flat.layer3, *flat.layer4]))

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        g = x.mean((2, 3, 4))
        for number, block in enumerate(self.blocks):
            x, g = block(x, g)
            x = self.pool(x) if number == 2 else x
        return x.mean((2, 3, 4))
