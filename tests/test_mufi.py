"""MUFI's equations against plain loops, its backbone against 3D convolutions, and its runs."""

import itertools
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import CPU, FACETED, counting_frames, from_hub, small_mufi, write_media
from scipy.special import log_softmax, softmax
from sklearn.decomposition import PCA
from torch.nn import functional
from torch.testing import assert_close

import tercet
from tercet import TercetError
from tercet.catalog.items import Item
from tercet.catalog.names import readable
from tercet.catalog.pieces import random_clips
from tercet.catalog.scanning import scan
from tercet.loading.corpus import Store
from tercet.loading.loader import Augmenter
from tercet.loading.sampling import Draw, item_at
from tercet.methods import build_method
from tercet.methods.base import Clock
from tercet.models.language import pool_texts
from tercet.models.registry import build_backbone
from tercet.recipes.loading import load_recipe
from tercet.recipes.settings import Picture
from tercet.runs.folder import RunFolder
from tercet.runs.model_file import Model, load_model
from tercet.runs.starting import load_init
from tercet.train.optimiser import learning_rate
from tercet.train.teachers import Teacher, TeacherOutputs

LABELS = {"a": ["a0", "a1", "a2"], "b": ["b0", "b1"], "c": ["c0", "c1", "c2", "c3"]}
COLUMNS = [range(3), range(3, 5), range(5, 9)]
OWN = [(0, 1), (1, 3), (0, 2), (1, 4)]  # each sample's facet, and its label's column


@pytest.mark.parametrize(
    ("label", "text"),
    [
        ("ApplyEyeMakeup", "apply eye makeup"),
        ("chopping_wood", "chopping wood"),
        ("n01440764", "tench"),
        ("/b/bakery/shop", "bakery shop"),
        ("Moving [something] up", "moving something up"),
        ("BMXRiding", "bmx riding"),
        ("adult+male+singing", "adult male singing"),
    ],
)
def test_names_become_words(label, text):
    assert readable(label) == text


def test_a_real_bert_is_pooled_over_words_in_its_second_to_last_layer():
    from transformers import AutoModel, AutoTokenizer

    name, texts = "google-bert/bert-base-uncased", ["playing the trombone loudly", "surfing"]
    rows = from_hub(lambda: pool_texts(name, texts))
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    for text, row in zip(texts, rows, strict=True):
        states = model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states[11][0, 1:-1]
        assert_close(row, torch.cat([states.amax(0), states.mean(0)]), atol=1e-4, rtol=1e-4)


def case(**method):
    facets = {name: {"labels": labels} for name, labels in LABELS.items()}
    settings = {"method": {"facets": facets, "language": {"dimensions": 5, "width": 12}, **method}}
    network = build_method(load_recipe("mufi", "tiny", settings | {"picture": {"width": 8}})).eval()
    torch.manual_seed(0)
    if hasattr(network.words, "table"):
        network.words.fit((words := torch.randn(30, 12))[:9], words)
    for weight in network.heads.parameters():
        weight.data.normal_(0, 0.3)
    taught = torch.cat([torch.randn(4, 3).softmax(1), torch.zeros(4, 2), torch.randn(4, 4).softmax(1)], 1)
    facet, label = zip(*OWN, strict=True)
    batch = {
        "video": torch.randn(1, 4, 3, 4, 64, 64),
        "facet": torch.eye(3)[[*facet]],
        "labels": torch.eye(9)[[*label]],
    }
    return (
        network,
        batch | {"taught": taught},
        network.backbone("video").feature_map(batch["video"][0]).detach().numpy(),
    )


def test_the_label_space_is_one_pca_scaled_to_its_energy():
    space, rows = case()[0].words, torch.randn(40, 12, generator=torch.Generator().manual_seed(1))
    space.fit(rows[:9], rows)
    expected = PCA(5).fit(rows.numpy()).transform(rows[:9].numpy())
    expected *= (16 / (expected**2).sum(1).mean()) ** 0.5
    np.testing.assert_allclose(space.table @ space.table.T, expected @ expected.T, atol=1e-3)


