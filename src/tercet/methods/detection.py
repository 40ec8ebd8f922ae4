"""Mask R-CNN with a feature pyramid, on a pretrained backbone. Without masks in the data, it is Faster R-CNN."""

from typing import Any

import torch
from torch import Tensor

from tercet.methods.base import Method, Output
from tercet.recipes.settings import Recipe


class Detector(Method):
    def __init__(self, recipe: Recipe) -> None:
        # torchvision's detectors and timm take seconds to import.
        from torchvision.models import detection
        from torchvision.models.detection import faster_rcnn, mask_rcnn
        from torchvision.models.detection.anchor_utils import AnchorGenerator

        from tercet.models.pyramid import Pyramid

        super().__init__(recipe)
        assert recipe.method.kind == "detect" and recipe.picture is not None
        settings, width, classes = recipe.method, recipe.method.width, len(recipe.method.labels) + 1
        anchors = tuple((settings.smallest_anchor << level,) for level in range(5))
        options = {
            "image_mean": recipe.picture.mean,
            "image_std": recipe.picture.std,
            "rpn_anchor_generator": AnchorGenerator(anchors, ((0.5, 1.0, 2.0),) * 5),
            "rpn_post_nms_top_n_train": 2 * settings.proposals,
            "rpn_post_nms_top_n_test": settings.proposals,
            "box_batch_size_per_image": settings.regions,
            "box_head": faster_rcnn.TwoMLPHead(width * 7 * 7, 4 * width),
            "box_predictor": faster_rcnn.FastRCNNPredictor(4 * width, classes),
        }
        if settings.masks:
            options["mask_head"] = mask_rcnn.MaskRCNNHeads(width, [width] * 4, 1)
            options["mask_predictor"] = mask_rcnn.MaskRCNNPredictor(width, width, classes)
        kind = detection.MaskRCNN if settings.masks else detection.FasterRCNN
        self.detector = kind(Pyramid(self.backbone("video"), width), **options)
        self.detector.transform.resize = _as_it_is  # the loader has drawn the size, from the run's seed

    def forward(self, batch: Any) -> Output:
        # torchvision rounds anchors and boxes to the maps' precision, so only the pyramid may use bf16.
        device = batch["pictures"][0].device.type
        self.detector.backbone.low_precision = torch.is_autocast_enabled(device)
        with torch.autocast(device, enabled=False):
            terms = self.detector([picture / 255 for picture in batch["pictures"]], batch["targets"])
        self.detector.backbone.low_precision = False
        return Output(torch.stack(list(terms.values())).sum(), terms, {})

    def detect(self, picture: Tensor) -> dict[str, Tensor]:
        """The boxes, labels, scores and masks in uint8 [3, H, W]."""
        return self.detector([picture / 255])[0]  # type: ignore[no-any-return]


def _as_it_is(picture: Tensor, target: object) -> tuple[Tensor, object]:
    return picture, target
