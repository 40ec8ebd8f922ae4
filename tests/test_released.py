"""What users stored with a release opens, resumes and answers as it did. `released/make.py` writes the archives."""

import json
import tarfile
from pathlib import Path

import pytest
import torch
from released import answers

import tercet


@pytest.fixture(params=sorted(Path(__file__).parent.glob("released/*.tar.xz")), ids=lambda path: path.name[:7])
def then(request, tmp_path, monkeypatch):
    """The release's own answers. Its files are in the working folder."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("answers.json").read_text())


@pytest.mark.parametrize("name", answers.MODELS)
def test_a_model_gives_the_same_embeddings(then, name):
    now = answers.embeddings(name)
    for space, expected in then["embeddings"][name].items():
        ours, theirs = torch.tensor(now[space]), torch.tensor(expected)
        assert (ours - theirs).norm() < 0.003 * theirs.norm(), space


def test_classifiers_and_the_captioner_say_the_same(then):
    for name, expected in then["tags"].items():
        assert answers.tags(name) == pytest.approx(expected, abs=0.002), name
    assert answers.caption() == then["caption"] == "a fan moves"


def test_an_index_gives_the_same_results_and_is_not_embedded_again(then):
    for _ in ("as it was stored", "after it is brought up to date"):
        now = answers.searches()
        for query, expected in then["searches"].items():
            assert now[query] == pytest.approx(expected, abs=0.002), query
        result = tercet.embed("tercet.safetensors", "clips", "index.parquet", window=1.2)
        assert (result["embedded"], result["rows"]) == (0, 24)


def test_an_unfinished_run_goes_on_from_its_checkpoint(then, capsys):
    assert answers.resumed_losses() == pytest.approx(then["resumed_losses"], abs=0.002)
    assert "Resuming from step 3." in capsys.readouterr().err


def test_a_policy_makes_the_same_views(then):
    assert answers.policy_views() == pytest.approx(then["policy_views"], abs=0.03)
