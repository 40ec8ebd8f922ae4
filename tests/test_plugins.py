"""Users' own methods, backbones and augmentations, and the parts that work alone."""

import csv
import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import FACETED, cli, printed, same_weights
from pyarrow import parquet
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.testing import assert_close
from torchvision.transforms.v2 import functional

import tercet
from tercet import TercetError, parts
from tercet.recipes.loading import load_recipe
from tercet.runs.folder import read_metrics
from tercet.runtime import plugins

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text()
CODE, RECIPE, COMMANDS = (re.search(rf"```{kind}\n(.*?)```", PAGE, re.S)[1] for kind in ("python", "yaml", "sh"))
MORE = """
class Mute:
    def __call__(self, x, draws):
        return x * 0
"""


def forget():
    plugins._allowed.clear()
    sys.modules.pop("mylab", None)


@pytest.fixture
def lab(tmp_path, pictures, monkeypatch):
    """The manual's example, in a folder outside the package."""
    (tmp_path / "mylab.py").write_text(CODE + MORE)
    (tmp_path / "twins.yaml").write_text(RECIPE)
    (tmp_path / "pictures").symlink_to(pictures)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    forget()


def test_the_manuals_example_trains_on_two_ranks_and_is_exported_by_a_fresh_process(lab):
    import onnxruntime

    train, score, export = (shlex.split(line)[1:] for line in COMMANDS.splitlines())
    for arguments in ([*train, "--device=cpu,cpu", "--batch-size=8", "--no-report"], export):
        done = cli(*arguments)
        assert done.returncode == 0, done.stderr
    with pytest.raises(TercetError, match="If you trust it, add --plugin mylab"):
        tercet.load("runs/twins")
    assert "mylab" not in sys.modules
    assert printed(*score)
    net, x = tercet.load("runs/twins", plugins="mylab").backbone().module, torch.randn(2, 3, 1, 48, 48)
    [exported] = onnxruntime.InferenceSession("exported/video.onnx").run(None, {"frames": x.numpy()})
    assert exported.shape == (2, 16)
    assert_close(torch.from_numpy(exported), net(x), atol=1e-4, rtol=1e-4)


def test_it_resumes_is_scored_on_the_way_and_its_backbone_loads_alone(lab):
    options = FACETED | {"recipe": "twins.yaml", "steps": 6, "plugins": "mylab.py"}
    settings, rows = {"picture.backbone": "convnet", "train.save_every": 0}, []
    tercet.pretrain("pictures", "whole", set=settings, **options)

    def note(row):
        rows.append(row)
        if row["step"] == 3:
            raise KeyboardInterrupt

    options |= {"set": settings | {"train.score_every": 2}, "callback": note}
    with pytest.raises(KeyboardInterrupt):
        tercet.pretrain("pictures", "stopped", **options)
    verdict = tercet.pretrain("pictures", "stopped", **options)["verdict"]
    assert rows == read_metrics(lab / "stopped") and [row["step"] for row in rows] == [1, 2, 3, 4, 5, 6]
    assert same_weights(lab / "stopped", lab / "whole")
    board = EventAccumulator("stopped/tensorboard").Reload()
    assert [event.step for event in board.Scalars("score/picture k-NN")] == [2, 4, 6]
    assert board.Scalars("verdict/picture k-NN")[0].value == pytest.approx(verdict["scores"][0]["trained"])
    assert b"width: 64" in board.Tensors("recipe/text_summary")[0].tensor_proto.string_val[0]

    picture = next(Path("pictures/val").rglob("*.jpg"))
    expected = tercet.load("whole").embed(picture)
    forget()
    assert_close(tercet.load("whole").embed(picture), expected)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("method.widht=3", "settings of mylab:Twins, there is no setting 'widht'. Did you mean 'width'"),
        ("picture.options.channels=many", "channels is 'many'"),
        ("picture.backbone=mylab:Nett", "has no 'Nett'. Did you mean 'Net'"),
        ("picture.backbone=os:system", "add --plugin os"),
    ],
)
def test_a_part_owns_its_settings(lab, setting, message):
    plugins.allow("mylab")
    with pytest.raises(TercetError, match=message):
        load_recipe("twins.yaml", "tiny", [setting])


def test_augmentations_reach_pictures_waves_and_spectrograms(lab):
    plugins.allow("mylab")
    fogged = parts.picture_augmentation({"mylab:Fog": {"p": 0.5}}, 0, mean=[0] * 3, std=[1] * 3)(
        torch.zeros(400, 3, 2, 2)
    )
    assert 0.29 < fogged.max() < 0.3 and 160 < (fogged[:, 0, 0, 0] > 0).sum() < 240
    waves, mute = torch.randn(2, 32000), {"mylab:Mute": {}}
    assert not parts.sound_augmentation(augment={"spectrogram": mute})(waves).any()
    assert_close(parts.sound_augmentation(0, augment={"waveform": mute, "crop": None})(waves).std(), torch.tensor(0.0))


