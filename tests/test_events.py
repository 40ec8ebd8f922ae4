"""`search` with several queries, `events`, and the tables and clips that they write."""

import csv
import json
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import printed, tone, write_media
from hypothesis import given, strategies
from indexes import night, write_index
from pyarrow import parquet
from sklearn.metrics.pairwise import cosine_similarity

import tercet
from tercet import TercetError
from tercet.app.bench import Bench
from tercet.catalog.opening import open_catalog
from tercet.index.hits import hits
from tercet.index.opened import Index
from tercet.index.rows import Rows, load_rows

FIRST = [("owl", 10, 16), ("frog", 16, 20), ("owl", 100, 104), ("train", 150, 190), ("frog", 250, 253)]
SECOND = [("owl", 0, 5), ("frog", 40, 46), ("owl", 295, 300)]
OWLS = [("a.wav", 10, 16), ("a.wav", 100, 104), ("sub/b.wav", 0, 5), ("sub/b.wav", 295, 300)]


@pytest.fixture
def index(tmp_path):
    (tmp_path / "a.wav").touch()
    return write_index(tmp_path / "e.parquet", night(SECOND, "sub/b.wav", seed=1) + night(FIRST, "a.wav"), hop=1)


def table(index, text, name="examples.csv"):
    (path := index.with_name(name)).write_text(text, newline="")
    return path


def times(events, label=None):
    return sorted((e["path"], e["start"], e["end"]) for e in events if label in (None, e.get("label")))


def assert_near(found, truth):
    assert [each[0] for each in found] == [each[0] for each in truth]
    np.testing.assert_allclose([each[1:] for each in found], [each[1:] for each in truth], atol=0.51)


def test_one_example_finds_the_rest_with_their_times(index):
    events = tercet.events(index, table(index, "path,start,end,label\na.wav,10,16,owl\na.wav,16,20,frog\n"))["events"]
    assert_near(times(events, "owl"), OWLS)
    assert_near(times(events, "frog"), [("a.wav", 16, 20), ("a.wav", 250, 253), ("sub/b.wav", 40, 46)])
    scores = [event["score"] for event in events]
    assert scores == sorted(scores, reverse=True) and 0.5 < min(scores) <= max(scores) < 1


def test_top_gives_so_many_whatever_their_score(index):
    events = tercet.events(index, table(index, "path,start,end,label\na.wav,10,16,owl\n"), top=9)["events"]
    assert len(events) == 9 and events[4]["score"] < 0.05
    assert_near(times(events[:4]), OWLS)


def test_a_negative_takes_away_what_is_like_it(tmp_path):
    mixed = [(kind, start, start + 4) for start in (100, 140, 180) for kind in ("owl", "owl", "train")]
    index = write_index(tmp_path / "e.parquet", night([("owl", 10, 14), ("owl", 50, 54), *mixed]))
    text = "path,start,end,label,present\nnight.wav,10,14,owl,yes\n"
    assert len(tercet.events(index, table(index, text))["events"]) == 5
    for denial in ("owl,No", ","):
        events = tercet.events(index, table(index, f"{text}night.wav,100,104,{denial}\n"))["events"]
        assert_near(times(events), [("night.wav", 10, 14), ("night.wav", 50, 54)])


RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.Table.1.selections.txt", f"{RAVEN}\tAnnotation\r\n" + "1\tWaveform 1\t1\t10.0\t16.0\t0\t8000\towl\r\n" * 2),
        (
            "all.txt",
            f"{RAVEN}\tBegin Path\tFile Offset (s)\tSpecies\n"
            "1\tSpectrogram 1\t1\t910\t916\t0\t9\tD:\\x\\a.wav\t10\towl\n",
        ),
        ("a.txt", "10.000000\t16.000000\towl\n\\\t200.000000\t900.000000\n"),
        ("A_labels.txt", "10,000000\t16,000000\towl\r\n"),
        ("mine.csv", "My owls\n\nFile;Start;End;Label;Present\nA.WAV;0:10;0:16;owl;TRUE\n"),
    ],
)
def test_other_programs_tables_give_the_same_events(index, name, text):
    expected = tercet.events(index, table(index, "path,start,end,label\na.wav,10,16,owl\n"))
    assert tercet.events(index, table(index, text, name)) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("e.csv", "path,start,end,label\nc.wav,1,2,owl\n", "line 2: c.wav is neither in the index"),
        ("e.csv", "path,start,end,label\na.wav,400,402,owl\n", "ends at 300.0 s"),
        ("e.csv", "path,label,present\na.wav,owl,maybe\n", "Write yes or no"),
        ("e.csv", "path,label,present\na.wav,owl,no\n", "nothing to learn from"),
        ("Label Track.txt", "1.0\t2.0\towl\n", "do not name their recording"),
        ("a.txt", "1.0\t2.0\towl\n3.0\tlater\towl\n", "line 2: Audacity's labels have"),
        ("e.sqlite", "nonsense, and not a database at all", "Cannot use the marks"),
    ],
)
def test_a_wrong_table_is_explained(index, name, text, message):
    with pytest.raises(TercetError, match=message):
        tercet.events(index, table(index, text, name))


