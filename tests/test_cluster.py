"""`cluster`, on rows whose groups, outliers and repeats are planted."""

import csv

import numpy as np
import pytest
from helpers import printed
from indexes import write_index
from sklearn.metrics import adjusted_rand_score

import tercet

SIZES = [2000, 200, 60, 40, 30]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Five groups of very unequal size, one odd row, and 8 s of one file again in another."""
    rng, truth = np.random.default_rng(0), np.arange(5).repeat(SIZES)
    vectors = 2 + rng.normal(size=(5, 32))[truth] + rng.normal(0, 0.25, (len(truth), 32))
    vectors[2100] = 2 + rng.normal(size=32)
    vectors[1500:1504] = vectors[10:14] + rng.normal(0, 0.005, (4, 32))
    rows = [(f"{n // 100:02}.wav", n % 100 * 2.0, n % 100 * 2 + 2.0, vector) for n, vector in enumerate(vectors)]
    index = write_index(tmp_path_factory.mktemp("cluster") / "e.parquet", rows)
    return truth, tercet.cluster(index, clusters=6, out=index.with_name("rows.csv"))


def test_it_finds_the_outlier_and_the_repeat_with_its_times(planted):
    _, result = planted
    odd, second, *_ = sorted(result["items"], key=lambda item: -item["outlier"])
    assert (odd["path"], odd["start"]) == ("21.wav", 0) and odd["outlier"] > 2 > second["outlier"]
    [repeat] = result["duplicates"]
    assert [repeat[key] for key in ("path", "start", "end")] == ["15.wav", 0, 8]
    assert [repeat[key] for key in ("other", "other_start", "other_end")] == ["00.wav", 20, 28]


def test_the_picks_reach_every_group_early_and_the_table_is_in_their_order(planted):
    truth, result = planted
    picks = np.array([item["pick"] for item in result["items"]])
    assert sorted(picks) == list(range(1, len(truth) + 1)) and set(truth[picks <= 15]) == set(range(5))
    with open(result["out"]) as file:  # noqa: PTH123
        assert [int(row["pick"]) for row in csv.DictReader(file)] == sorted(picks)


def test_it_finds_how_many_groups_there_are(tmp_path):
    rng, truth = np.random.default_rng(0), np.arange(5).repeat([60, 50, 40, 30, 20])
    vectors = 2 + rng.normal(size=(5, 32))[truth] + rng.normal(0, 0.4, (len(truth), 32))
    index = write_index(tmp_path / "e.parquet", [(f"{n:03}.jpg", 0.0, 0.0, each) for n, each in enumerate(vectors)])
    groups = [item["cluster"] for item in tercet.cluster(index)["items"]]
    assert adjusted_rand_score(truth, groups) == 1 and groups == sorted(groups)
    assert "5 groups in the picture" in printed("cluster", index)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_a_few_rows_that_are_all_the_same(tmp_path, count):
    index = write_index(tmp_path / "e.parquet", [(f"{n}.jpg", 0.0, 0.0, np.ones(8)) for n in range(count)])
    result = tercet.cluster(index)
    assert result["sizes"] == [count] and len(result["duplicates"]) == count - 1