def test_a_module_that_is_scored_between_epochs_stays_as_it_was_and_is_followed(scenes):
    module, clip = (
        nn.Sequential(nn.BatchNorm3d(3), nn.AdaptiveAvgPool3d(1), nn.Flatten()),
        scenes / "val/fan/fan-005.mp4",
    )
    encoder = tercet.Encoder.around(module, size=16)
    before = encoder.embed(clip, workers=0)
    assert module.training and not module[0].running_mean.any()
    module[0].bias.data += 1
    assert_close(encoder.embed(clip, workers=0), before + 1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tercet.evaluate(nn.Flatten(), "."), "Encoder.around"),
        (lambda: tercet.Encoder.around(nn.Conv2d(3, 4, 3)), "cannot take an input of"),
        (lambda: parts.picture_augmentation()(torch.zeros(2, 8, 8, 3)), r"not \[2, 8, 8, 3\]"),
        (lambda: parts.picture_augmentation(size=16), "no setting 'size'"),
        (lambda: parts.sound_augmentation()(torch.zeros(2, 1, 800)), r"must be \[B, samples\]"),
        (lambda: parts.Method(load_recipe("crisscross", "tiny", {"sound.options.depth": 2})), "takes none"),
    ],
)
def test_a_researchers_slips_are_named(mistake, message):
    with pytest.raises(TercetError, match=message):
        mistake()


def test_a_study_trains_again_once_the_code_has_changed(lab):
    Path("study.yaml").write_text("recipe: twins.yaml\nset: {train.batch_size: 6}")
    options = {"size": "tiny", "steps": 2, "workers": 0, "plugins": "mylab"}
    scores = [tercet.study("study.yaml", "pictures", "out", **options)["rows"][0]["scores"]]
    forget()
    Path("mylab.py").write_text(CODE.replace("self.layers(x).mean", "self.layers(x * 0).mean"))
    scores.append(tercet.study("study.yaml", "pictures", "out", **options)["rows"][0]["scores"])
    guesses = {row["predicted"] for row in csv.DictReader(Path("out/predictions.csv").read_text().splitlines())}
    assert len(guesses) == 1 and scores[0] != scores[1]  # a blind network gives all the same answer
    codes = {json.loads(path.read_text())["code"] for path in Path("out/runs").rglob("result.json")}
    assert len(codes) == 2


def test_a_module_that_changes_is_scored_again_and_its_stored_features_give_its_score(pictures, tmp_path):
    class Means(nn.Module):
        scale = 0.0

        def forward(self, x):
            return 1 + self.scale * nn.functional.adaptive_avg_pool3d(x, (1, 4, 4)).flatten(1)

    def score(model):
        return tercet.evaluate(model, pictures, predictions=True, workers=0)

    blind = score(tercet.Encoder.around(Means(), 32))
    Means.scale = 1.0
    seeing = score(encoder := tercet.Encoder.around(Means(), 32))
    assert seeing["predictions"] != blind["predictions"]
    assert seeing["top1"] == pytest.approx(100 * np.mean([each["right"] for each in seeing["predictions"]]))

    paths = sorted(pictures.rglob("*.jpg"))[::-1]
    table = pa.table({"Path": list(map(str, paths)), "embedding": encoder.embed(paths, workers=0).tolist()})
    parquet.write_table(table, tmp_path / "all.parquet")
    parquet.write_table(table[1:], tmp_path / "some.parquet")
    assert score(tmp_path / "all.parquet")["predictions"] == seeing["predictions"]
    assert "has no row" in score(tmp_path / "some.parquet")["skipped_files"][0]["cause"]


def test_augmentation_takes_floats_and_leaves_them_alone():
    pixels = torch.randint(256, (8, 3, 20, 20), dtype=torch.uint8)
    floats = pixels / 255
    assert_close(*(parts.picture_augmentation("simclr", 0)(x) for x in (pixels, floats)), atol=1e-4, rtol=0)
    assert torch.equal(floats, pixels / 255)
    expected = functional.normalize(floats.flip(3), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    assert_close(parts.picture_augmentation({"flip": {"p": 1}})(floats), expected)


def test_the_loader_has_labels_paths_a_length_and_a_position(pictures):
    loader = tercet.batches(pictures, "simsiam", "tiny", 16, workers=0)
    first, position, second = next(loader), loader.position, next(loader)
    assert len(loader) == 4 and len(loader.paths) == 60
    names = [loader.classes[place] for place in first["targets"].int().argmax(1)]
    assert names == [loader.paths[item].parent.name for item in first["item"]]
    assert_close(next(tercet.batches(pictures, "simsiam", "tiny", 16, workers=0, position=position)), second)
