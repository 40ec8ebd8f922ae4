import csv
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import same_weights, small_mufi

import tercet
from tercet import TercetError
from tercet.catalog.opening import open_catalog
from tercet.catalog.splits import roles_in
from tercet.methods import build_method
from tercet.recipes.evaluation import load_evaluation
from tercet.recipes.loading import load_recipe
from tercet.runs.folder import RunFolder
from tercet.studies.comparing import paired_difference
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
    assert float(rows[3]["sound knn gain"]) == pytest.approx(float(rows[3]["sound knn"]) - float(rows[1]["sound knn"]))
    lines = {name: (tmp_path / f"out/{name}.csv").read_text().count("\n") - 1 for name in ("runs", "predictions")}
    assert (
        lines == {"runs": 8, "predictions": 8 * 12}
        and "frozen,1.0,1,4,loss," in (tmp_path / "out/curves.csv").read_text()
    )
    assert r"=a \| b" in result["table"] and (tmp_path / "out/results.png").stat().st_size > 5000


def test_the_held_out_split_takes_whole_sources_from_the_training_part(scenes):
    catalog = open_catalog(scenes)
    roles = list(zip(roles_in(catalog, "1").tolist(), roles_in(catalog, "held-out").tolist(), strict=True))
    assert [roles.count(pair) for pair in [("train", "train"), ("train", "val"), ("val", "unused")]] == [18, 12, 12]


@pytest.mark.parametrize("name", [name for name in study_names() if not name.startswith("mufi")])
def test_every_row_of_a_named_study_takes_a_step(name, scenes, pictures):
    design, home = load_design(name)
    for cell in {repr(cell[2:]): cell for cell in cells_of(design, home, {})}.values():
        data = pictures if cell.recipe.startswith("mvma") else scenes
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
    [sequence] = tmp_path.glob("runs/in-sequence-*")
    assert [path.stem for path in sorted(sequence.glob("model-stage-*"))] == ["model-stage-1", "model-stage-2"]
    assert RunFolder(sequence).evaluations()[0]["data"] == "round, square"
    assert "svm mean" in Path(tercet.report(sequence, media=False, workers=0)["out"]).read_text()


def test_mufis_claim_takes_its_rows_from_the_ladder():
    claim, ladder = (cells_of(*load_design(name), {"a": 1, "b": 2}) for name in ("mufi-claim", "mufi-ladder"))
    assert len(claim) == 4 and all(cell[2:] in [rung[2:] for rung in ladder] for cell in claim)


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


def answers(right, sources):
    place = {"facet": "", "split": "1", "start": 0, "end": 1}
    return [place | {"path": n, "source": sources[n], "right": bool(each)} for n, each in enumerate(right)]


def test_a_paired_difference_seldom_errs_and_finds_a_real_gain():
    """Sources of five items each favour one row or the other, and seeds differ too."""
    rng, sources = np.random.default_rng(0), np.arange(200) // 5

    def outcome(gain):
        leaning, hardness = rng.normal(0, 0.1, 40)[sources], rng.random(200)
        rights = [[hardness < 0.5 + rng.normal(0, 0.02) + each for each in (gain + leaning, 0)] for _ in range(3)]
        return paired_difference([[answers(side, sources) for side in pair] for pair in rights])["outcome"]

    assert sum(outcome(0) != "unclear" for _ in range(200)) <= 14
    assert sum(outcome(0.15) == "better" for _ in range(50)) >= 45 and outcome(-0.3) == "worse"
    assert paired_difference([[answers([1, 1], "ab"), answers([0, 0], "ab")]])["outcome"] == "unclear"
    for count, outcome in ((2, "unclear"), (30, "better")):  # sources that all agree
        pair = [answers([right] * count, range(count)) for right in (1, 0)]
        assert paired_difference([pair] * 3)["outcome"] == outcome


def test_a_study_that_is_made_longer_starts_its_runs_again(scenes, tmp_path):
    (tmp_path / "study.yaml").write_text("recipe: crisscross\nset: {train.batch_size: 4, picture: null}")
    for out, steps in (("longer", 2), ("longer", 4), ("fresh", 4)):
        tercet.study(tmp_path / "study.yaml", scenes, tmp_path / out, steps=steps, **OPTIONS)
    assert same_weights(*tmp_path.glob("*/runs/crisscross-*-seed-0"))
    assert len(list(tmp_path.glob("longer/runs/outdated/*"))) == 1