def test_each_format_is_as_its_program_has_it_and_reads_back(index, tmp_path):
    examples = table(index, "path,start,end,label\na.wav,10,16,=owl\n")
    events = tercet.events(index, examples, out=tmp_path / "found.selections.txt")["events"]
    with (tmp_path / "found.selections.txt").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert "\t".join(rows[0]).startswith(RAVEN) and [row["Selection"] for row in rows] == list("1234")
    for row, (path, start, end) in zip(rows, times(events), strict=True):
        before = 300 * (path != "a.wav")  # Raven's clock runs on from file to file
        assert [float(row[key]) for key in ("Begin Time (s)", "End Time (s)")] == [before + start, before + end]
        assert (row["Begin Path"], float(row["File Offset (s)"])) == (str(tmp_path / path), start)
        assert row["Annotation"] == "'=owl"

    folder = Path(tercet.events(index, examples, out=tmp_path / "labels.txt", format="audacity")["out"])
    expected = "".join(f"{start:.6f}\t{end:.6f}\t=owl\n" for _, start, end in times(events)[2:])
    assert (folder / "sub/b.wav.txt").read_text() == expected

    tercet.events(index, examples, out=tmp_path / "found.csv")
    again = [
        tercet.events(index, tables)
        for tables in (tmp_path / "found.csv", tmp_path / "found.selections.txt", sorted(folder.rglob("*.txt")))
    ]
    assert again[0]["labels"] == [{"label": "=owl", "yes": 4, "no": 0, "events": 4}]
    assert times(again[0]["events"]) == times(again[1]["events"]) == times(again[2]["events"])
    with pytest.raises(TercetError, match="no receipt"):
        tercet.events(index, examples, out=examples)


def test_a_table_that_says_no_gives_no_false_label(tmp_path):
    for name in "abcd":
        (tmp_path / f"{name}.wav").touch()
    text = "path,label,present\na.wav,owl,yes\nb.wav,frog,yes\nc.wav,owl,no\nd.wav,owl,no\nd.wav,frog,no\n"
    (tmp_path / "labels.csv").write_text(text)
    assert [item.labels for item in open_catalog(tmp_path).items] == [("owl",), ("frog",), (), ("(none)",)]


def test_a_scan_is_as_exact_as_single_precision(tmp_path):
    """Rows that are crowded together, and stored out of order."""
    rng = np.random.default_rng(0)
    vectors, order = 1 + rng.normal(0, 0.02, (3000, 64)), rng.permutation(3000)
    index = write_index(tmp_path / "e.parquet", [(f"{n:04}.jpg", 0.0, 0.0, vectors[n]) for n in order])
    scores = load_rows(index, "backbone", "video").products(
        torch.tensor(vectors[7] / np.linalg.norm(vectors[7])).float()
    )
    np.testing.assert_allclose(scores, cosine_similarity(vectors, vectors[7:8])[:, 0], atol=1e-5)


@given(strategies.lists(strategies.integers(0, 9), min_size=1, max_size=30), strategies.integers(0, 30))
def test_hits_are_apart_within_a_file_and_best_first(values, cut):
    scores, places = np.array(values, np.float32), np.arange(len(values))
    file = (places >= cut).astype(np.int32)
    rows = Rows("audio", None, None, file, places * 1.0, places + 1.0, places, None, None)
    found = list(hits(rows, scores, touching=True))
    covered = [place for hit in found for place in range(hit.first, hit.last + 1)]
    assert len(set(covered)) == len(covered) and scores[found[0].peak] == scores.max()
    assert all(file[h.first] == file[h.last] and scores[h.peak] == scores[h.first : h.last + 1].max() for h in found)
    assert (np.diff([scores[hit.peak] for hit in found]) <= 0).all()
    assert len(list(hits(rows, scores, touching=False))) == len(values)


