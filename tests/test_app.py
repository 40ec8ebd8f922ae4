"""`serve`: its guard, its marks, and its page in a browser."""

import contextlib
import http.client
import io
import json
import shutil
import signal
import subprocess
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from browser import TRICKY, browsing, is_dark, overflows, wait_to_play
from helpers import command
from playwright.sync_api import expect

import tercet
from tercet.app.bench import Bench, Search
from tercet.app.routes import LARGEST_UPLOAD
from tercet.catalog.marks import Marks, marks_beside
from tercet.catalog.opening import open_catalog
from tercet.index.opened import Index

expect.set_options(timeout=30_000)


@contextlib.contextmanager
def serving(index):
    with subprocess.Popen(command("serve", index, "--json"), stdout=subprocess.PIPE, text=True) as server:
        try:
            server.url = json.loads(server.stdout.readline())["url"]
            yield server
        finally:
            server.kill()


def request(url, path, body=None, headers=None, token=True):
    parts = urlsplit(url)
    query = ("&" if "?" in path else "?") + parts.query if token else ""
    with contextlib.closing(http.client.HTTPConnection(parts.netloc)) as connection:
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path + query, content, headers or {})
        response = connection.getresponse()
        return response.status, response.read()


@pytest.fixture(scope="module")
def index(joint_run, scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    for name in ("ball", "fan", "bell"):
        shutil.copytree(scenes / "train" / name, folder / "data" / (TRICKY if name == "fan" else name))
    return Path(tercet.embed(joint_run, folder / "data", folder / "e.parquet", window=1, workers=0)["out"])


@pytest.fixture(scope="module")
def server(index):
    with serving(index) as server:
        yield server


@pytest.fixture
def url(server, index):
    marks_beside(index).unlink(missing_ok=True)
    return server.url


@pytest.fixture(scope="module")
def opened():
    with browsing() as open_page:
        yield open_page


def test_it_answers_only_its_own_page_with_its_token(server, url, index):
    assert [each.laddr.ip for each in psutil.Process(server.pid).net_connections() if not each.raddr] == ["127.0.0.1"]
    mark = {"search": {"modality": "video", "label": "a"}, "row": 0, "present": True}
    for path, body in (("/", None), ("/static/app.js", None), ("/media/video/0/clip", None), ("/mark", mark)):
        assert request(url, path, body, token=False)[0] == request(url + "x", path, body)[0] == 403
        for headers in ({"Host": "example.org"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}):
            assert request(url, path, body, headers)[0] == 403
    assert not marks_beside(index).exists() and request(url, "/mark", mark)[0] == 200


def test_bad_requests_are_explained(url):
    search = {"modality": "video", "label": "a"}
    for path, body, message in (
        ("/media/video/9999/clip", None, "no such row"),
        ("/static/routes.py", None, "no such file"),
        ("/mark", {"search": search, "row": -1}, "no such row"),
        ("/timeline", {"search": search, "row": 9999}, "no such row"),
        ("/mark", {"search": search | {"label": "a;b"}}, "neither ; nor |"),
        ("/results", b"{", "Invalid JSON"),
        ("/export", {"search": search}, "nothing to export"),
        ("/dropped/video?name=notes.txt", b"words", "not a video"),
        ("/dropped/video?name=a.mp4", b"words", "Cannot search by a.mp4"),
    ):
        status, text = request(url, path, body)
        assert status in (400, 404) and message in text.decode()
    assert request(url, "/dropped/video?name=a.mp4", b"", {"Content-Length": str(LARGEST_UPLOAD + 1)})[0] == 413


def test_marks_survive_a_kill_a_renaming_and_another_embedding(run, scenes, tmp_path):
    data, index = shutil.copytree(scenes / "train", tmp_path / "data"), tmp_path / "e.parquet"
    tercet.embed(run, data, index, window=0, modality="video", workers=0)
    with serving(index) as server:
        for row in range(10):
            search = {"modality": "video", "label": "Ball" if row == 0 else "ball" if row < 5 else "bell"}
            assert request(server.url, "/mark", {"search": search, "row": row, "present": True})[0] == 200
        shutil.copy(data / "fan/fan-000.mp4", data / "bell/bell-004.mp4")  # another file takes a name
        assert b"has changed or gone" in request(server.url, "/media/video/9/clip")[1]
        server.send_signal(signal.SIGKILL)

    (data / "ball").rename(data / "moved")
    index.unlink()
    tercet.embed(run, data, index, window=1, modality="video", workers=0)
    bench = Bench(Index(index))
    assert bench.open()["stray_marks"] == 1
    cards = bench.results(Search(modality="video", label="ball", order="marked"), 99)["cards"]
    assert sorted(card["path"] for card in cards) == [f"moved/ball-00{number}.mp4" for number in range(5)]
    labelled = {item.path: item.labels for item in open_catalog(data, marks_beside(index)).items if item.labels}
    assert labelled["moved/ball-000.mp4"] == labelled["moved/ball-004.mp4"] == ("Ball",)
    assert tercet.evaluate(run, data, labels=marks_beside(index), control=False, workers=0)["classes"] == [
        "Ball",
        "bell",
    ]
    assert [each["yes"] for each in tercet.events(index, marks_beside(index))["labels"]] == [5, 4]


def idle(page):
    page.evaluate("queue")


def test_from_words_to_marks_to_a_table_by_keyboard(opened, url, index):
    page = opened(url)
    expect(page.locator("#about")).to_contain_text("A random sample")
    page.keyboard.press("/")
    page.keyboard.type("fan\n")
    expect(page.locator("#caption")).to_contain_text(f"{TRICKY}/fan-")
    wait_to_play(page, page.locator("#clip"))
    assert page.locator("#spectrogram").evaluate("image => image.decode().then(() => image.naturalWidth)") == 720
    assert page.locator("#timeline i").count() > 1
    page.keyboard.press("Space")
    assert page.locator("#clip").evaluate("video => video.paused")

    first = page.locator("#caption").inner_text()
    page.keyboard.press("y")
    expect(page.locator("#about")).to_contain_text("Learned from your marks")
    idle(page)
    assert page.locator("#caption").inner_text() != first and page.input_value("#order") == "doubtful"
    second = page.locator(".card").nth(1).get_attribute("title")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("n")  # before the pane has caught up
    expect(page.locator("#counts")).to_have_text("1 yes, 1 no")
    assert Marks(marks_beside(index)).current()[1][:1] == (second,)
    page.keyboard.press("u")
    expect(page.locator("#counts")).to_have_text("1 yes, 0 no")

    page.get_by_role("button", name="Export").click()
    files = {}
    for form in ("raven", "audacity"):
        page.select_option("#format", form)
        with page.expect_download() as download:
            page.click("#download")
        files[download.value.suggested_filename] = download.value.path().read_bytes()
    rows = [line.split("\t") for line in files["e-events.selections.txt"].decode().splitlines()[1:]]
    assert rows and all(row[7].startswith("fan-") and row[10] == "fan" for row in rows)
    assert zipfile.ZipFile(io.BytesIO(files["e-events.zip"])).namelist()[0].startswith(f"{TRICKY}/fan-")
    assert page.locator("img[src=x]").count() == 0 and page.problems == []


def test_a_dropped_file_the_map_and_the_files_on_a_dark_phone(opened, url, scenes):
    page = opened(url, 390, color_scheme="dark")
    page.select_option("#modality", "audio")
    page.set_input_files("#file", scenes / "val/bell/bell-005.mp4")
    expect(page.locator("#caption")).to_contain_text("bell/bell-")
    page.click("#yes")
    expect(page.locator("#error")).to_contain_text("Name the label first")
    page.keyboard.type(f"{TRICKY}\n")
    page.click("#yes")
    expect(page.locator("#counts")).to_have_text("1 yes, 0 no")
    assert is_dark(page) and overflows(page, "button:visible, input:visible") == []

    page.get_by_role("button", name="Map").click()
    page.locator(".point[title^='ball/']").first.click()
    expect(page.locator("#caption")).to_contain_text("ball/ball-")
    page.click("#similar")
    expect(page.locator("#examples")).to_contain_text("ball-")
    page.get_by_role("button", name="Files").click()
    page.fill("#part", "BELL-003")
    expect(page.locator("#listed")).to_have_text("1 file.")
    page.locator("#list button").click()
    expect(page.locator("#caption")).to_contain_text("bell-003.mp4, 0:00.0")
    assert page.problems == []


def test_pictures_and_a_server_that_has_stopped(opened, mufi_run, pictures, tmp_path):
    index = tercet.embed(mufi_run, pictures / "val", tmp_path / "e.parquet", workers=0)["out"]
    with serving(index) as server:
        page = opened(server.url)
        page.locator(".card").first.click()
        expect(page.locator("#picture")).to_be_visible()
        assert page.locator("#picture").evaluate("image => image.decode().then(() => image.naturalWidth)")
        server.send_signal(signal.SIGINT)
        assert server.wait(30) == 0
    page.keyboard.press("s")
    expect(page.locator("#error")).to_contain_text("Tercet has stopped")
