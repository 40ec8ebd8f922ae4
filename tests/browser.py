"""Chromium, in which any error, dialog or request to another place is noted."""

import contextlib
import shutil
import time

import pytest
from playwright.sync_api import sync_playwright

TRICKY = "<img src=x onerror=alert(1)> $a_b$ \"&'"


@contextlib.contextmanager
def browsing():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def open_page(address, width=1200, **options):
            is_a_file = address.startswith("file:")
            for context in browser.contexts[:-1]:
                context.close()
            page = browser.new_page(offline=is_a_file, viewport={"width": width, "height": 800}, **options)
            allowed = ("data:", "blob:", "file:" if is_a_file else address.partition("?")[0])
            page.problems = problems = []
            page.on("console", lambda message: message.type == "error" and problems.append(message.text))
            page.on("pageerror", lambda error: problems.append(error))
            page.on("dialog", lambda dialog: (problems.append("a script ran"), dialog.dismiss()))
            page.on("request", lambda request: request.url.startswith(allowed) or problems.append(request.url))
            page.goto(address)
            return page

        yield open_page


def wait_to_play(page, video):
    deadline = time.monotonic() + 30
    while video.evaluate("video => video.currentTime") < 0.1:
        assert time.monotonic() < deadline
        page.wait_for_timeout(50)


def is_dark(page):
    return page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/g).every(value => value < 60)")


def overflows(page, selector):
    """The text of what reaches past the window's right edge."""
    script = "all => all.filter(each => each.getBoundingClientRect().right > innerWidth).map(each => each.textContent)"
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return page.locator(selector).evaluate_all(script)
