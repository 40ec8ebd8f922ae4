import json

import numpy as np
import pytest
import torch
from helpers import DATA, needs_samples, touch
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

import tercet
from tercet import TercetError
from tercet.catalog.captions import open_captions
from tercet.evaluation.caption_metrics import caption_statistics
from tercet.evaluation.metrics import value
from tercet.methods import build_method
from tercet.methods.captioner import END
from tercet.recipes.loading import validate
from tercet.recipes.settings import Recipe


def agree(guesses, references):
    truth, said = dict(enumerate(map(list, references))), {n: [text] for n, text in enumerate(guesses)}
    theirs = [Cider().compute_score(truth, said)[0], Bleu().compute_score(truth, said)[0][3]]
    theirs.append(Rouge().compute_score(truth, said)[0])
    ours = [value(statistic, len(guesses)) for statistic in caption_statistics(guesses, references).values()]
    assert ours == pytest.approx([100 * score for score in theirs], rel=1e-6) and min(ours) > 1


@pytest.mark.parametrize("seed", range(3))
def test_metrics_match_pycocoevalcap_on_random_sentences(seed):
    rng = np.random.default_rng(seed)
    sentences = [[" ".join(rng.choice(list("abcde"), rng.integers(1, 14))) for _ in range(6)] for _ in range(25)]
    agree([texts[0] for texts in sentences], [texts[1 : rng.integers(2, 7)] for texts in sentences])


@needs_samples
def test_metrics_match_pycocoevalcap_on_msvd_and_both_of_its_lists_read_alike():
    root = DATA / "video/msvd"
    items = open_captions(root, None).items
    assert [item[:2] for item in items] == [item[:2] for item in open_captions(root, root / "descriptions.txt").items]
    agree([item.labels[0] for item in items], [item.labels[1:] for item in items])


def test_the_official_table_keeps_english_and_json_lists_give_the_split(tmp_path):
    touch(tmp_path, "clips/W_BXQn8KFc4_1_9.avi", "clips/other.mp4")
    rows = (
        "VideoID,Start,End,Language,Description\nW_BXQn8KFc4,1,9,English,A dog runs.\nW_BXQn8KFc4,1,9,French,Un chien\n"
    )
    (tmp_path / "video_corpus.csv").write_text(rows)
    assert [(item.labels, item.group) for item in open_captions(tmp_path, None).items] == [
        (("a dog runs",), "W_BXQn8KFc4")
    ]
    (tmp_path / "video_corpus.csv").unlink()
    for name, clip in (("training", "other.avi"), ("testing", "W_BXQn8KFc4_1_9.avi")):
        (tmp_path / f"{name}_label.json").write_text(json.dumps([{"id": clip, "caption": ["It's fine!"]}]))
    assert [(i.roles, i.labels) for i in open_captions(tmp_path, None).items] == [
        (("test",), ("it's fine",)),
        (("train",), ("it's fine",)),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_finds_the_likeliest_of_all_captions(seed):
    method = {"kind": "caption", "words": ["a", "b"], "longest": 3, "beam": 16, "width": 8, "heads": 2, "layers": 1}
    tree = {"name": "", "seed": seed, "method": method, "pipelines": {"crisscross": {}}}
    captioner = build_method(validate(Recipe, tree | {"picture": {"backbone": "convnet", "width": 2}}, "")).eval()
    captioner.writing.weight.data *= 6
    captioner.writing.bias.data[END] -= 3
    features = torch.randn(5, 3, 30, generator=torch.Generator().manual_seed(seed))
    texts = [" ".join("ab"[int(bit)] for bit in f"{n:b}"[1:]) for n in range(2, 16)]

    def likelihood(text):
        tokens = captioner.tokens([text])[:, : min(len(text.split()) + 2, 4)].long().expand(5, -1)
        logs = captioner.next_words(captioner.memory(features), tokens[:, :-1]).log_softmax(2)
        return logs.gather(2, tokens[:, 1:, None]).sum((1, 2))

    assert captioner.describe(features) == [texts[n] for n in torch.stack([*map(likelihood, texts)]).argmax(0)]


def test_a_captioner_fits_its_videos_and_describes_them(run, own_scenes, tmp_path):
    paths = sorted(path.relative_to(own_scenes) for path in own_scenes.rglob("*.mp4"))
    rows = [f"{path};Here a {path.parent.name} is moving about." for path in paths]
    (own_scenes / "captions.csv").write_text("\n".join(["File;Caption", *rows]))
    settings = {"train.steps": 120, "captioner": {"width": 32, "layers": 1}, "optimiser.lr": 0.01, "windows": 2}
    result = tercet.evaluate(
        run, own_scenes, protocol="caption", out=tmp_path / "cap", set=settings, control=False, workers=0
    )
    assert result["items"] == 12 and result["metrics"]["BLEU-4"] > 10 and result["warnings"] == []
    files = tercet.caption(tmp_path / "cap", own_scenes / "train", workers=0)["files"]
    assert np.mean([f["caption"] == f"here a {f['path'].split('/')[0]} is moving about" for f in files]) > 0.6
    with pytest.raises(TercetError, match="no captioner"):
        tercet.caption(run, own_scenes)
