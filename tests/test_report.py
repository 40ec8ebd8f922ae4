"""The pages, in a real browser that has no network."""

import json
import shutil
from pathlib import Path

import pytest
from browser import TRICKY, browsing, is_dark, overflows, wait_to_play
from helpers import FACETED

import tercet
from tercet import TercetError


@pytest.fixture(scope="module")
def opened():
    with browsing() as open_page:
        yield lambda path, *more, **options: open_page(f"file://{path}", *more, **options)


@pytest.fixture(scope="module")
def tricky(scenes, tmp_path_factory):
    """A run on files and classes with names that look like markup."""
    folder = tmp_path_factory.mktemp("tricky")
    data = shutil.copytree(scenes, folder / "secret-place")
    for part in ("train", "val"):
        (data / part / "fan").rename(data / part / TRICKY)
    (data / "train/ball" / f"private {TRICKY}.mp4").write_bytes(b"nonsense")
    result = tercet.pretrain(data, folder / "run", steps=25, **FACETED | {"report": True})
    assert result["report"] == str(folder / "run/report.html")
    return folder / "run"


def test_the_report_opens_offline_and_its_controls_work(opened, tricky):
    page = opened(tricky / "report.html")
    assert page.locator(".verdict p").inner_text().startswith("It ")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert TRICKY in page.locator(".confusion").first.inner_text() and page.locator("img[src=x]").count() == 0
    picture, sound = page.locator(".modality").all()
    picture.get_by_role("checkbox").uncheck()
    assert not picture.locator(".point img").first.is_visible()
    for panel, name in ((picture, "picture"), (sound, "sound")):
        page.get_by_role("button", name=name, exact=True).click()
        assert picture.is_visible() != sound.is_visible()
        assert page.evaluate("[...document.querySelectorAll('video')].every(video => video.paused)")
        (video := panel.locator("video").first).focus()
        top = page.evaluate("scrollY")
        page.keyboard.press("Space")
        wait_to_play(page, video)
        assert page.evaluate("scrollY") == top and video.evaluate("v => getComputedStyle(v).outlineOffset") == "1px"
    assert page.problems == []


def test_every_point_of_the_map_can_be_reached_and_plays(opened, tricky):
    page = opened(tricky / "report.html")
    panel = page.locator(".modality").first
    panel.locator(".map").evaluate("map => map.scrollIntoView()")
    reached = """points => points.filter(point => {
        const box = point.getBoundingClientRect();
        return document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)?.closest('.point') === point;
    }).length"""
    assert panel.locator(".point").evaluate_all(reached) == 30
    panel.locator(".key button", has_text=TRICKY).click()
    panel.locator(".map").evaluate("map => map.scrollIntoView()")
    assert panel.locator(".point").evaluate_all(reached) == 5

    panel.locator(".point[tabindex='0']").focus()
    names = set()
    for key in ("ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"):
        page.keyboard.press(key)
        page.keyboard.press("Enter")
        names.add(panel.locator(".picked figcaption").inner_text())
    wait_to_play(page, panel.locator(".picked video"))
    assert len(names) > 1 and all(name.startswith(f"{TRICKY}: train/{TRICKY}/fan") for name in names)

    panel.get_by_role("checkbox").uncheck()
    page.goto("data:text/html,elsewhere")
    page.go_back()
    is_chosen = panel.locator(".key [aria-pressed=true]").count()
    assert panel.locator(".point:enabled").count() == (5 if is_chosen else 30)
    assert panel.locator(".point img").first.is_visible() == panel.get_by_role("checkbox").is_checked()
    assert page.problems == []


@pytest.fixture(scope="module")
def reports(tricky, run, mufi_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    unfinished, failed = (shutil.copytree(run, folder / name) for name in ("unfinished", "failed"))
    (unfinished / "result.json").unlink()
    result = json.loads((failed / "result.json").read_text())
    result["verdict"] |= {"learned": False, "collapsed": True, "summary": "It collapsed."}
    (failed / "result.json").write_text(json.dumps(result))
    return {
        "whole": tricky / "report.html",
        "comparison": tercet.report([tricky, run, mufi_run], out=folder / "all.html", media=False)["out"],
        "no media": tercet.report(tricky, out=folder / "safe.html", media=False)["out"],
        **{each.name: tercet.report(each, workers=0)["out"] for each in (unfinished, failed)},
    }


@pytest.mark.parametrize(
    ("kind", "opening"),
    [("whole", "It "), ("comparison", "It "), ("no media", "It "), ("unfinished", "Unfin"), ("failed", "It collapsed")],
)
def test_every_kind_fits_a_phone_and_has_a_dark_theme(opened, reports, kind, opening):
    page = opened(reports[kind], 390, color_scheme="dark")
    assert page.locator(".verdict p").first.inner_text().startswith(opening)
    assert is_dark(page) and not is_dark(opened(reports[kind])) and overflows(page, ".stacked td") == []
    page.locator(".point:visible").first.click()
    assert "Click a point" not in page.locator(".picked:visible").inner_text() and page.problems == []


def test_several_runs_are_compared(opened, reports):
    page = opened(reports["comparison"])
    assert page.locator("#comparison th").all_inner_texts() == ["", "run (1)", "run (2)", "mufi"]
    page.get_by_role("button", name="mufi").click()
    assert "Recipe mufi" in page.locator("section.run:visible").inner_text() and page.problems == []


def test_without_media_it_has_no_footage_and_no_file_names(tricky):
    full, safe = (tricky / "report.html").read_text(), Path(tercet.report(tricky, media=False)["out"]).read_text()
    for giveaway in ("image/jpeg", "video/webm", ".mp4", "private", "shaker"):
        assert giveaway in full and giveaway not in safe
    assert "secret-place" not in safe and "contains footage" in full


def test_the_search_page_plays(opened, tricky, tmp_path):
    data = tricky.parent / "secret-place/val"
    tercet.embed(tricky, data, tmp_path / "e.parquet", window=2, workers=0)
    tercet.search(tmp_path / "e.parquet", data / TRICKY / "fan-005.mp4", top=3, page=tmp_path / "found.html")
    page = opened(tmp_path / "found.html")
    page.locator("video").last.click()
    wait_to_play(page, page.locator("video").last)
    assert TRICKY in page.inner_text("main") and page.problems == []


def test_it_needs_neither_the_data_nor_an_end_and_replaces_only_its_own(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "result.json").unlink()
    (copy / "plan.json").write_text((run / "plan.json").read_text().replace('"train/', '"gone/'))
    tercet.report(copy)
    assert all(text in (copy / "report.html").read_text() for text in ("Unfinished", "can be read now"))
    (tmp_path / "mine.html").write_text("<p>mine</p>")
    with pytest.raises(TercetError, match="no receipt"):
        tercet.report(run, out=tmp_path / "mine.html")
