import os
import shutil
from pathlib import Path

import pytest
from helpers import QUICK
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
