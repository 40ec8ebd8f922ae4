"""The pages, in a real browser that has no network."""

import shutil
from pathlib import Path

import pytest
from helpers import FACETED
from playwright.sync_api import sync_playwright

import tercet
from tercet import TercetError

TRICKY = "<img src=x onerror=alert(1)> $a_b$ \"&'"


@pytest.fixture(scope="module")
def opened():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def open_page(path, width=1200):
            page = browser.new_context(offline=True, viewport={"width": width, "height": 800}).new_page()
            page.on("console", lambda message: message.type == "error" and problems.append(message.text))
            page.on("pageerror", lambda error: problems.append(error))
            page.on("dialog", lambda dialog: (problems.append("a script ran"), dialog.dismiss()))
            page.on("request", lambda r: r.url.startswith(("data:", "file:", "blob:")) or problems.append(r.url))
            page.goto(f"file://{path}")
            page.problems = problems
            return page

        yield open_page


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
    picture.locator("select").select_option(label=TRICKY)
    assert picture.locator(".point:not(.faded)").count() == 5 and picture.locator(".point").count() == 30
    picture.locator("input").uncheck()
    assert not picture.locator(".point img").first.is_visible()
    for panel, name in ((picture, "picture"), (sound, "sound")):
        page.get_by_role("button", name=name, exact=True).click()
        assert picture.is_visible() != sound.is_visible()
        video = panel.locator("video").first
        video.click()
        page.wait_for_function("video => video.currentTime > 0.1", arg=video.element_handle())
    assert page.problems == []


def test_it_fits_a_phone(opened, tricky):
    assert opened(tricky / "report.html", 375).evaluate("document.documentElement.scrollWidth") == 375


def test_several_runs_are_compared(opened, tricky, run, mufi_run, tmp_path):
    page = opened(tercet.report([tricky, run, mufi_run], out=tmp_path / "all.html", media=False)["out"])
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
    page.wait_for_function("video => video.currentTime > 0.1", arg=page.locator("video").last.element_handle())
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
