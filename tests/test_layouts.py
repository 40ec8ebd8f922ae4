"""Public datasets: their real lists where the samples have them, over empty stand-ins for the media."""

import json
import pickle
import shutil
from collections import Counter

import numpy as np
import pytest
import scipy.io
import torchvision
from helpers import DATA, needs_samples, touch

from tercet import TercetError
from tercet.catalog.opening import open_catalog
from tercet.catalog.splits import roles_in

LISTS = DATA / "video" / "annotations"


def counts(catalog):
    """For each split, the listed training and test files, whether or not they are on disk."""
    roles = [Counter(item.roles[n] for item in catalog.items + catalog.missing) for n in range(len(catalog.splits))]
    return [(count["train"], count["test"] + count["val"]) for count in roles]


def found(catalog):
    return {item.path: (*item.labels, item.roles[0]) for item in catalog.items}


def write(root, **files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@needs_samples
@pytest.mark.parametrize("given", ["", "ucfTrainTestlist/testlist01.txt"])
def test_ucf101_has_the_official_counts(given, capsys):
    catalog = open_catalog(DATA / "video" / "ucf101", LISTS / "ucf101" / given)
    assert counts(catalog) == [(9537, 3783), (9586, 3734), (9624, 3696)]
    assert len({item.labels for item in catalog.items + catalog.missing}) == 101
    assert Counter((item.path.split("/")[0], item.roles[0]) for item in catalog.items) == {
        ("train", "train"): 664,
        ("val", "test"): 210,
    }
    assert "lists 13320 items; 12446 are missing" in capsys.readouterr().err


@needs_samples
def test_hmdb51_has_the_official_counts():
    catalog = open_catalog(DATA / "video" / "originals" / "hmdb51", LISTS / "hmdb51")
    assert counts(catalog) == [(3570, 1530)] * 3
    assert (len(catalog.items), len(catalog.missing), catalog.items[0].group) == (2, 6764, "April_09_brush_hair")


@needs_samples
def test_esc50_has_the_official_counts():
    catalog = open_catalog(DATA / "audio" / "esc10", DATA / "audio/esc50-original/meta/esc50-full.csv")
    assert counts(catalog) == [(1600, 400)] * 5 and len(catalog.items) == 400
    assert Counter(roles_in(open_catalog(DATA / "audio" / "esc10"), "4+5").tolist()) == {"train": 240, "test": 160}


@needs_samples
def test_kinetics_and_its_sound_subset(tmp_path):
    sample, listed = DATA / "video" / "kinetics400", LISTS / "kinetics" / "kinetics-400_val.csv"
    catalog = open_catalog(sample, listed)
    assert len(catalog.items) == 166
    assert all(item.labels[0].replace(" ", "_") == item.path.split("/")[1] for item in catalog.items)
    subset = open_catalog(sample, listed, LISTS / "kinetics-sounds" / "classes_31.txt")
    assert len({item.labels for item in subset.items}) == 4
    touch(tmp_path, "yq_M1PMw2hY_000038_000048.mp4", "7F5BwlMrreM_000001_000011.mp4")
    shutil.copy(LISTS / "kinetics" / "kinetics-600_val.csv", tmp_path)
    assert found(open_catalog(tmp_path)) == {"yq_M1PMw2hY_000038_000048.mp4": ("abseiling", "val")}


@needs_samples
def test_audioset(tmp_path):
    catalog = open_catalog(touch(tmp_path, "Y--4gqARaEJE.wav"), LISTS / "audioset")
    assert found(catalog) == {"Y--4gqARaEJE.wav": ("Domestic animals, pets", "Squeak", "Dog", "Animal", "test")}
    assert len(catalog.missing) == 999


@needs_samples
def test_something_something_v2(tmp_path):
    catalog = open_catalog(touch(tmp_path, "videos/74225.webm"), LISTS / "something-something-v2")
    assert found(catalog) == {"videos/74225.webm": ("Spinning something that quickly stops spinning", "val")}
    official = json.loads((LISTS / "something-something-v2" / "something-something-v2-labels.json").read_bytes())
    assert {item.labels[0] for item in catalog.missing} <= set(official)


@needs_samples
def test_sports1m(tmp_path):
    touch(tmp_path, "UDqivjS-lpI.mp4")
    shutil.copy(LISTS / "sports1m" / "labels.txt", tmp_path)
    write(tmp_path, **{"train_partition.txt": "https://www.youtube.com/watch?v=UDqivjS-lpI 1,2\n"})
    assert found(open_catalog(tmp_path)) == {"UDqivjS-lpI.mp4": ("boxing", "bowling", "train")}


@needs_samples
def test_dcase(tmp_path):
    tables = sorted((DATA / "audio" / "dcase2013-filelist").glob("*.tsv"))
    rows = [
        (*line.split("\t"), role)
        for table, role in zip(tables, ("train", "test"), strict=True)
        for line in table.read_text().splitlines()
    ]
    catalog = open_catalog(touch(tmp_path, *(f"{path.split('/')[0]}/{path}" for path, _, _ in rows)))
    assert {path.split("/", 1)[1]: facts for path, facts in found(catalog).items()} == {row[0]: row[1:] for row in rows}


def test_something_something_v1_and_moments(tmp_path):
    touch(tmp_path, "v1/frames/17/00001.jpg", "moments/training/a+b/x,y.mp4", "moments/validation/run/z.mp4")
    write(
        tmp_path,
        **{
            "v1/something-something-v1-train.csv": "17;Holding something\r\n18;Gone\r\n",
            "moments/trainingSet.csv": "a+b/x,y.mp4,a+b,3,0\n",
            "moments/validationSet.csv": "run/z.mp4,run,4,0\n",
        },
    )
    catalog = open_catalog(tmp_path / "v1")
    assert (found(catalog), catalog.items[0].frame_rate) == ({"frames/17": ("Holding something", "train")}, 12)
    assert list(found(open_catalog(tmp_path / "moments")).values()) == [("a+b", "train"), ("run", "val")]
    write(tmp_path, **{"moments/validationSet.csv": "\nrun/z.mp4\n"})
    with pytest.raises(TercetError, match=r"line 2: 'run/z\.mp4' should look like"):
        open_catalog(tmp_path / "moments")


def test_yup(tmp_path):
    touch(tmp_path, "camera_moving/Beach/Beach_moving_cam_1.mp4", "camera_stationary/Ocean/Ocean_static_cam_2.mp4")
    assert list(found(open_catalog(tmp_path)).values()) == [("Beach", "train"), ("Ocean", "train")]
    write(tmp_path, **{"10_90_randsplit_1.txt": "Beach_moving_cam_1 moving_train\nOcean_static_cam_2 static_test\n"})
    assert list(found(open_catalog(tmp_path)).values()) == [("Beach", "train"), ("Ocean", "test")]


def test_imagenet_vid_takes_the_commonest_object(tmp_path):
    snippet = "VID/val/ILSVRC2015_val_00005001"
    touch(tmp_path, f"Data/{snippet}/000000.JPEG")
    for frame, names in enumerate([["n01"], ["n02", "n02"], []]):
        write(tmp_path, **{f"Annotations/{snippet}/{frame:06}.xml": "".join(f"<name>{name}</name>" for name in names)})
    assert found(open_catalog(tmp_path)) == {f"Data/{snippet}": ("n02", "val")}


@pytest.mark.parametrize("source", ["kaggle", "boxes", "devkit"])
def test_imagenets_flat_validation_folder(tmp_path, source):
    touch(tmp_path, "train/n01440764/n01440764_1.JPEG", "val/ILSVRC2012_val_00000001.JPEG")
    if source == "kaggle":
        write(
            tmp_path,
            **{"LOC_val_solution.csv": "ImageId,PredictionString\nILSVRC2012_val_00000001,n01751748 1 2 3 4 \n"},
        )
    elif source == "boxes":
        write(tmp_path, **{"ILSVRC2012_val_00000001.xml": "<object><name>n01751748</name></object>"})
    else:
        write(tmp_path, **{"ILSVRC2012_validation_ground_truth.txt": "490\n"})
        synsets = np.array([(1, "n02119789"), (490, "n01751748")], [("ILSVRC2012_ID", "O"), ("WNID", "O")])
        scipy.io.savemat(tmp_path / "meta.mat", {"synsets": synsets})
    assert list(found(open_catalog(tmp_path)).values()) == [("n01440764", "train"), ("n01751748", "val")]


def test_transfer_sets_through_torchvision(tmp_path):
    touch(tmp_path, *(f"food-101/images/pie/{n}.jpg" for n in "12"), *(f"dtd/dtd/images/dotted/{n}.jpg" for n in "123"))
    touch(tmp_path, *(f"oxford-iiit-pet/images/great_dane_{n}.jpg" for n in "12"), "SUN397/a/abbey/sun_a.jpg")
    touch(tmp_path, "stanford_cars/cars_train/1.jpg", "stanford_cars/cars_test/1.jpg")
    parts = {"train": 1, "val": 2, "test": 3}
    write(
        tmp_path,
        **{
            "food-101/meta/train.json": '{"pie": ["pie/1"]}',
            "food-101/meta/test.json": '{"pie": ["pie/2", "pie/3"]}',
            "oxford-iiit-pet/annotations/trainval.txt": "great_dane_1 1 2 1\n",
            "oxford-iiit-pet/annotations/test.txt": "great_dane_2 1 2 1\n",
            "SUN397/ClassName.txt": "/a/abbey\n",
            "stanford_cars/devkit/README": "",
        },
        **{
            f"dtd/dtd/labels/{part}{split}.txt": f"dotted/{n}.jpg\n"
            for part, n in parts.items()
            for split in range(1, 11)
        },
    )
    cars, rows = tmp_path / "stanford_cars", np.array([("1.jpg", 2), ("2.jpg", 1)], [("fname", "O"), ("class", "O")])
    scipy.io.savemat(cars / "devkit/cars_meta.mat", {"class_names": np.array(["Van", "Coupe"], object)})
    for name in ("devkit/cars_train_annos.mat", "cars_test_annos_withlabels.mat"):
        scipy.io.savemat(cars / name, {"annotations": rows})
    for folder, label, listed in [
        ("food-101", "pie", [(1, 2)]),
        ("dtd", "dotted", [(2, 1)] * 10),
        ("oxford-iiit-pet", "Great Dane", [(1, 1)]),
        ("SUN397", "abbey", [(1, 0)]),
        ("stanford_cars", "Coupe", [(2, 2)]),
    ]:
        catalog = open_catalog(tmp_path / folder)
        assert ({item.labels[0] for item in catalog.items}, counts(catalog)) == ({label}, listed)
    with pytest.raises(TercetError, match="several datasets"):
        open_catalog(tmp_path)


def test_cifar_is_unpickled_only_if_torchvision_knows_its_hash(tmp_path, cache, monkeypatch):
    folder = tmp_path / "cifar-100-python"
    folder.mkdir()
    (folder / "meta").write_bytes(pickle.dumps({"fine_label_names": ["apple", "bee"]}))
    for part in ("train", "test"):
        (folder / part).write_bytes(pickle.dumps({"data": np.zeros((2, 3072), np.uint8), "fine_labels": [1, 0]}))
    with pytest.raises(TercetError, match="corrupted"):
        open_catalog(tmp_path)
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *arguments: True)
    catalog = open_catalog(tmp_path)
    assert list(found(catalog).values()) == [("bee", "train"), ("apple", "train"), ("bee", "test"), ("apple", "test")]
    assert all((catalog.root / item.path).is_file() for item in catalog.items)