@pytest.mark.parametrize(("intra", "attention"), [*itertools.product(["contrastive", "distance"], [True, False])])
def test_equations_2_to_8(intra, attention):
    network, batch, maps = case(intra=intra, attention=attention)
    weights, table = {name: x.numpy() for name, x in network.heads.state_dict().items()}, network.words.table.numpy()

    def head(facet, sample):
        descriptors = maps[sample].reshape(len(maps[sample]), -1).T
        if not attention:
            return weights["weight"] @ descriptors.mean(0) + weights["bias"]
        pooled = softmax(descriptors @ weights["scores"][facet]) @ descriptors
        return weights[f"embeddings.{facet}.weight"] @ pooled + weights[f"embeddings.{facet}.bias"]

    intras, inters = [], []
    for sample, (facet, label) in enumerate(OWN):
        q = head(facet, sample)
        contrastive = -log_softmax([q @ table[other] for other in COLUMNS[facet]])[COLUMNS[facet].index(label)]
        intras.append(contrastive if intra == "contrastive" else ((q - table[label]) ** 2).sum() / 16)
        targets = {
            m: sum(float(batch["taught"][sample, n]) * table[n] for n in COLUMNS[m]) for m in (0, 2) if m != facet
        }
        inters.append(sum(((head(m, sample) - target) ** 2).sum() / 16 for m, target in targets.items()))
    output = network(batch)
    assert [x.item() for x in output.terms.values()] == pytest.approx([np.mean(intras), np.mean(inters)], rel=1e-4)
    assert output.loss.item() == pytest.approx(np.mean(intras) + np.mean(inters), rel=1e-4)


@pytest.mark.parametrize("intra", ["classifier", "joint"])
def test_equation_1(intra):
    network, batch, maps = case(intra=intra)
    logits = maps.mean((2, 3, 4)) @ network.heads.weight.detach().numpy().T + network.heads.bias.detach().numpy()
    among = [COLUMNS[facet] if intra == "classifier" else range(9) for facet, _ in OWN]
    losses = [-log_softmax(row[some])[some.index(n)] for row, some, (_, n) in zip(logits, among, OWN, strict=True)]
    assert network(batch).loss.item() == pytest.approx(np.mean(losses), rel=1e-4)


def test_lgd_on_resnet50_has_the_size_and_the_map_of_the_paper():
    with torch.device("meta"):
        backbone = build_backbone(load_recipe("mufi", "paper").picture)
        assert backbone.feature_map(torch.zeros(2, 3, 16, 112, 112)).shape == (2, 2048, 4, 7, 7)
    size = sum(weight.numel() for name, weight in backbone.named_parameters() if not name.startswith("stem"))
    assert round(size / 1e6, 2) == 34.52


