import os
import shutil
from pathlib import Path
from string import ascii_lowercase

import pytest
import torch
from helpers import FACETED, QUICK, small_mufi
from hypothesis import settings
from PIL import Image

import tercet
from tercet.scenes import write_scenes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["TERCET_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """An empty cache, for tests that look into it."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TERCET_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def scenes(tmp_path_factory) -> Path:
    """Six classes, with five training and two validation scenes each. Not to be changed."""
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, train=5, val=2)
    return folder


@pytest.fixture
def own_scenes(scenes, tmp_path) -> Path:
    return Path(shutil.copytree(scenes, tmp_path / "scenes"))


@pytest.fixture(scope="session")
def run(scenes, tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("runs") / "run"
    tercet.pretrain(scenes, folder, steps=4, **QUICK)
    return folder


@pytest.fixture(scope="session")
def pictures(scenes, tmp_path_factory) -> Path:
    """Two frames of each scene, in the same folders."""
    folder = tmp_path_factory.mktemp("pictures")
    for path in scenes.rglob("*.mp4"):
        target = folder / path.relative_to(scenes)
        target.parent.mkdir(parents=True, exist_ok=True)
        for number, frame in enumerate(tercet.read_clip(path, 0, 2, fps=1).frames):
            Image.fromarray(frame.permute(1, 2, 0).numpy()).save(target.with_suffix(f".{number}.jpg"))
    return folder


@pytest.fixture(scope="session")
def language(tmp_path_factory) -> Path:
    """A three-layer BERT with random weights, whose tokens are letters."""
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("language")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ascii_lowercase, *(f"##{c}" for c in ascii_lowercase)]
    BertTokenizer({token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
    BertModel(BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def facets(scenes, tmp_path_factory) -> dict[str, Path]:
    """The scenes as two datasets that share no label."""
    folder = tmp_path_factory.mktemp("facets")
    for path in scenes.glob("*/*"):
        facet = "round" if path.name in ("ball", "fan", "siren", "bell") else "square"
        shutil.copytree(path, folder / facet / path.relative_to(scenes))
    return {name: folder / name for name in ("round", "square")}


@pytest.fixture(scope="session")
def mufi_run(facets, language, tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("runs") / "mufi"
    tercet.pretrain(out=folder, recipe="mufi", facet=facets, steps=6, set=small_mufi(language), **FACETED)
    return folder


@pytest.fixture(scope="session")
def joint_run(facets, language, tmp_path_factory) -> Path:
    """The tercet recipe, on one labelled facet and one unlabelled folder, trained until it knows that facet."""
    folder = tmp_path_factory.mktemp("runs") / "joint"
    settings = {"method.language": small_mufi(language)["method.language"], "method.teachers": "none"}
    options = FACETED | {"batch_size": 16, "steps": 160, "set": settings}
    tercet.pretrain(facets["square"], folder, facet={"round": facets["round"]}, **options)
    return folder
