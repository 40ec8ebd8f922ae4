"""The columnar catalog, against the same work done on a plain list, one item at a time."""

import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.catalog import splits
from tercet.catalog.items import Item, Items, obstacle, trimmed, usable
from tercet.catalog.pieces import pieces
from tercet.loading.corpus import Corpus
from tercet.media.info import Info
from tercet.recipes.loading import load_recipe

RECIPE = load_recipe("tercet", "tiny")
INFOS = st.sampled_from(
    [
        Info("ok", "", 45.0, 64, 48, 0.5, 44.0, True, mix=(1.0, -1.0), parts=((0, 9, 0.0),)),
        Info("no_audio", "", 3.0, 64, 48),
        Info("unreadable", "it is empty"),
    ]
)
ITEMS = st.lists(
    st.builds(
        Item,
        path=st.sampled_from(["a.mp4", "b/é.mp4", "\udcff\n.mp4"]),
        labels=st.sampled_from([(), ("x",), ("x", "y")]),
        roles=st.just(("train",)),
        group=st.sampled_from(["", "g"]),
        start=st.sampled_from([0.0, 4.0]),
        end=st.sampled_from([30.5, math.inf]),
        frame_rate=st.just(0.0),
        stamp=st.text("12 ", max_size=3),
        fingerprint=st.integers(1, 4),
        info=INFOS,
        facet=st.just(""),
        sampled_hash=st.integers(0, 2**56),
    ),
    max_size=20,
)


@given(ITEMS, ITEMS)
def test_they_are_the_list_that_they_were_made_from(one, other):
    items, listed = Items.of(one) + other, one + other
    assert list(items) == listed == [items[place] for place in range(len(items))]
    assert list(items[::-2]) == listed[::-2] and items == listed and (items == one) == (not other)
    assert list(Items.from_json(json.loads(json.dumps(items[1::2].to_json())))) == listed[1::2]
    corpus = Corpus({}, items)
    assert [corpus[place] for place in range(len(corpus))] == listed


@given(ITEMS)
def test_usable_pieces_are_those_of_each_item_alone(items):
    wanted = ["video", "audio"]
    kept, skipped = usable(items, wanted, False)
    assert skipped == [(item.path, cause) for item in items if (cause := obstacle(item, wanted, False))]
    assert list(kept) == [trimmed(item, wanted) for item in items if not obstacle(item, wanted, False)]
    expected = []
    for item in kept:
        edges = np.linspace(item.start, item.end, max(int((item.end - item.start) / 10), 1) + 1).tolist()
        expected += [item._replace(start=start, end=end) for start, end in itertools.pairwise(edges)]
    assert list(pieces(kept, RECIPE)) == expected


@given(ITEMS, ITEMS)
def test_reserved_content_is_found(items, reserved):
    expected = [any(a.fingerprint == b.fingerprint and a.overlaps(b) for b in reserved) for a in items]
    assert splits.among(Items.of(items), reserved).tolist() == expected


@pytest.mark.parametrize(("seed", "distinct"), [(0, 1500), (1, 1500), (2, 400)])  # the last joins most into one
def test_a_collection_too_large_to_look_through_still_holds_out_whole_sources(seed, distinct, monkeypatch):
    monkeypatch.setattr(splits, "_ENOUGH", 100)
    rng = np.random.default_rng(seed)
    groups, contents = rng.integers(900, size=1000), rng.integers(1, distinct, size=1000).tolist()
    items = [Item(f"{n}.mp4", group=f"g{groups[n]}", end=5.0, fingerprint=contents[n]) for n in range(1000)]
    train, held = splits.set_aside(items, RECIPE)
    source_of = dict(zip(items, splits.sources_of(items), strict=True))
    assert sorted([*train, *held]) == sorted(items) and splits.FEWEST <= len(held) < len(train)
    assert {source_of[item] for item in train}.isdisjoint(source_of[item] for item in held)
