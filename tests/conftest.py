import functools
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from string import ascii_lowercase

import pytest
import torch
from filelock import FileLock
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


@pytest.fixture(scope="session", autouse=True)
def _one_onnx_registry():
    """PyTorch spends two seconds of each export on building the same table of operators."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """An empty cache, for tests that look into it."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TERCET_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def made_once(tmp_path_factory) -> Callable:
    """Gives the folder that a function fills. xdist's processes share it, so it is not to be changed."""
    own = tmp_path_factory.getbasetemp()
    root = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "once"

    def made(name, fill) -> Path:
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                shutil.rmtree(root / name, ignore_errors=True)
                (root / name).mkdir()
                fill(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return made


@pytest.fixture(scope="session")
def trained_once(made_once, tmp_path_factory) -> Callable:
    """Gives this process a copy of a run, since evaluating writes into it."""

    def trained(name, **options) -> Path:
        run = made_once(name, lambda folder: tercet.pretrain(out=folder, **options))
        return Path(shutil.copytree(run, tmp_path_factory.mktemp("runs") / name))

    return trained


@pytest.fixture(scope="session")
def scenes(made_once) -> Path:
    """Six classes, with five training and two validation scenes each."""
    return made_once("scenes", lambda folder: write_scenes(folder, train=5, val=2))


@pytest.fixture
def own_scenes(scenes, tmp_path) -> Path:
    return Path(shutil.copytree(scenes, tmp_path / "scenes"))


@pytest.fixture(scope="session")
def run(scenes, trained_once) -> Path:
    return trained_once("run", data=scenes, steps=4, **QUICK)


@pytest.fixture(scope="session")
def pictures(scenes, made_once) -> Path:
    """Two frames of each scene, in the same folders."""

    def fill(folder):
        for path in scenes.rglob("*.mp4"):
            target = folder / path.relative_to(scenes)
            target.parent.mkdir(parents=True, exist_ok=True)
            for number, frame in enumerate(tercet.read_clip(path, 0, 2, fps=1).frames):
                Image.fromarray(frame.permute(1, 2, 0).numpy()).save(target.with_suffix(f".{number}.jpg"))

    return made_once("pictures", fill)


@pytest.fixture(scope="session")
def language(made_once) -> Path:
    """A three-layer BERT with random weights, whose tokens are letters."""
    from transformers import BertConfig, BertModel, BertTokenizer

    def fill(folder):
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ascii_lowercase, *(f"##{c}" for c in ascii_lowercase)]
        BertTokenizer({token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
        torch.manual_seed(0)
        sizes = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
        BertModel(BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained(folder)

    return made_once("language", fill)


@pytest.fixture(scope="session")
def facets(scenes, made_once) -> dict[str, Path]:
    """The scenes as two datasets that share no label."""

    def fill(folder):
        for path in scenes.glob("*/*"):
            facet = "round" if path.name in ("ball", "fan", "siren", "bell") else "square"
            shutil.copytree(path, folder / facet / path.relative_to(scenes))

    return {name: made_once("facets", fill) / name for name in ("round", "square")}


@pytest.fixture(scope="session")
def mufi_run(facets, language, trained_once) -> Path:
    return trained_once("mufi", recipe="mufi", facet=facets, steps=6, set=small_mufi(language), **FACETED)


@pytest.fixture(scope="session")
def joint_run(facets, language, trained_once) -> Path:
    """The tercet recipe, on one labelled facet and one unlabelled folder, trained until it knows that facet."""
    settings = {"method.language": small_mufi(language)["method.language"], "method.teachers": "none"}
    options = FACETED | {"batch_size": 16, "steps": 160, "set": settings}
    return trained_once("joint", data=facets["square"], facet={"round": facets["round"]}, **options)
