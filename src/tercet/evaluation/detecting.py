"""`--protocol detect`: fine-tune Mask R-CNN on COCO-format data, and score it with pycocotools."""

import contextlib
import io
import itertools
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tercet.catalog.items import skips, tell_skipped
from tercet.encoders.encoder import Encoder
from tercet.errors import TercetError
from tercet.evaluation.control import TRAINED, UNTRAINED, with_control
from tercet.evaluation.intervals import score_interval
from tercet.evaluation.leaks import without_leaks
from tercet.evaluation.metrics import Statistic
from tercet.evaluation.summary import without_top1
from tercet.loading.coco import Coco
from tercet.loading.detection_loader import DetectionLoader
from tercet.loading.detection_samples import resized, test_scale
from tercet.media.still import open_still, planes_of
from tercet.methods.detection import Detector
from tercet.recipes.evaluation import Evaluation
from tercet.runs.model_file import Model
from tercet.runtime.console import progress
from tercet.runtime.hardware import loader_workers
from tercet.runtime.storage import digest
from tercet.train.downstream import train_from

_DRAWS = 200
_THRESHOLDS = {"AP": slice(None), "AP50": slice(0, 1), "AP75": slice(5, 6)}  # of pycocotools' ten overlaps


def detect(
    encoder: Encoder,
    root: Path,
    settings: Evaluation,
    out: Path | None,
    control: bool,
    workers: int | None,
) -> dict[str, Any]:
    train, test = Coco(root, "train", workers), Coco(root, "val", workers)
    if not set(test.categories.items()) <= set(train.categories.items()):
        raise TercetError(
            f"{test.annotations} has categories that {train.annotations} lacks, or numbers them otherwise."
        )
    skipped = train.skipped + test.skipped
    tell_skipped(skipped)
    [scored], leaks = without_leaks([(train.items, test.items)], encoder.trained_on, {}, settings.leaks == "keep")
    test.ids, test.items = (list(itertools.compress(each, scored)) for each in (test.ids, test.items))
    starts, device = with_control(encoder, control, encoder.inputs, root, train.items, 0), encoder.device
    fed, readers, found = settings.applied_to(encoder.inputs), loader_workers(device, workers), {}
    for name, start in starts.items():
        facts = {
            "labels": tuple(train.categories.values()),
            "masks": train.has_masks and test.has_masks,
            "start": digest(start.start_digest(["video"]), train.annotations.read_bytes()),
        }
        recipe = settings.for_picture_head(fed, settings.detector.model_copy(update=facts))
        detector = train_from(
            partial(starts.__getitem__, name),
            recipe,
            root,
            train.items,
            lambda packed: (partial(DetectionLoader, coco=train, device=device, workers=readers), False),
            out if name == TRAINED else None,
            device,
        )
        found[name] = statistics(test, _detections(detector, list(train.categories), test, device))
    intervals = {key: score_interval(f, test.ids, draws=_DRAWS) for key, f in found[TRAINED].items()}
    result = without_top1(found[TRAINED], found.get(UNTRAINED, {}), intervals, "box_AP", len(test.ids))
    return leaks.applied_to(result | {"warnings": [], **skips(skipped)})


@torch.no_grad()
def _detections(
    model: Model, categories: list[int], test: Coco, device: torch.device
) -> dict[str, list[dict[str, Any]]]:
    """In COCO's results format, for "bbox" and, with masks, for "segm"."""
    from pycocotools.mask import encode

    method, settings = model.method.to(device).eval(), model.recipe.method
    assert isinstance(method, Detector) and settings.kind == "detect"
    results: dict[str, list[dict[str, Any]]] = {"bbox": [], **({"segm": []} if settings.masks else {})}
    with progress("Detecting", len(test.ids)) as bar:
        for place, number in enumerate(test.ids):
            picture = planes_of(open_still(test.root / test.items[place].path, test.items[place].info))
            height, width = picture.shape[1:]
            small = resized(picture, test_scale(settings, height, width))
            found = method.detect(torch.tensor(small, device=device))
            boxes = found["boxes"].cpu() * torch.tensor([width / small.shape[2], height / small.shape[1]] * 2)
            boxes[:, 2:] -= boxes[:, :2]
            for row, (label, score) in enumerate(zip(found["labels"].tolist(), found["scores"].tolist(), strict=True)):
                entry = {"image_id": number, "category_id": categories[label - 1], "score": score}
                results["bbox"].append(entry | {"bbox": boxes[row].tolist()})
                if settings.masks:
                    mask = (
                        functional.interpolate(found["masks"][row, None], (height, width), mode="bilinear")[0, 0] > 0.5
                    )
                    results["segm"].append(entry | {"segmentation": encode(np.asfortranarray(mask.byte().cpu()))})
            bar.advance()
    return results


def statistics(test: Coco, results: dict[str, list[dict[str, Any]]]) -> dict[str, Statistic]:
    """pycocotools matches detections to objects. Its averaging is redone with weights, for the intervals."""
    from pycocotools.cocoeval import COCOeval

    found = {}
    for kind, entries in results.items():
        matches = []
        if entries:
            test.index.dataset.setdefault("info", {})  # which `loadRes` insists on
            with contextlib.redirect_stdout(io.StringIO()):
                matcher = COCOeval(test.index, test.index.loadRes(entries), kind)
                matcher.params.imgIds, matcher.params.areaRng = list(test.ids), matcher.params.areaRng[:1]
                matcher.evaluate()
            matches = [match for match in matcher.evalImgs if match]
        for name, overlaps in _THRESHOLDS.items():
            found[f"{'box' if kind == 'bbox' else 'mask'}_{name}"] = _average_precision(matches, test.ids, overlaps)
    return found


def _average_precision(matches: list[dict[str, Any]], ids: list[int], overlaps: slice) -> Statistic:
    place = {number: place for place, number in enumerate(ids)}
    by_category: dict[int, list[dict[str, Any]]] = {}
    for match in matches:
        by_category.setdefault(match["category_id"], []).append(match)

    def of_category(matches: list[dict[str, Any]], weights: Tensor) -> Tensor:
        objects = sum(weights[:, place[m["image_id"]]] * int((m["gtIgnore"] == 0).sum()) for m in matches)
        order = np.argsort([-score for m in matches for score in m["dtScores"]], kind="stable")
        counts = weights[:, np.array([place[m["image_id"]] for m in matches for _ in m["dtScores"]], int)[order]]
        matched, ignored = (
            np.hstack([m[key] for m in matches])[overlaps, order] > 0 for key in ("dtMatches", "dtIgnore")
        )
        recalls, total = (
            torch.from_numpy(np.linspace(0, 1, 101)).repeat(len(weights), 1),
            weights.new_zeros(len(weights)),
        )
        for right, counted in zip(torch.from_numpy(matched & ~ignored), torch.from_numpy(~ignored), strict=True):
            hits = (counts * right).cumsum(1)
            best_later = (hits / (counts * counted).cumsum(1).clamp(min=1)).flip(1).cummax(1).values.flip(1)
            reached = torch.searchsorted(hits / torch.as_tensor(objects).clamp(min=1)[:, None], recalls)
            total += functional.pad(best_later, (0, 1)).gather(1, reached).mean(1)
        return torch.where(torch.as_tensor(objects) > 0, 100 * total / len(matched), torch.nan)

    def statistic(weights: Tensor) -> Tensor:
        columns = [of_category(each, weights) for each in by_category.values()] or [weights.new_zeros(len(weights))]
        return torch.stack(columns, 1).nanmean(1).nan_to_num()

    return statistic
