"""The usual loaders with kornia in place of torchvision: each view is cropped alone, and augmented in a batch."""

from collections.abc import Callable
from pathlib import Path

import torch
from common import usual_loader
from kornia import augmentation
from PIL import Image
from torchvision.transforms import v2

BATCHES = {"crisscross": 2, "mvma": 10}  # the fastest on one core, of sizes from 1 to 25
NORMALISE = augmentation.Normalize(torch.full((3,), 0.45), torch.full((3,), 0.225))


def crisscross() -> Callable[[list[Path]], object]:
    read = usual_loader("crisscross_sample")
    read.__globals__["CLIP"] = v2.RandomResizedCrop(112, (0.08, 1))
    augment = augmentation.VideoSequential(
        augmentation.RandomHorizontalFlip(),
        augmentation.ColorJitter(0.4, 0.4, 0.4, 0.2),
        augmentation.RandomGrayscale(p=0.2),
        augmentation.RandomGaussianBlur(11, (0.1, 2), p=0.5),
        NORMALISE,
        augmentation.RandomErasing((0.01, 0.03), p=1),
    )
    return lambda paths: augment(torch.stack([clip for path in paths for clip in read(path)[:2]]) / 255)


def mvma() -> Callable[[list[Path]], object]:
    crops = usual_loader("CROPS")
    simclr = augmentation.ImageSequential(
        augmentation.RandomHorizontalFlip(),
        augmentation.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8),
        augmentation.RandomGrayscale(p=0.2),
        augmentation.RandomGaussianBlur(11, (0.1, 2), p=1),
        augmentation.RandomSolarize(0.0, 0.0, p=0.2),
    )
    pipelines = simclr, augmentation.auto.RandAugment(2, 9)

    def batch(paths: list[Path]) -> list[torch.Tensor]:
        images = (Image.open(path).convert("RGB") for path in paths)
        samples = [[v2.functional.pil_to_tensor(crop(image)) for crop in crops] for image in images]
        views = [torch.stack(view) / 255 for view in zip(*samples, strict=True)]
        return [NORMALISE(pipeline(view)) for view in views for pipeline in pipelines]

    return batch
