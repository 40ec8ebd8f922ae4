"""Detection and video segmentation."""

import json

import numpy as np
import pytest
import torch
from helpers import DATA, needs_samples
from PIL import Image
from pycocotools.cocoeval import COCOeval
from scipy import ndimage
from torch.nn import functional
from torchvision.ops import masks_to_boxes

import tercet
from tercet.catalog.davis import read_mask
from tercet.cli import text
from tercet.evaluation.detecting import statistics
from tercet.evaluation.metrics import value
from tercet.evaluation.segmenting import contour_score, propagate, score_sequence
from tercet.loading.coco import Coco
from tercet.loading.detection_samples import augmented, read_sample
from tercet.methods import build_method
from tercet.recipes.evaluation import Propagation
from tercet.recipes.loading import load_recipe
from tercet.recipes.methods import Detect
from tercet.runs.model_file import Model, save_model

SMALL = ["detector={short_side: [64, 64], width: 16, proposals: 20, regions: 16}", "train.batch_size=2"]


def untrained(tmp_path, recipe, **picture):
    settings = load_recipe(recipe, "tiny", {"picture": picture})
    save_model(tmp_path / "model.safetensors", Model(settings, build_method(settings)))
    return tmp_path / "model.safetensors"


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    """Red and blue rectangles. One picture has none and one is missing; ids repeat, and two masks are unusable."""
    root, rng = tmp_path_factory.mktemp("coco"), np.random.default_rng(0)
    (root / "annotations").mkdir()
    for part in ("train", "val"):
        (root / part).mkdir()
        images, objects = [{"id": 99, "file_name": "gone.png", "width": 96, "height": 64}], []
        for number in range(6):
            pixels = rng.integers(100, 140, (64, 96, 3), np.uint8)
            for half, (category, colour) in enumerate({3: (255, 0, 0), 7: (0, 0, 255)}.items() if number else ()):
                x, y, w, h = (rng.integers([0, 0, 16, 16], [16, 30, 30, 30]) + np.array([48 * half, 0, 0, 0])).tolist()
                pixels[y : y + h, x : x + w] = colour
                shape = {"bbox": [x, y, w, h], "segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]]}
                shape["segmentation"] = {1: [], 2: [[x, y, x, y]]}.get(len(objects), shape["segmentation"])
                objects.append({"id": len(objects) // 2, "image_id": number, "category_id": category, **shape})
            Image.fromarray(pixels).save(root / part / f"{number}.png")
            images.append({"id": number, "file_name": f"{number}.png", "width": 96, "height": 64})
        content = {
            "images": images,
            "annotations": objects,
            "categories": [{"id": 7, "name": "blue"}, {"id": 3, "name": "red"}],
        }
        (root / "annotations" / f"instances_{part}.json").write_text(json.dumps(content))
    return root


@pytest.mark.parametrize("settings", [Detect(short_side=(80, 120)), Detect(long_side=96, jitter=(0.5, 2))])
def test_boxes_and_masks_follow_the_picture(coco, settings):
    data = Coco(coco, "train", 0)
    for seed in range(12):
        sample = read_sample(data.annotated(1 + seed % 5), masks=True)
        picture, target = augmented(sample, settings, np.random.default_rng(seed))
        picture, target = torch.from_numpy(picture), {name: torch.from_numpy(x) for name, x in target.items()}
        assert (masks_to_boxes(target["masks"]) - target["boxes"]).abs().sum() <= 4 * len(target["boxes"])
        for mask, label in zip(target["masks"].bool(), target["labels"], strict=True):
            assert picture[0 if label == 1 else 2][mask].float().median() > 200


@pytest.mark.parametrize("source", ["generated", pytest.param("coco-tiny", marks=needs_samples)])
def test_average_precision_is_pycocotools(coco, source):
    test, rng = Coco(coco if source == "generated" else DATA / "image" / source, "val", 0), np.random.default_rng(0)
    results = [
        {**{key: entry[key] for key in ("image_id", "category_id")}, "score": rng.random()}
        | {"bbox": (np.array(entry["bbox"]) + rng.normal(0, 0.1 * min(entry["bbox"][2:]), 4)).tolist()}
        for entry in list(test.index.anns.values())[3:] * 2
    ]
    ours = [value(statistic, len(test.ids)) for statistic in statistics(test, {"bbox": results}).values()]
    theirs = COCOeval(test.index, test.index.loadRes(results), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    assert ours == pytest.approx(100 * theirs.stats[:3]) and 10 < ours[0] < 90


def test_a_detector_learns_on_a_resnet(coco, tmp_path):
    run = untrained(tmp_path, "mvma", backbone="timm/resnet10t", width=16)
    settings = [*SMALL, "train.steps=150", "optimiser.lr=3e-3"]
    result = tercet.evaluate(run, coco, protocol="detect", out=tmp_path / "out", control=False, set=settings)
    assert min(result["metrics"]["box_AP50"], result["metrics"]["mask_AP50"]) > 50
    assert (result["items"], result["skipped"], result["top1"]) == (6, 2, None) and "mask_AP75" in text.evaluate(result)
    assert tercet.load(tmp_path / "out").model.recipe.method.labels == ("red", "blue")


def test_detection_runs_on_a_vit_with_its_control(coco, tmp_path):
    settings = ["train.steps=2", *SMALL, "detector.long_side=96", "train.precision=bf16"]
    result = tercet.evaluate(untrained(tmp_path, "dino"), coco, protocol="detect", preset="mvma-coco-vit", set=settings)
    assert result["metrics"].keys() == result["untrained_metrics"].keys() and len(result["metrics"]) == 6


@needs_samples
def test_j_of_the_osvos_predictions():
    root = DATA / "image" / "davis2017-tiny"
    masks = sorted((root / "DAVIS/Annotations/480p/car-shadow").iterdir())
    guesses = (read_mask(root / "results-osvos/car-shadow" / path.name) for path in masks[1:])
    assert score_sequence(masks, guesses)[0, 0] == pytest.approx(0.9284, abs=5e-5)


def test_f_is_the_share_of_outline_within_a_disk_of_the_other():
    truth, guess = np.zeros((2, 300, 400), bool)  # a diagonal of 500, and so a reach of 4
    truth[50:150, 50:150] = guess[54:154, 50:190] = True
    disk = np.hypot(*np.mgrid[-4:5, -4:5]) <= 4
    a, b = (ndimage.maximum_filter(m, 2, origin=-1) != ndimage.minimum_filter(m, 2, origin=-1) for m in (truth, guess))
    recall, precision = ((x & ndimage.binary_dilation(y, disk)).sum() / x.sum() for x, y in ((a, b), (b, a)))
    assert contour_score(truth, guess) == pytest.approx(2 * recall * precision / (recall + precision))
    assert (contour_score(truth, np.roll(truth, 4, 1)), contour_score(truth, truth & False)) == (1, 0)


def test_labels_follow_their_features_within_the_radius():
    labels = torch.zeros(8, 12, dtype=torch.long)
    labels[2:6, :3] = 1
    planes = [functional.one_hot(labels.roll(2 * step, 1)).permute(2, 0, 1).float() for step in range(5)]
    followed = list(propagate(planes, planes[0], Propagation(radius=2, neighbours=2)))
    assert torch.equal(followed[-1].argmax(0), labels.roll(8, 1))
    assert not list(propagate(planes, planes[0], Propagation(radius=2, context=0)))[-1].argmax(0).any()


def write_moving_box(root):
    for frame in range(6):
        mask = np.zeros((128, 192), np.uint8)
        mask[32:96, 16 * frame :][:, :64] = 255
        for kind, suffix, pixels in (
            ("JPEGImages", "jpg", np.dstack([mask, ~mask, 0 * mask])),
            ("Annotations", "png", mask),
        ):
            (root / kind / "box").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / kind / "box" / f"{frame:05}.{suffix}")


def test_segmentation_beats_copying_the_first_mask(tmp_path):
    write_moving_box(tmp_path)
    result = tercet.evaluate(
        untrained(tmp_path, "mvma"), tmp_path, protocol="segment", set=["propagation.short_side=256"]
    )
    assert result["metrics"]["J"] > 70 and result["metrics"]["J&F"] > result["metrics"]["J&F_copying_first_mask"] + 20
    assert result["untrained_metrics"]["J"] > 0


def test_boxes_keep_their_precision_under_bf16():
    recipe = load_recipe("mvma", "tiny", {"picture": {"backbone": "timm/resnet10t", "width": 8}})
    detector = build_method(
        recipe.model_copy(update={"method": Detect(width=8, labels=("a",), masks=False, regions=8)})
    )
    thin = {"boxes": torch.tensor([[1029.0, 10, 1035, 30]]), "labels": torch.tensor([1])}  # bf16 has no width for it
    with torch.autocast("cpu", torch.bfloat16):
        assert detector({"pictures": [torch.zeros(3, 64, 1312).byte()], "targets": [thin]}).loss.isfinite()


def test_a_mask_with_soft_edges_is_one_object(tmp_path):
    Image.fromarray(np.array([[0, 40, 200, 255]], np.uint8)).save(tmp_path / "soft.png")
    Image.fromarray(np.array([[0, 1, 2, 255]], np.uint8)).save(tmp_path / "numbered.png")
    assert read_mask(tmp_path / "soft.png").tolist() == [[0, 0, 1, 1]]
    assert read_mask(tmp_path / "numbered.png").tolist() == [[0, 1, 2, 255]]
