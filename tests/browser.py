"""Open pages in a real browser, and fail on any external request or reported error."""

import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright
from stand_ins import require


def _is_own(request, address):
    if address.startswith("http:"):
        return urlsplit(request.url)[:2] == urlsplit(address)[:2] or request.url.startswith("data:")
    is_page = request.url.startswith("file:") and request.is_navigation_request()
    return is_page or request.url.startswith("data:")


def _is_refusal(message):
    """Return True for a 4xx from the API, which the browser logs even if the page handles it."""
    return "responded with a status of 40" in message.text and "/v1/" in message.location["url"]


@contextmanager
def opened(place):
    """Yield a browser page that shows `place`, which is a file or a loopback URL."""
    found = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    address, problems = place if str(place).startswith("http:") else Path(place).as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=require(found, "Chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        page = browser.new_page(viewport={"width": 400, "height": 800})
        page.on(
            "request", lambda request: _is_own(request, address) or problems.append(request.url)
        )
        page.on("console", lambda message: _is_refusal(message) or problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.goto(address)
        for width in (1280, 400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, "too wide"
        yield page
        browser.close()
    assert problems == []


def clipped_tables(page):
    """Return the ids of the tables that have to be scrolled sideways to be read."""
    script = "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.children[0].id)"
    return page.locator(".scroll").evaluate_all(script)


def chart_titles(page):
    """Return the accessible label of each chart on the page."""
    return [chart.get_attribute("aria-label") for chart in page.locator("svg[role=img]").all()]
