"""Label tables as people save them, and plain folders."""

import contextlib
import math

import pytest
import xlsxwriter
from helpers import touch
from hypothesis import given
from hypothesis import strategies as st

from tercet import TercetError
from tercet.catalog.items import Item
from tercet.catalog.opening import open_catalog
from tercet.catalog.splits import held_out
from tercet.runtime.storage import csv_text

CLEAN = "path,label,split,start,end\ncats/a.mp4,cat,train,0,1.5\ndogs/é b.mp4,dog,test,62,\n"
EXPECTED = [("cats/a.mp4", ("cat",), ("train",), 0, 1.5), ("dogs/é b.mp4", ("dog",), ("test",), 62, math.inf)]


@pytest.fixture
def read(tmp_path):
    touch(tmp_path / "data", "cats/a.mp4", "dogs/é b.mp4")

    def read(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return open_catalog(tmp_path / "data", tmp_path / "table.csv")

    return read


def facts(catalog):
    return [(item.path, item.labels, item.roles, item.start, item.end) for item in catalog.items]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        "\ufeffsep=;\r\n" + CLEAN.replace(",", ";").replace("1.5", "1,5").replace("\n", "\r\n"),
        "My labels, 2024,,,\n,,,,\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.replace("path,label,split,start,end", "File Name,LABEL,Split,Start (s),End time"),
        CLEAN.replace(",", " , ").replace("train", "Training").replace("62", "0:01:02"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("cats/", "C:\\Users\\me\\Videos\\cats\\").replace("dogs/", "./"),
        CLEAN.replace("a.mp4", "A.AVI").replace("é", "e\u0301"),
        "".join(f'"{number}",{line},"x, y"\n' for number, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_the_way_a_table_is_saved_makes_no_difference(read, text):
    assert facts(read(text)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("label", "lable"), "no column 'label'. Is 'lable' meant"),
        (CLEAN.replace("split", "spilt"), "'spilt' meant to be 'split'"),
        (CLEAN.replace("test", "tset"), "line 3: the split cannot be 'tset'. Did you mean 'test'"),
        (CLEAN.replace("train", ""), "line 2: its split is empty"),
        (CLEAN.replace("1.5", '"1,500"'), "line 2: the time '1,500' is ambiguous"),
        (CLEAN.replace("1.5", "soon"), "'soon' is not a time"),
        (CLEAN.replace("62,", "62,3"), "must come before the end"),
        (CLEAN.replace("1.5", "1,5"), "more cells than the header"),
        (CLEAN.replace("cat,", '"cat,'), "quotation mark"),
        (CLEAN.replace("end", "label"), "two columns named 'label'"),
        ("cats/a.mp4,cat\n", "needs a header row"),
        ("path,label\nx.mp4,cat\n", "None of the 1 files"),
    ],
)
def test_what_is_ambiguous_names_its_cause(read, text, message):
    with pytest.raises(TercetError, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encodings_that_excel_writes(read, encoding):
    assert facts(read(CLEAN, encoding)) == EXPECTED


def test_a_workbook(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "labels.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "Collected in May")
        sheet = book.add_worksheet()
        rows = [["Labels"], [], CLEAN.split()[0].split(","), ["cats/a.mp4", "cat", "train", 0, 1.5]]
        for number, cells in enumerate([*rows, ["dogs/é b.mp4", "dog", "test", 62]]):
            sheet.write_row(number, 0, cells)
    assert facts(open_catalog(tmp_path / "data", tmp_path / "labels.xlsx")) == EXPECTED


def test_an_open_quote_in_an_unused_column_swallows_no_rows(read):
    with pytest.raises(TercetError, match=r"line 2: .* quotation mark"):
        read('path,label,note\ncats/a.mp4,cat,"5 inches\ndogs/é b.mp4,dog,\n')
    with pytest.raises(TercetError, match=r"line 2: .* quotation mark"):
        read('path,label,note\na,cat,"5 inches\né b,dog\n')
    assert len(read('path,label,note\ncats/a.mp4,cat,"two\nlines"\n').items[0].labels) == 1


def test_a_row_with_an_empty_label_is_a_negative(read):
    assert [item.labels for item in read("path,label\na.mp4,cat\né b.mp4,\n").items] == [("cat",), ("(none)",)]


def test_labels_as_pandas_writes_a_list(read):
    items = read("path,labels\na.mp4,\"['cat', 'small, tame']\"\né b.mp4,[]\n").items
    assert [item.labels for item in items] == [("cat", "small, tame"), ("(none)",)]


def test_a_raven_selection_table(tmp_path):
    header = "Selection,View,Channel,Begin Time (s),End Time (s),Low Freq (Hz),High Freq (Hz),Annotation"
    rows = [f"1,{view} 1,1,12.5,14.25,200,4000,wren" for view in ("Waveform", "Spectrogram")]
    table = touch(tmp_path, "dawn.wav") / "dawn.Table.1.selections.txt"
    table.write_text("\n".join([header, *rows]).replace(",", "\t"))
    assert facts(open_catalog(tmp_path, table)) == [("dawn.wav", ("wren",), ("train",), 12.5, 14.25)]


@given(st.text("'-=+@ a", max_size=5).map(lambda start: start.strip() + "neg.jpg"))
def test_names_that_tercet_guards_against_spreadsheets_read_back(tmp_path_factory, name):
    folder = touch(tmp_path_factory.mktemp("data"), name)
    (folder / "labels.csv").write_text(csv_text([{"path": name, "label": "=cat"}]))
    assert [(item.path, item.labels) for item in open_catalog(folder).items] == [(name, ("=cat",))]


def test_a_network_drives_own_folders_are_no_classes(tmp_path):
    touch(tmp_path, "cat/a.jpg", "dog/b.jpg", "#recycle/cat/c.jpg", "cat/@eaDir/a.jpg/thumb.jpg", "$RECYCLE.BIN/d.jpg")
    assert [item.path for item in open_catalog(tmp_path).items] == ["cat/a.jpg", "dog/b.jpg"]


def test_several_labels_folds_groups_and_missing_files(read, capsys):
    catalog = read("file,labels,fold,group\na.mp4,Cat; small,2,g\na.mp4,tame,2,g\né b,cat,1,g\nbirds/a.mp4,bird,1,\n")
    assert [(item.labels, item.roles, item.group) for item in catalog.items] == [
        (("Cat", "small", "tame"), ("train", "test"), "g"),
        (("Cat",), ("test", "train"), "g"),
    ]
    assert "1 are missing, such as birds/a.mp4" in capsys.readouterr().err


def test_a_bare_name_that_fits_two_files_is_refused(read, tmp_path):
    touch(tmp_path / "data", "dogs/a.mp4")
    with pytest.raises(TercetError, match=r"could be cats/a\.mp4 or dogs/a\.mp4"):
        read("path,label\na.mp4,cat\n")


def test_a_table_in_the_folder_is_found_and_keeps_the_folders_split(tmp_path):
    touch(tmp_path, "Val/a.wav", "b.wav", "c.wav")
    (tmp_path / "Labels.csv").write_text("path,label\na.wav,x\nb.wav,y\n")
    expected = [("Val/a.wav", ("x",), ("val",)), ("b.wav", ("y",), ("train",)), ("c.wav", (), ("train",))]
    assert [row[:3] for row in facts(open_catalog(tmp_path))] == expected
    assert [row[:3] for row in facts(open_catalog(tmp_path / "Labels.csv"))] == expected


def test_any_text_is_read_or_refused_but_never_crashes(read):
    pieces = st.sampled_from([*',;\t"\n\r\\/:.-0\0 é²', "path", "label", "fold", "start", "a.mp4", "1e999", "train"])

    @given(st.sampled_from(["", "path,label,split,start,end\n"]), st.lists(pieces, max_size=40).map("".join))
    def check(header, body):
        with contextlib.suppress(TercetError):
            assert all(item.start < item.end for item in read(header + body).items)

    check()


@pytest.mark.parametrize("pattern", ["{split}/{label}", "clips/{split}/{label}/day1", "{label}/{split}"])
def test_classes_and_splits_from_folders(tmp_path, pattern):
    folders = [("Train", "Cat"), ("Train", "dog"), ("VALID", "cat"), ("test", "dog")]
    touch(tmp_path, *(pattern.format(split=split, label=label) + "/a.mp4" for split, label in folders))
    found = {(item.roles[0], item.labels) for item in open_catalog(tmp_path).items}
    assert found == {("train", ("Cat",)), ("train", ("dog",)), ("val", ("Cat",)), ("test", ("dog",))}


def test_the_class_filter(tmp_path):
    touch(tmp_path, "tap_dancing/a.mp4", "bowling/b.mp4", "yoga/c.mp4")
    (tmp_path / "keep.txt").write_text("Tap dancing\r\n\r\nbowling\r\n")
    for classes in (tmp_path / "keep.txt", "bowling, tap dancing"):
        assert [item.labels for item in open_catalog(tmp_path, classes=classes).items] == [
            ("bowling",),
            ("tap_dancing",),
        ]
    with pytest.raises(TercetError, match="Did you mean 'yoga'"):
        open_catalog(tmp_path, classes="yogi")


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 4)), min_size=1, max_size=60), st.floats(0.05, 0.5))
def test_held_out_parts_are_stratified_and_keep_sources_whole(sources, share):
    items = [Item("", (str(source % 3),), group=str(source)) for source, clips in sources for _ in range(clips)]
    held = held_out(items, share)
    assert held == held_out(items, share)
    sides = {item.group: out for item, out in zip(items, held, strict=True)}
    assert held == [sides[item.group] for item in items]
    for label in {item.labels[0] for item in items}:
        outs = [out for group, out in sides.items() if str(int(group) % 3) == label]
        assert not all(outs) and abs(sum(outs) - share * len(outs)) <= 1.5