@pytest.fixture(scope="module")
def recorded(run, tmp_path_factory):
    """A low hum with two high notes and a middle one; and outside the index, each note by itself."""
    folder = tmp_path_factory.mktemp("recorded")
    notes = [(10, 200), (4, 3000), (10, 200), (4, 900), (10, 200), (4, 3000), (10, 200)]
    write_media(folder / "d/long.wav", sound=np.concatenate([tone(s, 22050, hz) for s, hz in notes]), rate=22050)
    write_media(folder / "d/high.wav", sound=tone(2, hz=3000))
    write_media(folder / "middle.wav", sound=tone(2, hz=900))
    write_media(folder / "hiss.wav", sound=np.random.default_rng(0).normal(0, 0.001, 32000).astype(np.float32))
    return Path(tercet.embed(run, folder / "d", folder / "e.parquet", window=2, hop=1, workers=0)["out"])


def test_search_merges_overlapping_hits_and_leaves_out_its_own_file(recorded):
    query = recorded.parent / "d/high.wav"
    assert "high.wav" in [hit["path"] for hit in tercet.search(recorded, query, top=3)["results"]]
    first, second = times(tercet.search(recorded, query, top=2, elsewhere=True)["results"])
    assert 8 <= first[1] <= 10 and 14 <= first[2] <= 16 and 36 <= second[1] <= 38 and 42 <= second[2] <= 44


def test_several_queries_have_an_equal_say_and_not_counts_against(recorded, run, tmp_path):
    files = [recorded.parent / name for name in ("d/high.wav", "middle.wav", "hiss.wav")]
    said = printed("search", recorded, *files[:2], "--not", files[2], "--json", "--out", tmp_path / "found.csv")
    rows = np.stack(parquet.read_table(recorded)["embedding"].to_numpy())
    cosines = cosine_similarity(rows, tercet.load(run).embed(files))
    expected = (cosines / cosines.std(0)) @ [1, 1, -1] / (1 / cosines.std(0)[:2]).sum()
    results = json.loads(said)["results"]
    assert results[0]["score"] == pytest.approx(expected.max(), abs=2e-3)
    assert len((tmp_path / "found.csv").read_text().splitlines()) == 1 + len(results)


def test_examples_from_outside_and_their_clips(recorded, tmp_path):
    examples = table(recorded, "path,label\nmiddle.wav,../middle\nhiss.wav,never\n")
    [event] = tercet.events(recorded, examples, clips=tmp_path)["events"]
    assert event["label"] == "../middle" and 22 <= event["start"] <= 25 and 27 <= event["end"] <= 30
    assert Path(event["clip"]).parent == tmp_path / "middle"
    with wave.open(event["clip"]) as file:
        assert file.getframerate() == 22050
    source = tercet.read_clip(recorded.parent / "d/long.wav", event["start"], event["end"] - event["start"], 1, 22050)
    np.testing.assert_allclose(tercet.read_clip(event["clip"], sample_rate=22050).audio, source.audio, atol=1e-4)


def test_a_clip_of_a_video_shows_its_stretch(run, scenes, tmp_path):
    source = Path(shutil.copy(scenes / "val/fan/fan-005.mp4", tmp_path))
    shutil.copytree(scenes / "val/ball", tmp_path / "ball")
    index = Path(tercet.embed(run, tmp_path, tmp_path / "e.parquet", window=1, workers=0)["out"])
    [event] = tercet.events(index, table(index, "path,label\nfan-005.mp4,fan\n"), top=1, clips=tmp_path / "c")["events"]
    cut, whole = tercet.read_clip(event["clip"], 0, 0.9), tercet.read_clip(source, event["start"], 0.9)
    now, later = ((cut.frames[:-1].float() - frames).abs().mean() for frames in (whole.frames[:-1], whole.frames[1:]))
    assert now < 0.7 * later and cut.audio.std() > whole.audio.std() / 2


def test_marks_go_by_content_beside_a_table_too_and_a_no_leaves_nothing_of_its_stretch(index):
    bench = Bench(Index(index))
    changes = [bench.mark("audio", row, "owl", present) for row, present in ((12, True), (12, True), (101, False))]
    assert changes == [True, False, True]
    rows = parquet.read_table(index)
    swapped = [{"a.wav": "sub/b.wav"}.get(name, "a.wav") for name in rows["path"].to_pylist()]
    parquet.write_table(rows.set_column(0, "path", [swapped]), index)
    frogs = table(index, "path,start,end,label\na.wav,40,46,frog\n")
    found = times(tercet.events(index, [bench.marks.path, frogs], top=4)["events"], "owl")
    assert any(path == "sub/b.wav" and start <= 12 < end for path, start, end in found)
    assert not any(path == "sub/b.wav" and start < 103 and end > 101 for path, start, end in found)
