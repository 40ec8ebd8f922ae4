"""Nothing of the user's is replaced, and what is made for sharing gives away no local path."""

import csv
import shutil

import pyarrow as pa
import pytest
from helpers import QUICK, counting_frames, write_media
from pyarrow import parquet

import tercet
from tercet import TercetError


def embed(*arguments, **options):
    return tercet.embed(*arguments, workers=0, **options)


def paths_in(index):
    return set(parquet.read_table(index)["path"].to_pylist())


@pytest.fixture
def data(scenes, tmp_path):
    return shutil.copytree(scenes / "val", tmp_path / "data")


def test_a_table_of_tags_is_replaced_only_by_its_own_job_and_until_it_is_corrected(joint_run, data, tmp_path):
    table = tmp_path / "tags.csv"
    for top in (1, 2):
        tercet.tag(joint_run, data / "fan", top=top, out=table, workers=0)
    assert len(table.read_text().splitlines()) == 5
    with pytest.raises(TercetError, match="another job"):
        tercet.tag(joint_run, data / "bell", out=table, workers=0)
    table.write_text(corrected := table.read_text().replace(",fan,", ",propeller,"))
    with pytest.raises(TercetError, match="has been changed"):
        tercet.tag(joint_run, data / "fan", out=table, workers=0)
    assert table.read_text() == corrected


def test_a_model_card_that_was_added_to_stays(run, tmp_path):
    tercet.export(run, tmp_path / "out", modality="audio")
    card = tmp_path / "out/README.md"
    card.write_text(ours := f"# Our project\n\n{card.read_text()}")
    with pytest.raises(TercetError, match="has been changed"):
        tercet.export(run, tmp_path / "out", modality="audio")
    assert card.read_text() == ours


def test_a_search_page_does_not_replace_a_report(run, data, tmp_path):
    page = tmp_path / "report.html"
    tercet.report([run], out=page, media=False)
    report = page.read_text()
    with pytest.raises(TercetError, match="another job"):
        tercet.search(embed(run, data, tmp_path / "e.parquet")["out"], data / "fan/fan-005.mp4", page=page)
    assert page.read_text() == report


def test_rows_go_only_when_pruned(run, data, tmp_path):
    everything = paths_in(index := embed(run, data, tmp_path / "e.parquet")["out"])
    shutil.rmtree(data / "fan")  # as when a drive is unplugged
    assert embed(run, data, index)["absent"] == 2 and paths_in(index) == everything
    write_media(data / "bell/new.mp4", counting_frames(20))
    assert embed(run, data / "bell", index)["embedded"] == 1 and paths_in(index) == everything | {"bell/new.mp4"}
    assert embed(run, data / "bell", index, prune=True)["dropped"] == 0
    assert embed(run, data, index, prune=True)["dropped"] == 2
    assert everything - paths_in(index) == {"fan/fan-005.mp4", "fan/fan-006.mp4"}


def test_moved_and_copied_files_keep_their_rows_and_the_users_notes(run, data, tmp_path):
    table = parquet.read_table(index := embed(run, data, tmp_path / "e.parquet", modality="video")["out"])
    parquet.write_table(table.append_column("note", pa.array([f"on {path}" for path in table["path"]])), index)
    (data / "fan/fan-005.mp4").rename(data / "moved.mp4")
    shutil.copy(data / "bell/bell-005.mp4", data / "copy.mp4")
    assert embed(run, data, index, modality="video")["embedded"] == 0
    write_media(data / "new.mp4", counting_frames(20))
    embed(run, data, index, modality="video")
    rows = {row["path"]: row for row in parquet.read_table(index).to_pylist()}
    assert rows["copy.mp4"]["embedding"] == rows["bell/bell-005.mp4"]["embedding"] and "fan/fan-005.mp4" not in rows
    assert (rows["moved.mp4"]["note"], rows["new.mp4"]["note"]) == ("on fan/fan-005.mp4", None)


def test_a_search_page_does_not_show_a_file_that_took_a_results_name(run, scenes, data, tmp_path):
    index = embed(run, data / "fan", tmp_path / "e.parquet")["out"]
    write_media(data / "fan/fan-006.mp4", counting_frames(20))
    tercet.search(index, scenes / "val/fan/fan-005.mp4", page=tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("<video") == 2  # the query, and the file that is unchanged


def test_what_is_shared_names_no_local_path(run, own_scenes, tmp_path):
    home = tmp_path / "private-study"
    data, start = shutil.move(own_scenes, home / "data"), shutil.copytree(run, home / "secret-start")
    frames = tercet.read_clip(data / "val/tram/tram-005.mp4", fps=10).frames.permute(0, 2, 3, 1).numpy()
    write_media(data / "train/tram/again.mp4", frames, tercet.read_clip(data / "val/tram/tram-005.mp4").audio.numpy())
    tercet.pretrain(data, home / "run", steps=1, init=start, exclude=[data / "val"], workers=0, **QUICK)
    embed(home / "run", data / "val", home / "e.parquet")
    tercet.export(home / "run", home / "out", modality="audio")
    [duplicate] = csv.DictReader((home / "run/duplicates.csv").read_text().splitlines())
    assert duplicate["path"] == "train/tram/again.mp4"
    models = [home / "run/model.safetensors", *(home / "out").iterdir()]
    for file in (*models, home / "e.parquet", home / "run/duplicates.csv"):
        assert b"private-study" not in file.read_bytes(), file
    for file in models:
        assert b"secret-start" not in file.read_bytes() and b"tram-00" not in file.read_bytes(), file