@pytest.mark.parametrize("number", [3, 4, 5, 7])  # forms A, B and C, and B with a stride
def test_an_lgd_block_against_3d_convolutions(number):
    torch.manual_seed(0)
    backbone = build_backbone(Picture(backbone="lgd/resnet50", width=8, layout="cheap")).eval()
    block, extension = [b for stage in backbone._stages() for b in stage][number], backbone.extensions[number]
    for weight in [*extension.parameters(), block.bn3.weight]:
        weight.data.normal_(0, 0.1)
    x, g = torch.randn(2, block.conv1.in_channels, 3, 6, 6), torch.randn(2, block.conv1.in_channels)

    def flat(layer, x):
        return torch.stack([layer(frame) for frame in x.unbind(2)], 2)

    def temporal(x, stride=1):
        return functional.conv3d(x, extension.temporal.weight[..., None], None, (1, stride, stride), (1, 0, 0))

    u = flat(block.bn1, flat(block.conv1, x)).relu()
    spatial = flat(block.conv2, u)
    middle = {
        0: lambda: flat(block.bn2, temporal(spatial)),
        1: lambda: flat(block.bn2, spatial + temporal(u, block.conv2.stride[0])),
        2: lambda: (y := flat(block.bn2, spatial).relu()) + temporal(y),
    }[number % 3]().relu()
    new_g = (extension.from_local(x.mean((2, 3, 4))) + extension.from_global(g)).relu()
    shortcut = flat(block.downsample, x) if block.downsample else x
    new_x = flat(block.bn3, flat(block.conv3, middle)) + shortcut + extension.to_local(new_g)[..., None, None, None]
    frames, found_g = extension(block, x.transpose(1, 2).flatten(0, 1), g)
    assert_close(frames.unflatten(0, (2, 3)).transpose(1, 2), new_x.relu(), atol=1e-4, rtol=1e-4)
    assert_close(found_g, new_g, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("layout", ["cheap", "fine"])
def test_lgd_from_imagenet_reproduces_the_2d_resnet_on_a_still_clip(layout):
    import timm

    recipe = load_recipe("mufi-single", "paper", {"picture.layout": layout, "method.facets": {"a": {"labels": ["x"]}}})
    model = Model(recipe, build_method(recipe))
    from_hub(lambda: load_init(model))
    resnet, still = timm.create_model("resnet50.a1_in1k", True, num_classes=0).eval(), torch.randn(1, 3, 64, 64)
    if layout == "fine":  # whose stem pools in time, and not in space
        resnet.maxpool = torch.nn.Identity()
    with torch.no_grad():
        found = model.method.backbone("video").eval()(still[:, :, None].expand(-1, -1, 16, -1, -1))
        assert_close(found, resnet(still), atol=1e-4, rtol=1e-4)


def test_facets_are_drawn_evenly_or_in_sequence():
    facets, settings = [range(3), range(3, 103)], {"train.batch_size": 6, "train.steps": 10}
    drawn = Counter(item_at(load_recipe("mufi", "tiny", settings), facets, s, p) for s in range(10) for p in range(6))
    assert [drawn[n] for n in range(3)] == [10, 10, 10] and len(drawn) == 33
    recipe = load_recipe("mufi-sequence", "tiny", settings | {"optimiser.cycles": 2})
    assert [item_at(recipe, facets, step, 1) < 3 for step in range(10)] == [True] * 5 + [False] * 5
    rates = [learning_rate(recipe.optimiser, Clock(step, 10, 1)) for step in range(10)]
    assert rates[:5] == rates[5:] and rates[1] > rates[4]


def test_a_facet_can_forbid_flips():
    recipe = load_recipe("mufi", "tiny", {"train.batch_size": 32, "pipelines.mufi.jitter": None})
    ramp = torch.arange(64, dtype=torch.uint8).expand(32, 1, 3, 4, 64, 64)
    x = Augmenter(recipe, CPU)({"video": ramp}, 0, 0, np.arange(32) % 2 == 0)["video"][0, :, 0, 0, 0]
    flipped = x[:, 0] > x[:, -1]
    assert flipped[::2].any() and not flipped[1::2].any()


def test_long_videos_give_five_clips_of_five_seconds():
    clips = random_clips([Item("long", end=300), Item("short", end=4)], 5, 5, 0)
    assert [round(c.end - c.start, 6) for c in clips] == [5] * 5 + [4] and len({c.start for c in clips}) == 6


def test_a_sample_gets_the_lesson_of_its_own_time_from_the_cache(tmp_path, cache):
    write_media(tmp_path / "ramp.mp4", counting_frames(60))
    items = [item._replace(end=6, facet="a") for item in scan(tmp_path, [Item("ramp.mp4")])]
    calls, picture = [], Picture(frames=1, size=16, mean=(0, 0, 0), std=(1, 1, 1))

    def chances(x):
        calls.append(len(x))
        return torch.stack([x.mean((1, 2, 3, 4)), 1 - x.mean((1, 2, 3, 4))], 1)

    teachers = {"b": Teacher(("b1", "b0"), picture, torch.nn.Linear(1, 1), chances)}
    settings = load_recipe("mufi", "tiny", {"method.facets": {n: {"labels": x} for n, x in LABELS.items()}}).method
    for _ in range(2):
        lessons = TeacherOutputs(settings, teachers, {"a": Store(tmp_path)}, items, CPU, 0)
    rows = np.stack([lessons(Draw(0, {}, when)) for when in (0.1, 0.5, 1.0)])
    np.testing.assert_allclose(rows[:, 4], np.array([40, 120, 200]) / 255, atol=0.03)
    assert calls == [3] and not rows[:, [0, 1, 2, 5]].any()


def test_a_run_keeps_its_label_space_and_trains_its_teachers(mufi_run, language):
    model = load_model(mufi_run)
    assert model.recipe.method.label_sets == {"round": ("ball", "bell", "fan", "siren"), "square": ("shaker", "tram")}
    assert_close(
        tercet.load(mufi_run).words(["Bell", "tram"], "video").vectors,
        model.method.words.table[[1, 5]],
        atol=1e-3,
        rtol=1e-3,
    )
    assert '"inter_facet": 0.0' not in (mufi_run / "metrics.jsonl").read_text()
    assert tercet.load(mufi_run).spaces == ("backbone", "facet_round", "facet_square")


def test_pictures_and_classifiers_teach_and_probe_videos_stay_out(run, scenes, facets, pictures, language, tmp_path):
    tercet.evaluate(run, scenes, protocol="svm", modality="video", out=tmp_path / "probe", control=False, workers=0)
    settings = small_mufi(language, **{"method.probe_videos": 2, "picture.backbone": "r2plus1d"})
    data = {"facet": {"round": facets["round"], "scene": pictures}, "teacher": {"kind": tmp_path / "probe"}}
    tercet.pretrain(out=tmp_path / "run", recipe="mufi", steps=2, set=settings, **data, **FACETED)
    plan = RunFolder(tmp_path / "run").read_plan()
    assert {name: bool(facet.teacher) for name, facet in plan.recipe.method.facets.items()} == {
        "round": False,
        "scene": True,
        "kind": True,
    }
    assert len(plan.items) == 12 and not any(item.info.still for item in plan.items)
    options = {"protocol": "svm", "preset": "mufi-linear", "set": {"per_class": 2}, "control": False, "workers": 0}
    assert tercet.evaluate(tmp_path / "run", facets["round"], **options)["splits"][0]["train"] == 8


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"teacher": {"object": "timm/resnet18.nothing"}}, "timm has no weights"),
        ({"teacher": {"object": "nowhere"}}, "no model at nowhere"),
        ({"set": {"method.language.model": "/no/such/folder", "init": None}}, "Cannot get the language model"),
        ({"set": {"method.no_flip": ["rund"]}}, "Did you mean 'round'"),
        ({"facet": ["just-a-folder"]}, "Write NAME=DATA"),
        ({"recipe": "crisscross"}, "takes no --facet"),
    ],
)
def test_what_cannot_be_had_is_an_error_before_any_work(facets, tmp_path, cache, more, message):
    options = {"recipe": "mufi", "facet": facets, "set": {"init": None}, **FACETED} | more
    with pytest.raises(TercetError, match=message):
        tercet.pretrain(out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists() and not list(cache.glob("scans/*"))


def test_a_language_model_with_missing_weights_is_never_filled_in_at_random(language, tmp_path):
    folder = shutil.copytree(language, tmp_path / "cut")
    config = (folder / "config.json").read_text()
    (folder / "config.json").write_text(config.replace('"num_hidden_layers": 3', '"num_hidden_layers": 4'))
    with pytest.raises(TercetError, match="lacks some of its weights"):
        pool_texts(str(folder), ["ball"])


def test_zero_shot_is_the_nearest_name_by_cosine_and_counts_seen_labels(joint_run, run, scenes):
    result = tercet.evaluate(joint_run, scenes, protocol="zero-shot", workers=0, control=False)
    paths = sorted(scenes.glob("val/*/*"))
    clips = tercet.load(joint_run).embed(paths, space="facet_round", workers=0)
    words = tercet.load(joint_run).words(result["classes"], "video")
    nearest = functional.cosine_similarity(clips[:, None], words.vectors, 2)
    right = [result["classes"][n] == path.parent.name for n, path in zip(nearest.argmax(1), paths, strict=True)]
    assert result["top1"] == pytest.approx(100 * np.mean(right)) and result["top1"] > result["chance"]
    assert result["seen_labels"] == ["ball", "bell", "fan", "siren"] and "4 of the 6" in result["warnings"][0]
    with pytest.raises(TercetError, match="no label space"):
        tercet.evaluate(run, scenes, protocol="zero-shot")


def test_the_per_facet_table(mufi_run, facets):
    options = {"protocol": "svm", "preset": "mufi-linear", "control": False, "workers": 0}
    table = tercet.evaluate(mufi_run, facet=facets, **options)
    each = [tercet.evaluate(mufi_run, path, **options)["top1"] for path in facets.values()]
    assert list(table["metrics"].values()) == pytest.approx([*each, np.mean(each)])
    assert table["ci95"][0] < table["top1"] <= table["ci95"][1]


def test_a_facet_that_is_only_taught_names_the_label_that_its_head_points_at():
    space = case(facets={name: {"labels": labels, "videos": name != "c"} for name, labels in LABELS.items()})[0].words
    space.table[5] *= 30
    logits = space.logits(0.1 * space.table[:, None].expand(-1, 3, -1))
    assert logits[5:, 5:].argmax(1).tolist() == [0, 1, 2, 3]
    assert_close(logits[:, :3], 0.1 * space.table @ space.table[:3].T)
