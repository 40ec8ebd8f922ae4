import csv
import statistics

import pytest
import torch
from helpers import small_mufi

import tercet
from tercet import TercetError
from tercet.catalog.opening import open_catalog
from tercet.catalog.splits import roles_in
from tercet.methods import build_method
from tercet.recipes.evaluation import load_evaluation
from tercet.recipes.loading import load_recipe
from tercet.studies.design import cells_of, load_design, study_names

OPTIONS = {"size": "tiny", "workers": 0, "device": "cpu"}
STUDY = """
recipe: crisscross
set: {train.batch_size: 8, picture: null}
rows:
  "=a | b":
  frozen: {set: {optimiser.lr: 0}}
lengths: [0.5, 1]
seeds: [0, 1]
against: minutes
"""


def test_a_study_makes_one_table_resumes_and_never_sees_the_test_files(scenes, tmp_path):
    (tmp_path / "study.yaml").write_text(STUDY)
    options = {"name": tmp_path / "study.yaml", "data": scenes, "out": tmp_path / "out", "steps": 4, **OPTIONS}
    tercet.study(rows=["frozen"], seeds=1, **options)
    first = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/runs/*/*.*") if path.suffix != ".lock"}
    result = tercet.study(**options)
    assert first and all(path.stat().st_mtime_ns == time for path, time in first.items())
    rows = list(csv.DictReader((tmp_path / "out/results.csv").read_text().splitlines()))
    assert [(row["row"], row["steps"]) for row in rows] == [
        ("'=a | b", "2"),
        ("'=a | b", "4"),
        ("frozen", "2"),
        ("frozen", "4"),
    ]
    runs = sorted(tmp_path.glob("out/runs/a-b-1.0-*"))
    scores = [tercet.evaluate(run, scenes, split="held-out", control=False, workers=0) for run in runs]
    assert float(rows[1]["sound knn"]) == pytest.approx(statistics.mean(score["top1"] for score in scores))
    assert float(rows[1]["sound knn spread"]) == pytest.approx(statistics.stdev(score["top1"] for score in scores))
    assert scores[0]["warnings"] == [] and "val/" not in (runs[0] / "plan.json").read_text()
    assert r"=a \| b" in result["table"] and (tmp_path / "out/results.png").stat().st_size > 5000


def test_the_held_out_split_takes_whole_sources_from_the_training_part(scenes):
    catalog = open_catalog(scenes)
    roles = list(zip(roles_in(catalog, "1"), roles_in(catalog, "held-out"), strict=True))
    assert [roles.count(pair) for pair in [("train", "train"), ("train", "val"), ("val", "unused")]] == [18, 12, 12]


@pytest.mark.parametrize("name", [name for name in study_names() if name != "mufi-ladder"])
def test_every_row_of_a_named_study_takes_a_step(name, scenes, pictures):
    design, home = load_design(name)
    for cell in {repr(cell[2:]): cell for cell in cells_of(design, home, {})}.values():
        data = pictures if cell.recipe == "mvma" else scenes
        batch = next(tercet.batches(data, cell.recipe, "tiny", batch_size=2, set=cell.settings))
        assert torch.isfinite(build_method(load_recipe(cell.recipe, "tiny", cell.settings))(batch).loss)
    assert all(load_evaluation(score.protocol, score.preset, score.set) for score in design.scores)


def test_the_ladder_runs(facets, language, tmp_path):
    settings = small_mufi(language, **{"train.batch_size": 4})
    result = tercet.study("mufi-ladder", out=tmp_path, facet=facets, steps=2, final=True, set=settings, **OPTIONS)
    assert [line["row"] for line in result["rows"]][:3] == ["only round", "only square", "in sequence"]
    assert (
        all(list(line["scores"]) == ["round", "square", "mean"] for line in result["rows"])
        and len(result["rows"]) == 10
    )


def test_a_mistake_in_the_last_row_comes_before_any_run(scenes, tmp_path):
    (tmp_path / "study.yaml").write_text("rows: {good: , bad: {set: {optimiser.lrr: 1}}}")
    with pytest.raises(TercetError, match="Did you mean 'lr'"):
        tercet.study(tmp_path / "study.yaml", scenes, tmp_path / "out", **OPTIONS)
    assert not (tmp_path / "out").exists()


def test_a_study_refuses_to_flatten_its_grid_or_to_test_on_training_files(scenes, tmp_path):
    with pytest.raises(TercetError, match="varies relaxation"):
        tercet.study("crisscross-relaxations", scenes, tmp_path, set=["relaxation=none"], **OPTIONS)
    with pytest.raises(TercetError, match="Leave out --final"):
        tercet.study("crisscross-relaxations", scenes / "train", tmp_path, final=True, **OPTIONS)
