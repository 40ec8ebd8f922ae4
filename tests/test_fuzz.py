"""Whatever is in a list, a reader gives a result or a TercetError, and never another exception."""

import contextlib
import json

import pytest
from helpers import touch
from hypothesis import given, settings
from hypothesis import strategies as st

from tercet import TercetError
from tercet.catalog.captions import open_captions
from tercet.catalog.opening import open_catalog
from tercet.catalog.splits import roles_in
from tercet.recipes.loading import load_recipe
from tercet.studies.design import cells_of, load_design

SEEDS = {
    "labels.csv": "path,label,split,start,end,group\n"
    "a/v_Run_g01_c01.avi,run,train,0,1:02.5,x\nabcdefghijk.mp4,sit,val,1,2,y\n",
    "trainlist01.txt": "a/v_Run_g01_c01.avi 1\n",
    "run_test_split1.txt": "v_Run_g01_c01.avi 1\nabcdefghijk.avi 2\n",
    "kinetics-400_val.csv": "label,youtube_id,time_start,time_end,split\nrun,abcdefghijk,1,11,val\n",
    "eval_segments.csv": "# YTID, start_seconds, end_seconds, positive_labels\n"
    'abcdefghijk, 30.000, 40.000, "/m/1,/m/2"\n',
    "train_partition.txt": "https://www.youtube.com/watch?v=abcdefghijk 1,2\n",
    "esc50.csv": "filename,fold,target,category,esc10,src_file,take\n1-1-A-0.wav,1,0,dog,True,1,A\n",
    "something-something-v2-validation.json": '[{"id": "1", "template": "Moving [something] up", "label": "x"}]',
    "captions.csv": "path,caption,split\nabcdefghijk.mp4,A dog runs.,test\n",
    "testing_label.json": '[{"id": "abcdefghijk.avi", "caption": ["A dog runs."]}]',
    "descriptions.txt": "abcdefghijk A dog runs.\n",
    "policy.json": json.dumps({"sub_policies": [[["Rotate", 0.5, 0.5], ["Invert", 1, 0]]]}),
    "recipe.yaml": "base: tercet\nseed: 3\npicture: {augment: [rand], local: {count: 2}}\n"
    "sizes: {tiny: {cases: {sounds: {seed: 1}}}}\n",
    "study.yaml": "rows:\n  a: {set: {seed: 1}}\ngrid: {optimiser.lr: [1, 2]}\nlengths: [0.5]\n",
}
PIECES = [*"\"',;\t|\n\r\0 :[]{}-#&*!\\/.9é\ufeff", "null", "1e999", "nan", "-1", "9" * 30, "../", "path", "true", ""]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(PIECES) | st.text(max_size=3)),
    min_size=1,
    max_size=4,
)


def read(path):
    if path.name == "policy.json":
        return load_recipe(
            "mvma", "tiny", {"picture.augment": ["fast"], "pipelines.fast.fast_auto_augment.policy": path}
        )
    if path.suffix == ".yaml":
        return load_recipe(path) if path.stem == "recipe" else cells_of(*load_design(path), {})
    if path.name.startswith(("captions", "testing", "descriptions")):
        return open_captions(path.parent, None)
    catalog = open_catalog(path.parent)
    assert roles_in(catalog, "held-out").tolist()
    return catalog


@pytest.mark.parametrize("name", SEEDS)
def test_a_damaged_list(name, tmp_path):
    touch(tmp_path, "a/v_Run_g01_c01.avi", "abcdefghijk.mp4", "1-1-A-0.wav", "1.webm")
    (path := tmp_path / name).write_text(SEEDS[name])
    assert getattr(read(path), "layout", "") != "folders"

    @settings(max_examples=40 if name.endswith(".yaml") or name == "policy.json" else 120)
    @given(EDITS)
    def damaged(edits):
        text = SEEDS[name]
        for share, length, piece in edits:
            text = text[: (place := int(share * len(text)))] + piece + text[place + length :]
        path.write_text(text)
        with contextlib.suppress(TercetError):
            read(path)

    damaged()