@pytest.mark.parametrize("splits", [[""], ["train/"], ["train/", "val/"]])
def test_a_class_may_be_called_train(tmp_path, splits):
    touch(tmp_path, *(f"{split}{label}/a.wav" for split in splits for label in ("bus", "train")))
    assert [item.labels for item in open_catalog(tmp_path).items] == [("bus",), ("train",)] * len(splits)


@pytest.mark.parametrize(
    "header",
    ["start_sec,end_sec\n2,5", "onset,offset\n2,5", "offset,duration\n2,3", "tmin,tmax\n2,5", "start,length\n2,3"],
)
def test_other_names_for_times(read, header):
    names, values = header.split("\n")
    assert facts(read(f"path,label,{names}\na.mp4,cat,{values}\n"))[0][3:] == (2, 5)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("usage,test", "looks like the split"),
        ("is_valid,True", "looks like the split"),
        ("Start (ms),5", "not in seconds"),
    ],
)
def test_an_unknown_column_that_matters_is_not_ignored(read, column, message):
    name, value = column.split(",")
    with pytest.raises(TercetError, match=message):
        read(f"path,label,{name}\na.mp4,cat,{value}\n")


def test_uneven_trees_stray_tables_and_timestamps(tmp_path):
    paths = ["Train/videos/cat/AudioMoth01_20240102_130000.wav", "Train/videos/dog/b.wav", "val_set/cat/c.wav"]
    (touch(tmp_path, *paths) / "labels.csv").write_text("id,name\n0,cat\n")
    (tmp_path / "loop").symlink_to("loop")
    found = [(item.labels[0], item.roles[0], item.group) for item in open_catalog(tmp_path).items]
    assert found == [("cat", "train", ""), ("dog", "train", ""), ("cat", "val", "")]
